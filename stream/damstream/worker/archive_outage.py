"""What a worker does while it cannot write the archive, so that the outage hides no breach.

No reading can be taken in, since it could not be kept. But those that wait in Kafka are checked against their limits,
and the outcome goes out through each site's outbox, which needs only Redis.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from damstream.backoff import Backoff
from damstream.kafka.connection import Kafka, home
from damstream.kafka.offsets import OffsetProbe
from damstream.service import outage_alarm
from damstream.service.host import Host
from damstream.store import StoreError, catalog
from damstream.worker.held_readings import HeldReadings
from damstream.worker.position import Position

_CHECK_EVERY = 1  # seconds


class ArchiveOutage:
    """For the owner of the partitions `assigned`, out of so many `partitions`."""

    def __init__(
        self, host: Host, kafka: Kafka, probe: OffsetProbe, assigned: Collection[int], partitions: int
    ) -> None:
        self._host, self._kafka, self._probe = host, kafka, probe
        self._assigned, self._partitions = assigned, partitions
        self._backoff = Backoff(0.5, 30)
        self._held: HeldReadings | None = None
        self._began = self._watched = 0.0  # on the monotonic clock

    def end(self) -> None:
        self._held = None

    async def watch(self, error: StoreError) -> None:
        """Return when the archive is worth another try. One that answers may still be unable to write."""
        if time.monotonic() - self._watched > self._backoff.longest:  # if not, the same fault has struck again
            self._backoff.succeeded()
            self._began = time.monotonic()
        host, retry_at = self._host, time.monotonic() + self._backoff.failed()
        known = await asyncio.to_thread(catalog.sites, host.store)
        sites = {name: site for name, site in known.items() if home(name, self._partitions) in self._assigned}
        held = self._held = self._held or HeldReadings(self._kafka, sites.values(), host.health)
        async with host.delivering(sites):
            while not host.archive_answers or time.monotonic() < retry_at:
                await asyncio.sleep(_CHECK_EVERY)
                with suppress(KafkaError):  # `LagMonitor` and `GroupMember` report it
                    await self._read(held)
                for site in sites:
                    await self._report(site, held.breaches(site), error)
        self._watched = time.monotonic()

    async def _read(self, held: HeldReadings) -> None:
        """Every partition, since a site's readings may be sent to any."""
        sources = [TopicPartition(self._kafka.topic("readings"), number) for number in range(self._partitions)]
        starts, ends = await self._probe.starts(sources), await self._probe.ends(sources)
        for source in sources:
            claim = await asyncio.to_thread(self._host.store.latest_claim, source.partition)
            position = Position.decode(claim.position)
            await held.read(source, range(max(position.offsets.get("readings", 0), starts[source]), ends[source]))

    async def _report(self, site: str, breaches: str, error: StoreError) -> None:
        if not breaches and time.monotonic() - self._began < self._host.health.patience:
            return
        message = (
            f"The archive cannot be written ({error}), so the readings of {site} wait in Kafka. Nothing is lost, but "
            "they are checked only against their limits."
        )
        if breaches:
            message = f"Readings that wait for the archive are {breaches} {message}"
        if await asyncio.to_thread(outage_alarm.tell, self._host.store, site, message):
            self._host.notifier.wake(site)
