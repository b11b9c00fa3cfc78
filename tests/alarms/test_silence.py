import numpy as np
import pytest

from damstream.clock import DAY, HOUR, MINUTE, SECOND, from_rfc3339, rfc3339
from damstream.types.commands import Configure, TakeOutOfService
from damstream.types.readings import Readings
from tests.alarms.timeline import DRY, NOT_READ, START, Timeline, level, point, site_of, wavy


def hourly():
    dam = Timeline(site_of(point()))
    dam.series(HOUR, P=wavy(10))
    return dam


def test_each_channel_is_stale_by_its_own_cadence():
    dam = Timeline(site_of(level(), point()))
    for hour, value in enumerate(wavy(73)):
        dam.read(HOUR, H=value, **({"P": value} if hour % 24 == 0 else {}))
    dam.wait(4 * HOUR)
    assert dam.told() == ["stale H raised warning"]
    dam.wait(3 * DAY)
    assert dam.told() == ["stale P raised warning"]
    dam.read(P=100)
    assert dam.told() == ["stale P cleared"]


def test_a_dry_point_is_not_stale():
    dam = hourly()
    dam.series(HOUR, P=[DRY] * 10)
    assert dam.told() == []


def test_a_restart_marks_nothing_stale_but_a_silence_after_it_is_still_noticed():
    dam = hourly()
    dam.restart(after=7 * DAY)
    dam.wait(HOUR)
    assert dam.told() == []
    dam.wait(2 * HOUR)
    assert dam.told() == ["stale P raised warning"]


def test_a_site_that_has_never_reported_goes_stale():
    dam = Timeline(site_of(*(point(f"P{n}", cadence="1h") for n in range(6))))
    dam.restart()
    dam.wait(4 * HOUR)
    assert dam.told() == ["stale raised critical"]


@pytest.mark.parametrize(("cadence", "restart_every"), [(30 * DAY, 7 * DAY), (30 * DAY, 12 * HOUR), (HOUR, HOUR)])
def test_restarts_do_not_begin_the_wait_again(cadence, restart_every):
    dam = Timeline(site_of(point()))
    dam.series(cadence, P=wavy(5))
    last = dam.now
    while not dam.standing and dam.now < last + 10 * cadence:
        dam.wait(restart_every)
        dam.restart()
    assert dam.told() == ["stale P raised warning"]
    assert 3 * cadence - SECOND <= from_rfc3339(dam.last.time) - last <= 3 * cadence + min(3 * cadence, DAY) + SECOND


def test_a_stale_alarm_outlasts_a_restart_and_is_not_raised_twice():
    dam = hourly()
    dam.wait(DAY)
    dam.restart(after=HOUR)
    dam.read(DAY, P=100)
    assert dam.told() == ["stale P raised warning", "stale P cleared"]
    assert dam.last.id == dam.changes[0].id


@pytest.mark.parametrize("timer_first", [True, False])
def test_a_reading_that_races_the_stale_timer_leaves_no_alarm_standing(timer_first):
    dam = hourly()
    due = dam.engine.next_tick()
    race = [lambda: dam.engine.step(Readings.of([0], [due], [100]), due), lambda: dam.engine.tick(due)]
    states = [change.state for run in race[:: -1 if timer_first else 1] for change in run().alarms]
    assert states == (["raised", "cleared"] if timer_first else [])
    assert dam.standing == []


def test_a_logger_that_repeats_its_last_reading_is_stale():
    dam = hourly()
    last = dam.now
    for _ in range(4):
        dam.read(HOUR, taken=last, P=wavy(10)[-1])
    assert dam.told() == ["stale P raised warning"]


def test_old_readings_sent_live_are_not_stale():
    dam = Timeline(site_of(point()), now=START + 3000 * DAY)
    for day, value in enumerate(wavy(20)):
        dam.read(SECOND, taken=START + day * DAY, P=value)
    dam.wait(DAY)
    assert dam.told() == []


def test_weekends_are_learned():
    dam = Timeline(site_of(point()))
    for day, value in enumerate(wavy(100)):
        dam.read(3 * DAY + HOUR if day % 5 == 4 else DAY, P=value)
    assert dam.told() == ["stale P raised warning", "stale P cleared"]  # the first one only


