"""What late readings, corrections, voids and new calibrations do to a site that has a model."""

import numpy as np
import pytest
from msgspec.structs import replace

from damstream.clock import DAY, HOUR, SECOND, rfc3339
from damstream.engine import rewind_queue
from damstream.simulate import END, simulate
from damstream.types.commands import (
    Accept,
    Acknowledge,
    EndHistory,
    Note,
    Reinstate,
    Replace,
    ReturnToService,
    TakeOutOfService,
    Void,
)
from damstream.types.flags import OUT_OF_SERVICE
from damstream.types.readings import Readings, Status
from damstream.types.records import Rejection
from damstream.types.site import Bounds, Calibration, Feed
from tests.engine.host import Host

DAM = simulate(6, 3, 5, gaps=0)
LIVE, P = END - 150 * DAY, len(DAM.site.loads)
NAME, SPREAD = DAM.site.channels[P].id, float(DAM.spread[0])


def days(first, last, channel=None):
    """The readings from the first day to before the last, counted from `LIVE`."""
    readings = DAM.readings
    rows = (readings.time >= LIVE + first * DAY) & (readings.time < LIVE + last * DAY)
    return readings.take(rows if channel is None else rows & (readings.channel == channel))


def shifted(readings, size, channels=(P,), first=-10_000, last=10_000):
    rows = (
        np.isin(readings.channel, channels)
        & (readings.time >= LIVE + first * DAY)
        & (readings.time < LIVE + last * DAY)
    )
    return Readings.of(readings.channel, readings.time, readings.value + size * rows)


def changed(site, channel, **keys):
    channels = [replace(each, **keys) if number == channel else each for number, each in enumerate(site.channels)]
    return replace(site, loads=tuple(channels[:P]), points=tuple(channels[P:]))


def live(host, readings):
    """Day by day, with the refits that fall due."""
    for time in np.unique(readings.time):
        host.send(readings.take(readings.time == time))
        if host.engine.refresh_due():
            host.refit()
    host.settle()


def told(host):
    return [f"{alarm.kind} {alarm.state}" for alarm in host.alarms]


@pytest.fixture(scope="module")
def loaded():
    host = Host(DAM.site).load(days(-10_000, 0))
    live(host, days(0, 20))
    assert host.alarms == []
    return host


@pytest.fixture
def host(loaded):
    return loaded.copy()


@pytest.fixture(scope="module")
def departed(loaded):
    """A step on day 25 that nobody has accepted, and three refits since."""
    host = loaded.copy()
    live(host, shifted(days(20, 100), SPREAD, first=25))
    assert host.kinds == [f"residual {NAME}"] and host.engine.version.number > 3
    return host


def test_a_typo_that_is_corrected_leaves_no_trace(loaded, host):
    clean, typo = loaded.copy(), shifted(days(20, 21), 30 * SPREAD)
    clean.send(days(20, 21))
    host.send(typo)
    assert host.kinds
    host.send(days(20, 21, P))
    assert host.kinds == [] and "readings have been corrected" in host.alarms[-1].message
    (entry,) = host.audit
    assert (entry.action, entry.point, entry.who) == ("correct", NAME, "test")
    assert f"to {days(20, 21, P).value[0]:g}" in entry.detail

    step = shifted(days(21, 26), SPREAD, channels=(P, P + 1))
    got, wanted = host.send(step), clean.send(step)
    assert got.forecasts.encoded() == wanted.forecasts.encoded() and got.outlook == wanted.outlook
    assert [alarm.message for alarm in got.alarms] == [alarm.message for alarm in wanted.alarms] != []


def test_a_step_that_a_typos_alarm_covered_gets_an_alarm_of_its_own(host):
    size = 2 * SPREAD
    host.send(shifted(shifted(days(20, 27), size, first=22), size, last=22))
    (typo,) = host.engine.alarms.standing()
    host.act(Acknowledge, alarm=typo.id)
    host.send(days(20, 22, P))
    (step,) = host.engine.alarms.standing()
    assert step.id != typo.id and (step.since, step.acknowledged_by) == (rfc3339(LIVE + 22 * DAY), None)


def test_a_correction_that_shows_a_departure_raises_its_alarm_and_is_not_learned(host):
    live(host, days(20, 70))
    host.send(shifted(days(40, 70, P), SPREAD))
    host.settle_and_refit()
    live(host, shifted(days(70, 110), SPREAD))
    assert [(kind, since) for kind, _, _, since in host.standing] == [("residual", rfc3339(LIVE + 40 * DAY))]


