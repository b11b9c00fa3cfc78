"""The servers and processes that the sections run on, and what they use."""

import asyncio
import itertools
import shutil
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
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

    def create_topics(self):
        asyncio.run(Kafka(self.kafka.address, self.prefix).create_topics(partitions=PARTITIONS))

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
        """`damstream worker`, with every setting at its default but the place of its SQLite archive."""
        stores = "--redis", self.redis.url, "--archive", self.folder / "archive.sqlite"
        return Service(self.folder / "worker", "worker", *site_files, *self.options, *stores)

    def peer(self, name, dam, per_message):
        """It reads this run's readings. Returns the program, and a run with the topics that it writes."""
        own = self._replace(prefix=f"{self.prefix}-{name}", folder=self.folder / name)
        (own.folder / "state").mkdir(parents=True)
        own.create_topics()
        dam.save_seed(own.folder / "seed.npz")
        settings = {"kafka": self.kafka.address, "source": self.topic("readings"), "prefix": own.prefix}
        settings |= {"seed": str(own.folder / "seed.npz"), "folder": str(own.folder / "state")}
        given = msgspec.json.encode(settings | {"per_message": per_message}).decode()
        return Program(own.folder, python_of(name), f"peers.with_{name}", PEER=given), own

    def relay(self):
        return Program(self.folder / "relay", sys.executable, "relay", self.kafka.address, self.redis.url, self.prefix)

    def send(self, batches, topic="readings"):
        asyncio.run(topics.fill(self.kafka.address, self.topic(topic), batches))


class Rig(ExitStack):
    """A folder, the command's options, and Kafka and Redis from when they are first asked for."""

    def __init__(self, folder, *, faust_runs, only, reuse_release):
        super().__init__()
        self.folder, self.faust_runs, self.only, self.reuse_release = folder, faust_runs, only, reuse_release

    @cached_property
    def kafka(self):
        settings = {"log.segment.delete.delay.ms": 0}
        return self.enter_context(KafkaServer(self.folder / "kafka", quick=False, settings=settings))

    @cached_property
    def redis(self):
        return self.enter_context(RedisServer(self.folder / "redis"))

    @contextmanager
    def run(self):
        prefix = f"run{next(_runs):03}"
        run = Run(self.kafka, self.redis, prefix, self.folder / prefix)
        run.folder.mkdir()
        run.create_topics()
        yield run
        asyncio.run(topics.delete(self.kafka.address, prefix))
        shutil.rmtree(run.folder)
        with redis.Redis.from_url(self.redis.url) as client:
            for key in client.scan_iter(f"{prefix}:*", count=1000):
                client.delete(key)


def timed(work):
    """Seconds of wall time."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
