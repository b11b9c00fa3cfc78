"""The engine with a real model, on a small simulated dam."""

import copy

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from damstream.clock import DAY, FOREVER, HOUR, MINUTE, SECOND, rfc3339, to_datetime
from damstream.engine import Engine
from damstream.engine.archived import MemoryArchive
from damstream.refresh import next_version, refresh
from damstream.simulate import END, Fault, simulate
from damstream.types.commands import Configure, EndHistory, Plan, TakeOutOfService
from damstream.types.readings import Readings, Status
from damstream.types.site import ModelSettings, Point
from tests.engine.held import held_by

CUT = END - 40 * DAY
NOW = END + DAY


class Dam:
    """A site whose history is loaded and fitted, and the readings that follow."""

    def __init__(self):
        simulation = simulate(6, 2, 1, every="6h", gaps=0, faults=[Fault("step", onset=CUT + 5 * DAY)])
        self.site = replace(simulation.site, model=ModelSettings(regions="one"))
        self.loads, readings = len(self.site.loads), simulation.readings
        self.live = readings.take(readings.time >= CUT)
        engine = Engine.create(self.site)
        self.history_output = engine.step(readings.take(readings.time < CUT), NOW, history=True)
        assert not engine.command(EndHistory(site=self.site.id, id="end"), NOW).answers
        self.fit_output = engine.take_up(refresh(engine), NOW)
        self.entries, self.archive = engine.changes().put, MemoryArchive()
        self.archive.add(*engine.take_revisions())

    def engine(self):
        return Engine.restore(self.entries.items(), archive=self.archive)

    def scan(self, number, what="all"):
        """The live readings of one time: `all`, `loads` or `points`."""
        scan = self.live.take(self.live.time == np.unique(self.live.time)[number])
        return scan if what == "all" else scan.take((scan.channel < self.loads) == (what == "loads"))


@pytest.fixture(scope="module")
def dam():
    return Dam()


def results(outputs):
    forecasts = [line for output in outputs for line in output.forecasts.encoded()]
    alarms = sorted((alarm for output in outputs for alarm in output.alarms), key=lambda alarm: (alarm.id, alarm.seq))
    return forecasts, msgspec.json.encode(alarms), [row for output in outputs for row in output.outlook]


def test_history_gives_a_model_and_regions_but_no_forecasts_or_alarms(dam):
    assert (dam.history_output.forecasts.size, dam.history_output.alarms) == (0, [])
    assert [(answer.id, answer.ok) for answer in dam.fit_output.answers] == [("end", True)]
    assert [member.point for member in dam.fit_output.regions] == [point.id for point in dam.site.points]


def test_every_live_reading_has_one_forecast(dam):
    records = dam.engine().step(dam.live, NOW).forecasts.records()
    points = dam.live.take(dam.live.channel >= dam.loads)
    assert [(record.time, record.value) for record in records] == list(
        zip(map(rfc3339, points.time), points.value, strict=True)
    )
    assert all(record.lower < record.expected < record.upper and np.isfinite(record.predicted) for record in records)


def test_a_point_with_no_model_has_a_forecast_record_all_the_same(dam):
    message = msgspec.json.decode(Engine.create(dam.site).step(dam.scan(0), NOW).forecasts.encoded()[0])
    assert (message["expected"], message["model"], message["flags"], message["schema"]) == (None, None, ["unfitted"], 1)


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([0, 2 * HOUR, 2 * DAY]))
def test_batch_cuts_and_restarts_change_nothing(dam, seed, disorder):
    rng = np.random.default_rng(seed)
    live = dam.live.take(slice(500))
    again = live.take(rng.integers(live.size, size=40))
    live = Readings.join([live, again._replace(value=again.value + rng.integers(2, size=40) / 100)])
    live = live.take(np.argsort(live.time + rng.uniform(0, disorder, live.size), kind="stable"))
    whole = dam.engine()
    expected = results([whole.step(live, NOW), whole.tick(NOW + MINUTE)])

    entries, archive, outputs = dict(dam.entries), copy.deepcopy(dam.archive), []
    engine = Engine.restore(entries.items(), archive=archive)
    for rows in np.split(np.arange(live.size), np.sort(rng.integers(live.size, size=150))):
        outputs.append(engine.step(live.take(rows), NOW))
        changes = engine.changes()
        archive.add(*engine.take_revisions())
        entries.update(changes.put)
        entries = {key: data for key, data in entries.items() if key not in changes.delete}
        if rng.random() < 0.05:
            engine = Engine.restore(entries.items(), archive=archive)
    assert results([*outputs, engine.tick(NOW + MINUTE)]) == expected
    assert engine.history().daily.value.tolist() == whole.history().daily.value.tolist()


