"""Where a worker's results go: steps 2 and 4 of its commit."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from damstream.kafka.connection import Kafka, home
from damstream.kafka.publisher import KeyedRecords, Publisher
from damstream.service.host import Host
from damstream.service.transaction import Transaction
from damstream.types.records import Rejection


class KafkaOutput:
    logs: tuple[str, ...] = ("alarms", "audit")

    def __init__(self, host: Host, kafka: Kafka, publisher: Publisher, partitions: Mapping[str, int]) -> None:
        self._host, self._kafka, self._publisher, self._partitions = host, kafka, publisher, partitions
        self.positions: dict[int, bytes] = {}  # committed, and not yet told to Kafka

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
        if transaction.answers:
            await self._send(
                [self._keyed("answers", site, [msgspec.json.encode(each)]) for site, each in transaction.answers]
            )

    async def send_alarms(self, records: Mapping[str, Sequence[bytes]]) -> None:
        """Called by the outbox's delivery, so that no alarm is published that the state could later forget."""
        await self._send([self._keyed("alarms", site, lines) for site, lines in records.items()])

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
