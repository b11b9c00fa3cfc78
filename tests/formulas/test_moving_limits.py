import numpy as np
import pytest
from msgspec.structs import replace

from damstream.clock import DAY, HOUR, MINUTE, SECOND, rfc3339
from damstream.types.commands import Configure, TakeOutOfService, Void
from damstream.types.readings import Readings
from damstream.types.site import Bounds
from damstream.views.overview import overview_of
from tests.alarms.timeline import DRY, START, Timeline, level, point, site_of
from tests.engine.host import Host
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
    dam.restart()
    dam.wait(30 * SECOND)
    assert dam.last.message.endswith("(by the last known reading of H, from 2020-01-02).")


@pytest.mark.parametrize("apart", [0, 20 * SECOND])
def test_a_level_that_follows_the_point_judges_it_again(dam, apart):
    dam.read(P=75)
    dam.read(apart, H=90)
    assert dam.told() == ["limit P raised critical"]
    assert "limit of 70 m" in dam.last.message


@pytest.mark.parametrize("apart", [0, SECOND])
@pytest.mark.parametrize("every", [MINUTE, DAY])
def test_inputs_that_always_follow_the_point_raise_no_false_alarm(every, apart):
    dam = Timeline(site_of(level(), point("T"), point(limit=Bounds(critical_high="H + T"))))
    for scan in range(4):
        dam.read(every, P=99 + 10 * scan)
        taken = dam.now + apart
        dam.read(SECOND, taken=taken, H=100 + 5 * scan)
        dam.read(SECOND, taken=taken, T=5 * scan)
    dam.wait(MINUTE)
    assert dam.told() == []


def test_a_breach_does_not_end_by_the_level_before(dam):
    dam.read(P=90, H=100)
    dam.read(P=70)
    dam.read(SECOND, taken=dam.now, H=80)
    dam.wait(MINUTE)
    assert dam.told() == ["limit P raised critical"]


def test_a_fixed_bound_does_not_wait_for_the_level(dam):
    dam.read(P=-1)
    assert dam.told() == ["limit P raised warning"]


def test_a_formula_of_numbers_waits_for_nothing():
    dam = Timeline(site_of(level(), point(limit=Bounds(critical_high="200 + 5"))))
    dam.read(P=206)
    assert dam.told() == ["limit P raised critical"]


def test_a_level_that_never_comes_is_told_after_the_wait():
    dam = Timeline(site_of(level(), point(limit=Bounds(critical_high="H"))))
    dam.read(P=1)
    dam.wait(MINUTE)
    assert dam.told() == ["formula P raised warning"]


@pytest.mark.parametrize(
    "watched", [point(limit=Bounds(critical_high="H")), point("D", formula="P - H", limit=Bounds(critical_high=0))]
)
def test_a_level_that_lags_two_scans_gives_one_alarm(watched):
    dam = Timeline(site_of(level(), *([point()] if watched.formula else []), watched))
    for scan in range(8):
        dam.read(HOUR, P=scan + 1)
        dam.read(SECOND, taken=dam.now - 2 * HOUR, H=scan)
    assert [each.state for each in dam.changes if each.state != "changed"] == ["raised"]


def test_a_level_that_is_out_of_service_hides_no_breach(dam):
    dam.act(TakeOutOfService, point="H")
    dam.series(HOUR, H=[500, 501, 502], P=[70, 70, 90])
    dam.wait(MINUTE)
    assert dam.told() == ["limit P raised critical"]
    assert dam.last.message.endswith("(by the last known reading of H, from 2020-01-02).")


def test_waves_about_the_bound_give_one_warning(dam):
    dam.series(HOUR, H=[89.9, 90.1] * 10)
    assert dam.told() == ["limit P raised warning"]
    dam.series(HOUR, H=[90.1] * 6)
    assert dam.told() == ["limit P cleared"]


def test_no_reading_is_asked_for_while_one_is_due_soon(dam):
    dam.series(HOUR, P=[79.5, 79.5], H=[100, 100])
    change(dam, "P", cadence="1h")
    for scan in range(1, 5):
        dam.read(30 * MINUTE, H=100 - scan)
        dam.read(30 * MINUTE, P=79.5 - scan)
    dam.read(30 * MINUTE, H=95)
    dam.wait(30 * MINUTE)
    assert dam.told() == []
    dam.wait(20 * MINUTE)
    assert dam.told() == ["limit P raised warning"]


def test_a_new_derived_point_is_held_against_its_moving_limit_at_once(dam):
    site, new = dam.engine.site, point("D", formula="2 * P", limit=Bounds(warning_high="H"))
    dam.command(Configure, config=replace(site, points=(*site.points, new)))
    dam.settle()
    assert dam.told() == ["limit D raised warning"]


@pytest.mark.parametrize("bound", [100, "H"])
def test_a_rebuild_keeps_the_breach_of_a_new_derived_point(bound):
    host = Host(site_of(level(), point()))
    site, time = host.site, host.now - HOUR
    host.send(Readings.of([0, 1], [time] * 2, [100, 70]))
    host.configure(replace(site, points=(*site.points, point("D", formula="2 * P", limit=Bounds(warning_high=bound)))))
    host.settle()
    host.rebuild()
    assert host.kinds == ["limit D"]
    host.send(Readings.of([0, 1], [time + HOUR] * 2, [100, 7]))
    assert host.kinds == []


def test_an_input_cannot_be_retired_before_the_point_that_needs_it():
    dam = Timeline(site_of(point("T"), point(limit=Bounds(critical_high="T"))))
    assert "point 'P': a formula needs T, which is retired" in change(dam, "T", retired=START).message
    assert change(dam, "P", retired=START).ok
    assert change(dam, "T", retired=START).ok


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
