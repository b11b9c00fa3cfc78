"""An instrument's life: renamed, retired, removed, and given another unit."""

import numpy as np
import pytest
from msgspec.structs import replace

from damstream.clock import DAY, HOUR, rfc3339
from damstream.refresh import refresh
from damstream.replay import Replay
from damstream.simulate import END, Fault, simulate
from damstream.site.file import parse_site
from damstream.types.commands import Accept, Acknowledge, Configure, Plan
from damstream.types.readings import Readings
from damstream.types.site import Bounds
from tests.alarms.timeline import START, Timeline, level, point, site_of
from tests.engine.host import Host

CUT = END - 30 * DAY
LIMIT = Bounds(critical_high=110)


@pytest.fixture(scope="module")
def simulated():
    return simulate(4, 3, 1, gaps=0, faults=[Fault("step", onset=CUT + 5 * DAY)])


@pytest.fixture(scope="module")
def departed(simulated):
    """A dam with a model, on which one point has had a step for ten days."""
    readings = simulated.readings
    host = Host(simulated.site).load(readings.take(readings.time < CUT))
    host.send(between(readings, 0, 15))
    host.settle()
    return host


@pytest.fixture
def host(departed):
    return departed.copy()


def between(readings, first, last):
    return readings.take((readings.time >= CUT + first * DAY) & (readings.time < CUT + last * DAY))


def changed(site, name, **keys):
    def change(channels):
        return tuple(replace(each, **keys) if each.id == name else each for each in channels)

    return replace(site, loads=change(site.loads), points=change(site.points))


def departure(host):
    return next(alarm for alarm in host.engine.alarms.standing() if alarm.kind == "residual")


# Renamed


def test_a_renamed_point_and_load_go_on_exactly_as_they_would_have(host, simulated):
    alarm, load = departure(host), host.site.loads[0].id
    host.act(Acknowledge, alarm=alarm.id)
    host.command(Plan, loads={load: []})
    same, record = host.copy(), host.engine.archived([alarm.point, load])
    # Ids that are also words in the stored documents.
    host.configure(
        changed(changed(host.site, alarm.point, id="model", was=(alarm.point,)), load, id="time", was=(load,))
    )
    assert not host.engine.refresh_due()
    host.restart()
    assert departure(host) == replace(departure(same), point="model")
    assert departure(host).acknowledged_by == "Ada"
    assert str(host.engine.archived(["model", "time"])) == str(record)
    assert b'"time"' in host.stored["doc/plans"]

    for each, name in ((host, "model"), (same, alarm.point)):
        each.act(Accept, point=name)
        each.send(between(simulated.readings, 15, 30))
        each.settle_and_refit()
    assert [replace(each, point="") for each in host.forecasts] == [replace(each, point="") for each in same.forecasts]
    assert host.alarms[0].id == same.alarms[0].id == alarm.id


def test_a_point_can_take_its_old_id_back_and_keeps_its_accepted_change(host):
    name, site = departure(host).point, host.site
    host.act(Accept, point=name)
    breaks = host.engine.alarms.fit_restrictions(END).breaks[name]
    host.configure(changed(site, name, id="a/b", was=(name,)))
    assert host.engine.alarms.fit_restrictions(END).breaks == {"a/b": breaks}
    host.configure(changed(site, name, was=("a/b",)))
    host.restart()
    assert host.engine.alarms.fit_restrictions(END).breaks == {name: breaks}
    assert len(host.engine.archived([name])) > 1000


def test_a_model_that_was_being_fitted_under_the_old_id_is_fitted_again(host):
    name = departure(host).point
    host.act(Accept, point=name)
    version = refresh(host.engine)
    host.configure(changed(host.site, name, id="new", was=(name,)))
    host.engine.take_up(version, host.now)
    assert (host.engine.version.number, host.engine.refresh_due()) == (1, True)


def test_a_new_id_that_was_added_but_never_read_makes_way_and_two_records_are_not_joined():
    dam = Timeline(site_of(point(limit=LIMIT), point("Q"), point("R")))
    dam.read(P=111, R=5)
    refusal = dam.command(Configure, config=site_of(point("Q"), point("R", was=("P",))))
    assert not refusal.ok and "R and P each have a record" in refusal.message
    assert dam.command(Configure, config=site_of(point("Q", was=("P",), limit=LIMIT), point("R"))).ok
    dam.restart()
    assert (dam.standing, dam.engine.archived(["Q"])["value"].tolist()) == (["limit Q"], [111])


# Removed


