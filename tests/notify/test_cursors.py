"""Whatever happens to the options or the process, each sink gets every change."""

import json

import msgspec
import pytest

from damstream import clock
from damstream.engine import Engine
from damstream.intake.messages import Decoder
from damstream.notify.topic import topic_route
from damstream.site.file import load_site
from damstream.store import Dump, Write
from tests.notify.changes import SITE, change, received
from tests.notify.waiting import eventually
from tests.service.dams import START, reading, site_file


def collecting(records):
    async def publish(by_site):
        records.extend(json.loads(line) for lines in by_site.values() for line in lines)

    return topic_route(publish)


async def test_swapping_two_webhooks_loses_nothing_and_repeats_nothing(outbox, people, other):
    other.status = 503
    async with outbox.delivering(webhooks=[people.url, other.url]):
        outbox.commit([change("a"), change("a", "cleared")])
        await eventually(lambda: len(people.bodies) == 2 and outbox.backlog("webhook-1") == 0)
    other.status = 200
    async with outbox.delivering(webhooks=[other.url, people.url]):
        outbox.change("b", "raised")
        await eventually(lambda: all(("b", "raised") in received(each) for each in (people, other)))
    assert received(other) == received(people) == [("a", "raised"), ("a", "cleared"), ("b", "raised")]


async def test_a_new_webhook_put_first_gets_the_standing_alarms(outbox, people, other):
    async with outbox.delivering(webhooks=[people.url]):
        outbox.commit([change("old"), change("old", "cleared"), change("standing")])
        await eventually(lambda: len(people.bodies) == 3)
    async with outbox.delivering(webhooks=[other.url, people.url]):
        await eventually(lambda: other.bodies)
    assert received(other) == [("standing", "raised")]


async def test_a_webhook_left_out_by_mistake_gets_what_it_missed(outbox, people, other):
    async with outbox.enrolled(webhooks=[people.url]):
        pass
    async with outbox.enrolled():
        outbox.commit([change("a"), change("a", "cleared"), change("b")])
    async with outbox.delivering(webhooks=[other.url]):
        await eventually(lambda: other.bodies)
    assert received(other) == [("b", "raised")]  # it does not take over from one that went before
    async with outbox.delivering(webhooks=[people.url, other.url]):
        await eventually(lambda: len(people.bodies) == 3)


async def test_a_crash_before_the_first_delivery_loses_nothing(outbox, people):
    async with outbox.enrolled(webhooks=[people.url]):
        outbox.commit([change("a"), change("a", "cleared")])
    async with outbox.delivering(webhooks=[people.url]):
        await eventually(lambda: len(people.bodies) == 2)


async def test_a_backlog_of_over_100_000_changes_arrives_whole(outbox):
    outbox.commit([change("standing", point="P0")])
    for scan in range(11):
        state = ("cleared", "raised")[scan % 2]
        outbox.commit([change(f"{scan // 2}-{n}", state, point=f"Q{n}") for n in range(10_000)])
    records = []
    async with outbox.delivering(routes=[collecting(records)]):
        await eventually(lambda: len(records) >= 110_001)
    assert len({(each["id"], each["state"]) for each in records}) == len(records) == 110_001


async def test_records_that_a_commit_hands_over_are_sent_once_and_a_gap_is_read_from_the_log(outbox, monkeypatch):
    records, changes = [], [change(alarm, point=alarm) for alarm in "abcd"]
    async with outbox.delivering(routes=[collecting(records)]):
        outbox.commit(changes[:1])
        await eventually(lambda: records)
        with monkeypatch.context() as patch:
            patch.setattr(outbox.store, "read_log", None)
            outbox.notifier.wake(SITE, list(enumerate(changes[:2], 1)))
            await eventually(lambda: len(records) >= 2)
        outbox.store.commit([], {SITE: Write(append={"alarms": list(map(msgspec.json.encode, changes[1:]))})})
        outbox.notifier.wake(SITE, [(4, changes[3])])
        await eventually(lambda: len(records) >= 4)
    assert [each["id"] for each in records] == list("abcd")


