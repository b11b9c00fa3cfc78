"""The rules on values and calibration, through files and messages alike."""

from math import nan

import pytest

from damstream.errors import InputError
from damstream.intake.encoding import encode
from damstream.intake.files import read_files
from damstream.intake.messages import Decoder
from damstream.types.readings import Status
from tests.intake.dam import NOW, T, dam


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("204.1", 204.1),
        (" +204.1 ", 204.1),
        ("2.041E2", 204.1),
        ("−3.5", -3.5),
        ("204,1", 204.1),
        ("1,204.5", 1204.5),
        ("1.204,5", 1204.5),
        ("1 204,5", 1204.5),
        (0, 0),
        (1e12, 1e12),
        ("DRY", "dry"),
        (">50", "above"),
        ("≤ 0,1", "below"),
        ("Artesian", "above"),
        ("Not read", "not_read"),
    ],
)
def test_values_as_they_are_written(take, written, meant):
    assert take((T, "P1", written)) == ([("P1", T, meant)], [])


@pytest.mark.parametrize(
    "code", ["NAN", "INF", "-inf", float("nan"), -6999, -7999, "-9999.0", -99999, -999, 9.9e37, 9999]
)
def test_failure_codes_are_not_measurements(take, code):
    assert take((T, "P1", code), (T, "P2", 1)) == ([("P2", T, 1)], ["not_measured"])


@pytest.mark.parametrize("code", [-2147483648, 2147483647, "-2.147484E+09", 4294967295, 999999999])
def test_the_ends_of_integers_are_codes_for_any_channel(take, code):
    assert take((T, "P2", code), site=dam("calibration = { scale = 1e-9 }")) == ([], ["not_measured"])


@pytest.mark.parametrize("value", [-999, 9999, -127])
@pytest.mark.parametrize("keys", ['"strain"', '"piezometric_level"\ncalibration = { offset = 0 }'])
def test_a_short_code_is_real_where_it_can_be(take, value, keys):
    assert take((T, "P3", value), site=dam(f'[[points]]\nid = "P3"\nquantity = {keys}')) == ([("P3", T, value)], [])


@pytest.mark.parametrize("keys", ['"flow"', '"piezometric_level"\nunit = "ft"', '"displacement"\nunit = "µm"'])
def test_thousands_are_real_for_flows_and_in_small_units(take, keys):
    assert take((T, "P3", 7999), site=dam(f'[[points]]\nid = "P3"\nquantity = {keys}')) == ([("P3", T, 7999)], [])


@pytest.mark.parametrize("written", ["about 5", "<>0.1", "0x10", "1,2,3", True, "#DIV/0!"])
def test_what_is_not_clearly_a_number_is_rejected(take, written):
    assert take((T, "P1", written)) == ([], ["bad_value"])


def test_a_points_own_codes_add_to_the_usual(take):
    site = dam("missing = [0, 65535]")
    rows = [(T, "P2", 0), (T, "P2", 65535), (T, "P2", -9999), (T, "P1", 0)]
    assert take(*rows, site=site) == ([("P1", T, 0)], ["not_measured"] * 3)


@pytest.mark.parametrize(
    ("raw", "outcome"), [(5, "dry"), (5.05, 10.1), (50, 100), (50.5, "out_of_range"), (-1, "out_of_range")]
)
def test_valid_range_and_dry_level_apply_after_calibration(take, raw, outcome):
    site = dam("valid = [0, 100]\ndry_level = 10\ncalibration = { scale = 2 }")
    assert take((T, "P2", raw), site=site) == (
        ([], [outcome]) if outcome == "out_of_range" else ([("P2", T, outcome)], [])
    )


def test_a_polynomial_has_its_constant_first(take):
    site = dam("calibration = { polynomial = [1, 2, 0.5], offset = 100 }")
    assert take((T, "P2", 4), site=site)[0] == [("P2", T, 100 + 1 + 8 + 8)]


WIRE = dam("""
    channel = "VW"
    [points.calibration]
    hertz = true
    gauge_factor = -0.1
    zero_reading = 9000
    temperature_channel = "Therm"
    thermal_factor = 0.5
    zero_temperature = 20
    scale = 0.1
    offset = 900
""")


def test_a_vibrating_wire_is_corrected_for_its_temperature(take):
    # 2000 Hz is 4000 digits: 500 kPa, less 4 for being 8 degrees colder.
    assert take((T, "VW", 2000), (T, "Therm", 12), site=WIRE) == ([("P2", T, pytest.approx(949.6))], [])


@pytest.mark.parametrize("dead", [-7999, "NAN", -127, -273.15, -55, 85, 327.67, 6553.5])
def test_a_dead_thermistor_costs_only_the_correction(take, dead):
    assert take((T, "VW", 2000), site=WIRE) == ([("P2", T, 950)], [])
    assert take((T, "VW", 2000), (T, "Therm", dead), site=WIRE)[0] == [("P2", T, 950)]


