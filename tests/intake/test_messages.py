import json
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from damstream import clock
from damstream.intake.encoding import encode
from damstream.intake.messages import Decoder
from damstream.intake.native import DEEPEST_NESTING, LARGEST_MESSAGE, MOST_READINGS
from damstream.types.readings import Readings
from damstream.types.site import Point, Site
from tests.intake.dam import NOW, T, at, dam, listed

GOOD = {"site": "dam", "time": T, "point": "P1", "value": 1.5}


def reasons(rejected):
    return [each.reason for each in rejected]


def test_both_forms_and_arrays_of_them_keep_their_order(decode):
    scan = {"site": "dam", "time": T, "values": {"P2": 2, "h": "3.5"}, "battery": 12}
    dry = {"site": "dam", "time": T, "point": "P2", "status": "dry"}
    readings, rejected = decode(scan, GOOD, [dry, scan | {"point": "P1", "value": 4}], [])
    values = [(name, value) for name, _, value in readings]
    assert values == [("P2", 2), ("H", 3.5), ("P1", 1.5), ("P2", "dry"), ("P1", 4), ("P2", 2), ("H", 3.5)]
    assert rejected == []


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (None, "tombstone"),
        (b"", "not_json"),
        (b"\xff\xfe\xfd", "not_json"),
        (json.dumps([GOOD, GOOD]).encode()[1:-1], "not_json"),
        (b"42", "bad_message"),
        ({"site": "dam", "time": T}, "bad_message"),
        (GOOD | {"status": "wet"}, "flagged"),
        (GOOD | {"status": "wet", "value": None}, "bad_message"),
        (GOOD | {"history": "perhaps"}, "bad_message"),
        (GOOD | {"site": "weir"}, "unknown_site"),
        (GOOD | {"site": "\ud800"}, "unknown_site"),
        (GOOD | {"point": "P9"}, "unknown_point"),
        ({"site": "dam", "point": "P1", "value": 1}, "no_time"),
        (GOOD | {"time": [T]}, "bad_time"),
        ({"site": "dam", "time": T, "point": "P1"}, "no_value"),
        (GOOD | {"value": None}, "no_value"),
        (GOOD | {"value": float("inf")}, "not_measured"),
        (GOOD | {"value": {"x": 1}}, "bad_value"),
        (b"[" * (DEEPEST_NESTING + 1) + b"]" * (DEEPEST_NESTING + 1), "too_large"),
        (b'{"a":' * 100_000, "too_large"),
        (b" " * LARGEST_MESSAGE + json.dumps(GOOD).encode(), "too_large"),
        ([0] * (MOST_READINGS + 1), "too_large"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_message_is_rejected_once_and_disturbs_no_other(decode, bad, reason):
    readings, rejected = decode(GOOD, bad, GOOD | {"value": 2})
    assert [value for *_, value in readings] == [1.5, 2]
    assert [(each.reason, each.source) for each in rejected] == [(reason, "1")]
    assert len(msgspec.json.encode(rejected)) < 4000


@pytest.mark.parametrize("bad", [float("nan"), None, "broken", -7999])
def test_the_good_readings_of_a_message_go_on(decode, bad):
    readings, rejected = decode({"site": "dam", "time": T, "values": {"H": 1, "P1": bad, "P9": 3, "P2": 2}})
    assert readings == [("H", T, 1), ("P2", T, 2)]
    assert [each.message[:3] for each in rejected] == ["P1:", "P9:"]


def test_the_rejection_of_a_long_message_shows_the_reading_at_fault(decode):
    _, (rejection,) = decode([GOOD] * 50 + [GOOD | {"value": -9999}])
    assert json.loads(rejection.input) == GOOD | {"value": -9999}


def test_batches_are_cut_by_site_and_by_history():
    sites = {name: dam(id=name) for name in ("dam", "weir")}
    kinds = [("weir", False), ("dam", True), ("dam", True), ("weir", False), ("dam", False), ("dam", True)]
    payloads = [json.dumps(GOOD | {"site": site, "history": history}).encode() for site, history in kinds]
    batches = Decoder(sites).decode(payloads, NOW, str).batches
    assert [(each.site, each.history, each.message.tolist()) for each in batches] == [
        ("dam", True, [1, 2]),
        ("dam", False, [4]),
        ("dam", True, [5]),
        ("weir", False, [0, 3]),
    ]


def test_a_message_may_leave_out_its_site_only_where_that_is_known():
    payloads = [json.dumps({"time": T, "point": "P1", "value": 1}).encode()]
    both = Decoder({name: dam(id=name) for name in ("dam", "weir")})
    assert Decoder({"dam": dam()}).decode(payloads, NOW, str).batches[0].site == "dam"
    assert both.decode(payloads, NOW, str, site="weir").batches[0].site == "weir"
    assert reasons(both.decode(payloads, NOW, str).rejected) == ["unknown_site"]


def test_large_messages_pass_and_encoded_ones_suit_kafka():
    points = tuple(Point(id=f"point with a long name {number}", quantity="flow") for number in range(1000))
    site = Site(id="dam", structure="arch", points=points)
    scans = [{"site": "dam", "time": 1715580000 + n, "values": {each.id: n for each in points}} for n in range(30)]
    (batch,), rejected, *_ = Decoder({"dam": site}).decode([json.dumps(scans).encode()], NOW, str)
    assert (batch.readings.size, rejected) == (30_000, [])
    assert max(map(len, encode(site, batch.readings._replace(time=batch.readings.time + np.arange(30_000))))) < 300_000


_ROWS = st.tuples(
    st.integers(0, 2),
    st.sampled_from([at(T), at(T) + 1, at("1958-01-01T00:00Z"), 5 * clock.DAY]),
    st.floats(-1e30, 1e30) | st.just(-9999.0),
    st.sampled_from([0, 0, 0, 1, 2]),
)


@given(st.lists(_ROWS, min_size=1, max_size=12), st.booleans())
def test_encoded_values_with_no_raw_value_come_back_exactly_and_are_not_calibrated(rows, history):
    site = dam('channel = "P1"\ncalibration = { scale = 2 }\ndry_level = 0', timezone="Asia/Tokyo")
    channel, time, value, status = zip(*rows, strict=True)
    readings = Readings.of(channel, time, np.where(status, np.nan, value), status)._replace(
        raw=np.full(len(rows), np.nan)
    )
    (batch,), rejected, *_ = Decoder({"dam": site}).decode(list(encode(site, readings, history=history)), NOW, str)
    assert (listed(site, batch.readings), batch.history, rejected) == (listed(site, readings), history, [])


def test_decoding_and_loading_a_site_import_nothing_heavy():
    heavy = {"polars", "scipy", "torch", "sklearn", "numba"}
    code = f"import sys, damstream.intake.messages, damstream.site.file; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("mark", [{"quality": 0}, {"flag": "bad"}, {"qc": "0"}])
def test_a_flag_rejects_a_message_that_is_otherwise_plain(decode, mark):
    message = {"site": "dam", "time": T, "point": "P1", "value": 5} | mark
    readings, (rejection,) = decode(message, site=dam('[files]\nbad = ["0"]'))
    assert (readings, rejection.reason) == ([], "flagged")