async def test_the_cursors_of_0_1_0_carry_over_though_the_webhooks_are_swapped(outbox, people, other):
    outbox.commit([change("standing"), change("a"), change("a", "cleared"), change("b")])
    for name, position in (("webhook-1", 4), ("webhook-2", 2)):
        stored = b'{"position":%d,"standing":[],"ledger":{"alerts":{}},"format":1}' % position
        outbox.store.set_cursor(SITE, name, stored)
    outbox.store.set_cursor(SITE, "kafka", b"2")
    records = []
    async with outbox.delivering(webhooks=[other.url, people.url], routes=[collecting(records)]):
        await eventually(lambda: len(other.bodies) == len(people.bodies) == 3 and records)
    assert received(other) == received(people) == [("standing", "raised"), ("a", "cleared"), ("b", "raised")]
    assert [(each["id"], each["state"]) for each in records] == [("a", "cleared"), ("b", "raised")]

    async with outbox.delivering(webhooks=[other.url, people.url], routes=[collecting(records)]):
        outbox.change("c", "raised")
        await eventually(lambda: other.bodies[-1]["id"] == records[-1]["id"] == "c")
    assert (len(other.bodies), len(records)) == (4, 3)


@pytest.mark.parametrize("cursor", [b"\xff{", b'{"format":3,"position":2}'])
async def test_a_cursor_that_cannot_be_read_has_the_whole_log_sent_again(outbox, cursor, caplog):
    outbox.commit([change("a"), change("a", "cleared")])
    outbox.store.set_cursor(SITE, "kafka", cursor)
    records = []
    async with outbox.delivering(routes=[collecting(records)]):
        await eventually(lambda: len(records) == 2)
    assert "cannot be read" in caplog.text


async def test_a_cursor_ahead_of_a_restored_log_gets_what_stands(outbox):
    outbox.commit([change("a"), change("a", "cleared"), change("b")])
    outbox.store.set_cursor(SITE, "kafka", b"70")
    records = []
    async with outbox.delivering(routes=[collecting(records)]):
        await eventually(lambda: records)
    assert [each["id"] for each in records] == ["b"]


async def test_a_damaged_record_blocks_no_other_and_shows(outbox, people):
    async with outbox.delivering(webhooks=[people.url]):
        outbox.change("a", "raised")
        outbox.store.commit([], {SITE: Write(append={"alarms": [b"{\xff"]})})
        outbox.change("b", "raised")
        await eventually(
            lambda: len(people.bodies) == 2 and "lost 1 undelivered" in "".join(outbox.notifier.warnings())
        )


async def test_an_alarm_that_0_1_0_cut_from_the_log_still_reaches_a_new_sink(outbox, people, tmp_path):
    site = load_site(site_file(tmp_path))
    engine = Engine.create(site)
    now = START * clock.SECOND
    [batch] = Decoder({site.id: site}).decode([json.dumps(reading(0, 120)).encode()], now, str).batches
    [alarm] = engine.step(batch.readings, now).alarms
    later = [(70, msgspec.json.encode(change("later", site=site.id)))]
    outbox.store.load(site.id, Dump(b"{}", dict(engine.changes()[0]), {"alarms": later}, {}))
    async with outbox.delivering(webhooks=[people.url], sites=[site.id]):
        await eventually(lambda: received(people) == [(alarm.id, "raised"), ("later", "raised")])


async def test_sixty_sites_share_their_requests_to_kafka(outbox):
    sites, requests = [f"dam-{n}" for n in range(60)], []
    for site in sites:
        outbox.commit([change("a", site=site)])

    async def publish(by_site):
        requests.append(list(by_site))
        await eventually(lambda: all(outbox.backlog("kafka", site) for site in sites) or len(requests) > 1)

    async with outbox.delivering(routes=[topic_route(publish)], sites=sites):
        await eventually(lambda: sum(map(len, requests)) == 60)
    assert len(requests) <= 2
