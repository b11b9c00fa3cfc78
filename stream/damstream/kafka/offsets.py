"""Asking Kafka where partitions begin and end."""

from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Self

from aiokafka import AIOKafkaConsumer, TopicPartition

from damstream.kafka.connection import Kafka, consuming

Offsets = dict[TopicPartition, int]


class OffsetProbe:
    """Use it as `async with`. It has connections of its own, so that no question queues behind a waiting fetch."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._committed, self._uncommitted = [
                await stack.enter_async_context(consuming(AIOKafkaConsumer(**self._kafka.reader(level))))
                for level in ("read_committed", "read_uncommitted")
            ]
            self._open = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._open.aclose()

    async def starts(self, sources: Iterable[TopicPartition]) -> Offsets:
        return await self._uncommitted.beginning_offsets(list(sources))

    async def ends(self, sources: Iterable[TopicPartition]) -> Offsets:
        """The high-water marks: each is the offset after the partition's last record."""
        return await self._uncommitted.end_offsets(list(sources))

    async def stable_ends(self, sources: Iterable[TopicPartition]) -> Offsets:
        """How far a worker can read: to the start of the oldest open transaction, or else to the end."""
        return await self._committed.end_offsets(list(sources))
