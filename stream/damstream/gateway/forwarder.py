"""Empties the spool into Kafka, in order, whenever Kafka can be reached."""

import asyncio
import logging
import sqlite3
from itertools import groupby

from aiokafka.errors import KafkaError

from damstream.errors import InputError
from damstream.gateway.spool import Spool, SpooledMessage
from damstream.kafka.connection import Kafka, home
from damstream.kafka.publisher import KeyedRecords, Publisher

log = logging.getLogger(__name__)

_BATCH_BYTES = 250_000  # gets through a 200 kbit/s link within Kafka's request timeout
_FIRST_RETRY, _LAST_RETRY = 0.5, 10.0  # seconds


class SpoolForwarder:
    def __init__(self, kafka: Kafka, spool: Spool) -> None:
        self._kafka, self._spool = kafka, spool
        self.problem: str | None = "not yet connected"

    async def run(self) -> None:
        pause = _FIRST_RETRY
        while True:
            try:
                await self._connected()
            except (KafkaError, InputError, OSError, sqlite3.OperationalError) as error:
                pause = min(2 * pause, _LAST_RETRY) if self.problem else _FIRST_RETRY
                problem = str(error) or type(error).__name__
                if problem != self.problem:
                    log.warning("Kafka takes nothing (%s); readings are kept on disk meanwhile", problem)
                self.problem = problem
            await asyncio.sleep(pause)

    async def _connected(self) -> None:
        spool = self._spool
        async with Publisher(self._kafka) as publisher:
            partitions = await self._kafka.create_topics(["readings", "rejected"])
            while True:
                spool.filled.clear()
                mark, messages = await spool.oldest(_BATCH_BYTES)
                if await publisher.publish(self._keyed_records(messages, partitions)):
                    raise InputError("a message is too large for its topic; raise the topic's max.message.bytes")
                if self.problem:
                    log.info("Connected to Kafka, with %d messages to send", spool.messages)
                self.problem = None
                await (spool.remove(mark) if messages else spool.filled.wait())

    def _keyed_records(self, messages: list[SpooledMessage], partitions: dict[str, int]) -> list[KeyedRecords]:
        return [
            KeyedRecords(
                self._kafka.topic(topic), home(site, partitions[topic]), site.encode(), [item.value for item in run]
            )
            for (topic, site), run in groupby(messages, lambda message: message[:2])
        ]
