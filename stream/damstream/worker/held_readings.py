"""Looking for breaches of limits among readings that cannot be taken in yet.

They wait behind an open transaction, where some may yet be aborted, or for the archive. So they must not reach a site's
state, and go to an empty engine instead.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from damstream import clock
from damstream.engine import Engine
from damstream.kafka.connection import Kafka, consuming
from damstream.service.health import Health
from damstream.service.isolating_decoder import IsolatingDecoder
from damstream.types.site import Site
from damstream.worker.routing import received_at

log = logging.getLogger(__name__)

_MOST_FETCHES = 20  # of a megabyte each, for a partition in one call; the next call goes on from there
_QUOTED = 5  # breaches in an alarm's message


class HeldReadings:
    def __init__(self, kafka: Kafka, sites: Iterable[Site], health: Health) -> None:
        self._kafka, self._sites, self._health = kafka, {site.id: site for site in sites}, health
        self._decoder: IsolatingDecoder | None = None
        self._next: dict[TopicPartition, int] = {}
        self._engines: dict[str, Engine] = {}
        self._breaches: dict[str, dict[str | None, str]] = defaultdict(dict)  # by site and point: the alarm's message
        self.sources: dict[str, TopicPartition] = {}  # for each of the sites that has held readings, where

    async def read(self, source: TopicPartition, held: range) -> None:
        """Check those of the offsets that have not been checked yet."""
        if (start := max(self._next.get(source, 0), held.start)) in held:
            try:
                await self._read(source, range(start, held.stop))
            except Exception:  # whatever fails here, people must still be told that readings are held
                log.exception("Cannot check the readings that wait on %s", source)

    async def _read(self, source: TopicPartition, offsets: range) -> None:
        async with consuming(AIOKafkaConsumer(**self._kafka.reader("read_uncommitted"))) as consumer:
            consumer.assign([source])
            consumer.seek(source, offsets.start)
            for _ in range(_MOST_FETCHES):
                if records := (await consumer.getmany(timeout_ms=500)).get(source):
                    await asyncio.to_thread(self._check, source, records)
                self._next[source] = await consumer.position(source)
                if self._next[source] not in offsets:
                    break

    def _check(self, source: TopicPartition, records: Sequence[ConsumerRecord]) -> None:
        self._decoder = self._decoder or IsolatingDecoder(self._sites, self._health)
        now, values = clock.wall(), [record.value for record in records]
        decoded = self._decoder.decode(values, now, str, received=lambda index: received_at(records[index], now))
        for batch in decoded.batches:
            if batch.history:
                continue
            self.sources[batch.site] = source
            if batch.site not in self._engines:
                self._engines[batch.site] = Engine.create(self._sites[batch.site])
            engine = self._engines[batch.site]
            for change in engine.step(batch.readings, now).alarms:
                if change.kind == "limit" and change.state != "cleared":
                    self._breaches[batch.site][change.point] = change.message
            engine.take_revisions()  # or they would pile up for as long as the readings wait

    def breaches(self, site: str) -> str:
        """The end of a sentence on the site's held readings that are beyond a limit; empty if none is."""
        if not (messages := list(self._breaches[site].values())):
            return ""
        return f"beyond a limit, at {len(messages)} of the points of {site}. {' '.join(messages[:_QUOTED])}"
