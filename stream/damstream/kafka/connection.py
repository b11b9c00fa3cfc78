"""Reaching Kafka: connection settings and topics."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.partitioner import murmur2

from damstream.backoff import Backoff
from damstream.errors import InputError, Unreachable

log = logging.getLogger(__name__)

INPUTS = ("readings", "commands")
TOPICS = (*INPUTS, "answers", "forecasts", "outlook", "alarms", "regions", "rejected")
PARTITIONS = 8
RETENTION_DAYS = 30  # the workers, or a reader of their results, may be down for a month and miss nothing
CLOSE_TIMEOUT = 2  # seconds to wait for a step of closing that may be left out, since the broker may be down

_stopping: set[Awaitable[object]] = set()  # asyncio keeps only weak references to tasks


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

    def client(self) -> dict[str, object]:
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

    def reader(self, isolation: Literal["read_committed", "read_uncommitted"]) -> dict[str, object]:
        """Keyword arguments for a consumer that is told where to read, and commits nothing by itself."""
        return self.client() | {
            "isolation_level": isolation,
            "enable_auto_commit": False,
            "auto_offset_reset": "none",
            "consumer_timeout_ms": 60_000,  # only how often an idle fetcher wakes
        }

    async def create_topics(
        self,
        names: Sequence[str] = TOPICS,
        partitions: int = PARTITIONS,
        replicas: int | None = None,
        *,
        refuse_compacted: bool = True,
    ) -> dict[str, int]:
        """Create those that are missing, with as many partitions as the readings have. Gives each one's count."""
        async with self._admin() as admin:
            replicas = replicas or min(3, len((await admin.describe_cluster())["brokers"]))
            backoff = Backoff(0.02, 2)  # brokers take a moment to learn of a new topic
            for _ in range(35):  # about a minute
                found = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
                if not (missing := [topic for topic in map(self.topic, names) if not found.get(topic)]):
                    break
                count, settings = found.get(self.topic("readings")) or partitions, topic_settings(replicas)
                new = [NewTopic(topic, count, replicas, topic_configs=settings) for topic in missing]
                for topic, code, *why in (await admin.create_topics(new)).topic_errors:
                    error = errors.for_code(code)
                    if code and error is not errors.TopicAlreadyExistsError and not error.retriable:
                        raise InputError(f"Kafka would not create the topic {topic}: {error.__name__} {why}")
                await asyncio.sleep(backoff.failed())
            else:
                raise errors.KafkaTimeoutError(f"the topics {missing} were created but have not appeared")
        if refuse_compacted and (compacted := await self.compacted(names)):
            raise InputError(compaction_message(compacted))
        return {name: found[self.topic(name)] for name in names}

    async def compacted(self, names: Sequence[str]) -> list[str]:
        """The full names of those topics that compaction would take records from. Answers are read only when new."""
        topics = [self.topic(name) for name in names if name != "answers"]
        resources = [ConfigResource(ConfigResourceType.TOPIC, topic, {"cleanup.policy": None}) for topic in topics]
        async with self._admin() as admin:
            responses = await admin.describe_configs(resources)
        compacted = []
        for code, _, _, topic, settings in (each for response in responses for each in response.resources):
            if errors.for_code(code) is errors.TopicAuthorizationFailedError:
                _warn_unchecked(topic)
            elif any("compact" in policy for _, policy, *_ in settings):
                compacted.append(topic)
        return sorted(compacted)

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self.client())
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()


def topic_settings(replicas: int) -> dict[str, str]:
    """What a new topic needs in order to keep every acknowledged record, whatever the broker's defaults."""
    return {
        "cleanup.policy": "delete",
        "min.insync.replicas": str(replicas // 2 + 1),  # a majority; of three brokers, one may be down
        "retention.ms": str(RETENTION_DAYS * 86_400_000),
        "retention.bytes": "-1",
    }


def compaction_message(topics: Sequence[str]) -> str:
    return (
        f"Compaction is on for {', '.join(topics)}. Records are keyed by site, so Kafka would keep only each site's "
        "last. Set cleanup.policy=delete, as with kafka-configs.sh --alter --topic TOPIC --add-config"
    )


@cache  # so that it is said once
def _warn_unchecked(topic: str) -> None:
    log.warning("Cannot tell whether %s is compacted, which loses records: allow DescribeConfigs on it", topic)


@contextmanager
def reaching(kafka: Kafka) -> Iterator[None]:
    """Turn Kafka's failures into one message, for a command that does not outlast them."""
    try:
        yield
    except errors.KafkaError as error:
        raise Unreachable(f"cannot use Kafka at {kafka.servers} ({error}); check the address, TLS and login") from error


@asynccontextmanager
async def consuming(consumer: AIOKafkaConsumer) -> AsyncIterator[AIOKafkaConsumer]:
    """Start a consumer, and stop it in a way that is safe while the broker is down.

    aiokafka's `stop` can then wait for a request to time out, so it is left to finish in a task of its own. It also
    gives up half way, with its sockets open, if it meets a fetch that waits to try again; unsubscribing ends those.
    """

    async def stop() -> None:
        if consumer.assignment():
            consumer.unsubscribe()
            await asyncio.sleep(0.05)  # the fetcher needs a few turns of the event loop
        await consumer.stop()

    try:
        await consumer.start()
        yield consumer
    finally:
        stopping = asyncio.gather(stop(), return_exceptions=True)
        _stopping.add(stopping)
        stopping.add_done_callback(_stopping.discard)
        await asyncio.wait([stopping], timeout=CLOSE_TIMEOUT)
