"""Stored rows under a changed site file. The measure is what intake makes of the same raw values."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream.calibration import needs_recalibration, raw_of, recalibrate
from damstream.calibration.units import SAME, conversion
from damstream.intake.messages import Decoder
from damstream.types.readings import Readings, Status
from damstream.types.revisions import REVISION
from tests.intake.dam import NOW, at, dam

THERMAL = 'temperature_channel = "Th", thermal_factor = 0.5, zero_temperature = 10'
TIMES = at("2023-12-31T21:00Z") + np.arange(6) * 3600 * 10**6
nan = np.nan


def channel(keys):
    return dam(keys.replace("; ", "\n")).points[1]


def stored(keys, values, name="P2"):
    """The rows that these values leave in the archive. Their temperature is 12."""
    site = dam(keys.replace("; ", "\n"))
    scans = [
        {"site": "dam", "time": int(time) // 10**6, "values": {name: value, "Th": 12}}
        for time, value in zip(TIMES, values, strict=False)
    ]
    readings = Readings.join(
        [each.readings for each in Decoder({"dam": site}).decode([json.dumps(scans).encode()], NOW, str).batches]
    )
    rows = np.zeros(readings.size, REVISION)
    for field, column in zip(readings._fields, readings.numbers, strict=False):
        rows[field] = column
    return rows


def again(before, after, rows):
    return recalibrate(channel(before), channel(after), rows)


_RULES = st.tuples(
    st.sampled_from(["", "scale = 2", "offset = 196, hertz = true", "polynomial = [1, 2, 0.01]"]),
    st.sampled_from(["", "valid = [0, 50]", "missing = [3]", "dry_level = 5"]),
    st.sampled_from(["", "changes = [{ from = 2024-01-01, dry_level = 9, missing = [20] }]"]),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(_RULES, _RULES, st.lists(st.sampled_from([1, 3, 4, 8, 20, 60]), min_size=6, max_size=6))
def test_recalibrated_rows_are_those_that_the_new_site_file_would_have_given(first, second, values):
    def keys(calibration, *others):
        return "; ".join([f"calibration = {{ {calibration}{', ' * bool(calibration)}{THERMAL} }}", *others])

    start, before, after = keys(""), keys(*first), keys(*second)
    rows = again(before, after, again(start, before, stored(start, values)))
    assert rows["raw"].tolist() == values
    assert str(rows[rows["status"] != Status.NOT_READ].tolist()) == str(stored(after, values).tolist())
    assert needs_recalibration(channel(before), channel(after)) == (before != after)


def test_only_what_bears_on_values_needs_recalibration():
    before = channel('unit = "m"; calibration = { scale = 2 }')
    for keys in ('unit = "metre"; limit = { warning_high = 1 }', 'channel = "renamed"', "retired = 2030-01-01"):
        assert not needs_recalibration(before, channel(f"{keys}; calibration = {{ scale = 2 }}"))


def test_voids_words_and_hand_readings_are_left_and_the_rows_are_copied():
    before, after = ('channel = "VW"; ' + f"calibration = {{ offset = {offset} }}" for offset in (169, 196))
    rows = np.concatenate([stored(before, [1, 2, "dry", "not_read"], "VW"), stored(before, [200])])
    rows["status"][1] = Status.VOID
    new = again(before, after, rows)
    np.testing.assert_equal(new["value"], [197, 171, nan, nan, 200])
    assert (new["status"].tolist(), rows["value"][0]) == (rows["status"].tolist(), 170)


def test_a_new_correction_for_temperature_is_left_out_where_none_was_stored():
    rows = again("", f"calibration = {{ scale = 2, {THERMAL} }}", stored("", [4]))
    assert rows["value"].tolist() == [8]


def test_the_calibration_of_another_channel_is_not_applied_then_or_later():
    wired, corrected = (f'channel = "VW"; calibration = {{ scale = {scale} }}' for scale in (2, 3))
    assert again(wired, corrected, again("", wired, stored("", [4])))["value"].tolist() == [4]


def test_a_new_unit_converts_raw_values_too_but_a_missing_code_stays_one():
    mm, coded, metres = 'unit = "mm"', 'unit = "mm"; missing = [-888]', 'unit = "m"; missing = [-888]'
    rows = again(coded, metres, again(mm, coded, stored(mm, [12.3, -888])))
    np.testing.assert_equal([rows["raw"], rows["value"]], [[0.0123, -888], [0.0123, nan]])


@pytest.mark.parametrize(("unit", "scale", "by_hand"), [("bar", 0.02, 0.1), ("m", 0.204, 1.02)])
def test_a_hand_reading_is_converted_by_its_unit_or_else_by_the_two_calibrations(unit, scale, by_hand):
    before, after = (
        f'unit = "{u}"; channel = "VW"; calibration = {{ scale = {s} }}' for u, s in (("kPa", 2), (unit, scale))
    )
    rows = again(before, after, np.concatenate([stored(before, [7], "VW"), stored(before, [10])]))
    assert rows["value"].tolist() == pytest.approx([7 * scale, by_hand])


@pytest.mark.parametrize(
    ("old", "new", "one_becomes"),
    [("m3/s", "l/s", 1000), ("°C", "°F", 33.8), ("mH2O", "kPa", 9.80665), ("µm/m", "mm/m", 0.001), ("ft", "m", 0.3048)],
)
def test_units_as_engineers_write_them(old, new, one_becomes):
    assert conversion(old, new).apply(np.ones(1)).tolist() == [one_becomes]


def test_respellings_are_no_conversion_and_nonsense_is_not_evaluated():
    assert {conversion(*pair) for pair in [("ºC", "degC"), ("m a.s.l.", "masl"), ("Kpa", "kPa"), ("", "m")]} == {SAME}
    assert {conversion(unit, "m") for unit in ("kPa", "m**9**9**9", "½", "(", "10 m", "digits")} == {None}


@pytest.mark.parametrize(
    "keys",
    [
        "",
        "calibration = { scale = -0.1, offset = 196, zero_reading = 9000, hertz = true }",
        "calibration = { polynomial = [880, -0.11, 2e-7] }",
        "changes = [{ from = 2024-01-01, calibration = { scale = 2 } }]",
    ],
)
def test_raw_of_is_the_inverse(keys):
    rows = stored(keys, values := [2800, 2850, 2900, 2950, 3000, 8000])
    assert raw_of(channel(keys), rows["time"], rows["value"]).tolist() == pytest.approx(values)


def test_raw_of_a_value_that_no_raw_value_gives_is_nan():
    for keys in ("calibration = { hertz = true }", "calibration = { polynomial = [0, 1, 1] }", 'channel = ""'):
        assert np.isnan(raw_of(channel(keys), TIMES[:2], np.array([-5, nan]))).all()
