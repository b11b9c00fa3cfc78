"""SenML, LoRaWAN uplinks, Telegraf and ThingsBoard."""

import json

import pytest

from damstream import clock
from damstream.intake.messages import Decoder
from tests.intake.dam import NOW, T, dam, listed

EPOCH = 1715580000
SITE = dam('device = "70B3D57BA0003BB8"\nchannel = "pressure"\ncalibration = { scale = 10 }')


def chirpstack(decoded, device="70b3d57ba0003bb8", port=1):
    return {"time": T, "deviceInfo": {"devEui": device, "deviceName": "toe"}, "fPort": port, "object": decoded}


def things_stack(decoded, device="70B3D57BA0003BB8", port=1):
    ids = {"device_id": "toe", "dev_eui": device}
    return {"end_device_ids": ids, "uplink_message": {"received_at": T, "f_port": port, "decoded_payload": decoded}}


@pytest.fixture(params=[chirpstack, things_stack, lambda *given: {"result": things_stack(*given)}])
def uplink(request):
    return request.param


@pytest.mark.parametrize("pressure", [1.5, "1.5", {"value": 1.5, "unit": "bar"}])
def test_an_uplinks_field_feeds_the_point_that_names_it(decode, uplink, pressure):
    assert decode(uplink({"pressure": pressure, "battery": 3.1}), site=SITE) == ([("P2", T, 15)], [])


def test_nested_fields_have_dotted_names(decode, uplink):
    site = dam('device = "toe"\nchannel = "probes.1.kpa"')
    assert decode(uplink({"probes": [{"kpa": 1}, {"kpa": 2}]}), site=site)[0] == [("P2", T, 2)]


@pytest.mark.parametrize(
    ("given", "reason"),
    [((None,), "no_codec"), (({"battery": 3},), "unknown_point"), (({"pressure": 1, "H": 2}, "ff"), "unknown_device")],
)
def test_an_uplink_with_nothing_for_us_is_rejected(decode, uplink, given, reason):
    readings, (rejection,) = decode(uplink(*given), site=SITE)
    assert (readings, rejection.reason) == ([], reason)


def framed(uplink, time, counter, pressure, data="AFA="):
    """`data` is left out if it is None."""
    message = uplink({"pressure": pressure})
    if "deviceInfo" in message:
        return message | {"time": time, "fCnt": counter} | ({} if data is None else {"data": data})
    frame = message.get("result", message)["uplink_message"]
    frame |= {"received_at": time, "f_cnt": counter} | ({} if data is None else {"frm_payload": data})
    return message


@pytest.mark.parametrize("empty", ["", None])
def test_an_empty_uplink_has_no_readings(decode, uplink, empty):
    readings, rejected = decode(framed(uplink, T, 1, 2), framed(uplink, "2024-05-13T07:00Z", 2, 0, empty), site=SITE)
    assert (readings, [(each.reason, each.value) for each in rejected]) == ([("P2", T, 20)], [("no_value", None)])


@pytest.mark.parametrize(
    ("time", "counter", "pressure", "is_repeat"),
    [("06:00:07", 7, 2, True), ("06:00:07", 9, 2, False), ("06:00:07", 7, 3, False), ("07:00:00", 7, 2, False)],
)
def test_a_repeated_uplink_gets_the_time_of_the_first(uplink, time, counter, pressure, is_repeat):
    decoder, time = Decoder({"dam": SITE}), f"2024-05-13T{time}Z"
    for given in ((T, 7, 2), ("2024-05-13T06:00:05Z", 8, 2), (time, counter, pressure)):
        (batch,) = decoder.decode([json.dumps(framed(uplink, *given)).encode()], NOW, str).batches
    assert listed(SITE, batch.readings) == [("P2", T if is_repeat else time, 10 * pressure)]


@pytest.mark.parametrize(
    ("message", "reading"),
    [
        ({"ts": EPOCH * 1000, "values": {"P1": 1.5, "battery": 3}}, ("P1", T, 1.5)),
        ([{"ts": EPOCH * 1000, "values": {"P1": "1.5"}}], ("P1", T, 1.5)),
        ({"70B3D57BA0003BB8": [{"ts": EPOCH * 1000, "values": {"pressure": 1, "P1": 9}}]}, ("P2", T, 10)),
        ({"P1": 1.5, "uptime": 60}, ("P1", clock.rfc3339(NOW), 1.5)),
    ],
)
def test_thingsboards_telemetry(decode, read, message, reading):
    assert decode(message, site=SITE) == ([reading], [])
    assert reading[1] != T or read(json.dumps(message), site=SITE).readings == [reading]


def test_bare_values_with_a_time_that_is_not_understood_are_not_taken_as_new(decode):
    readings, (rejection,) = decode({"measured_at": T, "P1": 1.5})
    assert (readings, rejection.reason) == ([], "bad_message")


def test_the_device_says_which_site():
    decoder = Decoder({"weir": dam(id="weir"), "dam": SITE})
    (batch,), *_ = decoder.decode([json.dumps(chirpstack({"pressure": 1})).encode()], NOW, str)
    assert batch.site == "dam"


def test_senml_base_fields_hold_until_they_are_replaced(decode):
    pack = [
        {"bn": "dam/", "bt": EPOCH - 60, "bv": 1800},
        {"n": "H", "t": 60, "v": 80.5, "u": "m"},
        {"n": "P1", "t": 60, "vs": "dry"},
        {"bn": "70B3D57BA0003BB8:pressure", "bv": 0, "bt": EPOCH, "v": 2},
        {"t": -1.5, "bs": 1, "s": 2},
    ]
    earlier = "2024-05-13T05:59:58.500000Z"
    assert decode(pack, site=SITE) == ([("H", T, 1880.5), ("P1", T, "dry"), ("P2", T, 20), ("P2", earlier, 30)], [])