@pytest.mark.parametrize("first", [-450, -50])
def test_a_step_that_corrected_history_shows_is_alarmed_and_not_learned(host, first):
    host.send(shifted(days(first, 20, P), 2 * SPREAD), history=True)
    host.settle_and_refit()
    live(host, shifted(days(20, 60), 2 * SPREAD))
    assert host.kinds == [f"residual {NAME}"] and host.forecasts[-6].residual > 1.5 * SPREAD


@pytest.mark.parametrize(("first", "last", "step"), [(-900, -899, -450), (-10_000, 20, -450), (-10_000, 20, -150)])
def test_slight_changes_of_older_readings_do_not_let_a_step_be_learned(host, first, last, step):
    corrected = shifted(days(-10_000, 20, P), 0.0001, first=first, last=last)
    host.send(shifted(corrected, 2 * SPREAD, first=step), history=True)
    host.settle_and_refit()
    live(host, shifted(days(20, 60), 2 * SPREAD))
    assert host.kinds == [f"residual {NAME}"] and host.forecasts[-6].residual > 1.5 * SPREAD


def test_a_step_in_the_history_that_a_dated_calibration_takes_out_gives_no_alarm():
    stepped = shifted(days(-10_000, 0), 5 * SPREAD, first=-450)
    host, feeds = (
        Host(DAM.site).load(stepped),
        Feed(since=LIVE - 450 * DAY, calibration=Calibration(offset=-5 * SPREAD)),
    )
    host.configure(changed(host.site, P, feeds=(Feed(), feeds)))
    host.settle_and_refit()
    live(host, days(0, 40))
    assert host.alarms == [] and abs(host.forecasts[-6].residual) < SPREAD / 2


def test_an_ended_departure_that_a_correction_shows_years_later_is_told_once_and_not_learned():
    host = Host(DAM.site).load(days(-10_000, -500))
    host.send(days(-500, 0))
    host.settle_and_refit()
    host.alarms.clear()
    for size in 5 * SPREAD, 5.01 * SPREAD:
        host.send(shifted(days(-480, -420, P), size))
        host.settle_and_refit()
    own = [alarm for alarm in host.alarms if alarm.point == NAME and alarm.kind == "residual"]
    assert [(alarm.state, alarm.since) for alarm in own] == [
        (each, rfc3339(LIVE - 480 * DAY)) for each in ("raised", "cleared")
    ]
    assert host.engine.alarms.fit_restrictions(END).excluded[NAME][0][0] == LIVE - 480 * DAY


def test_an_old_step_in_a_record_with_a_new_offset_is_alarmed(host):
    host.send(shifted(shifted(days(-10_000, 20, P), 27), 2 * SPREAD, first=-450))
    host.settle_and_refit()
    live(host, shifted(days(20, 60), 27 + 2 * SPREAD))
    assert host.kinds == [f"residual {NAME}"] and host.forecasts[-6].residual > SPREAD


def test_a_recent_step_in_a_record_with_a_new_offset_is_not_learned_with_it(host):
    host.send(shifted(shifted(days(-10_000, 20, P), 27), SPREAD, first=3))
    host.settle_and_refit()
    assert host.standing[0][:2] + host.standing[0][3:] == ("residual", NAME, rfc3339(LIVE + 3 * DAY))


def test_a_departure_in_a_back_fill_is_told_once_though_it_had_ended(host):
    host.send(days(40, 43))
    host.send(shifted(days(20, 40), SPREAD, first=25, last=32))
    host.send(Readings.of([P], [LIVE + 24 * DAY + HOUR], days(24, 25, P).value))
    assert told(host) == ["residual raised", "residual cleared"] and "came late" in host.alarms[-1].message


@pytest.mark.parametrize("day", [-800, -100, 10, 50, 95])
@pytest.mark.parametrize("channel", [0, P])
def test_a_correction_of_another_reading_leaves_a_standing_alarm_as_it_is(departed, day, channel):
    host = departed.copy()
    host.send(shifted(shifted(days(day, day + 1, channel), SPREAD, first=25), 0.001, channels=(channel,)))
    host.settle_and_refit()
    live(host, shifted(days(100, 104), SPREAD))
    assert (host.alarms, host.standing) == ([], departed.standing)


def test_a_departure_that_is_corrected_away_after_refits_is_cleared_and_fitted(departed):
    host = departed.copy()
    host.send(days(25, 100, P))
    host.settle_and_refit()
    live(host, days(100, 104))
    assert told(host) == ["residual cleared"]
    assert NAME not in host.engine.alarms.fit_restrictions(END).excluded


