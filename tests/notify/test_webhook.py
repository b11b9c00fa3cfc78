import asyncio

import pytest
from prometheus_client import generate_latest

from damstream.errors import InputError
from damstream.notify.destinations import Destinations
from tests.notify.changes import change, received, storm
from tests.notify.waiting import eventually
from tests.servers import free_port
from tests.servers.receiver import Receiver


@pytest.mark.parametrize("status", [302, 400, 500])
async def test_changes_refused_meanwhile_arrive_in_order_after_a_restart(outbox, people, status):
    async with outbox.delivering(webhooks=[people.url]):
        outbox.change("a", "raised")
        await eventually(lambda: people.bodies and outbox.backlog("webhook-1") == 0)
        people.status = status
        outbox.change("b", "raised")
        outbox.change("b", "cleared")
        await eventually(lambda: outbox.failures("webhook-1") >= 2)
        assert outbox.backlog("webhook-1") == 2
    assert {method for method, _, _ in people.requests} == {"POST"}

    people.status = 200
    outbox.change("a", "cleared")
    async with outbox.delivering(webhooks=[people.url + "/corrected"]):
        await eventually(lambda: len(people.bodies) == 4)
    assert received(people) == [("a", "raised"), ("b", "raised"), ("b", "cleared"), ("a", "cleared")]


async def test_a_webhook_that_hangs_holds_up_no_other(outbox, people):
    with Receiver() as hanging:
        hanging.answering.clear()
        async with outbox.delivering(webhooks=[hanging.url, people.url]):
            for number in range(50):
                outbox.change(str(number), "raised")
            await eventually(lambda: len(people.bodies) == 50)
            assert hanging.bodies == []
            hanging.answering.set()
            await eventually(lambda: received(hanging) == received(people))


async def test_a_new_webhook_gets_what_stands_and_not_the_past(outbox, people):
    for alarm, state in [("old", "raised"), ("standing", "raised"), ("old", "cleared")]:
        outbox.change(alarm, state)
    async with outbox.delivering(webhooks=[people.url]):
        outbox.change("new", "raised")
        await eventually(lambda: len(people.bodies) == 2)
    assert received(people) == [("standing", "raised"), ("new", "raised")]


async def test_secrets_in_urls_reach_the_receiver_and_nothing_else(outbox, people, caplog):
    caplog.set_level("DEBUG")
    people.status = 401
    refusing, absent = (
        f"http://user:s3cret@{address}/s3cret?key=s3cret"
        for address in (people.url.removeprefix("http://"), f"127.0.0.1:{free_port()}")
    )
    async with outbox.delivering([refusing, absent], [refusing, absent], heartbeat=refusing):
        outbox.change("a", "raised")
        sinks = ["alertmanager-1", "alertmanager-2", "webhook-1", "webhook-2", "heartbeat"]
        await eventually(lambda: all(map(outbox.failures, sinks)))
        metrics = generate_latest(outbox.registry).decode()
    assert "HTTP status 401" in caplog.text
    assert "s3cret" not in caplog.text + metrics + repr([outbox.store.dump(site) for site in outbox.store.configs()])
    assert all(headers["Authorization"] == "Basic dXNlcjpzM2NyZXQ=" for _, _, headers in people.requests)


@pytest.mark.parametrize("url", ["127.0.0.1/s3cret", "ftp://127.0.0.1/s3cret", "http://user:s3cret/@127.0.0.1", ""])
def test_a_wrong_url_is_refused_without_being_quoted(url):
    with pytest.raises(InputError, match="--webhook needs a URL") as refusal:
        Destinations.parse([], [url], None)
    assert "s3cret" not in str(refusal.value)


async def test_the_heartbeat_stops_with_the_scoring(outbox, people):
    async with outbox.delivering(heartbeat=people.url, silent_after="5s"):
        await eventually(lambda: len(people.requests) >= 2)
        outbox.healthy, beats = False, len(people.requests)
        await asyncio.sleep(1.5)
        assert len(people.requests) == beats


