"""Where a worker's results go: steps 2 and 4 of its commit, and the outbox of alarms."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import msgspec

from damstream.kafka.connection import Kafka, home
from damstream.kafka.publisher import KeyedRecords, Publisher
from damstream.service.host import Host
from damstream.service.transaction import Transaction
from damstream.types.records import Rejection

SINK = "kafka"
_ALARMS_AT_ONCE = 2000


class KafkaOutput:
    logs: tuple[str, ...] = ("alarms", "audit")

    def __init__(self, host: Host, kafka: Kafka, publisher: Publisher, partitions: Mapping[str, int]) -> None:
        self._host, self._kafka, self._publisher, self._partitions = host, kafka, publisher, partitions
        self.positions: dict[int, bytes] = {}  # committed, and not yet told to Kafka
        self._undelivered: set[str] = set()  # sites that may have alarms in the outbox
        self._known: set[str] = set()
        self._wake = asyncio.Event()

    async def publish(self, transaction: Transaction) -> None:
        groups = [
            self._keyed(kind, site, records)
            for site in transaction.outputs
            for kind in ("outlook", "regions")
            if (records := transaction.records(site, kind))
        ]
        groups += [
            self._keyed("rejected", each.site or "", [msgspec.json.encode(each)]) for each in transaction.rejected
        ]
        groups += [
            self._keyed("forecasts", site, output.forecasts.iter_encoded())
            for site, outputs in transaction.outputs.items()
            for output in outputs
            if output.forecasts.size
        ]
        await self._send([*groups, *transaction.forwards])

    async def confirm(self, transaction: Transaction) -> None:
        self.positions |= transaction.positions
        for site, outputs in transaction.outputs.items():
            if site not in self._known or any(output.alarms for output in outputs):
                self._known.add(site)
                self._undelivered.add(site)
                self._wake.set()
        if transaction.answers:
            await self._send(
                [self._keyed("answers", site, [msgspec.json.encode(each)]) for site, each in transaction.answers]
            )

    async def deliver_alarms(self) -> None:
        """Only from the store, so that no alarm is published that the state could later forget."""
        store = self._host.store
        cursors: dict[str, int] = {}

        def read(sites: set[str]) -> dict[str, list[tuple[int, bytes]]]:
            cursors.update({site: int(store.cursors(site).get(SINK, 0)) for site in sites - cursors.keys()})
            return {
                site: found
                for site in sites
                if (found := store.read_log(site, "alarms", cursors[site], _ALARMS_AT_ONCE))
            }

        def advance(delivered: dict[str, list[tuple[int, bytes]]]) -> None:
            for site, records in delivered.items():
                cursors[site] = records[-1][0]
                store.set_cursor(site, SINK, b"%d" % cursors[site])

        while True:
            if not self._undelivered:
                self._wake.clear()
                await self._wake.wait()
            sites, self._undelivered = self._undelivered, set()
            due = await asyncio.to_thread(read, sites)
            with self._reporting({site: len(records) for site, records in due.items()}):
                await self._send([self._keyed("alarms", site, [line for _, line in due[site]]) for site in due])
            await asyncio.to_thread(advance, due)
            self._undelivered |= {site for site, records in due.items() if len(records) == _ALARMS_AT_ONCE}

    @contextmanager
    def _reporting(self, backlogs: Mapping[str, int]) -> Iterator[None]:
        notifier = self._host.notifier
        failures = notifier.failures.labels(SINK)
        for site, backlog in backlogs.items():
            notifier.backlog.labels(site, SINK).set(backlog)
        try:
            with failures.count_exceptions(Exception):
                yield
        finally:
            for site in backlogs:
                notifier.backlog.remove(site, SINK)

    def _keyed(self, kind: str, site: str, records: Iterable[bytes]) -> KeyedRecords:
        return KeyedRecords(self._kafka.topic(kind), home(site, self._partitions[kind]), site.encode(), records)

    async def _send(self, groups: list[KeyedRecords]) -> None:
        """A record that Kafka can never take is reported in its place: trying again would stop every site."""
        notices = []
        for topic, key, value in await self._publisher.publish(groups):
            message = f"A record was too large for {topic}, and was dropped: raise the topic's max.message.bytes"
            self._host.health.warn("output_dropped", message)
            site = key.decode() or None
            notices.append(Rejection(site, "too_large", topic, value[:200].decode(errors="replace"), message))
        if notices:
            self._host.metrics.reject(notices)
            await self._publisher.publish(
                [self._keyed("rejected", each.site or "", [msgspec.json.encode(each)]) for each in notices]
            )
