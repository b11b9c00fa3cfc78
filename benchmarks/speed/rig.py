"""The servers and processes that the sections run on, and what they use."""

import asyncio
import itertools
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil
import redis

from benchmarks.speed import topics
from benchmarks.speed.environments import python_of
from benchmarks.speed.fleet import PARTITIONS
from damstream.kafka.connection import Kafka
from damstream.store import open_store
from tests.servers import KafkaServer, RedisServer, Server
from tests.servers.damstream import Service

ROOT = Path(__file__).parents[2]
_runs = itertools.count(1)


def cpu(server):
    """Seconds of user and system time so far, in all threads and in children that have ended."""
    return sum(psutil.Process(server.process.pid).cpu_times()[:4])


def megabytes(server):
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


class Program(Server):
    """A module of this package. It is taken to be ready at once."""

    def __init__(self, folder, python, module, *arguments, **environment):
        super().__init__(folder)
        self._command = [python, "-m", f"benchmarks.speed.{module}", *arguments]
        self.environment = {"PYTHONPATH": f"{ROOT}:{ROOT / 'models'}:{ROOT / 'stream'}"} | environment

    def command(self):
        return self._command

    def ready(self):
        return True


class Run(NamedTuple):
    """One measurement's own topics, keys and folder."""

    kafka: KafkaServer
    redis: RedisServer
    prefix: str
    folder: Path

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def store(self):
        return open_store(self.redis.url, self.prefix)

    def install(self, dam, sites, edit=str):
        with self.store() as store:
            files = dam.install(sites, store, self.folder, edit)
        with redis.Redis.from_url(self.redis.url) as client:
            time.sleep(0.3)
            while client.info("persistence")["aof_rewrite_in_progress"]:  # set off by the loading, not by a reading
                time.sleep(0.1)
        return files

    @property
    def options(self):
        return "--kafka", self.kafka.address, "--prefix", self.prefix

    def worker(self, *site_files):
        """`damstream worker`, with every setting at its default."""
        return Service(self.folder / "worker", "worker", *site_files, *self.options, "--redis", self.redis.url)

    def peer(self, name, dam, per_message):
        folder = self.folder / name
        (folder / "state").mkdir(parents=True)
        dam.save_seed(folder / "seed.npz")
        settings = {"kafka": self.kafka.address, "source": self.topic("readings"), "prefix": self.prefix}
        settings |= {"seed": str(folder / "seed.npz"), "folder": str(folder / "state"), "per_message": per_message}
        return Program(folder, python_of(name), f"peers.with_{name}", PEER=msgspec.json.encode(settings).decode())

    def relay(self):
        return Program(self.folder / "relay", sys.executable, "relay", self.kafka.address, self.redis.url, self.prefix)

    def send(self, batches, topic="readings"):
        asyncio.run(topics.fill(self.kafka.address, self.topic(topic), batches))


class Rig(NamedTuple):
    kafka: KafkaServer
    redis: RedisServer
    folder: Path

    @classmethod
    @contextmanager
    def started(cls, folder):
        settings = {"log.segment.delete.delay.ms": 0}
        with (
            KafkaServer(folder / "kafka", quick=False, settings=settings) as kafka,
            RedisServer(folder / "redis") as store,
        ):
            yield cls(kafka, store, folder)

    @contextmanager
    def run(self):
        prefix = f"run{next(_runs):03}"
        (self.folder / prefix).mkdir()
        asyncio.run(Kafka(self.kafka.address, prefix).create_topics(partitions=PARTITIONS))
        yield Run(self.kafka, self.redis, prefix, self.folder / prefix)
        asyncio.run(topics.delete(self.kafka.address, prefix))
        with redis.Redis.from_url(self.redis.url) as client:
            for key in client.scan_iter(f"{prefix}:*", count=1000):
                client.delete(key)


def timed(work):
    """Seconds of wall time."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