def test_points_wait_for_loads_that_come_after_them(dam):
    in_order, engine = dam.engine().step(dam.scan(0), NOW), dam.engine()
    assert engine.step(dam.scan(0, "points"), NOW).forecasts.size == 0
    assert engine.waiting == 6
    assert engine.step(dam.scan(0, "loads"), NOW + SECOND).forecasts.encoded() == in_order.forecasts.encoded()


def test_a_backlog_of_points_then_loads_gives_what_it_would_have_live(dam):
    week = dam.live.take(dam.live.time < CUT + 7 * DAY)
    backlog = week.take(np.argsort(week.channel < dam.loads, kind="stable"))
    assert results([dam.engine().step(backlog, NOW)])[0] == results([dam.engine().step(week, NOW)])[0]


def test_without_loads_a_reading_goes_on_after_the_wait_with_a_flag_and_a_wider_band(dam):
    joined = dam.engine().step(dam.live, NOW).forecasts.records()[6 * 16]
    engine = dam.engine()
    engine.step(dam.scan(16, "points"), NOW)
    assert engine.next_tick() == NOW + 30 * SECOND
    assert engine.tick(NOW + 29 * SECOND).forecasts.size == 0
    alone = engine.tick(NOW + 30 * SECOND).forecasts.records()[0]
    assert (alone.time, alone.point) == (joined.time, joined.point)
    assert "old_load" in alone.flags
    assert alone.upper - alone.lower > joined.upper - joined.lower


def test_a_dead_load_stops_holding_readings_up(dam):
    engine, waited = dam.engine(), []
    for scan in range(8):
        waited.append(engine.step(dam.scan(scan, "points"), NOW + scan * MINUTE).forecasts.size == 0)
        engine.tick(NOW + scan * MINUTE + 30 * SECOND)
    assert waited == [True] * 5 + [False] * 3


def test_a_duplicate_changes_nothing(dam):
    engine = dam.engine()
    engine.step(dam.live, NOW)
    before = engine.history().daily.value.tolist()
    output = engine.step(dam.live, NOW)
    assert (output.forecasts.size, output.alarms, output.outlook) == (0, [], [])
    assert output.counts["duplicate"] == dam.live.size
    assert engine.history().daily.value.tolist() == before


def test_a_correction_has_a_higher_revision_and_replaces_the_value(dam):
    engine, reading = dam.engine(), dam.scan(0, "points").take([0])
    engine.step(dam.scan(0), NOW)
    engine.step(reading._replace(value=reading.value + 0.01), NOW)
    (record,) = engine.tick(engine.next_tick()).forecasts.records()
    assert (record.revision, record.flags) == (1, ("late", "corrected"))
    assert held_by(engine, dam.loads)["value"][-1] == reading.value[0] + 0.01


def test_a_late_reading_is_flagged_and_then_counts_as_if_it_had_come_in_order(dam):
    late, engine, in_order = dam.scan(0, "points"), dam.engine(), dam.engine()
    in_order.step(Readings.join([dam.scan(0), dam.scan(1)]), NOW)
    engine.step(Readings.join([dam.scan(0, "loads"), dam.scan(1), late]), NOW)
    records = engine.tick(NOW).forecasts.records()
    assert len(records) == late.size
    assert all(r.flags == ("late",) and np.isnan(r.predicted) and np.isfinite(r.expected) for r in records)
    assert late.time[0] in held_by(engine, dam.loads)["time"]
    assert engine.step(dam.scan(2), NOW).forecasts.encoded() == in_order.step(dam.scan(2), NOW).forecasts.encoded()


def test_dry_and_not_read_are_counted_and_are_not_values(dam):
    engine = dam.engine()
    engine.step(dam.scan(0, "loads"), NOW)
    before = engine.history().daily.value.tolist()
    output = engine.step(Readings.of([3, 4], [CUT, CUT], [np.nan] * 2, [Status.DRY, Status.NOT_READ]), NOW)
    assert (output.forecasts.size, output.counts["dry"], output.counts["not_read"]) == (0, 1, 1)
    assert engine.history().daily.value.tolist() == before


