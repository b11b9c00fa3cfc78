"""The worker's Faust app. Faust runs and supervises these; an error that one of them does not handle ends the process.

- The agent `score` commits one batch for each event on its channel.
- The timer `check_lag` compares the committed offsets with Kafka's.
- The timers `check_transactions` and `check_compaction` raise alarms when a topic hides or loses readings.
- The timer `check_redis` checks Redis, and follows the site files that other workers have stored.
- The timer `check_archive` checks the archive.

Faust's own Kafka clients, tables and web server are off: its topic agents commit events that have failed and cost a
hundred times as much a message, and its web server binds every address. So `GroupMember` reads Kafka with aiokafka and
puts the batches on the channel. It runs beside the app, so that the agent can finish a commit while the worker stops.
"""

import asyncio
import logging
import tempfile
import time
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import NoReturn

import faust
import mode
from aiohttp import web
from aiokafka.errors import KafkaError
from faust.app import BootStrategy

from damstream.backoff import Backoff
from damstream.client.base import ANSWER_WAIT
from damstream.client.kafka import KafkaClient
from damstream.http.api import Api
from damstream.http.replies import refusal
from damstream.kafka.connection import Kafka
from damstream.service.host import Host
from damstream.store import StoreError, catalog
from damstream.types.commands import Answer, Command
from damstream.worker.member import GroupMember
from damstream.worker.polling import PolledBatch
from damstream.worker.results import KafkaOutput
from damstream.worker.topic_checks import TopicChecks

log = logging.getLogger(__name__)

_ARCHIVE_WAIT = 5  # seconds, after which an archive that hangs counts as down


class _AgentsOnly(BootStrategy):
    enable_kafka = False
    enable_sensors = False


class _App(faust.App):
    BootStrategy = _AgentsOnly
    logger = logging.getLogger("faust.app")  # and not this module's, which would show its debug messages


class Worker:
    def __init__(self, host: Host, kafka: Kafka, partitions: int, replicas: int | None) -> None:
        self._host, self._kafka, self._partitions, self._replicas = host, kafka, partitions, replicas
        self._member: GroupMember | None = None
        self._checks = TopicChecks(host, kafka)
        self._archive_answered = time.monotonic()

    def routes(self) -> list[web.AbstractRouteDef]:
        async def no_readings(request: web.Request) -> web.Response:
            return refusal(404, "a worker takes readings from Kafka: send them with --kafka, or to a gateway")

        return [web.post("/readings", no_readings), *Api(self._host, self._ask, KafkaOutput.logs).routes()]

    async def run(self) -> None:
        with tempfile.TemporaryDirectory() as folder:  # Faust makes one for its tables, though there are none
            async with self._host.notifier:
                await self._run(self._build(folder))

    async def _run(self, app: faust.App) -> None:
        await self._check_redis()
        app.flow_control.resume()  # or putting into the channel blocks for ever
        await app.start()
        member, crash = asyncio.create_task(self._stay_in_group()), asyncio.create_task(app.wait_until_stopped())
        try:
            await asyncio.wait([member, crash], return_when=asyncio.FIRST_COMPLETED)
        finally:
            member.cancel()
            await asyncio.wait([member])
            await app.stop()
        if app.crash_reason:
            raise app.crash_reason
        member.result()

    def _build(self, folder: str) -> faust.App:
        # By default an agent that fails is restarted, and its batch skipped.
        app = _App("damstream", web_enabled=False, agent_supervisor=mode.CrashingSupervisor, datadir=folder)
        self._batches = app.channel(maxsize=1)
        app.agent(self._batches, name="score")(self._score)
        interval = min(5, self._host.health.patience / 4)
        app.timer(interval, name="check_lag")(self._check_lag)
        app.timer(interval, name="check_transactions")(self._check_transactions)
        app.timer(3 * interval, name="check_compaction")(self._checks.check_compaction)
        app.timer(interval, name="check_redis")(self._check_redis)
        app.timer(interval, name="check_archive")(self._check_archive)
        return app

    async def _score(self, batches: AsyncIterable[tuple[PolledBatch, asyncio.Event]]) -> None:
        async for batch, done in batches:
            # A failed commit has ended its lease. `GroupMember` reports why, and loads the sites again.
            with suppress(StoreError, KafkaError):
                transaction = await self._host.commit(batch.lease, batch.step, batch.arrived if batch.polls else None)
                self._host.metrics.messages.inc(sum(len(poll.readings) for poll in batch.polls))
                self._host.metrics.forwarded.inc(sum(1 for group in transaction.forwards for _ in group.values))
                del transaction
            batch.polls.clear()  # Faust keeps its last event, and it would sit in memory beside the next
            done.set()

    async def _give_to_agent(self, batch: PolledBatch) -> None:
        done = asyncio.Event()
        await self._batches.put((batch, done))  # type: ignore[arg-type]  # a stream passes on what is no Event
        await done.wait()

    async def _stay_in_group(self) -> NoReturn:
        backoff, starting = Backoff(0.5, 2), True
        while True:
            try:
                # A worker that has been running goes on, since a dam that nobody watches is the worse loss.
                partitions = await self._kafka.create_topics(
                    partitions=self._partitions, replicas=self._replicas, refuse_compacted=starting
                )
                starting = False
                self._member = GroupMember(self._host, self._kafka, partitions, self._give_to_agent, self._checks)
                await self._member.run()
            except (KafkaError, TimeoutError) as error:
                log.error("Kafka at %s: %r. Connecting again", self._kafka.servers, error)
            self._member = None
            await asyncio.sleep(backoff.failed())

    async def _check_lag(self) -> None:
        if self._member:
            await self._member.lag.check()

    async def _check_transactions(self) -> None:
        if self._member:
            await self._member.check_transactions()

    async def _check_redis(self) -> None:
        host = self._host
        host.health.trouble("store", "Redis has not answered")
        try:
            if dangers := await asyncio.to_thread(host.store.dangers):
                host.health.warn("store_unsafe", ". ".join(dangers))
            else:
                host.health.warnings.pop("store_unsafe", None)
            revision = await asyncio.to_thread(catalog.revision, host.store)
            host.health.clear("store")
            if (lease := host.lease) and host.health.ready and revision != lease.catalog_revision:
                await host.commit(lease, lease.follow_catalog)
        except StoreError as error:
            host.health.trouble("store", str(error))
        except KafkaError:
            pass  # the commit has ended its lease, and `GroupMember` reports the error

    async def _check_archive(self) -> None:
        """With no input there is no commit to find an outage, and the next reading may be a breach."""
        host = self._host
        host.health.trouble("archive", "the archive has not answered")
        asking = asyncio.create_task(asyncio.to_thread(host.archive.sites))
        while not (await asyncio.wait([asking], timeout=min(_ARCHIVE_WAIT, host.health.patience)))[0]:
            self._archive_is_down()
        try:
            await asking
        except StoreError as error:
            host.health.trouble("archive", f"the archive has not answered ({error})")
            self._archive_is_down()
        else:
            host.health.clear("archive")
            host.archive_answers, self._archive_answered = True, time.monotonic()

    def _archive_is_down(self) -> None:
        """A frozen server keeps its connections open. A commit would wait for ever, and no limit would be checked."""
        self._host.archive_answers = False
        if time.monotonic() - self._archive_answered > self._host.health.patience:
            self._host.archive.interrupt()

    async def _ask(self, command: Command) -> Answer | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_WAIT), KafkaClient(self._kafka) as client:
                return await client.command(command, timeout=None)
        return None
