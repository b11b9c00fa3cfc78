import numpy as np
import pytest

from damstream.clock import DAY, HOUR, MINUTE, rfc3339
from damstream.types.commands import Accept, Configure, Replace, ReturnToService, TakeOutOfService
from damstream.types.readings import Readings
from damstream.types.site import AlarmSettings, Bounds
from tests.alarms.timeline import DRY, NOT_READ, START, Timeline, level, point, site_of, wavy

LIMIT = Bounds(warning_high=110, critical_high=120, warning_low=90, critical_low=80)


def settled(*channels, **settings):
    dam = Timeline(site_of(*channels, **settings))
    dam.series(**{channels[-1].id: 100 + np.random.default_rng(0).normal(0, 0.05, 20)})
    return dam


@pytest.mark.parametrize("side", [1, -1])
def test_a_limit_goes_through_both_levels_under_one_id(side):
    dam = settled(point(limit=LIMIT))
    dam.series(P=100 + side * np.array([11, 21, 12, 0]))
    assert dam.told() == [
        "limit P raised warning",
        "limit P changed critical",
        "limit P changed warning",
        "limit P cleared",
    ]
    assert [change.seq for change in dam.changes] == [1, 2, 3, 4]
    assert len({change.id for change in dam.changes}) == 1
    dam.read(P=100 + side * 11)
    assert dam.last.id != dam.changes[0].id


def test_a_limit_needs_no_model_and_does_not_wait_for_the_level():
    dam = Timeline(site_of(level(), point(limit=LIMIT)))
    dam.read(P=121.5)
    assert dam.engine.waiting == 1
    assert dam.last.message.startswith("P reads 121.5 m, above its critical limit of 120 m")
    assert (dam.last.value, dam.last.time) == (121.5, "2020-01-02T00:00:00Z")


@pytest.mark.parametrize("every", [MINUTE, DAY])
def test_noise_about_a_threshold_does_not_flap(every):
    dam = Timeline(site_of(point(limit=LIMIT)))
    approach = np.concatenate([np.linspace(109, 110, 50), np.full(300, 110), np.linspace(110, 109, 50)])
    dam.series(every, P=approach + np.random.default_rng(1).normal(0, 0.05, 400))
    assert dam.told() == ["limit P raised warning", "limit P cleared"]


def test_a_value_that_settles_just_inside_its_limit_clears_in_the_end():
    dam = settled(point(limit=LIMIT))
    dam.series(P=[110.1] + [109.95, 109.9] * 6)
    assert dam.told() == ["limit P raised warning", "limit P cleared"]


def test_a_swing_to_the_other_side_is_told():
    dam = settled(point(limit=LIMIT))
    dam.series(P=[121, 89])
    assert dam.told() == ["limit P raised critical", "limit P changed warning"]
    assert "below its warning limit of 90 m" in dam.last.message


def test_a_late_breach_is_told_even_if_it_had_ended():
    dam = settled(point(limit=LIMIT))
    dam.read(HOUR, taken=START + 36 * HOUR, P=111)
    assert dam.told() == ["limit P raised warning", "limit P cleared"]
    assert "back within its limits" in dam.last.message and "readings came late" in dam.last.message


def test_every_breach_in_a_back_fill_is_told_with_its_own_time():
    dam = Timeline(site_of(point(limit=LIMIT)))
    dam.read(10 * DAY, P=100)
    hours, values = np.arange(100), np.full(100, 100.0)
    values[[22, 45, 70]] = 111
    dam.step(Readings.of([0] * 100, START + hours[::-1] * HOUR, values[::-1]))
    assert dam.told() == ["limit P raised warning", "limit P cleared"] * 3
    assert {change.since for change in dam.changes} == {rfc3339(START + hour * HOUR) for hour in (22, 45, 70)}
    dam.step(Readings.of([0, 0], [START + 1, START + 99 * HOUR + 1], [100, 100]))
    assert dam.told() == []


def test_a_late_breach_is_not_told_again_after_many_more_alarms():
    dam = Timeline(site_of(point(limit=LIMIT)))
    dam.series(P=[100] * 20)
    dam.read(HOUR, taken=START + 36 * HOUR, P=119)
    dam.series(HOUR, P=([119] + [100] * 13) * 60)
    assert len(dam.told()) == 2 * 61
    dam.step(Readings.of([0, 0], [START + 1, dam.now - 1], [100, 100]))
    assert dam.told() == []


