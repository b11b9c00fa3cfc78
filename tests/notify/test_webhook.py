import asyncio

import pytest
from prometheus_client import generate_latest

from damstream.errors import InputError
from damstream.notify.destinations import Destinations
from tests.notify.changes import received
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