def test_a_logger_that_uploads_in_batches_is_learned():
    dam = Timeline(site_of(point()))
    for values in wavy(36 * 20).reshape(20, 36):
        dam.wait(6 * HOUR)
        dam.step(Readings.of([0] * 36, dam.now - np.arange(36)[::-1] * 10 * MINUTE, values))
    assert dam.told() == ["stale P raised warning", "stale P cleared"] * 2
    dam.wait(10 * HOUR)
    assert dam.told() == ["stale P raised warning"]


def test_a_point_with_a_set_cadence_that_never_reports_is_stale():
    dam = Timeline(site_of(point(), point("Q", cadence="1h")))
    dam.series(HOUR, P=wavy(5))
    assert dam.told() == ["stale Q raised warning"]


def poll(dam, names, rounds=1):
    """A gateway that takes an hour to go round its 300 points."""
    for _ in range(rounds):
        for tenth in np.array_split(names, 10):
            dam.read(6 * MINUTE, **dict.fromkeys(tenth, dam.now % DAY / HOUR))


def test_a_dead_gateway_is_one_notice_and_what_does_not_come_back_gets_its_own():
    names = [f"P{n}" for n in range(300)]
    dam = Timeline(site_of(*map(point, names), point("daily", cadence="1d")))
    poll(dam, names, rounds=3)
    dam.wait(7 * DAY)
    assert dam.told() == ["stale raised critical", "stale changed critical"]
    assert dam.changes[0].message.startswith("300 of 301 channels have sent nothing")
    dam.read(0, daily=1)
    poll(dam, names[1:], rounds=5)
    assert dam.told() == ["stale cleared", "stale P0 raised warning"]


def test_a_dead_logger_does_not_hide_a_later_silence():
    names = [f"P{n}" for n in range(30)]
    dam = Timeline(site_of(*map(point, names)))
    poll(dam, names, rounds=3)
    poll(dam, names[8:], rounds=6)
    poll(dam, names[9:], rounds=6)
    assert dam.told() == ["stale raised warning", "stale P8 raised warning"]


def test_those_left_of_a_silent_crowd_get_their_own_alarms_within_a_day():
    names = [f"P{n}" for n in range(5)]
    dam = Timeline(site_of(*map(point, names)))
    dam.series(30 * DAY, **dict.fromkeys(names, wavy(5)))
    dam.wait(100 * DAY)
    dam.act(TakeOutOfService, point="P0")
    assert dam.told() == ["stale raised critical", "stale cleared"] and "reporting" not in dam.last.message
    dam.wait(DAY)
    assert dam.standing == [f"stale {name}" for name in names[1:]]
    assert dam.last.since == rfc3339(START + 150 * DAY)  # when it was last heard


def test_a_silent_point_that_returns_from_retirement_goes_stale_again():
    dam = hourly()
    dam.wait(DAY)
    dam.command(Configure, config=site_of(point(retired=dam.now), point("Q")))
    dam.command(Configure, config=site_of(point(), point("Q")))
    dam.wait(4 * HOUR)
    assert dam.told() == ["stale P raised warning", "stale P cleared", "stale P raised warning"]


def test_a_logger_whose_clock_is_put_right_is_not_silent():
    dam = Timeline(site_of(point()))
    for number, value in enumerate(wavy(40)):
        dam.read(10 * MINUTE, taken=dam.now + (70 if number < 20 else 10) * MINUTE, P=value)
    assert dam.told() == []


def test_a_point_that_is_reported_as_not_read_for_a_month_is_told():
    dam = Timeline(site_of(point()))
    dam.series(DAY, P=[*wavy(10), *[NOT_READ] * 20, 100, *[NOT_READ] * 30])
    assert dam.told() == []
    dam.series(DAY, P=[NOT_READ] * 5)
    assert dam.told() == ["suspect P raised warning"] and "not read since" in dam.last.message
    dam.series(DAY, P=[100.1])
    assert dam.told() == ["suspect P cleared"]


def test_a_value_dated_before_a_missed_reading_gives_the_cadence_that_it_would_have_in_order():
    dam = Timeline(site_of(point()))
    dam.read(P=NOT_READ)
    dam.read(HOUR, taken=dam.now - HOUR, P=100)
    dam.wait(HOUR)
    assert dam.told() == []
    dam.wait(2 * HOUR)
    assert dam.told() == ["stale P raised warning"]
