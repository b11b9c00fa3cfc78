"""Receipts over Kafka. A worker answers messages that bear a sender's header on the topic `answers`, after its commit.

A worker that is killed between the two gives no receipt, so a sender must not wait for ever.
"""

import asyncio
import uuid
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from typing import Self

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from damstream.errors import InputError
from damstream.kafka.connection import Kafka, consuming, home
from damstream.types.commands import Answer
from damstream.types.records import Receipt, summarise

HEADER = "damstream-receipt"
_LONGEST_SENDER = 64  # bytes


class _Detail(msgspec.Struct):
    messages: int
    receipt: Receipt


def sender_of(headers: Iterable[tuple[str, bytes | None]]) -> str | None:
    """The id of the answers that a message asks for. It has a prefix, so that none can pass for that of a command."""
    sender = dict(headers).get(HEADER)
    return f"receipt-{sender[:_LONGEST_SENDER].decode(errors='replace')}" if sender else None


def as_answer(sender: str, messages: int, receipt: Receipt) -> Answer:
    return Answer(sender, True, summarise([receipt]), msgspec.structs.asdict(_Detail(messages, receipt)))


class ReceiptListener:
    """Enter it with `async with`, send messages keyed by `site` with its `headers`, and then `collect`.

    After `patience` seconds without a further receipt, no worker is taken to be running.
    """

    def __init__(self, kafka: Kafka, site: str, patience: float = 5) -> None:
        self._kafka, self._site, self._patience = kafka, site, patience
        self.headers = [(HEADER, uuid.uuid4().hex.encode())]
        self._open = AsyncExitStack()
        self._consumer: AIOKafkaConsumer | None = None

    async def __aenter__(self) -> Self:
        with suppress(KafkaError, InputError, TimeoutError):  # a sender needs no right to read the answers
            async with asyncio.timeout(self._patience):
                partitions = await self._kafka.create_topics(["answers"])
                source = TopicPartition(self._kafka.topic("answers"), home(self._site, partitions["answers"]))
                consumer = AIOKafkaConsumer(**self._kafka.client(), auto_offset_reset="latest")
                await self._open.enter_async_context(consuming(consumer))
                consumer.assign([source])
                await consumer.position(source)  # pins the end, so that no answer can slip past
                self._consumer = consumer
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._open.aclose()

    async def collect(self, messages: int) -> list[Receipt] | None:
        """The receipts for so many messages, or None if they do not all come."""
        receipts, sender, loop = [], sender_of(self.headers), asyncio.get_running_loop()
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(self._patience) as patience:
                while self._consumer and messages > 0:
                    answer = msgspec.json.decode((await self._consumer.getone()).value, type=Answer)
                    if answer.id == sender:
                        detail = msgspec.convert(answer.detail, _Detail)
                        receipts.append(detail.receipt)
                        messages -= detail.messages
                        patience.reschedule(loop.time() + self._patience)
        return None if messages > 0 else receipts
