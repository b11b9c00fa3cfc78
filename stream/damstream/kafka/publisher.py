"""Publishing to Kafka in batches, at least once and in order."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, Self

from aiokafka import AIOKafkaProducer, errors

from damstream import clock
from damstream.kafka.batches import Headers, fill
from damstream.kafka.connection import Kafka

log = logging.getLogger(__name__)

BATCH_BYTES = 1_000_000  # just under what a broker takes by default
_BATCH_RECORDS = 10_000
_TOO_LARGE = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError


class KeyedRecords(NamedTuple):
    """Records with one key, for one partition."""

    topic: str  # in full
    partition: int
    key: bytes
    values: Sequence[bytes]
    headers: Sequence[Headers] | None = None  # for each value


class ReadyBatch(Protocol):
    """Records that are framed already, in an object that aiokafka's `send_batch` takes."""

    topic: str
    partition: int

    def groups(self) -> list[KeyedRecords]: ...


class _Lane(NamedTuple):
    """The records for one partition, as columns."""

    keys: list[bytes]
    values: list[bytes]
    headers: list[Headers]

    def part(self, start: int, end: int) -> "_Lane":
        return _Lane(self.keys[start:end], self.values[start:end], self.headers[start:end])


class Publisher:
    """Publishes at least once and in order. Use it as `async with`.

    The producer is not idempotent, because aiokafka's then retries for ever and cannot go on after a refused batch.
    Order is kept by having one batch of a partition in flight at a time.
    """

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka

    async def __aenter__(self) -> Self:
        self._producer = AIOKafkaProducer(**self._kafka.client(), acks="all", max_batch_size=BATCH_BYTES)
        try:
            await self._producer.start()
        except BaseException:
            await self._producer.stop()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._producer.stop()

    async def publish(
        self, groups: Iterable[KeyedRecords], ready: Iterable[Iterable[ReadyBatch]] = ()
    ) -> list[KeyedRecords]:
        """Return once the broker has acknowledged everything, with the records that it can never take, one by one.

        `ready` has further partitions' records, each partition's as batches.
        """
        lanes: dict[tuple[str, int], _Lane] = defaultdict(lambda: _Lane([], [], []))
        for topic, partition, key, values, headers in groups:
            if values:
                lane = lanes[topic, partition]
                lane.keys.extend([key] * len(values))
                lane.values.extend(values)
                lane.headers.extend(headers or [[]] * len(values))
        refused: list[KeyedRecords] = []
        sends = [self._send(*where, lane, refused) for where, lane in lanes.items()]
        sends += [self._send_ready(batches, refused) for batches in ready]
        if len(sends) == 1:
            await sends[0]  # spares a task where latency shows most
        else:
            # All are waited for, so that none runs on beside the caller's next attempt.
            for failure in filter(None, await asyncio.gather(*sends, return_exceptions=True)):
                raise failure
        return refused

    async def _send_ready(self, batches: Iterable[ReadyBatch], refused: list[KeyedRecords]) -> None:
        for batch in batches:
            try:
                await (await self._producer.send_batch(batch, batch.topic, partition=batch.partition))
            except _TOO_LARGE:
                refused.extend(await self.publish(batch.groups()))

    async def _send(self, topic: str, partition: int, lane: _Lane, refused: list[KeyedRecords]) -> None:
        end = 0
        while end < len(lane.values):
            batch = self._producer.create_batch()
            start, end = end, end + fill(batch, clock.wall() // 1000, *lane.part(end, end + _BATCH_RECORDS))
            try:
                await (await self._producer.send_batch(batch, topic, partition=partition))
            except _TOO_LARGE:
                if end - start == 1:
                    (key,), values, headers = lane.part(start, end)
                    log.error("A record of %d bytes is too large for %s", len(values[0]), topic)
                    refused.append(KeyedRecords(topic, partition, key, values, headers))
                else:
                    middle = (start + end) // 2
                    await self._send(topic, partition, lane.part(start, middle), refused)
                    await self._send(topic, partition, lane.part(middle, end), refused)
