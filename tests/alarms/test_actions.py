import pytest

from damstream.clock import DAY, HOUR
from damstream.types.commands import Accept, Acknowledge, Replace, ReturnToService, Shelve, TakeOutOfService
from damstream.types.site import Bounds
from tests.alarms.timeline import START, Timeline, point, site_of, wavy


@pytest.fixture
def dam():
    dam = Timeline(site_of(point(limit=Bounds(warning_high=106, critical_high=110))))
    dam.series(P=[*wavy(32), 107])
    assert dam.told() == ["limit P raised warning"]
    return dam


def test_an_acknowledgement_is_audited_and_lasts_until_the_alarm_gets_worse(dam):
    dam.act(Acknowledge, alarm=dam.last.id)
    dam.restart()
    assert [alarm.acknowledged_by for alarm in dam.engine.alarms.standing()] == ["Ada"]
    assert [(entry.who, entry.why, entry.action) for entry in dam.audit] == [("Ada", "inspected", "acknowledge")]
    dam.read(P=111)
    assert dam.told() == ["limit P changed warning", "limit P changed critical"]
    assert dam.last.acknowledged_by is None


def test_shelving_ends_on_time_even_across_a_restart(dam):
    dam.act(Shelve, alarm=dam.last.id, until=dam.now + 6 * HOUR)
    assert dam.last.shelved_until == "2020-02-03T06:00:00Z"
    dam.restart()
    dam.wait(DAY)
    assert dam.told() == ["limit P changed warning"] * 2
    assert (dam.last.shelved_until, dam.last.time) == (None, "2020-02-03T06:00:00Z")


def test_shelving_covers_an_alarm_that_comes_back_but_not_a_worse_one(dam):
    dam.act(Shelve, alarm=dam.last.id, until=dam.now + 30 * DAY)
    dam.series(P=[104, 107])
    assert (dam.last.state, dam.last.shelved_until) == ("raised", "2020-03-04T00:00:00Z")
    dam.read(P=111)
    assert dam.last.shelved_until is None


def test_a_point_out_of_service_raises_nothing_until_it_is_back(dam):
    dam.act(TakeOutOfService, point="P")
    assert dam.told() == ["limit P cleared"]
    dam.restart()
    dam.series(P=[999, 0])
    dam.wait(100 * DAY)
    dam.act(ReturnToService, point="P")
    assert dam.told() == []
    dam.read(P=107)
    assert dam.told() == ["limit P raised warning"]


def test_a_replaced_instrument_may_jump_to_its_new_zero_but_keeps_its_limits(dam):
    dam.act(Replace, point="P")
    dam.series(P=[500, 500.1])
    assert dam.told() == ["limit P changed critical"]


@pytest.mark.parametrize(
    ("kind", "fields", "reason"),
    [
        (Acknowledge, {"alarm": "limit-0"}, "no alarm 'limit-0' is standing"),
        (Shelve, {"until": START}, "cannot be shelved"),
        (Shelve, {"until": START + 1000 * DAY}, "cannot be shelved"),
        (Accept, {"point": "P"}, "no departure to accept"),
        (Accept, {"point": "X"}, "no point or load 'X'"),
        (Replace, {"point": "P", "since": START + 1000 * DAY}, "in the future"),
        (ReturnToService, {"point": "P"}, "not out of service"),
    ],
)
def test_a_refused_action_says_why_and_changes_nothing(dam, kind, fields, reason):
    answer = dam.act(kind, **({"alarm": dam.last.id} if kind is Shelve else {}), **fields)
    assert not answer.ok
    assert reason in answer.message
    assert (dam.told(), dam.audit, dam.standing) == ([], [], ["limit P"])