def test_only_a_channel_with_no_record_and_no_alarm_can_leave_the_site_file():
    site = site_of(level(), point(), point("silent", cadence="1h"), point("unused"))
    dam = Timeline(site)
    dam.read(H=200, P=100)
    dam.wait(DAY)
    for name in ("H", "P", "silent"):
        answer = dam.command(Configure, config=site_of(*(each for each in site.channels if each.id != name)))
        assert not answer.ok and f'was = ["{name}"]' in answer.message and "retired = " in answer.message
    assert (dam.engine.site, dam.audit) == (site, [])
    assert dam.command(Configure, config=site_of(*site.channels[:3])).ok


@pytest.mark.parametrize(
    "wrong",
    [
        site_of(point(), point()),
        site_of(point(cadence="soon")),
        site_of(point(feeds=())),
        site_of(point(), timezone="Mars"),
    ],
)
def test_a_site_in_a_command_that_cannot_be_run_changes_nothing(wrong):
    dam = Timeline(site_of(point()))
    assert not dam.command(Configure, config=wrong).ok
    dam.restart()
    assert dam.engine.site == site_of(point())


# Retired


def test_at_its_date_a_points_alarms_end_and_it_never_goes_stale():
    dam = Timeline(site_of(point(limit=LIMIT, cadence="1h", retired=START + 3 * DAY), point("Q")))
    dam.read(2 * DAY + 23 * HOUR, P=111)
    dam.restart()
    dam.wait(30 * DAY)
    assert dam.told() == ["limit P raised critical", "limit P cleared"]
    assert (dam.last.time, dam.last.message) == (rfc3339(START + 3 * DAY), "P is retired from 2020-01-04.")
    dam.restart()
    dam.read(taken=START + 3 * DAY - 1, P=120)
    dam.read(taken=START + DAY, P=130)
    for _ in range(3):
        dam.reject("P", "retired")
    dam.wait(30 * DAY)
    assert (dam.told(), dam.engine.alarms.breaches()) == ([], [])
    assert dam.engine.archived(["P"])["value"].tolist() == [130, 111, 120]


def test_retired_channels_do_not_make_an_outage_of_all_the_others_look_partial():
    names = [f"P{number}" for number in range(5)]
    dam = Timeline(site_of(*map(point, names), *(point(f"old {name}", retired=START, cadence="1h") for name in names)))
    dam.series(HOUR, **{name: [1, 2, 3] for name in names})
    dam.wait(DAY)
    assert dam.told() == ["stale raised critical"]
    assert dam.last.message.startswith("5 of 5 channels")


def test_a_retired_point_has_no_outlook_and_a_correction_of_its_past_raises_nothing(host, simulated):
    name = departure(host).point
    host.configure(changed(host.site, name, retired=CUT + 15 * DAY))
    past, later = between(simulated.readings, 10, 12), between(simulated.readings, 15, 30)
    host.send(Readings.of(past.channel, past.time, past.value + 1e-6))
    host.send(later.take(later.channel != host.site.index[name]))
    host.settle_and_refit()
    assert {(alarm.point, alarm.state) for alarm in host.alarms} == {(name, "cleared")}
    assert {each.point for each in host.engine.outlook()} == {each.id for each in host.site.points} - {name}


def test_the_model_is_fitted_again_without_a_retired_load(host):
    load = host.site.loads[-1]
    host.configure(changed(host.site, load.id, retired=CUT + 15 * DAY))
    assert load.role in host.engine.version.origin.loads
    host.settle_and_refit()
    assert load.role not in host.engine.version.origin.loads


def test_a_replay_judges_a_point_up_to_its_date():
    site = site_of(point(limit=LIMIT, retired=START + 5 * DAY), point("Q", cadence="1d"), point("R", retired=0))
    days = START + np.arange(20) * DAY
    readings = Readings.join(
        [Readings.of([0] * 5, days[:5], [100, 100, 111, 111.1, 111.2]), Readings.of([1] * 20, days, days % 7)]
    )
    replay = Replay(site, readings.in_time_order())
    list(replay)
    assert [(each.kind, each.state, each.time) for each in replay.alarms] == [
        ("limit", "raised", rfc3339(days[2])),
        ("limit", "cleared", rfc3339(days[5])),
    ]


# Units, and the audit trail


def written(keys):
    head = 'site = { id = "dam", structure = "arch" }\n[[points]]\nid = "P"\nquantity = "displacement"\n'
    return parse_site(head + keys.replace("; ", "\n"))


def reconfigured(before, after):
    dam = Timeline(written(before))
    dam.read(P=12.3)
    answer = dam.command(Configure, config=written(after), who="Ada", why="review")
    dam.settle()
    return dam, answer


