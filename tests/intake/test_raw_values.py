"""Raw values are kept, and senders pass them on, so that only the service calibrates."""

import json

import numpy as np
import pytest

from damstream.intake.encoding import encode
from damstream.intake.files import read_contents
from damstream.intake.messages import Decoder
from damstream.site.file import parse_site
from damstream.types.readings import Readings
from tests.intake.dam import NOW, T, at, dam, listed

WIRE = """channel = "VW"
calibration = { scale = 2, offset = 100, temperature_channel = "Th", thermal_factor = 0.5, zero_temperature = 10 }
"""


def decoded(site, payloads, forwarding=False):
    payloads = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in payloads]
    found = Decoder({"dam": site}, forwarding=forwarding).decode(payloads, NOW, str)
    return Readings.join([batch.readings for batch in found.batches]), [each.reason for each in found.rejected]


def scan(time=T, calibrated=False, **values):
    return {"site": "dam", "time": time, "values": values, "calibrated": calibrated}


@pytest.fixture(params=["file", "message"])
def forward(request):
    """Values by name, read by a sender's site file and then by the service's. Gives the readings and all rejections."""

    def forward(sender, service, **values):
        if request.param == "file":
            text = f"time,{','.join(values)}\n{T},{','.join(map(str, values.values()))}\n"
            table = read_contents(sender, [("a.csv", text.encode())], now=NOW, forwarding=True)
            readings, reasons = table.readings, [each.reason for each in table.rejected]
        else:
            readings, reasons = decoded(sender, [scan(**values)], forwarding=True)
        readings, more = decoded(service, encode(sender, readings))
        return [(point, value) for point, _, value in listed(service, readings)], reasons + more

    return forward


@pytest.mark.parametrize(
    ("message", "value", "raw", "temperature"),
    [
        (scan(VW=4, Th=12), 110, 4, 12),
        (scan(VW=-30, Th=10), np.nan, -30, 10),  # dry by its level, which may yet be put right
        (scan(P1=3), 3, 3, np.nan),
        (scan(P2=107), 107, np.nan, np.nan),
        (scan(P1=3, calibrated=True), 3, np.nan, np.nan),  # as in the spool of a 0.1.0 gateway
        ({"site": "dam", "time": T, "point": "VW", "value": 4, "status": "dry"}, np.nan, np.nan, np.nan),
    ],
)
def test_a_reading_keeps_what_its_calibration_was_applied_to(message, value, raw, temperature):
    readings, reasons = decoded(dam(WIRE + "dry_level = 50"), [message])
    assert not reasons
    np.testing.assert_equal([readings.value, readings.raw, readings.temperature], [[value], [raw], [temperature]])


@pytest.mark.parametrize(
    "out_of_date",
    [
        WIRE,
        WIRE.replace("offset = 100", "offset = 1"),
        WIRE + "valid = [0, 1]",
        WIRE + "missing = [4]",
        WIRE + "dry_level = 500",
        WIRE + "retired = 2020-01-01",
    ],
)
def test_only_the_services_site_file_counts(forward, out_of_date):
    assert forward(dam(out_of_date), dam(WIRE), H=200, VW=4, Th=12) == ([("H", 200), ("P2", 110)], [])


def test_the_service_rejects_by_its_own_rules_and_once(forward):
    assert forward(dam(WIRE), dam(WIRE + "valid = [0, 1]"), VW=4, Th=12) == ([], ["out_of_range"])
    assert forward(dam(WIRE), dam(WIRE), VW=4) == ([("P2", 108)], [])
    assert forward(dam(WIRE), dam(WIRE), VW=-9999, Th=12) == ([], ["not_measured"])
    assert forward(dam(WIRE), dam('channel = "VW"'), VW=4) == ([("P2", 4)], [])