def test_the_outlook_comes_once_a_day_and_follows_a_plan(dam):
    days = dam.live.take(dam.live.time < CUT + 3 * DAY)
    free, engine, level = dam.engine().step(days, NOW).outlook, dam.engine(), dam.site.loads[0].id
    assert [row.issued for row in free] == [rfc3339(CUT + day * DAY) for day in range(3) for _ in range(6 * 3)]
    drawdown = [(to_datetime(CUT), days.value[0]), (to_datetime(CUT + 40 * DAY), days.value[0] - 20)]
    assert engine.command(Plan(site=dam.site.id, id="plan", loads={level: drawdown}), NOW).answers[0].ok
    planned = engine.step(days, NOW).outlook
    assert any(not a.lower < b.expected < a.upper for a, b in zip(planned, free, strict=True))


def test_a_retried_command_is_answered_again_and_done_once(dam):
    engine = dam.engine()
    command = TakeOutOfService(site=dam.site.id, id="1", who="A", why="cable cut", point=dam.site.points[0].id)
    first, second = engine.command(command, NOW), engine.command(command, NOW)
    assert first.answers == second.answers
    assert (len(first.audit), second.audit) == (1, [])


def test_a_changed_site_file_loses_nothing(dam):
    engine, (retired, *kept) = dam.engine(), dam.site.points
    record = held_by(engine, dam.loads).tolist()
    changed = replace(
        dam.site, points=(Point(id="new", quantity="flow"), *reversed(kept), replace(retired, retired=CUT))
    )
    assert engine.command(Configure(site=changed.id, id="1", config=changed), NOW).answers[0].ok
    assert engine.refresh_due()
    scan = dam.scan(0).take(dam.scan(0).channel != dam.loads)
    moved = scan._replace(channel=np.array([changed.index[dam.site.channels[c].id] for c in scan.channel], np.int32))
    assert engine.step(moved, NOW).forecasts.encoded() == dam.engine().step(scan, NOW).forecasts.encoded()

    engine.command(Configure(site=changed.id, id="2", config=dam.site), NOW)
    assert str(held_by(engine, dam.site.index[retired.id]).tolist()) == str(record)


def test_a_version_that_predicts_worse_is_not_taken_up(dam):
    engine, spoiled = dam.engine(), Engine.create(dam.site)
    past = simulate(6, 2, 2, every="1d", gaps=0).readings
    spoiled.step(past.take(past.time < CUT), NOW, history=True)
    version = next_version(spoiled)._replace(origin=replace(engine.version.origin, number=2))
    engine.take_up(version.encode(), NOW)
    assert (engine.version.number, engine.status.refusals) == (1, 1)
    assert "not taken up" in engine.status.last_problem


def test_a_refit_falls_due_after_thirty_days_and_a_failure_leaves_it_due(dam):
    engine = dam.engine()
    engine.step(dam.live.take(dam.live.time < CUT + 4 * DAY), NOW)
    assert not engine.refresh_due()
    engine.step(dam.live, NOW)
    engine.refresh_failed("out of memory", NOW)
    assert (engine.refresh_due(), engine.version.number, engine.status.failures) == (True, 1, 1)
    engine.take_up(refresh(engine), NOW)
    assert (engine.refresh_due(), engine.version.number) == (False, 2)


def test_the_end_of_a_history_lists_old_damage(dam):
    simulation = simulate(6, 4, 3, faults=[Fault("step", onset=END - 200 * DAY)])
    engine = Engine.create(replace(simulation.site, model=dam.site.model))
    engine.step(simulation.readings, NOW, history=True)
    engine.command(EndHistory(site=engine.site.id, id="end"), NOW)
    (answer,) = engine.take_up(refresh(engine), NOW).answers
    assert answer.detail["departures"][0].startswith(simulation.faults[0].point)


def test_an_empty_site_has_nothing_to_do(dam):
    engine = Engine.create(dam.site)
    assert (engine.next_tick(), engine.refresh_due()) == (FOREVER, False)
    assert not engine.command(EndHistory(site=dam.site.id, id="end"), NOW).answers[0].ok
