"""Reaching Kafka: connection settings and topics."""

import asyncio
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.partitioner import murmur2

from damstream.errors import InputError, Unreachable

TOPICS = ("readings", "commands", "answers", "forecasts", "outlook", "alarms", "regions", "rejected")
PARTITIONS = 8
CLOSE_TIMEOUT = 2  # seconds for what is only a courtesy, when the broker may be down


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
    await asyncio.gather(asyncio.wait_for(consumer.stop(), CLOSE_TIMEOUT), return_exceptions=True)
    if consumer._fetcher:
        await asyncio.gather(consumer._fetcher.close(), return_exceptions=True)
    await consumer._client.close()
