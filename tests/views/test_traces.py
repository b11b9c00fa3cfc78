"""What the charts are given to draw: any year of the record, as it is now in force."""

import msgspec
import numpy as np
import pytest

from damstream.clock import DAY, FOREVER, HOUR, SECOND, YEAR, to_datetime
from damstream.engine import Engine
from damstream.refresh import refresh
from damstream.simulate import END, simulate
from damstream.types import flags
from damstream.types.commands import Configure, Void
from damstream.types.readings import Readings
from damstream.types.revisions import REVISION
from damstream.types.site import Bounds, Point, Site
from damstream.views.report import write_report
from damstream.views.traces import ALWAYS, reader_of, traces_of
from tests.views.dams import document

START = 19_000 * DAY


@pytest.fixture(scope="module")
def old_dam():
    """Fourteen years, which is four more than the windows hold."""
    dam = simulate(4, 14, 3, gaps=0)
    site = msgspec.structs.replace(dam.site, model=msgspec.structs.replace(dam.site.model, regions="one"))
    engine = Engine.create(site)
    engine.step(dam.readings, END, history=True)
    engine.take_up(refresh(engine), END)
    return engine


def traces(engine, period=ALWAYS, rows=10_000):
    return list(traces_of(engine, reader_of(engine), [point.id for point in engine.site.points], period, rows))


def test_the_years_before_the_windows_are_drawn_with_their_own_loads(old_dam):
    for trace in traces(old_dam):
        age = (END - np.array(trace.time) * SECOND) / YEAR
        residual = np.array(trace.value) - trace.hindcast
        assert age.max() > 13.9
        # By the half year, since the trend that is carried back need not be the one that the dam then had.
        early, late = (
            np.mean([residual[age * 2 // 1 == 2 * year].std() for year in years]) for years in ([11, 12], [1, 2])
        )
        assert early < 2 * late


@pytest.mark.parametrize("age", [1, 7, 12])
def test_one_year_is_drawn_as_it_is_in_the_whole_record(old_dam, age):
    """So its lags have the loads of the years before it, whether from the windows or from the archive."""
    start = END - age * YEAR + 5 * HOUR
    for whole, year in zip(traces(old_dam), traces(old_dam, (start, start + YEAR)), strict=True):
        same = np.array(whole.hindcast)[np.isin(whole.time, year.time)]
        assert len(same) > 300 and year.hindcast == pytest.approx(same, abs=np.ptp(same) / 200)


def test_thinning_keeps_extreme_values_and_residuals_even_beside_a_wild_reading_and_in_sparse_years():
    record = np.zeros(50_000, REVISION)
    record["time"] = START + np.append(7 * DAY * np.arange(-100, 0), HOUR * np.arange(49_900))
    record["value"] = record["expected"] = 10 * np.sin(np.arange(50_000) * 2 * np.pi / 24)
    record["value"][[7_776, 7_779]] = 2, 900  # the first is a departure, though no extreme value
    record["flags"][7_779], record["sd"] = flags.WILD, 0.1
    record["value"][30_000] = record["expected"][30_000] = -12
    engine = Engine.create(Site(id="bare", structure="gravity", points=(Point(id="P", quantity="flow"),)))
    [trace] = traces_of(engine, lambda *_: record, ["P"], ALWAYS, 400)
    assert trace.thinned and len(trace.time) < 410 and trace.accuracy.readings == 50_000
    assert set(record["time"][[0, 7_776, 7_779, 30_000, -1]] // SECOND) <= set(trace.time)
    assert sum(time < START // SECOND for time in trace.time) > 40


def two_points():
    points = Point(id="A", quantity="flow", limit=Bounds(critical_high=100)), Point(id="B", quantity="flow")
    engine, times = Engine.create(Site(id="weir", structure="gravity", points=points)), START + DAY * np.arange(30)
    output = engine.step(Readings.of(np.tile([0, 1], 30), times.repeat(2), 95 + np.arange(60) / 10), int(times[-1]))
    return engine, output.alarms


def report(engine, alarms, tmp_path, period=None):
    write_report(tmp_path / "report.html", engine, alarms, [], period)
    return document(tmp_path / "report.html")


def test_a_voided_reading_is_not_drawn_and_does_not_stretch_the_period(tmp_path):
    (engine, _), wrong = two_points(), START - 20 * YEAR
    engine.step(Readings.of([0], [wrong], [95.0]), START + 30 * DAY)
    assert report(engine, [], tmp_path)["traces"][0]["time"][0] == wrong // SECOND
    engine.command(Void(site="weir", id="1", who="a", why="b", point="A", time=to_datetime(wrong)), START + 30 * DAY)
    drawn = report(engine, [], tmp_path)
    assert drawn["traces"][0]["time"][0] == drawn["overview"]["period"][0] == START // SECOND


def test_a_retired_point_is_in_the_reports_of_its_time_and_a_renamed_one_keeps_its_alarms(tmp_path):
    (engine, alarms), later = two_points(), START + 40 * DAY
    a, b = engine.site.points
    points = msgspec.structs.replace(a, id="A2", was=("A",)), msgspec.structs.replace(b, retired=START + 35 * DAY)
    engine.command(Configure(site="weir", id="1", config=msgspec.structs.replace(engine.site, points=points)), later)
    engine.step(Readings.of([0], [later], [120.0]), later)

    then = report(engine, alarms, tmp_path, (START, START + 32 * DAY))
    assert [(row["id"], row["value"]) for row in then["overview"]["channels"]] == [("A2", 100.8), ("B", 100.9)]
    assert [len(trace["time"]) for trace in then["traces"]] == [30, 30]
    assert [each["point"] for each in then["overview"]["alarms"] + then["history"]["episodes"]] == ["A2", "A2"]
    assert [row["id"] for row in report(engine, alarms, tmp_path, (later, FOREVER))["overview"]["channels"]] == ["A2"]