def about_delivery(receiver):
    return [body for body in receiver.bodies if body["kind"] == "delivery"]


@pytest.mark.parametrize("status", [400, 500])
async def test_a_refused_record_blocks_no_other_and_people_hear_of_it_by_the_other_route(outbox, people, other, status):
    people.status = lambda body: status if body["id"] == "odd" else 200
    async with outbox.delivering(webhooks=[people.url, other.url], silent_after="5s"):
        outbox.commit([change("odd", point="P1"), change("a", point="P2"), change("b", point="P3")])
        await eventually(lambda: sorted(received(people)) == [("a", "raised"), ("b", "raised")])
        [alarm] = await eventually(lambda: about_delivery(other))
        assert alarm["level"] == "critical" and "webhook-1" in alarm["message"] and str(status) in alarm["message"]
        assert [warning.split(",")[0] for warning in outbox.notifier.warnings()] == ["webhook-1"]
        assert (outbox.gauge("failing", "webhook-1"), outbox.gauge("failing", "webhook-2")) == (1, 0)

    people.status = 200
    async with outbox.delivering(webhooks=[people.url, other.url], silent_after="5s"):
        await eventually(lambda: about_delivery(other)[-1]["state"] == "cleared")
        assert outbox.notifier.warnings() == []
    assert received(people)[2:] == [("odd", "raised")]
    assert {body["id"] for body in about_delivery(other)} == {alarm["id"]}


async def test_a_refused_record_does_not_hold_back_its_alarms_worsening(outbox, people, caplog):
    people.status = lambda body: 422 if body["state"] == "raised" else 200
    async with outbox.delivering(webhooks=[people.url]):
        outbox.commit([change("a"), change("a", "changed", "critical", seq=2)])
        await eventually(lambda: people.bodies and outbox.backlog("webhook-1") == 0 and not outbox.notifier.warnings())
    assert received(people) == [("a", "changed")]
    assert "webhook-1 never took record 1 of alarm a" in caplog.text


async def test_correcting_a_failing_url_clears_the_alarm_on_it(outbox, people, other):
    async with outbox.delivering(webhooks=[f"http://127.0.0.1:{free_port()}", other.url], silent_after="5s"):
        outbox.change("a", "raised")
        await eventually(lambda: about_delivery(other))
    async with outbox.delivering(webhooks=[people.url, other.url]):
        await eventually(lambda: about_delivery(other)[-1]["state"] == "cleared" and received(people))


async def test_the_heartbeat_stops_when_no_route_is_left(outbox, people, other):
    people.status = 503
    async with outbox.delivering(webhooks=[people.url], heartbeat=other.url, silent_after="5s"):
        outbox.change("a", "raised")
        await eventually(lambda: outbox.backlog("webhook-1") == 2)  # with the alarm on the route itself
        await asyncio.sleep(0.2)  # for a beat that is on its way
        beats = len(other.requests)
        await asyncio.sleep(1.2)
        assert len(other.requests) == beats > 0


async def test_a_storm_comes_most_urgent_first_and_a_new_critical_alarm_passes_it(outbox, people):
    def take(body):
        if body["id"] == "limit-0":
            people.answering.clear()
        return 200

    people.status = take
    async with outbox.delivering(webhooks=[people.url]):
        outbox.commit(storm(500))
        await eventually(lambda: len(people.requests) == 53)
        outbox.change("late", "raised", "critical")
        people.answering.set()
        await eventually(lambda: len(people.bodies) == 507)
    critical, warnings = ([f"limit-{n}" for n in range(500) if (n % 10 == 9) == wanted] for wanted in (True, False))
    order = ["region", *critical, *warnings[:2], "late", *warnings[2:], *(f"old-{n}" for n in range(5))]
    assert [body["id"] for body in people.bodies] == order
