"""What a rejection tells the alarms: its point, its time, and its value if that can be trusted."""

import json

import msgspec
import pytest

from damstream import clock
from damstream.intake.encoding import encode_rejections
from damstream.intake.messages import Decoder
from damstream.intake.rejections import MOST_LISTED
from damstream.types.records import Rejection
from tests.intake.dam import NOW, T, dam
from tests.intake.test_third_party import chirpstack, things_stack

TOMORROW = "2025-06-02T00:00:00Z"
SITE = dam('channel = "raw"\ncalibration = { scale = 10 }\nvalid = [0, 100]\ndry_level = 5')


def facts(rejected):
    return [(each.reason, each.point, each.time, each.value) for each in rejected]


@pytest.mark.parametrize("through", ["file", "message"])
@pytest.mark.parametrize(
    ("row", "known"),
    [
        ((TOMORROW, "raw", 7), ("future", "P2", TOMORROW, 70)),
        (("1970-01-01T00:03:20Z", "raw", 7), ("unset_clock", "P2", "1970-01-01T00:03:20Z", 70)),
        (("31 June", "raw", 7), ("bad_time", "P2", None, 70)),
        (("9999-12-31 24:00", "raw", 7), ("future", "P2", None, 70)),
        ((TOMORROW, "raw", -9999), ("future", "P2", TOMORROW, None)),
        ((TOMORROW, "raw", 11), ("future", "P2", TOMORROW, None)),
        ((TOMORROW, "raw", 0.1), ("future", "P2", TOMORROW, None)),
        ((T, "raw", -9999), ("not_measured", "P2", T, None)),
        ((T, "raw", 11), ("out_of_range", "P2", T, None)),
        ((T, "raw", "seven"), ("bad_value", "P2", T, None)),
        ((T, "P9", 7), ("unknown_point", None, T, None)),
    ],
)
def test_a_rejection_says_what_is_known_of_its_reading(read, decode, through, row, known):
    if through == "file":
        rejected = read(f"time,point,value\n{T},H,1\n" + ",".join(map(str, row)), site=SITE).rejected
    else:
        rejected = decode(dict(zip(("time", "point", "value"), row, strict=True)), site=SITE)[1]
    assert facts(rejected) == [known]


@pytest.mark.parametrize(
    ("fault", "reason", "value"),
    [
        ({"time": [2024]}, "bad_time", 70),
        ({"status": "wet"}, "flagged", 70),
        ({"history": 3}, "bad_message", None),
    ],
)
def test_a_fault_of_a_whole_message_is_a_rejection_for_each_channel(decode, fault, reason, value):
    _, rejected = decode({"site": "dam", "time": T, "values": {"raw": 7, "H": 70}} | fault, site=SITE)
    assert [(each.reason, each.point, each.value) for each in rejected] == [(reason, "P2", value), (reason, "H", value)]


def test_a_value_with_a_wrong_clock_gets_todays_calibration_and_its_temperature(decode):
    site = dam("""
        [[points.changes]]
        from = 2020-01-01
        calibration = { temperature_channel = "T", thermal_factor = 1, zero_temperature = 0 }
    """)
    _, rejected = decode({"time": 200, "values": {"P2": 7, "T": 20}}, site=site)
    assert [(each.point, each.value) for each in rejected] == [("P2", 27), (None, None)]


@pytest.mark.parametrize(("time", "reason"), [("Total", "bad_time"), ("", "no_time")])
def test_a_tables_row_of_totals_is_not_offered_to_the_alarms(read, decode, time, reason):
    assert facts(read(f"time,P1\n{T},1\n{time},900\n").rejected) == [(reason, "P1", None, None)]
    assert facts(decode({"time": time, "point": "P1", "value": 900})[1]) == [(reason, "P1", None, 900)]


def test_a_value_of_history_is_not_offered_to_the_alarms(decode):
    _, rejected = decode({"site": "dam", "time": TOMORROW, "point": "P1", "value": 7, "history": True})
    assert facts(rejected) == [("future", "P1", TOMORROW, None)]


def test_a_conflict_has_the_value_that_was_not_used(read):
    assert facts(read(f"time,P1\n{T},1\n{T},2\n").rejected) == [("conflict", "P1", T, 1)]


def test_a_row_of_another_site_names_no_point_of_ours(read):
    table = read(f"site,time,point,value\nweir,{TOMORROW},P1,1\ndam,{T},P1,2\n")
    assert [(each.point, each.value) for each in table.rejected] == [(None, None)]


@pytest.mark.parametrize("uplink", [chirpstack, things_stack])
def test_an_uplink_without_a_codec_is_rejected_for_each_channel_of_its_device(decode, uplink):
    site = dam('device = "toe"\n[[points]]\nid = "P3"\nquantity = "flow"\ndevice = "toe"\nchannel = "flow"')
    assert facts(decode(uplink(None), site=site)[1]) == [("no_codec", "P2", T, None), ("no_codec", "P3", T, None)]
    assert facts(decode(uplink(None, port=0), site=site)[1]) == [("no_codec", None, None, None)]


def test_a_flood_of_rejections_is_cut_short_and_hides_no_breach():
    values = [1.0] * 5000
    values[3000], values[4000], values[-1] = 99.0, -99.0, 2.0
    flood = [{"site": "dam", "time": TOMORROW, "point": "P1", "value": value} for value in values]
    flood.insert(2000, flood[0] | {"point": "P2"})
    decoded = Decoder({"dam": dam()}).decode([json.dumps(flood).encode()] * 2, NOW, str)
    assert len(decoded.rejected) + decoded.unlisted == 2 * len(flood)
    *later, summary = decoded.rejected[MOST_LISTED : len(decoded.rejected) // 2]
    assert [(each.point, each.value) for each in later] == [("P2", 1), ("P1", 99), ("P1", -99), ("P1", 2)]
    assert (summary.site, summary.reason, summary.message[:10]) == ("dam", "future", "3,997 more")


def test_a_gateways_rejections_come_back_exactly(decode):
    _, rejected = decode(*[{"time": TOMORROW, "values": {"raw": 7, "H": "x", "P9": 1}}] * 900, site=SITE)
    payloads = list(encode_rejections("dam", rejected))
    assert len(payloads) > 1 and max(map(len, payloads)) < 260_000
    assert decode(*payloads, site=SITE) == ([], rejected)


@pytest.mark.parametrize(
    ("fields", "known"),
    [
        ({"reason": "anything"}, ("bad_message", None, None, None)),
        ({"time": "noon"}, ("bad_message", None, None, None)),
        ({"point": "P9"}, ("future", None, T, None)),
    ],
)
def test_a_gateways_rejections_are_checked(decode, fields, known):
    given = msgspec.structs.replace(Rejection("dam", "future", "", "", "", "P1", T, 1.0), **fields)
    assert facts(decode(*encode_rejections("dam", [given]))[1]) == [known]


def test_senml_without_a_time_gets_the_time_of_its_receipt():
    received = [NOW - clock.HOUR, NOW - clock.MINUTE]
    decoded = Decoder({"dam": dam()}).decode([b'[{"n":"P1","v":1}]'] * 2, NOW, str, received=received.__getitem__)
    assert decoded.batches[0].readings.time.tolist() == received


def test_senml_in_a_file_needs_a_time(read):
    assert facts(read('{"n":"P1","v":1}\n{"n":"P1","v":2}\n').rejected) == [("no_time", "P1", None, n) for n in (1, 2)]
