"""What a host runs to get its sites' alarms delivered. Each sink has its own cursor, so none holds up another."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import aiohttp
from prometheus_client import CollectorRegistry, Counter, Gauge
from yarl import URL

from damstream import clock
from damstream.errors import InputError
from damstream.notify.alertmanager import Alertmanager
from damstream.notify.delivery import Delivery
from damstream.notify.endpoint import Undelivered, call, parse_url
from damstream.notify.sink import Sink
from damstream.notify.webhook import Webhook
from damstream.store import Store

log = logging.getLogger(__name__)

_HEARTBEATS = 5  # within `silent_after`


@dataclass(frozen=True)
class Destinations:
    alertmanagers: Sequence[URL] = field(default=(), repr=False)
    webhooks: Sequence[URL] = field(default=(), repr=False)
    heartbeat: URL | None = field(default=None, repr=False)
    silent_after: int = 5 * clock.MINUTE

    @classmethod
    def parse(
        cls, alertmanagers: Sequence[str], webhooks: Sequence[str], heartbeat: str | None, silent_after: str = "5m"
    ) -> "Destinations":
        if not 5 * clock.SECOND <= (span := clock.duration(silent_after)) <= clock.DAY:
            raise InputError(f"--silent-after is {silent_after}; it must be between 5s and 1d")
        return cls(
            [parse_url(url, "--alertmanager") for url in alertmanagers],
            [parse_url(url, "--webhook") for url in webhooks],
            parse_url(heartbeat, "--heartbeat") if heartbeat else None,
            span,
        )


class Notifier:
    """Use it as `async with`, entered before any reading is scored."""

    def __init__(
        self, store: Store, registry: CollectorRegistry, destinations: Destinations, healthy: Callable[[], bool]
    ) -> None:
        self._store, self._destinations, self._healthy = store, destinations, healthy
        self._deliveries: dict[str, list[Delivery]] = {}
        self.backlog = Gauge(
            "damstream_notify_backlog", "Alarm changes not yet delivered.", ["site", "sink"], registry=registry
        )
        self.failures = Counter("damstream_notify_failures", "Failed attempts to deliver.", ["sink"], registry=registry)

    async def __aenter__(self) -> Self:
        to = self._destinations
        self._ends = await asyncio.to_thread(
            lambda: {site: self._store.log_end(site, "alarms") for site in self._store.configs()}
        )
        # No limit on connections, or a sink that hangs could hold them all.
        self._session = session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._sinks: dict[str, Sink] = {}
        # Named by position: a URL may be a secret, and correcting one must keep what is waiting for it.
        for number, url in enumerate(to.alertmanagers, 1):
            self._sinks[f"alertmanager-{number}"] = Alertmanager(session, url, self._healthy, to.silent_after)
        for number, url in enumerate(to.webhooks, 1):
            self._sinks[f"webhook-{number}"] = Webhook(session, url)
        if not self._sinks:
            log.warning("Alarms are sent to nobody: set --alertmanager or --webhook")
        self._beating = asyncio.create_task(self._beat(to.heartbeat)) if to.heartbeat else None
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._beating:
            self._beating.cancel()
        await self._session.close()

    def add(self, name: str, sink: Sink) -> None:
        """A sink of the host's own, which gets the whole log."""
        self._sinks[name] = sink

    async def run(self, site: str) -> None:
        """Deliver a site's alarms until cancelled."""
        first = self._ends.get(site, 0)
        deliveries = self._deliveries[site] = [
            Delivery(
                self._store,
                site,
                name,
                sink,
                0 if name == "kafka" else first,
                self.backlog.labels(site, name),
                self.failures.labels(name),
            )
            for name, sink in self._sinks.items()
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                for delivery in deliveries:
                    tasks.create_task(delivery.run())
                await asyncio.Future()
        finally:
            if self._deliveries.get(site) is deliveries:  # and not those of a later run
                for delivery in self._deliveries.pop(site):
                    with suppress(KeyError):
                        self.backlog.remove(site, delivery.name)

    def wake(self, site: str) -> None:
        """Say that the site's outbox has grown."""
        for delivery in self._deliveries.get(site, ()):
            delivery.woken.set()

    async def _beat(self, url: URL) -> None:
        failures = self.failures.labels("heartbeat")
        pause = self._destinations.silent_after / _HEARTBEATS / clock.SECOND
        while True:
            try:
                if self._healthy():
                    await call(self._session, "GET", url)
            except Undelivered as error:
                failures.inc()
                log.warning("The heartbeat was not taken: %s", error)
            await asyncio.sleep(pause)