def test_a_temperature_that_its_own_point_rejects_corrects_nothing(take):
    site = dam("""
        channel = "VW"
        calibration = { temperature_channel = "Th", thermal_factor = 1, zero_temperature = 10 }
        [[points]]
        id = "Th"
        quantity = "temperature"
        valid = [0, 30]
    """)
    assert take((T, "VW", 7), (T, "Th", -20), site=site) == ([("P2", T, 7)], ["out_of_range"])


def test_a_point_fed_by_a_channel_takes_values_in_its_own_units_under_its_id(take):
    assert take((T, "P2", 949.6), site=WIRE) == ([("P2", T, 949.6)], [])


def test_each_reading_gets_the_channel_and_calibration_of_its_date(take):
    site = dam("""
        channel = "A"
        [[points.changes]]
        from = 2022-01-01
        channel = "B"
        [[points.changes]]
        from = 2021-01-01
        calibration = { scale = 10 }
        [[points.changes]]
        from = 2023-01-01
        channel = ""
    """)
    rows = [(f"{year}-01-01", name, value) for year in range(2020, 2024) for name, value in (("A", 1), ("B", 2))]
    readings, reasons = take(*rows, site=site)
    assert [(time[:4], value) for _, time, value in readings] == [("2020", 1), ("2021", 10), ("2022", 20)]
    assert reasons == ["not_connected"] * 5


def test_one_channel_can_feed_two_points(take):
    site = dam('channel = "P1"\ncalibration = { scale = 3 }')
    assert take((T, "P1", 2), site=site)[0] == [("P1", T, 2), ("P2", T, 6)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "5,5"], [1.234, 5.5]),
        (["1,234", "5,678"], [1.234, 5.678]),
        (["1.234", "5.678,5"], [1234, 5678.5]),
        (["1,234", "5,678.5"], [1234, 5678.5]),
        (["1.234", "5.5", "6.25", "7,5"], [1.234, 5.5, 6.25, 7.5]),
        (["1.234", "5,5"], [5.5]),
        (["1,234", "5.5"], [5.5]),
    ],
)
def test_three_digits_after_a_mark_are_read_by_the_rest_of_the_file_or_rejected(read, cells, values):
    table = read("time;P1\n" + "".join(f"2024-01-0{day};{cell}\n" for day, cell in enumerate(cells, 1)))
    assert [value for *_, value in table.readings] == values
    assert len(table.rejected) == len(cells) - len(values)


def test_an_ambiguous_comma_names_the_setting_that_settles_it(read):
    text = 'time,P1\n2024-01-01,"1,234"\n'
    with pytest.raises(InputError, match=r"'1,234' is ambiguous; set decimal"):
        read(text)
    assert [read(text, site=dam(f'[files]\ndecimal = "{mark}"')).readings[0][2] for mark in ",."] == [1.234, 1234]


@pytest.mark.parametrize(
    ("keys", "is_real"),
    [
        *((f'"piezometric_level"\nunit = "{unit}"', True) for unit in ("Pa", "digits", "mV", "mm")),
        *((f'"piezometric_level"\nunit = "{unit}"', False) for unit in ("m", "m a.s.l.", "mAOD")),
        ('"piezometric_level"\nvalid = [6900, 7100]', True),
        ('"displacement"\nunit = "0.01 mm"', True),
        ('"temperature"\nunit = "ohms"', True),
        ('"temperature"\nunit = "°C"', False),
    ],
)
def test_thousands_are_codes_only_in_units_that_never_reach_them(take, keys, is_real):
    assert bool(take((T, "P3", 6999), site=dam(f'[[points]]\nid = "P3"\nquantity = {keys}'))[0]) == is_real


@pytest.mark.parametrize(("missing", "readings"), [("[]", [("P3", T, 2133.2952)]), ("[6999]", [])])
def test_thousands_of_feet_are_a_real_level_in_metres(read, missing, readings):
    site = dam(f'[[points]]\nid = "P3"\nquantity = "piezometric_level"\nunit = "m"\nmissing = {missing}')
    assert read(f"time,P3 (ft)\n{T},6999\n", site=site).readings == readings


@pytest.mark.parametrize("code", [-9999.900390625, -999.9000244140625])
def test_a_code_is_known_as_a_32_bit_float(take, code):
    assert take((T, "P1", code)) == ([], ["not_measured"])


@pytest.mark.parametrize("forwarded", [False, True])
@pytest.mark.parametrize(
    ("word", "depth", "status", "level"),
    [
        ("artesian", 0, Status.ABOVE, nan),
        ("overflow", 0.5, Status.ABOVE, 211.5),
        ("above", -9999, Status.ABOVE, nan),
        ("above", 9, Status.BELOW, 203),
    ],
)
def test_high_water_stays_high_where_a_depth_gives_the_level(tmp_path, forwarded, word, depth, status, level):
    site, path = dam("calibration = { scale = -1, offset = 212 }"), tmp_path / "dips.csv"
    path.write_text(f"time,point,value,status\n{T},P2,{depth},{word}\n")
    readings = read_files(site, [path], forwarding=forwarded).readings
    if forwarded:
        readings = Decoder({"dam": site}).decode(list(encode(site, readings)), NOW, str).batches[0].readings
    assert (readings.status[0], readings.value[0]) == (status, pytest.approx(level, nan_ok=True))
