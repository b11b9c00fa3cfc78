import numpy as np
import pytest

from damstream.clock import DAY, HOUR, MINUTE, SECOND, rfc3339
from damstream.types.commands import TakeOutOfService, Void
from damstream.types.readings import Readings
from damstream.types.site import Bounds
from damstream.views.overview import overview_of
from tests.alarms.timeline import DRY, START, Timeline, level, point, site_of
from tests.formulas.test_derived import SEEDS, amend, change


@pytest.fixture
def dam():
    dam = Timeline(site_of(level(), point(limit=Bounds(warning_low=0, critical_high="H - 20"))))
    dam.read(P=70, H=100)
    return dam


def test_a_reading_is_held_against_the_bound_of_its_own_time(dam):
    dam.series(P=[85, 85], H=[110, 100])
    assert dam.told() == ["limit P raised critical"]
    assert dam.last.message == "P reads 85 m, above its critical limit of 80 m, outside its limits since 2020-01-04."
    dam.restart()
    assert overview_of(dam.engine).channels[1].limit == Bounds(warning_low=0, critical_high=80)
    dam.read(P=-1, H=100)
    assert "below its warning limit of 0 m" in dam.last.message


def test_the_last_known_input_is_used_and_the_alarm_says_so(dam):
    dam.restart()
    dam.read(200 * DAY, P=81)
    assert dam.last.message.endswith("(by the last known reading of H, from 2020-01-02).")


@pytest.mark.parametrize("apart", [0, 20 * SECOND])
def test_a_level_that_follows_the_point_judges_it_again(dam, apart):
    dam.read(P=75)
    dam.read(apart, H=90)
    assert dam.told() == ["limit P raised critical"]
    assert "limit of 70 m" in dam.last.message


def test_a_level_that_comes_just_before_the_point_raises_nothing(dam):
    dam.read(H=80)
    dam.read(SECOND, P=50)
    dam.wait(HOUR)
    assert dam.told() == []


def test_a_limit_that_moves_past_the_last_reading_is_a_warning_until_the_point_is_read(dam):
    dam.read(HOUR, H=85)
    dam.restart()
    dam.wait(MINUTE)
    assert dam.told() == ["limit P raised warning"]
    assert dam.last.message.endswith("which is now above its critical limit of 65 m: the limit has moved.")
    dam.read(HOUR, P=60, H=84)
    assert dam.told() == ["limit P cleared"]


def test_a_limit_that_moves_away_ends_no_breach(dam):
    dam.read(P=90, H=100)
    dam.read(HOUR, H=120)
    assert dam.standing == ["limit P"]


def test_a_point_that_is_entered_later_meets_the_level_of_its_time(dam):
    dam.series(H=[90, 120, 130, 140])
    dam.read(HOUR, taken=START + 2 * DAY + HOUR, P=75)
    assert "critical limit of 70 m" in dam.last.message


def test_a_corrected_or_voided_level_changes_the_alarm(dam):
    dam.read(P=75, H=100)
    dam.read(HOUR, taken=START + 2 * DAY, H=90)
    assert dam.told() == ["limit P raised critical"]
    amend(dam, Void, "H", START + 2 * DAY)
    assert dam.told() == ["limit P cleared"]


def test_a_late_level_tells_of_a_breach_that_has_ended(dam):
    dam.series(HOUR, P=[75, 20])
    dam.read(MINUTE, taken=START + DAY + HOUR, H=90)
    assert dam.told() == ["limit P raised critical", "limit P cleared"]


def test_a_bound_with_no_value_has_an_alarm_and_ends_no_breach(dam):
    dam.series(P=[90, 90], H=[100, DRY])
    assert dam.standing == ["limit P", "formula P"]
    dam.act(TakeOutOfService, point="P")
    dam.read(P=90, H=DRY)
    assert dam.standing == []


def test_a_changed_bound_is_checked_at_once(dam):
    change(dam, "P", limit=Bounds(critical_high="table(H, [[0, 0], [200, 100]])"))
    assert (dam.told(), "limit of 50 m" in dam.last.message) == (["limit P raised critical"], True)
    change(dam, "P", limit=Bounds(critical_high=75))
    assert dam.told() == ["limit P cleared"]


@pytest.mark.parametrize("reason", ["future", "flagged"])
def test_a_rejected_reading_is_held_against_the_latest_bound(dam, reason):
    dam.wait(HOUR)
    dam.reject("P", reason, value=90.0, time=rfc3339(dam.now))
    assert "above its critical limit of 80 m" in dam.last.message


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_order_of_readings_at_uneven_times_leaves_the_breach_of_time_order(seed):
    rng, site = np.random.default_rng(seed), site_of(level(), point(limit=Bounds(critical_high="H")))
    channel, scan = np.tile([0, 1], 20), np.repeat(np.arange(20), 2)
    time = START + scan * rng.choice([4 * MINUTE, HOUR]) + rng.integers(0, 3, 40) * MINUTE
    sent = Readings.of(channel, time, np.where(channel, rng.normal(0, 0.01, 40), rng.choice([-9, -9, 9], 40)))
    breaches = []
    for delay, size in ((0, 40), (0, 1), (2 * np.ptp(time) / 20, 3)):
        dam, order = Timeline(site, now=START + DAY), np.argsort(time + delay * rng.random(40), kind="stable")
        for first in range(0, 40, size):
            dam.now += SECOND
            dam.step(sent.take(order[first : first + size]))
        dam.wait(MINUTE)
        breaches.append([(each.level, each.since) for each in dam.engine.alarms.standing() if each.kind == "limit"])
    assert breaches[0] == breaches[1] == breaches[2]
