"""The manual's examples, through `export`, the library and the engine."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import damstream
from damstream.cli.export import command as export
from damstream.clock import MINUTE
from damstream.site.file import parse_site
from tests.alarms.timeline import Timeline
from tests.pages import DOCS, blocks

SITE = "\n".join(blocks("formulas.md", "toml"))


def worked_examples():
    """Each row of the tables that have a column "By hand": its readings, and its results."""
    head = []
    for line in (DOCS / "formulas.md").read_text(encoding="utf-8").splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if "By hand" in cells or not line:
            head = cells
        elif "By hand" in head and "---" not in cells:
            at, row = head.index("By hand"), list(zip(head, cells, strict=True))
            yield dict(row[:at]), {id: float(value) for id, value in row[at + 1 :]}


def test_export_gives_the_numbers_worked_out_by_hand(tmp_path):
    examples = list(worked_examples())
    site, file, out = (tmp_path / name for name in ("site.toml", "in.csv", "out.parquet"))
    site.write_text(SITE, encoding="utf-8")
    rows = [f"2024-03-0{n},{id},{value}" for n, (read, _) in enumerate(examples, 1) for id, value in read.items()]
    file.write_text("\n".join(["time,point,value", *rows]))
    CliRunner().invoke(export, [str(site), str(file), "--out", str(out)], catch_exceptions=False)
    found = {(time.day, id): value for time, id, value in pl.read_parquet(out)["time", "point", "value"].rows()}
    assert len(examples) == 5
    for day, (_, results) in enumerate(examples, 1):
        assert {id: found[day, id] for id in results} == pytest.approx(results, abs=5e-4)


def test_the_alarm_is_worded_as_shown():
    dam = Timeline(parse_site(SITE), now=np.datetime64("2024-02-29", "us").astype(int).item())
    dam.read(Level=220)
    dam.read(**{"PZ1": 206, "PZ-2": 200})
    dam.wait(MINUTE)
    assert dam.last.message == blocks("formulas.md", "text")[0].strip()


def test_a_column_for_a_derived_point_is_rejected_unless_it_feeds_another():
    frame = pl.DataFrame({"time": ["2024-03-01"], "Gradient": [9.0]})
    with pytest.warns(damstream.InputWarning):
        rejected = damstream.read(parse_site(SITE), frame).rejected
    assert rejected["reason", "point", "value"].rows() == [("derived", "Gradient", 9)]
    data = damstream.read(parse_site(SITE.replace('id = "PZ1"', 'id = "PZ1"\nchannel = "Gradient"')), frame)
    assert data.readings["point", "value"].rows() == [("PZ1", 9)]


def test_the_library_reads_replays_and_predicts_derived_points_and_loads():
    site = parse_site(
        """
        site = { id = "dam", structure = "gravity" }
        model = { regions = "one", outlook_days = [] }
        loads = { tailwater_level = "Tail", reservoir_level = { id = "Level", formula = "Tail + 20" } }
        points = [{ id = "A", quantity = "pressure" }, { id = "D", quantity = "head", formula = "2 * A" }]
        """
    )
    day = np.arange(500)
    tail, time = 5 * np.sin(day / 23), np.datetime64("2020-01-01") + day
    frame = pl.DataFrame({"time": time, "Tail": tail, "A": 3 * tail + np.random.default_rng(0).normal(0, 0.01, 500)})
    data = damstream.read(site, frame)
    assert data.readings.filter(point="D")["value"].to_list() == (2 * frame["A"]).to_list()
    predicted = data.fit().predict(pl.DataFrame({"time": [time[-1].item().replace(day=20)], "Tail": [1.0]}))
    assert predicted["expected"].to_list() == pytest.approx([3, 6], abs=0.3)
    forecasts = damstream.read(site, frame.head(5)).replay().forecasts.filter(point="D")
    assert forecasts["value"].to_list() == (2 * frame["A"].head(5)).to_list()
