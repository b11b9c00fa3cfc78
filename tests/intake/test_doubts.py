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
from tests.intake.test_cases import CASES, rows
from tests.terminal import run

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


@pytest.mark.parametrize(
    ("header", "cells", "kept"),
    [
        ("P1,P2,Flag", "1,2,BAD", []),
        ("P1,P2,P1_QC", "1,2,bad", [("P2", 2)]),
        ("P1,Quality,P2,Quality", "1,Good,2,Bad sensor", [("P1", 1)]),
        ("P1,P2,Pump status", "1,2,fault", [("P1", 1), ("P2", 2)]),
        ("P1,P2,Flag", "1,2,dry", [("P1", 1), ("P2", 2)]),
        ("point,value,status", "P1,1,Invalid", []),
        ("point,value,Remarks", "P1,1,bad weather", [("P1", 1)]),
        ("point,value,Remarks", "P1,1,overflow", [("P1", 1)]),
        ("point,value,Remarks", "P1,,Artesian", [("P1", "above")]),
    ],
)
def test_a_flag_or_a_remark_speaks_of_its_own_values(read, header, cells, kept):
    assert [(point, value) for point, _, value in read(f"time,{header}\n{T},{cells}\n").readings] == kept


def test_remarks_are_exported_with_their_readings_and_bounds_are_read_back(tmp_path):
    site, first, second = CASES / "codes-positive/site.toml", tmp_path / "first.csv", tmp_path / "second.csv"
    (tmp_path / "in.csv").write_text(
        "time,PZ1,Comments\n2024-05-02,>50,=cap off\n2024-05-01,3,\n2024-05-03,overflow,\n"
    )
    run("export", site, tmp_path / "in.csv", "--revisions", "--out", first)
    run("export", site, first, "--out", second)
    assert [row["note"] for row in rows(first)] == ["", "'=cap off", ""]
    assert [(row["value"], row["status"]) for row in rows(second)] == [
        ("3.0", "measured"),
        ("50.0", "above"),
        ("", "above"),
    ]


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
