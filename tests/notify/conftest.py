import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from damstream.notify.notifier import Destinations, Notifier
from damstream.store import Write, open_store
from damstream.types.records import AlarmChange
from tests.servers.alertmanager import AlertmanagerServer
from tests.servers.receiver import Receiver

SITE = 'barragem "São João"'


class Outbox:
    """Stands where a host does: it commits alarm changes, and runs the notifier."""

    def __init__(self, store):
        self.store, self.healthy, self.notifier = store, True, None
        store.swap_config(SITE, None, b"{}")

    def change(self, alarm, state, level="warning", time="2008-09-11T00:00:00Z", **more):
        seq = self.store.log_end(SITE, "alarms")
        change = AlarmChange(
            SITE, alarm, seq, time, "<P1>", 2, "limit", level, state, 9, 1, 1, f"P1 {state}", time, **more
        )
        self.store.commit([self.store.claim(0)], {SITE: Write(append={"alarms": [msgspec.json.encode(change)]})})
        if self.notifier:
            self.notifier.wake(SITE)

    def backlog(self, sink):
        return self.registry.get_sample_value("damstream_notify_backlog", {"site": SITE, "sink": sink})

    def failures(self, sink):
        return self.registry.get_sample_value("damstream_notify_failures_total", {"sink": sink})

    @asynccontextmanager
    async def delivering(self, alertmanagers=(), webhooks=(), heartbeat=None, silent_after="5m"):
        self.registry = CollectorRegistry()
        destinations = Destinations.parse(alertmanagers, webhooks, heartbeat, silent_after)
        async with Notifier(self.store, self.registry, destinations, lambda: self.healthy) as self.notifier:
            task = asyncio.create_task(self.notifier.run(SITE))
            try:
                yield
                assert not task.done()
            finally:
                task.cancel()
                await asyncio.wait([task])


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
