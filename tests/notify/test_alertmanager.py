"""Timelines against a real Alertmanager. `people` is the receiver that it notifies."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from damstream import clock
from damstream.notify.alertmanager import _hold
from tests.notify.waiting import eventually
from tests.servers.alertmanager import AlertmanagerServer


def told(people, name="DamAlarm"):
    return [(notice["status"], notice["labels"]["severity"]) for notice in people.notices(name)]


async def test_an_alarm_fires_past_the_resolve_timeout_until_it_is_cleared(outbox, alertmanager, people):
    async with outbox.delivering([alertmanager.url]):
        outbox.change("a", "raised", advice="Call the duty engineer")
        [notice] = await eventually(people.notices)
    assert notice["labels"]["point"] == "<P1>"
    assert notice["annotations"] == {
        "summary": "P1 raised",
        "response": "Call the duty engineer",
        "since": "2008-09-11T00:00:00Z",
        "region": "2",
    }

    await asyncio.sleep(2.5)  # the service is down, and the resolve timeout goes by twice
    [alert] = alertmanager.firing()
    assert datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC) + timedelta(days=7)
    assert told(people) == [("firing", "warning")]

    async with outbox.delivering([alertmanager.url]):
        outbox.change("a", "cleared")
        await eventually(lambda: told(people) == [("firing", "warning"), ("resolved", "warning")])
    assert alertmanager.firing() == []


async def test_a_new_level_resolves_the_old_alert_though_our_clock_and_the_readings_run_ahead(
    outbox, alertmanager, people, monkeypatch
):
    monkeypatch.setattr(clock, "wall", lambda wall=clock.wall: wall() + 3 * clock.MINUTE)
    ahead = clock.rfc3339(clock.wall() + clock.MINUTE)
    async with outbox.delivering([alertmanager.url]):
        outbox.change("a", "raised", time=ahead)
        await eventually(people.notices)
        outbox.change("a", "changed", "critical", time=ahead)
        await eventually(lambda: len(told(people)) == 3)
    assert set(told(people)) == {("firing", "warning"), ("firing", "critical"), ("resolved", "warning")}
    assert [alert["labels"]["severity"] for alert in alertmanager.firing()] == ["critical"]


async def test_an_alarm_that_came_and_went_while_one_instance_was_down_reaches_its_people(
    outbox, alertmanager, people, tmp_path
):
    late = AlertmanagerServer(tmp_path / "late", people.url, group_wait="2s")
    urls = [late.url, alertmanager.url]
    async with outbox.delivering(urls):
        outbox.change("a", "raised", "critical")
        outbox.change("a", "cleared", "critical")
        await eventually(lambda: len(told(people)) == 2)  # by the instance that is up
        assert (outbox.backlog("alertmanager-1"), outbox.backlog("alertmanager-2")) == (2, 0)

    people.bodies.clear()
    with late:
        async with outbox.delivering(urls):
            await eventually(lambda: told(people) == [("firing", "critical"), ("resolved", "critical")])
    assert people.notices()[0]["annotations"]["summary"].startswith("P1 raised (This has since ended")


async def test_a_restarted_alertmanager_gets_the_standing_alarms_again(outbox, alertmanager):
    async with outbox.delivering([alertmanager.url], silent_after="5s"):
        outbox.change("a", "raised")
        [before] = await eventually(alertmanager.firing)
        alertmanager.kill()
        alertmanager.start()
        [after] = await eventually(alertmanager.firing)
    assert (after["labels"], after["startsAt"]) == (before["labels"], before["startsAt"])


async def test_a_shelved_alarm_is_quiet_until_its_time_unless_it_gets_worse(outbox, alertmanager, people):
    async with outbox.delivering([alertmanager.url]):
        soon, later = (clock.rfc3339(clock.wall() + span) for span in (6 * clock.SECOND, clock.DAY))
        outbox.change("brief", "changed", shelved_until=soon)
        outbox.change("long", "changed", shelved_until=later)
        await eventually(lambda: len(alertmanager.firing()) == 2)
        assert {alert["status"]["state"] for alert in alertmanager.firing()} == {"suppressed"}
        [notice] = await eventually(people.notices)
        assert (notice["labels"]["alarm"], notice["status"]) == ("brief", "firing")
        assert datetime.now(UTC) > datetime.fromisoformat(soon)

        outbox.change("long", "changed", "critical")
        await eventually(lambda: told(people) == [("firing", "warning"), ("firing", "critical")])


async def test_people_are_told_when_the_service_dies_and_when_it_is_back(outbox, alertmanager, people):
    async with outbox.delivering([alertmanager.url], silent_after="5s"):
        outbox.change("a", "raised")
        [first] = await eventually(lambda: alertmanager.get("silences"))
        await eventually(
            lambda: alertmanager.get("silences")[0]["updatedAt"] > first["endsAt"]
        )  # it would have run out
        assert told(people, "DamstreamSilent") == []
        assert len(alertmanager.get("silences")) == 1  # renewed in place

    await eventually(lambda: told(people, "DamstreamSilent") == [("firing", "critical")])
    assert told(people) == [("firing", "warning")]

    async with outbox.delivering([alertmanager.url]):
        await eventually(lambda: told(people, "DamstreamSilent") == [("firing", "critical"), ("resolved", "critical")])
    assert [alert["status"]["state"] for alert in alertmanager.firing("DamstreamSilent")] == ["suppressed"]


async def test_people_are_told_of_a_service_that_runs_but_does_not_score(outbox, alertmanager, people):
    outbox.healthy = False
    async with outbox.delivering([alertmanager.url], silent_after="5s"):
        await eventually(lambda: told(people, "DamstreamSilent") == [("firing", "critical")])


async def test_alarms_get_through_a_proxy_that_offers_nothing_else(outbox, people):
    async with outbox.delivering([people.url + "/behind/"]):
        outbox.change("a", "raised")
        [alert] = await eventually(lambda: next(filter(None, people.bodies), None))
        await eventually(lambda: outbox.backlog("alertmanager-1") == 0 and outbox.failures("alertmanager-1"))
        assert "shelving and the dead-man alert do not work" in outbox.notifier.warnings()[0]
        assert outbox.gauge("failing", "alertmanager-1") == 0  # or an alarm would stand on it for ever
    assert alert["labels"]["alarm"] == "a"
    assert {path for method, path, _ in people.requests if method == "POST"} == {"/behind/api/v2/alerts"}


@pytest.mark.parametrize(
    ("config", "seconds"),
    [
        ("", 300),
        ("route: {group_wait: 1s, group_interval: 10s500ms}", 10),
        ("route: {group_interval: 1m, routes: [{routes: [{group_wait: 1h30m}]}]}", 5400),
    ],
)
def test_a_brief_alarm_is_held_for_the_longest_delay_of_any_route(config, seconds):
    assert 0 < _hold(config) / clock.SECOND - seconds < 5
