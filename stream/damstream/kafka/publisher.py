"""Publishing to Kafka in batches, at least once and in order."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple, Self

from aiokafka import AIOKafkaProducer, TopicPartition, errors

from damstream import clock
from damstream.kafka.connection import Kafka

log = logging.getLogger(__name__)

BATCH_BYTES = 1_000_000  # just under what a broker takes by default

Headers = list[tuple[str, bytes]]
_Record = tuple[bytes, bytes, Headers, int]  # key, value, headers and timestamp


class KeyedRecords(NamedTuple):
    """Records with one key, for one partition."""

    topic: str  # in full
    partition: int
    key: bytes
    values: Iterable[bytes]  # read once, as they are sent
    headers: Sequence[Headers] | None = None  # for each value
    timestamps: Sequence[int] | None = None  # for each value, in milliseconds; by default, now


class TooLarge(NamedTuple):
    """A record that is over its topic's `max.message.bytes`."""

    topic: str
    key: bytes
    value: bytes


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

    async def publish(self, groups: Iterable[KeyedRecords]) -> list[TooLarge]:
        """Return once the broker has acknowledged everything, with the records that it can never take."""
        records: dict[TopicPartition, list[Iterator[_Record]]] = defaultdict(list)
        now = repeat(clock.wall() // 1000)
        for topic, partition, key, values, headers, timestamps in groups:
            part = zip(repeat(key), values, headers or repeat([]), timestamps or now)
            records[TopicPartition(topic, partition)].append(part)
        refused: list[TooLarge] = []
        sends = [self._send(target, chain(*parts), refused) for target, parts in records.items()]
        if len(sends) == 1:
            await sends[0]  # spares a task where latency shows most
        else:
            # All are waited for, so that none runs on beside the caller's next attempt.
            for failure in filter(None, await asyncio.gather(*sends, return_exceptions=True)):
                raise failure
        return refused

    async def _send(self, target: TopicPartition, records: Iterable[_Record], refused: list[TooLarge]) -> None:
        batch = self._producer.create_batch()
        held: list[_Record] = []

        async def send_batch() -> None:
            try:
                await (await self._producer.send_batch(batch, target.topic, partition=target.partition))
            except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                if len(held) > 1:
                    await self._send(target, held[: len(held) // 2], refused)
                    await self._send(target, held[len(held) // 2 :], refused)
                else:
                    key, value, *_ = held[0]
                    log.error("A record of %d bytes is too large for %s", len(value), target.topic)
                    refused.append(TooLarge(target.topic, key, value))

        for record in records:
            key, value, headers, timestamp = record
            # A full batch takes nothing, and an empty one takes a record of any size.
            while batch.append(timestamp=timestamp, key=key, value=value, headers=headers) is None:
                await send_batch()
                batch, held = self._producer.create_batch(), []
            held.append(record)
        if held:
            await send_batch()
