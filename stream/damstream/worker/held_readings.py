"""Looking behind an open transaction for readings that breach a limit.

Kafka gives a worker nothing that follows the start of an open transaction, whoever sent it. Those records can be read
as uncommitted, but some may yet be aborted, so they must not reach a site's state. They go to an empty engine instead.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from damstream import clock
from damstream.engine import Engine
from damstream.kafka.connection import Kafka, consuming
from damstream.service.lease import Lease
from damstream.worker.routing import received_at

log = logging.getLogger(__name__)

_MOST_FETCHES = 20  # of a megabyte each, for a partition in one call; the next call goes on from there
_QUOTED = 5  # breaches in an alarm's message


class HeldReadings:
    def __init__(self, kafka: Kafka, lease: Lease) -> None:
        self._kafka, self._lease = kafka, lease
        self._next: dict[TopicPartition, int] = {}
        self._engines: dict[str, Engine] = {}
        self._breaches: dict[str, dict[str | None, str]] = defaultdict(dict)  # by site and point: the alarm's message
        self.sources: dict[str, TopicPartition] = {}  # for each of the lease's sites that has held readings, where

    async def read(self, source: TopicPartition, held: range) -> None:
        """Check those of the offsets that have not been checked yet."""
        if (start := max(self._next.get(source, 0), held.start)) in held:
            try:
                await self._read(source, range(start, held.stop))
            except Exception:  # whatever fails here, people must still be told of the transaction
                log.exception("Cannot check the readings behind the transaction on %s", source)

    async def _read(self, source: TopicPartition, offsets: range) -> None:
        async with consuming(AIOKafkaConsumer(**self._kafka.reader("read_uncommitted"))) as consumer:
            consumer.assign([source])
            consumer.seek(source, offsets.start)
            for _ in range(_MOST_FETCHES):
                if records := (await consumer.getmany(timeout_ms=500)).get(source):
                    await self._lease.compute(self._check, source, records)
                self._next[source] = await consumer.position(source)
                if self._next[source] not in offsets:
                    break

    def _check(self, source: TopicPartition, records: Sequence[ConsumerRecord]) -> None:
        now = clock.wall()
        values = [record.value for record in records]
        decoded = self._lease.decoder.decode(values, now, str, received=lambda index: received_at(records[index], now))
        for batch in decoded.batches:
            if batch.history or batch.site not in self._lease.engines:
                continue
            self.sources[batch.site] = source
            if batch.site not in self._engines:
                self._engines[batch.site] = Engine.create(self._lease.engines[batch.site].site)
            for change in self._engines[batch.site].step(batch.readings, now).alarms:
                if change.kind == "limit" and change.state != "cleared":
                    self._breaches[batch.site][change.point] = change.message

    def breach_messages(self) -> dict[str, str]:
        """For each site with a held reading beyond a limit, the message of its alarm."""
        return {
            site: f"Readings held back by an open transaction are beyond a limit, at {len(breaches)} of the points of "
            f"{site}. {' '.join(list(breaches.values())[:_QUOTED])}"
            for site, breaches in self._breaches.items()
        }