def test_a_late_reading_within_limits_does_not_clear_a_later_breach():
    dam = settled(point(limit=LIMIT))
    dam.read(P=111)
    dam.read(HOUR, taken=START + 60 * HOUR, P=100)
    assert dam.told() == ["limit P raised warning"]


def test_correcting_the_latest_reading_clears_its_alarms():
    dam = Timeline(site_of(point(limit=LIMIT)))
    dam.series(P=[*wavy(60), 1007])
    dam.read(HOUR, taken=dam.now, P=100.7)
    assert dam.told() == [
        "limit P raised critical",
        "suspect P raised critical",
        "limit P cleared",
        "suspect P cleared",
    ]


@pytest.mark.parametrize(("per_day", "told"), [(1.2, "warning"), (2.4, "critical"), (-0.7, "warning")])
@pytest.mark.parametrize("every", [10 * MINUTE, DAY])
def test_rise_and_drawdown_of_the_reservoir(per_day, told, every):
    dam = Timeline(site_of(level(rate=Bounds(warning_high=1, critical_high=2, warning_low=-0.5))))
    ramp = np.clip(np.arange(-100, 100), 0, 12) * per_day * every / DAY
    readings = 200 + ramp + np.random.default_rng(0).normal(0, 0.002, 200)
    dam.series(every, H=readings[:101])
    assert dam.told() == []
    dam.series(every, H=readings[101:113])
    assert [(alarm.kind, alarm.level) for alarm in dam.engine.alarms.standing()] == [("rate", told)]
    assert ("rising" if per_day > 0 else "falling") in dam.engine.alarms.standing()[0].message
    dam.series(every, H=readings[113:])
    assert dam.standing == []
    assert [change.state for change in dam.changes if change.kind == "rate"].count("raised") == 1


def test_noise_between_close_readings_is_not_a_rate():
    dam = Timeline(site_of(level(rate=Bounds(warning_high=1, warning_low=-1))))
    dam.series(MINUTE, H=200 + np.random.default_rng(0).normal(0, 0.005, 500))
    assert dam.told() == []


def test_water_in_a_normally_dry_instrument_is_told_on_the_first_reading_every_time():
    dam = Timeline(site_of(point()))
    for _ in range(2):
        dam.series(P=[DRY] * 10 + [NOT_READ, 12.5])
        assert dam.told() == ["limit P raised warning"]
        assert "normally dry" in dam.last.message
        dam.series(P=[12.6, DRY, 12.4, DRY, DRY, DRY])
        assert dam.told() == ["limit P cleared"]


def test_an_instrument_that_is_wet_each_spring_raises_nothing_once_that_is_accepted():
    dam = Timeline(site_of(point()))
    dam.series(30 * DAY, P=[DRY] * 9 + [12.5])
    assert dam.act(Accept, point="P").ok
    dam.series(30 * DAY, P=[12.7, 12.4] + ([DRY] * 9 + [12.5, 12.7, 12.4]) * 2)
    assert dam.told() == ["limit P raised warning", "limit P cleared"]


def test_a_point_back_in_service_is_checked_by_its_latest_reading():
    dam = settled(point(limit=LIMIT))
    dam.act(TakeOutOfService, point="P")
    dam.series(P=[125, 115])
    dam.restart()
    dam.act(ReturnToService, point="P")
    assert dam.told() == ["limit P raised warning"]
    assert dam.last.message == "P last read 115 m, on 2020-01-23, above its warning limit of 110 m."
    dam.read(P=100)
    assert dam.told() == ["limit P cleared"]


@pytest.mark.parametrize("before", [Bounds(), LIMIT])
def test_a_tightened_limit_applies_to_the_latest_reading(before):
    dam = settled(point("Q", limit=LIMIT), point(limit=before))
    dam.command(
        Configure, config=site_of(point(limit=Bounds(critical_high=99)), point("Q", limit=Bounds(warning_low=1)))
    )
    assert dam.told() == ["limit P raised critical"]


def test_a_tightened_rate_limit_applies_to_the_latest_rate():
    dam = Timeline(site_of(point(rate=Bounds(warning_high=5))))
    dam.series(P=[100, 102, 104])
    dam.command(Configure, config=site_of(point(rate=Bounds(warning_high=1))))
    assert dam.told() == ["rate P raised warning"]
    assert dam.last.message == "P was rising 2 m a day on 2020-01-04, above its warning limit of 1 m a day."


