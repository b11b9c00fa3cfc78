"""Reaching Kafka: connection settings, topics, and publishing in batches."""

import asyncio
import logging
import ssl
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, Self

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.partitioner import murmur2

from damstream import clock
from damstream.batches import Headers, fill
from damstream.errors import InputError, Unreachable

log = logging.getLogger(__name__)

TOPICS = ("readings", "commands", "answers", "forecasts", "outlook", "alarms", "regions", "rejected")
PARTITIONS = 8
FAREWELL = 2  # seconds for what is only a courtesy, when the broker may be down
BATCH_BYTES = 1_000_000  # just under what a broker takes by default
_BATCH_RECORDS = 10_000
_TOO_LARGE = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError


@lru_cache(maxsize=4096)
def home(site: str, partitions: int) -> int:
    """The partition that a site lives on: where the Java client and aiokafka put a message keyed by its id."""
    return (murmur2(site.encode()) & 0x7FFFFFFF) % partitions


@dataclass(frozen=True)
class Kafka:
    servers: str
    prefix: str = "dam"
    tls: ssl.SSLContext | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    mechanism: str = "SCRAM-SHA-512"

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def client(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        transport = "SSL" if self.tls else "PLAINTEXT"
        return {
            "bootstrap_servers": self.servers,
            "client_id": "damstream",
            "request_timeout_ms": 20_000,
            "security_protocol": f"SASL_{transport}" if self.user else transport,
            "ssl_context": self.tls,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }

    async def create_topics(
        self, names: Sequence[str] = TOPICS, partitions: int = PARTITIONS, replicas: int | None = None
    ) -> dict[str, int]:
        """Create those that are missing, with as many partitions as the readings have. Gives each one's count."""
        admin = AIOKafkaAdminClient(**self.client())
        try:
            await admin.start()
            replicas = replicas or min(3, len((await admin.describe_cluster())["brokers"]))
            for attempt in range(50):
                found = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
                if not (missing := [topic for topic in map(self.topic, names) if not found.get(topic)]):
                    return {name: found[self.topic(name)] for name in names}
                count = found.get(self.topic("readings")) or partitions
                response = await admin.create_topics([NewTopic(topic, count, replicas) for topic in missing])
                for topic, code, *why in response.topic_errors:
                    error = errors.for_code(code)
                    if code and error is not errors.TopicAlreadyExistsError and not error.retriable:
                        raise InputError(f"Kafka would not create the topic {topic}: {error.__name__} {why}")
                await asyncio.sleep(0.05 * attempt)  # brokers take a moment to learn of a new topic
            raise errors.KafkaTimeoutError(f"the topics {missing} were created but have not appeared")
        finally:
            await admin.close()


@contextmanager
def reaching(kafka: Kafka) -> Iterator[None]:
    """Turn Kafka's failures into one message, for a command that does not outlast them."""
    try:
        yield
    except errors.KafkaError as error:
        raise Unreachable(f"cannot use Kafka at {kafka.servers} ({error}); check the address, TLS and login") from error


async def stop_consumer(consumer: AIOKafkaConsumer) -> None:
    """While the broker is down, aiokafka's `stop` can hang, or give up half way with a `CancelledError` of its own."""
    await asyncio.gather(asyncio.wait_for(consumer.stop(), FAREWELL), return_exceptions=True)
    if consumer._fetcher:
        await asyncio.gather(consumer._fetcher.close(), return_exceptions=True)
    await consumer._client.close()


class Parcel(NamedTuple):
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

    def parcels(self) -> list[Parcel]: ...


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

    async def publish(self, parcels: Iterable[Parcel], ready: Iterable[Iterable[ReadyBatch]] = ()) -> list[Parcel]:
        """Return once the broker has acknowledged everything, with the records that it can never take, one a parcel.

        `ready` has further partitions' records, each partition's as batches.
        """
        lanes: dict[tuple[str, int], _Lane] = defaultdict(lambda: _Lane([], [], []))
        for topic, partition, key, values, headers in parcels:
            if values:
                lane = lanes[topic, partition]
                lane.keys.extend([key] * len(values))
                lane.values.extend(values)
                lane.headers.extend(headers or [[]] * len(values))
        refused: list[Parcel] = []
        sends = [self._send(*where, lane, refused) for where, lane in lanes.items()]
        sends += [self._send_ready(batches, refused) for batches in ready]
        if len(sends) == 1:
            await sends[0]  # spares a task where latency shows most
        else:
            # All are waited for, so that none runs on beside the caller's next attempt.
            for failure in filter(None, await asyncio.gather(*sends, return_exceptions=True)):
                raise failure
        return refused

    async def _send_ready(self, batches: Iterable[ReadyBatch], refused: list[Parcel]) -> None:
        for batch in batches:
            try:
                await (await self._producer.send_batch(batch, batch.topic, partition=batch.partition))
            except _TOO_LARGE:
                refused.extend(await self.publish(batch.parcels()))

    async def _send(self, topic: str, partition: int, lane: _Lane, refused: list[Parcel]) -> None:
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
                    refused.append(Parcel(topic, partition, key, values, headers))
                else:
                    middle = (start + end) // 2
                    await self._send(topic, partition, lane.part(start, middle), refused)
                    await self._send(topic, partition, lane.part(middle, end), refused)
