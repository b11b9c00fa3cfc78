"""The two ways to run the service, each with its load and its outputs."""

import asyncio
import random
import sqlite3
import threading
import time
import zlib
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psycopg
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from damstream.store import StoreError, open_store
from damstream.store.base import NO_SITE
from tests.faults import evidence
from tests.faults.traffic import Traffic
from tests.faults.victim import Victim
from tests.servers import KafkaServer, PostgresServer, RedisServer
from tests.servers.damstream import eventually
from tests.servers.receiver import Receiver
from tests.service.dams import site_file
from tests.service.topics import Topics

SCANS_A_SECOND = 5
PARTITIONS = 6
PATIENCE = 300  # seconds for a recovery, with other faults falling in it


class Rig(ExitStack):
    """Closing it ends every process that it started."""

    def __init__(self, folder, sites, seed, storm_points):
        super().__init__()
        self.folder, self.sites = folder, [f"dam-{number}" for number in range(sites)]
        self.traffic, self.random = Traffic(self.sites, seed, storm_points), random.Random(seed)
        self.victims, self.stopping = [], threading.Event()

    def start(self):
        """Returns once every site has a model."""
        self.folder.mkdir()
        self.webhook = self.enter_context(Receiver())
        self._start()
        self._load_history()

    def _add_victim(self, command, *options):
        files = [
            site_file(self.folder, site, points, load_wait="2s" if site in self.sites else None)
            for site, points in self.traffic.points.items()
        ]
        folder = self.folder / f"{command}-{len(self.victims)}"
        self.victims.append(self.push(Victim(folder, command, *files, *options, "--webhook", self.webhook.url)))

    def _load_history(self):
        self.await_recovery(under_load=False)
        self.send([self.traffic.history(site) for site in self.sites])
        self.ask_for_refreshes(self.sites)
        service = self.running()[0]
        eventually(
            lambda: {each["site"] for each in service.records("/sites") if each["model"]} >= {*self.sites}, PATIENCE
        )

    def ask_for_refreshes(self, sites):
        self._command([{"action": "end_history", "site": site, "id": str(time.time_ns())} for site in sites])

    def running(self):
        return [victim for victim in self.victims if victim.process]

    def hours(self):
        """The load, by the clock: a sender that was held up catches up in a burst."""
        due = time.monotonic()
        while not self.stopping.wait((due := due + 1 / SCANS_A_SECOND) - time.monotonic()):
            yield self.traffic.next_hour()
        yield from self.traffic.last_hours()

    def await_recovery(self, *, under_load=True):
        """So that no fault hides a standstill that the one before it caused."""

        def ready():
            for victim in self.running():
                assert victim.process.is_alive(), f"{victim.log} ended by itself:\n{victim.output()[-3000:]}"
            return all(victim.ask("/readyz") == 200 for victim in self.running())

        eventually(ready, PATIENCE)
        if under_load:
            self.await_commits()

    def await_commits(self):
        def revisions():
            with suppress(StoreError):
                return [self.store.revision(site) for site in self.sites]

        before = eventually(revisions, PATIENCE)
        # More than one, since loading a site is a commit too.
        eventually(lambda: (now := revisions()) and all(a > b + 1 for a, b in zip(now, before, strict=True)), PATIENCE)


class Fleet(Rig):
    """Workers on Apache Kafka, Redis and PostgreSQL. Three run at first. Kafka is its own, or `shared_topics`."""

    shared_topics = None

    def _start(self):
        if not self.shared_topics:
            self.kafka = self.enter_context(KafkaServer(self.folder / "kafka"))
        self.topics = self.shared_topics or Topics(self.kafka.address, "dam")
        self.redis = self.enter_context(RedisServer(self.folder / "redis"))
        self.store = self.enter_context(open_store(self.redis.url, self.topics.prefix))
        self.postgres = self.enter_context(PostgresServer(self.folder / "postgres"))
        self.archive = self.enter_context(self.store.archive(self.postgres.url))
        stores = "--redis", self.redis.url, "--archive", self.postgres.url
        for _ in range(4):
            self._add_victim("worker", *self.topics.options, *stores, "--partitions", PARTITIONS)
        for victim in self.victims[:3]:
            victim.start()

    def send(self, messages):
        """One at a time, until Kafka has it."""

        def sent(key, payload, topic):
            with suppress(KafkaError):
                self.topics.send([payload], topic, key=key.encode())
                return True

        for message in messages:
            eventually(partial(sent, *message), PATIENCE)

    @contextmanager
    def ready_for_restore(self):
        yield  # workers go on running

    def _command(self, commands):
        with suppress(KafkaError):
            self.topics.send(commands, "commands")

    def send_load(self):
        asyncio.run(self._produce())

    async def _produce(self):
        # Idempotent, so that a restart of Kafka does not make the sender repeat a value and its correction.
        async with AIOKafkaProducer(bootstrap_servers=self.topics.address, enable_idempotence=True) as producer:
            for messages, corrections in self.hours():
                await asyncio.gather(*[await self._queue(producer, *message) for message in messages + corrections])

    async def _queue(self, producer, key, payload, topic):
        """Half of the sites use the partitioner of the Java client, and half that of librdkafka."""
        partition = None if key else self.random.randrange(PARTITIONS)
        if key and self.sites.index(key.split("/")[0]) % 2:
            partition = zlib.crc32(key.encode()) % PARTITIONS
        return await producer.send(f"{self.topics.prefix}.{topic}", payload, key and key.encode(), partition)

    def evidence(self):
        forecasts, rejected, alarms = map(self.topics.read, ["forecasts", "rejected", "alarms"])
        deliveries = {"topic": alarms, "webhook": list(self.webhook.bodies)}
        return evidence.gather(
            self.store,
            self.archive,
            self.traffic.points,
            sql=psycopg.connect(self.postgres.url),
            forecasts=forecasts,
            rejected=rejected,
            deliveries=deliveries,
        )


class Solo(Rig):
    """`serve`, on SQLite."""

    def _start(self):
        self.store = self.enter_context(open_store(self.folder / "data"))
        self.archive = self.store.archive()
        self._add_victim("serve", "--data", self.folder / "data")
        self.victims[0].start()

    def send(self, messages):
        """Again and again until it is stored or rejected, as the docs tell a sender to."""
        body, serve = b"\n".join(each.payload for each in messages if each.topic == "readings"), self.victims[0]
        eventually(lambda: not body or serve.ask("/readings", body, Content_Type="application/x-ndjson") in (200, 422))
        for command in (each.payload for each in messages if each.topic == "commands"):
            eventually(lambda command=command: serve.ask("/commands", command) in (200, 422))

    @contextmanager
    def ready_for_restore(self):
        assert self.victims[0].stop() == 0
        yield
        self.victims[0].start()

    def _command(self, commands):
        for command in commands:  # the answer takes as long as the refresh
            threading.Thread(target=self.victims[0].ask, args=("/commands", command), daemon=True).start()

    def send_load(self):
        for messages, corrections in self.hours():
            self.send(messages)
            self.send(corrections)

    def evidence(self):
        return evidence.gather(
            self.store,
            self.archive,
            self.traffic.points,
            sql=sqlite3.connect(self.archive.address),
            forecasts=evidence.log_of(self.store, self.traffic.points, "forecasts"),
            rejected=evidence.log_of(self.store, [NO_SITE], "rejected"),
            deliveries={"webhook": list(self.webhook.bodies)},
        )