@pytest.mark.parametrize(
    ("before", "after", "value", "said"),
    [
        ('unit = "mm"', 'unit = "m"', 0.0123, 'unit was "mm" and is "m". Its record is converted from mm to m.'),
        ('unit = "mm"', 'unit = "m"; calibration = { scale = 0.001 }', 0.0123, "recalibrated from mm to m"),
        ('unit = "kPa"', 'unit = "m"; calibration = { scale = 0.1 }', 1.23, "recalibrated from kPa to m"),
        ('unit = "mm"', 'unit = "m"; mislabelled = "mm"', 12.3, "Only the label changes"),
        ("", 'unit = "m"', 12.3, "Only the label changes"),
        ('unit = "mm"', 'unit = "millimetre"', 12.3, "Only the label changes"),
        ('unit = "mm"; limit = { warning_low = 0 }', 'unit = "m"; limit = { warning_low = 0 }', 0.0123, "converted"),
        (
            "limit = { critical_high = 25 }",
            "limit = { critical_high = 30.5 }",
            12.3,
            "limit.critical_high was 25 and is 30.5.",
        ),
        ("limit = { critical_high = 25 }", "", 12.3, "limit.critical_high was 25 and is not set."),
        ("", "calibration = { offset = 1 }", 13.3, "calibration.offset was not set and is 1."),
        ("", 'channel = "VW"; calibration = { offset = 1 }', 12.3, "keep their values"),
        ("", "retired = 2030-01-01", 12.3, "retired was not set and is 2030-01-01T00:00:00Z"),
        (
            "",
            "changes = [{ from = 2030-01-01, dry_level = 3 }]",
            12.3,
            "dry_level from 2030-01-01T00:00:00Z was not set",
        ),
    ],
)
def test_a_change_is_told_in_the_audit_trail_and_the_record_follows_it(before, after, value, said):
    dam, answer = reconfigured(before, after)
    entry = next(each for each in dam.audit if each.action == "configure")
    assert (entry.who, entry.why, entry.point) == ("Ada", "review", "P")
    assert said in entry.detail and entry.detail in answer.message
    assert dam.engine.archived(["P"])["value"].tolist() == [pytest.approx(value)]


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ('unit = "kPa"', 'unit = "m"', "no conversion between them is known"),
        ('unit = "ft a.s.l."', 'unit = "m a.s.l."', "no conversion between them is known"),
        (
            'unit = "mm"; calibration = { offset = 1 }',
            'unit = "m"; calibration = { offset = 0.001 }',
            "its `scale` too",
        ),
        (
            'unit = "mm"; limit = { critical_high = 25 }',
            'unit = "m"; limit = { critical_high = 25 }',
            "= 25 (now 0.025)",
        ),
        ('unit = "°F"; rate = { warning_high = 9 }', 'unit = "°C"; rate = { warning_high = 9 }', "= 9 (now 5)"),
        ('unit = "m"; valid = [0, 300]', 'unit = "mm"; valid = [0, 300]', "valid.high = 300 (now 300000)"),
        ('unit = "m"; mislabelled = "mm"', 'unit = "mm"', "was called the wrong label"),
    ],
)
def test_a_unit_is_refused_if_the_record_or_a_bound_would_be_left_in_the_old_one(before, after, said):
    dam, answer = reconfigured(before, after)
    assert not answer.ok and said in answer.message and "add mislabelled = " in answer.message
    assert dam.engine.site == written(before)


def test_a_wrong_label_that_the_record_does_not_have_is_refused_and_converts_nothing():
    dam, answer = reconfigured('unit = "mm"', 'unit = "m"; mislabelled = "cm"')
    assert not answer.ok and "its record is labelled 'mm'" in answer.message
    assert dam.engine.archived(["P"])["value"].tolist() == [12.3]


def test_readings_in_the_new_unit_raise_no_alarm(host, simulated):
    name = next(each.id for each in host.site.points if each.id != departure(host).point)
    site = changed(host.site, name, unit="mm")
    host.configure(changed(site, name, unit=""))
    host.configure(site)
    host.configure(changed(site, name, unit="m"))
    later = between(simulated.readings, 15, 30)
    in_metres = np.where(later.channel == site.index[name], later.value / 1000, later.value)
    host.send(Readings.of(later.channel, later.time, in_metres))
    host.settle_and_refit()
    assert [alarm for alarm in host.alarms if alarm.point == name] == []
    assert host.engine.outlook() and all(
        abs(each.expected) < 0.2 for each in host.engine.outlook() if each.point == name
    )