def test_small_senml_times_count_from_now(decode):
    readings, _ = decode([{"n": "P1", "v": 1, "t": -60}, {"n": "P1", "v": 2}])
    assert [time for _, time, _ in readings] == [clock.rfc3339(NOW - clock.MINUTE), clock.rfc3339(NOW)]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"v": 1, "scale_": 10}, "bad_message"),
        ({"v": 1, "bver": 11}, "bad_message"),
        ({"v": 1, "bn": "weir/"}, "unknown_device"),
        ({"vb": True}, "bad_value"),
    ],
)
def test_senml_that_might_mean_something_else_is_rejected(decode, record, reason):
    readings, (rejection,) = decode([{"n": "P1", "t": EPOCH} | record])
    assert (readings, rejection.reason) == ([], reason)


def test_telegraf_names_a_point_by_field_by_tag_or_by_device(decode):
    metrics = [
        {"name": "modbus", "tags": {"host": "pc"}, "fields": {"H": 1, "uptime": 9}, "timestamp": EPOCH},
        {"name": "pendulum", "tags": {"site": "dam", "id": "P1"}, "fields": {"value": 2}, "timestamp": EPOCH * 1000},
        {"name": "lora", "tags": {"eui": "70b3d57ba0003bb8"}, "fields": {"pressure": 3}, "timestamp": T},
        {"name": "modbus", "tags": {"site": "weir"}, "fields": {"H": 4}, "timestamp": EPOCH},
    ]
    for messages in (metrics, [{"metrics": metrics}]):
        readings, (rejection,) = decode(*messages, site=SITE)
        assert (readings, rejection.reason) == ([("H", T, 1), ("P1", T, 2), ("P2", T, 30)], "unknown_site")


def test_a_repeat_that_comes_hours_late_does_not_undo_a_newer_reading(decode, uplink):
    given = (T, 41, 2), ("2024-05-13T07:00:00Z", 42, 9, "AQ=="), ("2024-05-13T09:00:00Z", 41, 2)
    assert decode(*(framed(uplink, *each) for each in given), site=SITE)[0][2] == ("P2", T, 20)


def test_a_repeat_is_known_although_the_codec_adds_a_time(decode):
    first, again = (framed(chirpstack, time, 5, 2) for time in (T, "2024-05-13T06:00:09Z"))
    again["object"]["decoded_at"] = 9
    assert decode(first, again, site=SITE)[0] == [("P2", T, 20)] * 2


def test_a_filter_that_starts_to_drop_the_bytes_hides_no_change(decode, uplink):
    given = (2, "AFA="), (3, None), (3, None), (9, None), (9, None)
    readings, _ = decode(*(framed(uplink, f"2024-05-13T0{n}:00Z", n, *each) for n, each in enumerate(given)), site=SITE)
    assert [value for *_, value in readings] == [20, 90, 90]


def test_chirpstack_leaves_out_the_port_and_bytes_of_an_empty_uplink(decode):
    event = chirpstack({"pressure": 0}) | {"deduplicationId": "3ac7e3c4", "fCnt": 3}
    del event["fPort"]
    readings, (rejection,) = decode(event, site=SITE)
    assert (readings, rejection.reason) == ([], "no_value")


@pytest.mark.parametrize(
    ("fields", "is_bad"),
    [
        ({"pressure": {"value": 2, "status": "error"}}, True),
        ({"pressure": 2, "Pressure_Status": "fault"}, True),
        ({"pressure": 2, "Quality": "The sensor has failed. StatusBadSensorFailure (0x808C0000)"}, True),
        ({"pressure": 2, "Quality": "The operation succeeded. StatusGood (0x0)"}, False),
        ({"pressure": 2, "battery_status": "bad", "radio": {"status": "error"}}, False),
    ],
)
def test_a_field_that_says_bad_rejects_what_it_speaks_of(decode, fields, is_bad):
    readings, rejected = decode(chirpstack(fields), site=SITE)
    assert (len(readings), [(each.reason, each.value) for each in rejected]) == (not is_bad, [("flagged", 20)] * is_bad)


@pytest.mark.parametrize("time", [{"TS": EPOCH * 1000}, {"epoch": EPOCH}, {"Zeit": T}, {"Fecha": "13/05/2024 06:00"}])
def test_bare_values_are_refused_if_one_of_them_is_a_time(decode, time):
    assert decode(time | {"P1": 1.5})[0] == []


@pytest.mark.parametrize(
    "message",
    [
        lambda value, unit: {"site": "dam", "time": T, "point": "P1", "value": value, "unit": unit},
        lambda value, unit: [{"bt": EPOCH, "bu": unit}, {"n": "P1", "v": value}],
        lambda value, unit: {"ts": EPOCH, "values": {"P1": {"value": value, "unit": unit}}},
    ],
)
@pytest.mark.parametrize(
    ("value", "unit", "meant"),
    [(2, "cm", 20), (2, "mm", 2), (2, "logger 3", 2), (2, "Cel", "wrong_unit"), (-9999, "cm", "not_measured")],
)
def test_the_unit_that_a_message_states_is_honoured(decode, message, value, unit, meant):
    readings, rejected = decode(message(value, unit))
    assert [each[2] for each in readings] + [each.reason for each in rejected] == [meant]