def test_a_value_that_is_left_to_the_service_reaches_it_even_if_the_file_has_another_for_its_time():
    site, text = dam("valid = [0, 50]"), f"time,P2\n{T},10\n{T},500\n{T},500\n"
    table = read_contents(site, [("a.csv", text.encode())], now=NOW, forwarding=True)
    assert not table.rejected
    for service, values, reasons in ((site, [10], ["out_of_range"]), (dam(), [10, 500], [])):
        readings, rejected = decoded(service, encode(site, table.readings))
        assert (readings.value.tolist(), rejected) == (values, reasons)


def test_a_hand_reading_is_not_calibrated_and_a_shared_channel_is_sent_once(forward):
    assert forward(dam(WIRE), dam(WIRE), P2=107) == ([("P2", 107)], [])
    shared = dam('channel = "P1"\ncalibration = { scale = 2 }')
    assert forward(shared, shared, P1=3) == ([("P1", 3), ("P2", 6)], [])


def test_each_raw_value_goes_under_the_name_of_its_time_and_corrections_keep_their_order():
    site = dam(
        WIRE + '[[points.changes]]\nfrom = 2024-01-01\ndevice = "d"\nchannel = "p"\ncalibration = { scale = 10 }'
    )
    given = [scan("2023-01-01T00:00Z", VW=4, Th=12), scan(**{"d/p": 1}), scan(**{"d/p": 2})]
    readings, _ = decoded(site, given)
    assert readings.value.tolist() == [110, 10, 20]
    np.testing.assert_equal(decoded(site, encode(site, readings)), (readings, []))


def test_a_long_record_is_never_cut_between_a_reading_and_a_thermometer_that_is_a_point():
    times = at("1969-06-01T00:00Z") + np.arange(4000) * 6 * 3600 * 10**6  # through 1970, which is real here
    sender, service = dam(), dam(WIRE.replace('"VW"', '"P2"').replace('"Th"', '"P1"'))
    readings = Readings.of(np.tile([0, 1, 2], 4000), times.repeat(3), np.tile([200, 12, 4], 4000))
    payloads = list(encode(sender, readings))
    taken, reasons = decoded(service, payloads)
    assert len(payloads) > 5
    assert (taken.value.tolist(), reasons) == ([200, 12, 110] * 4000, [])


def test_readings_under_an_earlier_id_go_to_the_renamed_point(forward):
    old = dam("calibration = { scale = 2 }")
    new = parse_site("""
        site = { id = "dam", structure = "arch" }
        loads = { reservoir_level = { id = "Level", was = "H" } }
        points = [{ id = "B", was = ["P2"], quantity = "strain", calibration = { scale = 2 } },
                  { id = "A", was = ["P1"], quantity = "flow", channel = "weir", calibration = { scale = 5 } }]
    """)
    for sender in (old, new):
        assert forward(sender, new, H=200, P2=4) == ([("Level", 200), ("B", 8)], [])
        assert forward(sender, new, P1=4) == ([("A", 4)], [])  # in its own unit, as under its present id
    assert listed(new, decoded(new, [scan(P2=4, calibrated=True)])[0]) == [("B", T, 4)]


def test_a_retired_point_is_read_only_before_its_date_in_the_sites_zone(take):
    site = dam("retired = 2024-05-13", timezone="Asia/Tokyo")
    rows = ("2024-05-12T14:59:59Z", "P2", 1), ("2024-05-12T15:00:00Z", "P2", 2), (T, "P2", -9999)
    assert take(*rows, site=site) == ([("P2", "2024-05-12T14:59:59Z", 1)], ["retired"] * 2)


def test_a_retired_thermometer_still_corrects_and_a_retired_value_is_not_checked_against_limits(decode):
    site = parse_site(f"""
        site = {{ id = "dam", structure = "arch" }}
        [[points]]
        id = "Th"
        quantity = "temperature"
        retired = 2020-01-01
        [[points]]
        id = "P2"
        quantity = "strain"
        {WIRE}
    """)
    readings, rejected = decode(scan(VW=4, Th=12), scan(5, Th=12), site=site)
    assert (readings, [each.value for each in rejected]) == ([("P2", T, 110)], [None, None])
