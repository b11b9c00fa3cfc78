import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from damstream.notify.destinations import Destinations
from damstream.notify.notifier import Notifier
from damstream.notify.topic import AlarmTopic
from damstream.store import Write, open_store
from tests.notify.changes import SITE, change
from tests.servers.alertmanager import AlertmanagerServer
from tests.servers.receiver import Receiver
from tests.servers.smtp import MailServer


class Outbox:
    """Stands where a host does: it commits alarm changes, and runs the notifier."""

    def __init__(self, store):
        self.store, self.healthy, self.notifier = store, True, None
        store.swap_config(SITE, None, b"{}")

    def change(self, alarm, state, level="warning", **more):
        self.commit([change(alarm, state, level, seq=self.store.log_end(SITE, "alarms"), **more)])

    def commit(self, changes):
        site = changes[0].site
        self.store.commit(
            [self.store.claim(0)], {site: Write(append={"alarms": list(map(msgspec.json.encode, changes))})}
        )
        if self.notifier:
            self.notifier.wake(site)

    def problems(self):
        return [] if self.healthy else ["the disk is full"]

    def gauge(self, name, sink, site=SITE):
        return self.registry.get_sample_value(f"damstream_notify_{name}", {"site": site, "sink": sink})

    def backlog(self, sink, site=SITE):
        return self.gauge("backlog", sink, site)

    def failures(self, sink):
        return self.registry.get_sample_value("damstream_notify_failures_total", {"sink": sink})

    @asynccontextmanager
    async def enrolled(
        self, alertmanagers=(), webhooks=(), heartbeat=None, silent_after="5m", notify=(), sites=(SITE,)
    ):
        self.registry = CollectorRegistry()
        destinations = Destinations.parse(alertmanagers, webhooks, heartbeat, silent_after, notify)
        async with Notifier(self.store, self.registry, destinations, self.problems) as self.notifier:
            await self.notifier.enrol(sites)
            yield

    @asynccontextmanager
    async def delivering(self, *arguments, routes=(), sites=(SITE,), **options):
        async with self.enrolled(*arguments, sites=sites, **options):
            for route in routes:
                self.notifier.add(route)
            tasks = [asyncio.create_task(self.notifier.run(site)) for site in sites]
            try:
                yield
                assert not any(task.done() for task in tasks)
                await asyncio.sleep(0.1 + AlarmTopic.cursor_interval * bool(routes))  # for the last cursor to be stored
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)


@pytest.fixture
def outbox(tmp_path):
    with open_store(tmp_path / "data") as store:
        yield Outbox(store)


@pytest.fixture
def people():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def alertmanager(tmp_path, people):
    with AlertmanagerServer(tmp_path / "alertmanager", people.url) as server:
        yield server


@pytest.fixture
def mail(monkeypatch):
    """Messages wait far less than they do in service."""
    monkeypatch.setattr("damstream.notify.people.LINGER", 0.1)
    monkeypatch.setattr("damstream.notify.people.FIRST_GAP", 0.02)
    with MailServer() as server:
        yield server


@pytest.fixture
def other():
    with Receiver() as receiver:
        yield receiver