@pytest.mark.parametrize("channel", [0, P])
@pytest.mark.parametrize("history", [False, True])
def test_a_record_sent_again_with_another_offset_gives_no_alarm(host, channel, history):
    for first, last in (-10_000, -600), (-600, -200), (-200, 20):
        host.send(shifted(days(first, last), 27, (channel,)), history=history)
    host.send(shifted(days(20, 21), 27, (channel,)))
    host.settle_and_refit()
    live(host, shifted(days(21, 30), 27, (channel,)))
    assert host.alarms == [] and all(abs(record.score) < 4 for record in host.forecasts[-30:])


@pytest.mark.parametrize("channel", [0, P])
def test_a_new_calibration_reaches_the_whole_record_and_keeps_a_real_departure(departed, channel):
    host, before = departed.copy(), departed.engine.archived([DAM.site.channels[channel].id])
    host.configure(changed(host.site, channel, feeds=(Feed(calibration=Calibration(offset=27)),)))
    host.settle_and_refit()
    live(host, shifted(shifted(days(100, 104), SPREAD), 27, (channel,)))
    after = host.engine.archived([DAM.site.channels[channel].id])[: len(before)]
    assert after["value"] == pytest.approx(before["value"] + 27) and set(after["revision"]) == {1}
    assert host.standing == departed.standing and "cleared" not in " ".join(told(host))
    assert f"{len(before)} readings" in next(entry.detail for entry in host.audit if entry.action == "recalibrate")


def test_limits_hold_while_a_long_record_is_recalibrated_and_through_a_restart(host, monkeypatch):
    monkeypatch.setattr(rewind_queue, "_SMALL", 20)
    top = float(DAM.readings.value[DAM.readings.channel == P].max()) + 27
    keys = {"feeds": (Feed(calibration=Calibration(offset=27)),), "limit": Bounds(critical_high=top + SPREAD)}
    host.configure(changed(host.site, P, **keys))
    host.restart()
    host.send(shifted(days(20, 21), 27))
    assert host.engine.rewinds_pending and host.alarms == []
    host.send(Readings.of([P], [LIVE + 20 * DAY + HOUR], [top + 2 * SPREAD]))
    assert told(host) == ["limit raised"]
    host.settle_and_refit()
    assert f"limit {NAME}" in host.kinds


def test_a_void_takes_a_wrongly_dated_reading_out(loaded, host):
    wrong = Readings.of([P], [LIVE + 385 * DAY], days(20, 21, P).value + 30 * SPREAD)
    host.send(wrong)
    host.settle()
    host.void(P, wrong.time[0])
    assert host.kinds == [] and host.send(wrong).counts["duplicate"] == 1
    got, wanted = host.send(days(20, 23)), loaded.copy().send(days(20, 23))
    assert got.forecasts.encoded() == wanted.forecasts.encoded() and got.outlook == wanted.outlook
    assert host.engine.archived([NAME])["status"][-1] == Status.VOID


def test_readings_that_come_while_the_archive_is_read_are_rewound_too(host, monkeypatch):
    monkeypatch.setattr(rewind_queue, "_SMALL", 0)
    wrong = Readings.of([P], [LIVE + 385 * DAY], [0])
    host.send(wrong)
    host.void(P, wrong.time[0])
    host.settle()
    host.void(P, LIVE)
    host.rewind_once(lambda: host.send(days(20, 22)))
    assert host.engine._windows.raw(P)["time"][-3:].tolist() == days(19, 22, P).time.tolist()


def test_a_void_that_is_taken_back_counts_again_under_the_calibration_in_force(loaded, host):
    clean, site = loaded.copy(), changed(host.site, P, feeds=(Feed(calibration=Calibration(offset=27)),))
    host.void(P, LIVE + 10 * DAY)
    for each in host, clean:
        each.configure(site)
    host.act(Reinstate, point=NAME, time=LIVE + 10 * DAY)
    np.testing.assert_array_equal(host.windows(), clean.windows())
    with pytest.raises(AssertionError, match="is not void"):
        host.act(Reinstate, point=NAME, time=LIVE + 10 * DAY)


def test_corrections_of_fitted_readings_ask_for_a_refit_at_most_every_ten_minutes(host):
    for day in -30, -40:
        host.send(shifted(days(day, day + 1, P), 0.001))
        host.settle()
        assert host.engine.refresh_due() == (day == -30)
        host.settle_and_refit()
    host.engine.tick(host.engine.next_tick())
    assert host.engine.refresh_due()


def test_a_void_or_a_note_needs_a_reading_and_a_note_changes_nothing(host):
    for kind in Void, Note:
        with pytest.raises(AssertionError, match="has no reading at"):
            host.act(kind, point=NAME, time=LIVE + SECOND)
    host.act(Note, point=NAME, time=LIVE)
    assert not host.engine.rewinds_pending and [entry.action for entry in host.audit] == ["note"]
    assert host.send(days(0, 1, P)).counts["duplicate"] == 1


