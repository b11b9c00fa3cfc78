import numpy as np
import pytest

from damstream.clock import DAY, HOUR, MINUTE, SECOND, rfc3339
from damstream.types.commands import Accept
from damstream.types.flags import WILD
from damstream.types.readings import Readings
from damstream.types.site import Bounds, Load
from tests.alarms.timeline import START, Timeline, level, point, site_of, wavy
from tests.engine.held import held_by


def test_a_flat_line_is_stuck_until_it_moves_again():
    dam = Timeline(site_of(point(), level()))
    readings = wavy(120)
    readings[80:100] = readings[80]
    dam.series(P=readings[:100], H=readings[:100])
    assert dam.told() == ["stuck P raised warning", "stuck H raised warning"]
    assert dam.last.since == "2020-03-22T00:00:00Z"
    dam.series(P=readings[100:], H=readings[100:])
    assert dam.standing == []


@pytest.mark.parametrize("every", [10 * MINUTE, DAY])
@pytest.mark.parametrize("digit", [0.1, 0.5, 1.0])
def test_coarse_rounding_is_not_a_flat_line(every, digit):
    dam = Timeline(site_of(point()))
    # Ever smaller swings, so that each flat stretch at a turn is longer than any before.
    steps = np.arange(1500)
    dam.series(every, P=np.round((100 + 30 * np.exp(-steps / 500) * np.sin(steps / 58)) / digit) * digit)
    assert dam.told() == []


def test_the_same_value_on_both_sides_of_a_long_gap_is_not_a_flat_line():
    dam = Timeline(site_of(point()))
    dam.series(P=wavy(80).round(2))
    dam.series(P=[97.0, 97.0])
    dam.read(200 * DAY, P=97.0)
    assert not [change for change in dam.changes if change.kind == "stuck"]


def test_a_stopped_drain_and_a_dry_spell_are_not_flat_lines():
    dam = Timeline(site_of(Load(id="rain", role="rainfall"), point()))
    rain = np.random.default_rng(0).exponential(2, 80)
    dam.series(P=[*wavy(80, mean=3).clip(0), *[0] * 100], rain=[*rain, *[0] * 99, 150])
    assert dam.told() == []


def test_a_flat_line_that_is_accepted_is_not_told_again():
    dam = Timeline(site_of(point()))
    dam.series(P=[*wavy(80), *[97.0] * 20])
    assert dam.act(Accept, point="P").ok
    dam.series(P=[97.0] * 20)
    assert dam.told() == ["stuck P raised warning", "stuck P cleared"]


@pytest.mark.parametrize("wild", [0, 93, 999])
def test_a_wild_level_is_one_suspect_alarm_even_with_limits_set(wild):
    bounds = {"limit": Bounds(critical_low=80, critical_high=120), "rate": Bounds(warning_low=-2, warning_high=2)}
    dam = Timeline(site_of(level(**bounds)))
    readings = wavy(80)
    readings[60] = wild
    dam.series(H=readings)
    assert dam.told() == [f"suspect H raised {'warning' if wild == 93 else 'critical'}", "suspect H cleared"]


def test_a_gauge_that_stays_at_zero_is_not_believed_and_breaches_its_limit_on_the_second_reading():
    dam = Timeline(site_of(level(limit=Bounds(critical_low=80))))
    dam.series(H=[*wavy(60), *[0] * 20])
    assert dam.told() == ["suspect H raised critical", "limit H raised critical"]


def test_a_jump_of_the_level_across_its_limit_is_told_at_once():
    dam = Timeline(site_of(level(limit=Bounds(critical_high=106))))
    dam.series(H=[*wavy(130), 107])
    assert "limit H raised critical" in dam.told()


def test_a_flood_far_faster_than_anything_before_is_believed():
    dam = Timeline(site_of(level()))
    calm = 100 + 5 * np.sin(np.arange(1500) / 250) + np.random.default_rng(0).normal(0, 0.01, 1500)
    dam.series(HOUR, H=[*calm, *(calm[-1] + 15 * (1 - np.cos(np.linspace(0, np.pi, 48))) / 2)])
    assert dam.told() == []


def test_a_sudden_rise_is_believed_once_the_next_reading_bears_it_out():
    dam = Timeline(site_of(level()))
    dam.series(H=[*wavy(126), 103, 106, 109, 111])
    assert dam.told() == ["suspect H raised warning", "suspect H cleared"]
    assert dam.last.value == 106


def test_an_instrument_that_ends_its_history_stuck_is_told_on_its_first_live_reading():
    dam = Timeline(site_of(point()))
    dam.series(history=True, P=[*wavy(80), *[97.0] * 20])
    assert dam.told() == []
    dam.read(P=97.0)
    assert dam.told() == ["stuck P raised warning"]


def test_the_past_is_not_wild_for_lying_outside_a_few_live_hours():
    dam = Timeline(site_of(level()))
    dam.series(MINUTE, H=100 + np.random.default_rng(0).normal(0, 0.01, 100))
    past = Readings.of([0] * 200, START - np.arange(300, 100, -1) * DAY, wavy(200, mean=80))
    dam.step(past, history=True)
    dam.read(0, taken=dam.now - 90 * SECOND, H=80)
    record = held_by(dam.engine, 0)
    assert len(record) >= 300
    assert record["time"][record["flags"] & WILD > 0].tolist() == [dam.now - 90 * SECOND]


def test_a_logger_that_reads_in_bursts_is_stale_only_when_its_bursts_stop():
    dam = Timeline(site_of(point()))
    for burst in range(5):
        dam.read(6 * HOUR, P=100.0 + burst)
        dam.series(10 * SECOND, P=wavy(9))
        assert dam.told() == ["stale P raised warning", "stale P cleared"] * (burst == 1)
    dam.wait(19 * HOUR)
    assert dam.told() == ["stale P raised warning"]


def test_one_early_outage_does_not_pass_for_a_pause_between_bursts_for_long():
    dam = Timeline(site_of(point()))
    dam.series(MINUTE, P=wavy(5))
    dam.wait(6 * HOUR)
    dam.series(MINUTE, P=wavy(60))
    dam.told()
    dam.wait(15 * MINUTE)
    assert dam.told() == ["stale P raised warning"]


def test_flagged_values_past_a_limit_raise_one_warning_at_once():
    dam = Timeline(site_of(point(limit=Bounds(critical_low=50))))
    dam.series(HOUR, P=wavy(5))
    dam.reject("P", "flagged", time=rfc3339(dam.now + 1), value=99.0)
    assert dam.told() == []
    for number, value in enumerate(wavy(8)):
        dam.reject("P", "flagged", time=rfc3339(dam.now + 1), value=0.0)
        dam.read(HOUR, P=value)
        assert dam.told() == ["rejected P raised warning"] * (number == 0)
    assert "read 0 m, below its critical limit of 50 m" in dam.last.message
    dam.series(HOUR, P=wavy(24))
    assert dam.told() == ["rejected P cleared"]


def test_rain_that_never_falls_is_told_as_a_running_total():
    dam = Timeline(site_of(Load(id="rain", role="rainfall"), point()))
    dam.series(rain=[812.4] * 6 + [815.0] * 6)
    assert dam.told() == ["stuck rain raised warning"] and "running total" in dam.last.message
    dam.read(rain=0.0)
    assert dam.told() == ["stuck rain cleared"]
