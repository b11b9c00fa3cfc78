"""Empties the spool into Kafka, in order, whenever Kafka can be reached."""

import asyncio
import logging
from functools import partial
from itertools import groupby

from aiokafka.errors import KafkaError

from damstream.backoff import Backoff
from damstream.errors import InputError
from damstream.gateway.destination import keep_trying
from damstream.gateway.spool import Spool, SpooledMessage
from damstream.kafka.connection import Kafka, home
from damstream.kafka.publisher import KeyedRecords, Publisher

log = logging.getLogger(__name__)

_BATCH_BYTES = 250_000  # gets through a 200 kbit/s link within Kafka's request timeout


class SpoolForwarder:
    def __init__(self, kafka: Kafka, spool: Spool) -> None:
        self._kafka, self._spool = kafka, spool
        self.problem: str | None = "not yet connected"
        self.blocked = False  # by a message that Kafka will never take as its topic is set
        self.warnings: list[str] = []
        self._backoff = Backoff(0.5, 10)

    async def run(self) -> None:
        while True:
            try:
                await self._connected()
            except (KafkaError, InputError, OSError) as error:
                problem = str(error) or type(error).__name__
                if problem != self.problem:
                    log.warning("Kafka takes nothing (%s); readings are kept on disk meanwhile", problem)
                self.problem = problem
            await asyncio.sleep(self._backoff.failed())

    async def _connected(self) -> None:
        spool = self._spool
        async with Publisher(self._kafka) as publisher:
            partitions = await self._kafka.create_topics(["readings", "rejected"])
            while True:
                spool.filled.clear()
                mark, messages = await keep_trying(partial(spool.oldest, _BATCH_BYTES))
                self.blocked = bool(await publisher.publish(self._keyed_records(messages, partitions)))
                if self.blocked:
                    raise InputError("a message is too large for its topic; raise the topic's max.message.bytes")
                if self.problem:
                    log.info("Connected to Kafka, with %d messages to send", spool.messages)
                self.problem = None
                self._backoff.succeeded()
                # Only the removal is tried again if it fails, so that the messages are not sent over and over.
                await (keep_trying(partial(spool.remove, mark)) if messages else spool.filled.wait())

    def _keyed_records(self, messages: list[SpooledMessage], partitions: dict[str, int]) -> list[KeyedRecords]:
        return [
            KeyedRecords(
                self._kafka.topic(topic), home(site, partitions[topic]), site.encode(), [item.value for item in run]
            )
            for (topic, site), run in groupby(messages, lambda message: message[:2])
        ]