def test_not_read_does_not_withdraw_a_value(host):
    assert host.send(Readings.of([P], [LIVE], [np.nan], [Status.NOT_READ])).counts["duplicate"] == 1


@pytest.mark.parametrize("action", [Accept, Replace])
def test_a_step_that_is_explained_months_later_becomes_normal(departed, action):
    host = departed.copy()
    host.act(action, point=NAME, since=LIVE + 25 * DAY)
    host.settle_and_refit()
    live(host, shifted(days(100, 102), SPREAD))
    assert told(host) == ["residual cleared"] and abs(host.forecasts[-6].score) < 3

    host.send(shifted(days(-500, -499, P), 0.001))  # a rewind from the start does not bring it back
    host.settle_and_refit()
    live(host, shifted(days(102, 106), SPREAD))
    assert told(host) == ["residual cleared"]


def test_a_rewind_knows_when_the_point_was_out_of_service(host):
    host.act(TakeOutOfService, point=NAME)
    host.send(shifted(days(20, 24), 30 * SPREAD))
    host.act(ReturnToService, point=NAME)
    host.send(days(24, 26))
    host.send(shifted(days(22, 23, P), 40 * SPREAD))
    host.void(P, LIVE - 500 * DAY)
    host.settle()
    flagged = host.engine._windows.raw(P)["flags"][-7:] & OUT_OF_SERVICE != 0
    assert host.alarms == [] and flagged.tolist() == [False, True, True, True, True, False, False]


def test_a_region_alarm_that_rested_on_a_typo_is_cleared(host):
    spreads = np.append(np.zeros(P), DAM.spread)
    readings = days(20, 26)
    host.send(
        Readings.of(
            readings.channel,
            readings.time,
            readings.value + (spreads * (np.arange(len(spreads)) < P + 3))[readings.channel],
        )
    )
    host.settle()
    assert "region" in host.kinds
    host.send(days(20, 26, P))
    assert [kind for kind, *_ in host.standing] == ["residual", "residual"]


def test_older_history_after_going_live_gives_the_windows_of_the_whole_record(loaded):
    host = Host(DAM.site)
    host.send(days(0, 20))
    host.send(days(-10_000, 1), history=True)
    host.command(EndHistory)
    host.settle_and_refit()
    np.testing.assert_array_equal(host.windows(), loaded.windows())


def test_a_site_rebuilt_from_its_archive_has_its_windows_and_its_alarms(departed):
    host = departed.copy()
    host.rebuild()
    np.testing.assert_array_equal(host.windows(), departed.windows())
    host.settle_and_refit()
    live(host, shifted(days(100, 104), SPREAD))
    assert (host.alarms, host.standing) == ([], departed.standing)


@pytest.mark.parametrize("channel", [0, P])
def test_a_rebuild_between_a_new_calibration_and_its_refit_gives_no_alarm(host, channel):
    host.configure(changed(host.site, channel, feeds=(Feed(calibration=Calibration(offset=27)),)))
    host.settle()
    host.rebuild()
    host.send(shifted(days(20, 24), 27, (channel,)))
    host.settle_and_refit()
    live(host, shifted(days(24, 28), 27, (channel,)))
    assert host.alarms == [] and all(abs(record.score) < 4 for record in host.forecasts[-18:])


def test_a_rebuild_between_a_new_calibration_and_its_refit_keeps_a_real_departure(departed):
    host = departed.copy()
    host.configure(changed(host.site, P, feeds=(Feed(calibration=Calibration(offset=27)),)))
    host.settle()
    host.rebuild()
    host.settle_and_refit()
    live(host, shifted(days(100, 104), SPREAD + 27))
    assert host.standing == departed.standing and "cleared" not in " ".join(told(host))


def test_a_rebuild_keeps_a_breach_that_was_in_a_rejected_reading(host):
    top = float(DAM.readings.value[DAM.readings.channel == P].max()) + SPREAD
    host.configure(changed(host.site, P, limit=Bounds(critical_high=top)))
    host.engine.reject([Rejection(host.site.id, "future", "test", "", "", NAME, value=top + 1)], host.now)
    host.rebuild()
    assert host.kinds == [f"limit {NAME}"]
    host.send(days(20, 21))
    assert host.kinds == []


def test_a_rewind_does_without_damaged_checkpoints(loaded, host):
    host.stored |= {key: b"junk" for key in host.stored if key.startswith("blob/checkpoint/")}
    host.restart(commit=False)
    host.send(Readings.join([shifted(days(15, 16, P), SPREAD), days(15, 16, P)]))
    assert host.send(days(20, 22)).forecasts.encoded() == loaded.copy().send(days(20, 22)).forecasts.encoded()
