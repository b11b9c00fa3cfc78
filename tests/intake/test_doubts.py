"""What `check` points out, and what a source says of its own readings."""

import json

import numpy as np
import pytest
from msgspec import structs

from damstream.calibration.doubts import doubts, running_totals
from damstream.clock import HOUR
from damstream.intake.encoding import encode
from damstream.intake.messages import Decoder
from damstream.types.readings import Readings, Status
from damstream.types.site import Load
from tests.intake.dam import NOW, T, dam

LEVELS = 204 + np.random.default_rng(0).normal(0, 0.3, 50)


def series(values, channel=1):
    return Readings.of([channel] * len(values), np.arange(len(values)) * HOUR, values)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([*LEVELS, *[1e6] * 3000], ["1000000"]),
        ([204.1, 1e6, -888], ["-888", "1000000"]),
        ([*LEVELS, 0, 0, 0], ["0"]),
        ([*LEVELS, 231.7], []),
        ([*np.linspace(0, 900, 50), 1000, 1000, 1000], []),
        ([0] * 50 + [0.1], []),
    ],
)
def test_likely_fault_codes_are_pointed_out(values, codes):
    assert [line.rpartition("[")[2][:-1] for line in doubts(dam(), series(values))] == codes


def test_a_total_that_is_reset_is_noted_and_depths_are_not():
    site = structs.replace(dam(), loads=(Load(id="Rain", role="rainfall"),))
    depths = np.random.default_rng(0).poisson(0.5, 240) * 0.2
    assert not list(running_totals(site, series(depths, 0)))
    (note,) = running_totals(site, series(depths.reshape(-1, 24).cumsum(axis=1).ravel(), 0))
    assert "looks like a running total" in note


@pytest.mark.parametrize("flag", [{"quality": "Bad_CommFailure"}, {"status": "invalid"}, {"quality": "X"}])
def test_a_message_that_is_flagged_bad_is_rejected_with_its_value(decode, flag):
    site = dam('calibration = { scale = 2 }\n[files]\nbad = "X"')
    readings, rejected = decode({"site": "dam", "time": T, "values": {"P2": 4, "P1": -9999}} | flag, site=site)
    assert (readings, [(each.reason, each.value) for each in rejected]) == (
        [],
        [("flagged", 8), ("not_measured", None)],
    )


@pytest.mark.parametrize("quality", ["good", "uncertain", 192, None])
def test_any_other_quality_is_taken(decode, quality):
    assert decode({"site": "dam", "time": T, "point": "P1", "value": 4, "quality": quality}) == ([("P1", T, 4)], [])


def test_bounds_and_notes_pass_through_a_gateway_and_a_dip_turns_a_bound_round():
    site = dam("calibration = { scale = -1, offset = 200 }")
    messages = [
        {"time": T, "point": "P2", "value": "<0.5", "note": "cap was off"},
        {"time": T, "point": "H", "value": 3},
        {"time": T, "point": "P1", "status": "above"},
    ]
    (sent,) = Decoder({"dam": site}, forwarding=True).decode([json.dumps(messages).encode()], NOW, str).batches
    (batch,) = Decoder({"dam": site}).decode(list(encode(site, sent.readings)), NOW, str).batches
    np.testing.assert_equal(batch.readings.value, [199.5, 3, np.nan])
    assert batch.readings.status.tolist() == [Status.ABOVE, Status.MEASURED, Status.ABOVE]
    assert batch.readings.note.tolist() == ["cap was off", None, None]
