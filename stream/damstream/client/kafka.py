"""A client that has only Kafka."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import Self

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from damstream.client.base import ANSWER_WAIT, Client
from damstream.errors import InputError
from damstream.kafka.answering import ReceiptListener
from damstream.kafka.connection import Kafka, consuming, home, reaching
from damstream.kafka.publisher import KeyedRecords, Publisher
from damstream.types.commands import Answer, Command
from damstream.types.records import Receipt


class KafkaClient(Client):
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._partitions: dict[str, int] = {}
        self._listener: ReceiptListener | None = None
        self._awaited = 0  # messages whose receipts are to come

    async def __aenter__(self) -> Self:
        self._open = AsyncExitStack()
        with reaching(self._kafka):
            self._publisher = await self._open.enter_async_context(Publisher(self._kafka))
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._open.aclose()

    async def _home(self, site: str, topic: str) -> int:
        if topic not in self._partitions:
            # A command that is lost has no answer, so its sender knows.
            self._partitions |= await self._kafka.create_topics([topic], refuse_compacted=topic == "readings")
        return home(site, self._partitions[topic])

    async def expect_receipts(self, site: str) -> None:
        self._listener = await self._open.enter_async_context(ReceiptListener(self._kafka, site))

    async def later_receipts(self) -> list[Receipt]:
        listener, awaited, self._listener, self._awaited = self._listener, self._awaited, None, 0
        return (await listener.collect(awaited) or []) if listener else []

    async def send(self, site: str, payloads: Sequence[bytes], topic: str = "readings") -> None:
        with reaching(self._kafka):
            records = KeyedRecords(self._kafka.topic(topic), await self._home(site, topic), site.encode(), payloads)
            if self._listener and topic == "readings":
                records = records._replace(headers=len(payloads) * [self._listener.headers])
                self._awaited += len(payloads)
            if await self._publisher.publish([records]):
                raise InputError(f"a message is too large for {records.topic}; raise the topic's max.message.bytes")

    async def _ask(self, command: Command) -> Answer | None:
        with reaching(self._kafka):
            answers = TopicPartition(self._kafka.topic("answers"), await self._home(command.site, "answers"))
            async with consuming(AIOKafkaConsumer(**self._kafka.client(), auto_offset_reset="latest")) as consumer:
                consumer.assign([answers])
                with suppress(TimeoutError):
                    async with asyncio.timeout(ANSWER_WAIT):
                        await consumer.position(answers)  # pins the end, so that the answer cannot slip past
                        await self.send(command.site, [msgspec.json.encode(command)], "commands")
                        async for record in consumer:
                            if (answer := msgspec.json.decode(record.value, type=Answer)).id == command.id:
                                return answer
        return None
