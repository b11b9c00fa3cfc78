"""The report, in Chromium."""

import re
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from damstream.clock import DAY
from damstream.engine import Engine
from damstream.types import flags
from damstream.types.readings import Readings
from damstream.types.site import Point, Site
from damstream.views.overview import overview_of
from damstream.views.report import write, write_report
from damstream.views.traces import traces_of
from tests.views.dams import FORMULA, NAMES, SITE, SITE_PATH


def print_preview(tab):
    tab.emulate_media(media="print")
    tab.locator("html").evaluate("() => dispatchEvent(new Event('beforeprint'))")


def test_the_report_stands_alone_and_keeps_names_as_text(tab, yearly):
    tab.goto(yearly.as_uri())
    expect(tab.locator("#point figure > svg")).to_have_count(4)
    expect(tab).to_have_title(f"Monitoring report: {SITE}")
    expect(tab.locator(".cover")).to_contain_text("2024-01-01 to 2024-12-31")
    expect(tab.locator(".cover")).to_contain_text("supports an engineer's judgement and certifies nothing")
    assert sorted(tab.locator("#quality tbody td:first-child").all_inner_texts()) == sorted(NAMES)
    assert tab.get_by_role("button", name="Acknowledge").count() == 0
    assert tab.asked == [yearly.as_uri()]


def test_the_quality_table_agrees_with_the_forecasts_that_were_issued(tab, yearly, service):
    records = [r for r in service.records(f"{SITE_PATH}/forecasts") if r["point"] == FORMULA]
    records = [record for record in records if "wild" not in record["flags"]]
    tab.goto(yearly.as_uri())
    cells = tab.locator("#quality tr", has_text=FORMULA).locator("td").all_inner_texts()
    in_band, error, held_out, hst, ratio = (float(re.match(r"[\d.]+", cell)[0]) for cell in cells[3:8])
    assert in_band == pytest.approx(100 * np.mean([r["lower"] <= r["value"] <= r["upper"] for r in records]), abs=0.51)
    assert error == pytest.approx(np.sqrt(np.mean([record["residual"] ** 2 for record in records])), rel=0.03)
    assert ratio == pytest.approx(held_out / hst, rel=0.1)


def test_in_print_each_point_has_a_sheet(tab, yearly):
    tab.goto(yearly.as_uri())
    pages = len(re.findall(rb"/Type /Page\b", tab.pdf(format="A4")))
    assert 6 + 2 <= pages <= 6 + 4


def test_a_large_dams_report_is_small_and_prints_the_points_with_alarms(tab, large, tmp_path):
    (engine, alarms), path = large, tmp_path / "large.html"
    write_report(path, engine, alarms, [])
    assert path.stat().st_size < 15e6
    tab.goto(path.as_uri())
    expect(tab.locator(".spot")).to_have_count(964)
    print_preview(tab)
    expect(tab.locator("#quality tbody tr")).to_have_count(964)
    alarmed = {alarm.point for alarm in alarms} & {point.id for point in engine.site.points}
    assert alarmed and set(tab.locator("#sheets .name").all_inner_texts()) == alarmed


def bare_engine(values):
    """One point with no position, no loads and no model, read daily."""
    engine = Engine.create(Site(id="bare", structure="gravity", points=(Point(id="P", quantity="flow"),)))
    times = 19_000 * DAY + DAY * np.arange(len(values))
    engine.step(Readings.of(np.zeros(len(values)), times, values), 0, history=True)
    return engine


@pytest.mark.parametrize("values", [[], [5.0], [0.0] * 9, [1e-9, 2e-9], [1.0, 1e30, -1e30], np.arange(4000.0)], ids=len)
def test_odd_records_are_drawn(tab, tmp_path, values):
    write_report(tmp_path / "odd.html", bare_engine(values), [], [])
    tab.goto((tmp_path / "odd.html").as_uri())
    expect(tab.locator("#point figure")).to_have_count(2)
    assert tab.locator("#point figure > svg").count() == (len(values) > 0)
    assert not re.search("NaN|undefined|null|Infinity|1970", tab.locator("main").inner_html())
    assert f"have {len(values):,} reading" in tab.locator(".cover").inner_text()


def test_daily_means_and_a_retired_point_are_said_to_be_such(tab, tmp_path):
    engine = bare_engine(np.arange(30.0))
    record, overview = engine.archived(["P"]), overview_of(engine)
    record["flags"][:20] |= flags.DAILY_MEAN
    overview.channels[0].retired = overview.held[1]
    write(tmp_path / "old.html", overview, partial(traces_of, engine, lambda *_: record), [], [], None)
    tab.goto((tmp_path / "old.html").as_uri())
    expect(tab.locator(".cover")).to_contain_text("10 readings in the period, and 20 daily means")
    expect(tab.locator("#point h2 .badge")).to_have_text("Retired")
    expect(tab.locator("#point")).to_contain_text("Up to 2022-01-27 there are daily means")
    marks = [
        tab.locator(f"#point figure > svg .{style}").get_attribute("d").count("M") for style in ("mean", "reading")
    ]
    assert marks == [20, 10]
