"""Timelines on a small simulated dam, whose first three years are loaded as history."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from damstream.alarms.fit_restrictions import FitRestrictions
from damstream.clock import DAY, rfc3339
from damstream.simulate import END, Fault, simulate
from damstream.types.commands import Accept, Configure, EndHistory, Replace, TakeOutOfService
from damstream.types.readings import Readings, Status
from damstream.types.site import Feed, ModelSettings
from tests.alarms.timeline import Timeline

LIVE = END - 400 * DAY
ONSET = LIVE + 20 * DAY
POINTS, YEARS, SEED = 6, 4, 0


def simulated(**options):
    return simulate(POINTS, YEARS, SEED, gaps=0, **options)


HEALTHY = simulated()
FIRST = len(HEALTHY.site.loads)
P = HEALTHY.site.points[0].id


def with_history(simulation):
    site = structs.replace(simulation.site, model=ModelSettings(regions="one", outlook_days=()))
    dam = Timeline(site, now=LIVE)
    dam.step(simulation.readings.take(simulation.readings.time < LIVE + DAY), history=True)
    dam.engine.command(EndHistory(site=site.id, id="history"), LIVE)
    dam.refit()
    dam.restart()
    return dam


@pytest.fixture(scope="module")
def loaded():
    return with_history(HEALTHY)


@pytest.fixture
def dam(loaded):
    dam = copy.copy(loaded)
    dam.changes, dam.audit = [], []
    dam.restart()
    return dam


def spoiled(spreads, *, points=(0,), start=ONSET, end=END, ramp=1, of=HEALTHY):
    """The record, with these points moved by so many times their spread."""
    readings = of.readings
    value = readings.value.copy()
    for point in points:
        rows = (readings.channel == FIRST + point) & (readings.time >= start) & (readings.time < end)
        value[rows] += spreads * of.spread[point] * np.minimum((readings.time[rows] - start + 1) / ramp, 1)
    return readings._replace(value=value)


def raised(dam):
    return [(change.kind, change.point) for change in dam.changes if change.state == "raised"]


def test_a_step_is_raised_in_three_readings_and_no_refit_or_restart_clears_it(dam):
    readings = spoiled(0.6)
    dam.live(readings, ONSET + 2 * DAY)
    assert dam.told() == [f"residual {P} raised warning"]
    alarm = dam.last
    assert alarm.since[:10] == rfc3339(ONSET)[:10]
    assert alarm.value - alarm.expected == pytest.approx(0.6 * HEALTHY.spread[0], rel=0.3)
    assert alarm.message.startswith(f"{P} reads ")
    assert alarm.message.endswith(f"high since {alarm.since[:10]}; no neighbour does so yet.")
    dam.restart()
    dam.live(readings, END - DAY)
    assert dam.engine.version.number > 10
    assert alarm.id in [standing.id for standing in dam.engine.alarms.standing()]


def test_even_a_model_that_has_learned_the_step_does_not_clear_it(dam, monkeypatch):
    readings = spoiled(0.6)
    dam.live(readings, ONSET + 5 * DAY)
    monkeypatch.setattr(FitRestrictions, "exclude_from", lambda self, point, since: None)
    dam.live(readings, ONSET + 100 * DAY)
    latest = dam.engine.latest()[FIRST]
    assert abs(latest["value"] - latest["expected"]) < 0.2 * HEALTHY.spread[0]
    assert dam.standing == [f"residual {P}"]


@pytest.mark.parametrize(
    ("spreads", "days", "level", "kept_out"),
    [(-0.6, 40, "warning", []), (-2, 40, "critical", [(0, 41)]), (-0.6, 200, "warning", [(0, 201)])],
)
def test_a_step_ends_when_the_readings_come_back_and_only_a_passing_one_is_fitted(dam, spreads, days, level, kept_out):
    dam.live(spoiled(spreads, end=ONSET + days * DAY), ONSET + (days + 40) * DAY)
    assert (raised(dam), dam.last.state, dam.last.level) == ([("residual", P)], "cleared", level)
    spans = dam.engine.alarms.fit_restrictions(dam.now).excluded.get(P, [])
    assert [((start - ONSET) // DAY, (end - ONSET) // DAY) for start, end in spans] == kept_out


def test_a_gross_departure_is_told_on_its_first_reading_and_is_critical_on_its_second(dam):
    dam.live(spoiled(2), ONSET)
    assert dam.told() == [f"residual {P} raised warning"]
    assert "in one reading so far" in dam.last.message
    dam.live(spoiled(2), ONSET + DAY)
    assert dam.told() == [f"residual {P} changed critical"]


def test_an_absurd_reading_is_suspect_at_first_and_critical_once_the_next_bears_it_out(dam):
    dam.live(spoiled(50), ONSET + DAY)
    assert dam.told() == [f"suspect {P} raised warning", f"suspect {P} cleared", f"residual {P} raised critical"]
    assert dam.last.since == dam.changes[0].time


def test_a_lone_gross_reading_is_put_down_to_the_instrument(dam):
    dam.live(spoiled(2, end=ONSET + DAY), ONSET + 10 * DAY)
    assert dam.told() == [f"residual {P} raised warning", f"residual {P} cleared"]
    assert "one wild reading" in dam.last.message


def test_a_creep_that_each_refit_would_absorb_is_a_drift_until_it_is_accepted(dam):
    readings = spoiled(0.8, ramp=250 * DAY)
    dam.live(readings, ONSET + 260 * DAY)
    assert (raised(dam), dam.standing) == ([("drift", P)], [f"drift {P}"])
    assert "creeping up" in dam.changes[0].message
    dam.act(Accept, point=P)
    assert dam.engine.alarms.fit_restrictions(dam.now).breaks == {}
    dam.live(readings, END - DAY)
    assert (raised(dam), dam.standing) == ([("drift", P)], [])


def test_points_that_step_together_raise_one_region_alarm(dam):
    dam.live(spoiled(0.6, points=range(4), end=ONSET + 10 * DAY), ONSET + 5 * DAY)
    assert sorted(kind for kind, _ in raised(dam)) == ["region"] + ["residual"] * 4
    assert "3 of its 5 neighbours do too" in dam.changes[-2].message
    assert dam.last.message.startswith("4 points")
    dam.live(HEALTHY.readings, ONSET + 15 * DAY)
    assert dam.standing == []


def test_an_accepted_step_is_the_new_normal_and_a_further_one_is_told(dam):
    readings = spoiled(0.6)
    dam.live(readings, ONSET + 10 * DAY)
    assert dam.act(Accept, point=P).ok
    assert dam.engine.refresh_due()
    dam.live(readings, ONSET + 150 * DAY)
    assert dam.told()[1:] == [f"residual {P} cleared"]
    latest = dam.engine.latest()[FIRST]
    assert abs(latest["value"] - latest["expected"]) < 0.2 * HEALTHY.spread[0]
    dam.live(spoiled(1.2), dam.now + 3 * DAY)
    assert dam.standing == [f"residual {P}"]


def test_an_accepted_step_stays_quiet_while_the_refit_is_awaited(dam, monkeypatch):
    dam.live(spoiled(0.6), ONSET + 5 * DAY)
    dam.act(Accept, point=P)
    monkeypatch.setattr(dam, "refit", lambda: None)
    dam.live(spoiled(0.6), ONSET + 20 * DAY)
    assert dam.standing == []
    dam.live(spoiled(1.2), dam.now + 3 * DAY)
    assert dam.standing == [f"residual {P}"]


def test_a_replaced_instrument_starts_from_its_new_zero(dam):
    dam.live(HEALTHY.readings, ONSET - DAY)
    assert dam.act(Replace, point=P).ok
    dam.live(spoiled(100), ONSET + 100 * DAY)
    assert dam.told() == []
    latest = dam.engine.latest()[FIRST]
    assert abs(latest["value"] - latest["expected"]) < 0.3 * HEALTHY.spread[0]


def test_taking_a_point_out_of_service_does_not_make_its_departure_normal(dam):
    dam.live(spoiled(0.6), ONSET + 5 * DAY)
    dam.act(TakeOutOfService, point=P)
    dam.live(spoiled(0.6), ONSET + 50 * DAY)
    assert dam.standing == []
    latest = dam.engine.latest()[FIRST]
    assert latest["value"] - latest["expected"] == pytest.approx(0.6 * HEALTHY.spread[0], rel=0.15)


def dry_from(start, end=END):
    channel, time, value, status = HEALTHY.readings[:4]
    dry = (channel == FIRST) & (time >= start) & (time < end)
    return Readings.of(channel, time, np.where(dry, np.nan, value), np.where(dry, np.uint8(Status.DRY), status))


def set_dry_level(dam, spreads_below):
    expected = HEALTHY.readings.value[(HEALTHY.readings.channel == FIRST) & (HEALTHY.readings.time >= ONSET)][0]
    first, *others = dam.engine.site.points
    first = structs.replace(first, feeds=(Feed(dry_level=float(expected - spreads_below * HEALTHY.spread[0])),))
    dam.command(Configure, config=structs.replace(dam.engine.site, points=(first, *others)))


@pytest.mark.parametrize(
    ("spreads_below", "told"), [(0.0, []), (0.7, ["raised warning"]), (2, ["raised warning", "changed critical"])]
)
def test_going_dry_is_judged_by_how_far_above_the_dry_level_the_water_was_expected(dam, spreads_below, told):
    set_dry_level(dam, spreads_below)
    dam.live(dry_from(ONSET), ONSET + 3 * DAY)
    assert dam.told() == [f"residual {P} {change}" for change in told]
    assert all(change.message.startswith(f"{P} is dry where ") and change.value is None for change in dam.changes)
    dam.live(HEALTHY.readings, ONSET + 10 * DAY)
    assert dam.standing == []


def test_with_no_dry_level_the_lowest_reading_stands_for_it_and_an_accepted_dry_spell_is_quiet(dam):
    level = HEALTHY.readings.take((HEALTHY.readings.channel == FIRST) & (HEALTHY.readings.time > LIVE))
    highest = level.time[level.value[:360].argmax()] // DAY * DAY
    dam.live(dry_from(highest), highest + 3 * DAY)
    assert dam.standing == [f"residual {P}"]
    assert dam.act(Accept, point=P).ok
    dam.live(dry_from(highest), highest + 10 * DAY)
    assert dam.standing == [] and dam.engine.alarms.fit_restrictions(dam.now).breaks == {}


def test_a_stuck_instrument_is_not_taken_for_a_moving_dam(dam):
    dam.live(simulated(faults=[Fault("stuck", P, ONSET)]).readings, ONSET + 100 * DAY)
    assert raised(dam) == [("stuck", P)]


@pytest.mark.parametrize("slip", [-1000, -10, 10, 1000])
def test_one_wild_level_gives_one_suspect_alarm_and_nothing_else(dam, slip):
    readings = HEALTHY.readings
    wild = (readings.channel == 0) & (readings.time // DAY == ONSET // DAY)
    dam.live(readings._replace(value=readings.value + slip * wild), ONSET + 45 * DAY)
    assert raised(dam) == [("suspect", "level")]
    assert dam.standing == []


def test_in_a_record_flood_the_range_is_told_once_and_a_step_is_still_caught(dam):
    flood = simulated(flood=0.15, flood_onset=ONSET)
    level = flood.readings.take(flood.readings.channel == 0)
    peak = level.time[level.value.argmax()] // DAY * DAY
    dam.live(spoiled(0.6, start=peak, of=flood), peak + 3 * DAY)
    assert raised(dam) == [("limit", None), ("residual", P)]
    assert dam.changes[0].message.startswith("The models are out of range")
    dam.live(spoiled(0.6, start=peak, of=flood), peak + 120 * DAY)
    assert [change.state for change in dam.changes if change.kind == "limit"] == ["raised", "cleared"]
    assert f"residual {P}" in dam.standing


def eventful():
    readings = spoiled(0.6, points=range(4), start=LIVE + 3 * DAY, end=LIVE + 8 * DAY)
    readings = readings.take((readings.time >= LIVE + DAY) & (readings.time < LIVE + 14 * DAY))
    readings.value[[25, 45, 60]] += 500
    return readings


def alarms_when_cut(dam, cuts, restarts):
    dam, readings = copy.copy(dam), eventful()
    dam.changes = []
    dam.restart()
    for start, end in zip([0, *cuts], [*cuts, readings.size], strict=True):
        dam.step(readings.take(slice(start, end)))
        if end in restarts:
            dam.restart()
    return sorted(dam.changes, key=lambda change: (change.id, change.seq))


@settings(max_examples=25)
@given(cuts=st.sets(st.integers(1, 116)), restarts=st.sets(st.integers(1, 116), max_size=20))
def test_alarms_do_not_depend_on_batches_or_restarts(loaded, cuts, restarts):
    whole = alarms_when_cut(loaded, [], set())
    assert {change.kind for change in whole} >= {"residual", "region", "suspect"}
    assert alarms_when_cut(loaded, sorted(cuts | restarts), restarts) == whole


def test_a_quick_creep_on_a_point_with_no_baseline_yet_is_told_and_not_learned():
    short = simulate(POINTS, 1.8, SEED, gaps=0)
    dam = with_history(short)
    dam.live(spoiled(3, start=ONSET, ramp=60 * DAY, of=short), ONSET + 90 * DAY)
    assert dam.standing == [f"residual {P}"]


def test_a_model_a_few_weeks_old_raises_nothing_on_a_healthy_dam():
    young = simulate(POINTS, 0.5, SEED, gaps=0)
    site = structs.replace(young.site, model=ModelSettings(regions="one", outlook_days=()))
    dam = Timeline(site, now=young.readings.time[0] - DAY)
    dam.live(young.readings, END - DAY)
    assert dam.engine.version.forecaster.fitted.all()
    assert dam.told() == []