def test_a_point_that_returns_from_retirement_is_checked_by_its_latest_reading():
    dam = Timeline(site_of(point(limit=LIMIT), point("Q")))
    dam.read(P=111)
    dam.command(Configure, config=site_of(point(limit=LIMIT, retired=dam.now), point("Q")))
    dam.command(Configure, config=site_of(point(limit=LIMIT), point("Q")))
    assert dam.told() == ["limit P raised warning", "limit P cleared", "limit P raised warning"]


def test_history_raises_nothing_but_lists_present_breaches():
    dam = Timeline(site_of(point(limit=LIMIT), point("Q", limit=LIMIT)))
    dam.series(history=True, P=[100, 100, 112], Q=[125, 100, 100])
    assert dam.told() == []
    assert dam.engine.alarms.breaches() == ["P last read 112 m, on 2020-01-04, above its warning limit of 110 m."]
    dam.read(P=112.1, Q=100)
    assert dam.told() == ["limit P raised warning"]


def test_an_alarm_carries_the_channels_response_or_else_the_sites():
    settings = AlarmSettings(response={"limit": "Call the duty engineer"})
    dam = Timeline(site_of(point(limit=LIMIT, response="Open drain 4"), point("Q", limit=LIMIT), alarms=settings))
    dam.read(P=111, Q=111)
    assert [change.response for change in dam.changes] == ["Open drain 4", "Call the duty engineer"]


def test_a_new_site_file_clears_only_the_alarms_of_what_it_removes():
    dam = Timeline(site_of(*(point(id, limit=LIMIT) for id in "PQR")))
    dam.read(P=111, Q=111, R=111)
    dam.told()
    dam.command(Configure, config=site_of(point("R", limit=LIMIT), point("Q"), point(limit=LIMIT, retired=dam.now)))
    assert dam.told() == ["limit P cleared", "limit Q cleared"]
    dam.command(Configure, config=site_of(*(point(id, limit=LIMIT) for id in "PQR")))
    dam.read(P=111.1, Q=111.1, R=111.1)
    assert dam.told() == ["limit P raised warning", "limit Q raised warning"]


@pytest.mark.parametrize("action", [Accept, Replace])
def test_ending_the_doubt_about_a_flood_raises_its_limit_alarm(action):
    dam = Timeline(site_of(level(limit=LIMIT)))
    dam.series(H=[*wavy(60), 121])
    assert dam.told() == ["suspect H raised critical"]
    assert dam.act(action, point="H").ok
    assert dam.told() == ["limit H raised critical", "suspect H cleared"]


@pytest.mark.parametrize(
    ("limit", "told"),
    [
        (Bounds(critical_high=130), ["limit P cleared"]),
        (Bounds(warning_high=110), ["limit P changed warning"]),
        (Bounds(critical_high=120.5), []),
    ],
)
def test_a_wider_limit_applies_to_the_latest_reading(limit, told):
    dam = settled(point(limit=LIMIT))
    dam.read(P=121)
    dam.told()
    dam.command(Configure, config=site_of(point(limit=limit)))
    assert dam.told() == told


def test_a_wider_limit_does_not_hide_the_breach_of_a_rejected_reading():
    dam = settled(point(limit=LIMIT))
    dam.reject("P", value=140)
    dam.command(Configure, config=site_of(point(limit=Bounds(critical_high=130))))
    assert dam.told() == ["limit P raised critical"]


def test_a_jump_that_is_borne_out_counts_at_its_own_rate():
    dam = Timeline(site_of(level(rate=Bounds(critical_low=-1))))
    before = wavy(126)
    dam.series(H=[*before, before[-1] - 1.8, before[-1] - 1.79])
    assert dam.standing == ["rate H"]
    dam.read(H=before[-1] - 1.78)
    assert dam.standing == []


def test_the_rate_follows_a_correction_of_the_latest_reading():
    dam = Timeline(site_of(level(rate=Bounds(critical_high=1, critical_low=-1))))
    dam.series(H=[100, 100.1, 100.2, 100.3])
    taken = dam.now
    dam.read(HOUR, taken=taken, H=105)
    assert dam.told() == ["rate H raised critical"]
    dam.read(HOUR, taken=taken, H=100.3)
    dam.read(H=100.4)
    assert dam.told() == ["rate H cleared"]


def test_water_in_a_normally_dry_instrument_is_told_again_after_it_was_out_of_service():
    dam = Timeline(site_of(point()))
    dam.series(P=[DRY] * 3 + [12.5])
    dam.act(TakeOutOfService, point="P")
    dam.act(ReturnToService, point="P")
    dam.read(P=12.6)
    assert dam.told() == ["limit P raised warning", "limit P cleared", "limit P raised warning"]
