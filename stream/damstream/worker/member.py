"""One member of the workers' consumer group: it holds the partitions that it is given, through any outage."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack, suppress
from typing import NoReturn

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import KafkaError, KafkaTimeoutError

from damstream.errors import InputError
from damstream.kafka.connection import CLOSE_TIMEOUT, Kafka, home, stop_consumer
from damstream.kafka.publisher import Publisher
from damstream.service.host import Host
from damstream.service.lease import Lease
from damstream.store import Fenced, StoreError
from damstream.worker.polling import INPUTS, PolledBatch, Poller, batch_readings
from damstream.worker.position import Position
from damstream.worker.results import KafkaOutput
from damstream.worker.routing import Router

log = logging.getLogger(__name__)

SESSION_TIMEOUT = 10  # seconds of silence after which a worker's partitions go to the others
_HEARTBEAT = 1
_MESSAGE_BYTES = 100  # of a single reading, roughly
_STUCK = 60  # seconds


class GroupMember(ConsumerRebalanceListener):
    """`hand_over` gives a batch to the agent, and returns when the agent is done with it."""

    def __init__(
        self,
        host: Host,
        kafka: Kafka,
        partitions: Mapping[str, int],
        hand_over: Callable[[PolledBatch], Awaitable[None]],
    ) -> None:
        self._host, self._kafka, self._partitions, self._hand_over = host, kafka, partitions, hand_over
        self._holding: asyncio.Task[NoReturn] | None = None
        self._host_output: KafkaOutput | None = None
        self._failed: asyncio.Future[NoReturn] = asyncio.get_running_loop().create_future()
        self._progress: dict[TopicPartition, int] = {}
        self._stalled = False

    async def run(self) -> None:
        """Raises `KafkaError` when the clients had better be made anew."""
        kafka = self._kafka
        reading = kafka.client() | {"isolation_level": "read_committed", "enable_auto_commit": False}
        fetch = _MESSAGE_BYTES * batch_readings(file.site for file in self._host.files)
        self._probe = AIOKafkaConsumer(**reading, consumer_timeout_ms=60_000)
        self._consumer = AIOKafkaConsumer(
            **reading,
            group_id=kafka.topic("workers"),
            partition_assignment_strategy=[RangePartitionAssignor],  # a partition's readings and commands together
            auto_offset_reset="none",
            session_timeout_ms=SESSION_TIMEOUT * 1000,
            heartbeat_interval_ms=_HEARTBEAT * 1000,
            consumer_timeout_ms=60_000,  # only how often an idle fetcher wakes
            # A busy partition can sit out one whole fetch for the idle ones, so this costs time under a backlog.
            fetch_max_wait_ms=200,
            fetch_max_bytes=fetch,
            max_partition_fetch_bytes=fetch,
        )
        async with AsyncExitStack() as stack:
            self._publisher = await stack.enter_async_context(Publisher(kafka))
            for consumer in (self._probe, self._consumer):
                stack.push_async_callback(stop_consumer, consumer)
                await consumer.start()
            stack.push_async_callback(self._let_go)
            stack.callback(self._failed.cancel)
            self._consumer.subscribe([kafka.topic(name) for name in INPUTS], listener=self)
            await self._outlast()

    async def _outlast(self) -> None:
        """A consumer can stop for good: once put out of its group for not polling, aiokafka's never joins again."""
        was_stuck = False
        while not (await asyncio.wait([self._failed], timeout=_STUCK))[0]:
            stuck = self._stalled or not self._holding
            if stuck and was_stuck:
                raise KafkaTimeoutError("the consumer has stopped")
            was_stuck = stuck
        self._failed.result()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)  # until the store has said where to read from
        if self._failed.done():  # a consumer that is being stopped first finishes joining
            return
        self._holding = asyncio.create_task(self._hold(sorted({source.partition for source in assigned})))
        self._holding.add_done_callback(self._ended)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self._let_go()

    def _ended(self, holding: asyncio.Task[NoReturn]) -> None:
        if not holding.cancelled() and (error := holding.exception()) and not self._failed.done():
            self._failed.set_exception(error)

    async def _let_go(self) -> None:
        if holding := self._holding:
            self._holding = None
            holding.cancel()
            await asyncio.wait([holding])
            with suppress(TimeoutError):
                await asyncio.wait_for(self._tell_offsets(), CLOSE_TIMEOUT)

    async def _hold(self, assigned: list[int]) -> NoReturn:
        host, count = self._host, self._partitions["readings"]
        delay = 0.5
        while True:
            self._host_output = host_output = KafkaOutput(host, self._kafka, self._publisher, self._partitions)
            lease = None
            try:
                await self._check_partitions()
                async with host.owning(assigned, lambda site: home(site, count), host_output) as lease:
                    host_output.positions.clear()  # Kafka's offsets are evidence until `Poller.seek` has seen them
                    lease.spawn(host_output.deliver_alarms())
                    lease.spawn(self._read(lease))
                    await lease.finished()
                    delay = 0.5
            except Fenced as error:
                # If the partitions are now another's, the group will say so before they are claimed back.
                log.warning("Fenced off: %s. The sites are loaded again if they are still this worker's", error)
                await asyncio.sleep(3 * _HEARTBEAT)
            except StoreError as error:
                log.error("%s. Trying again in %g s, from the last commit", error, delay)
                await asyncio.sleep(delay)
                delay = min(2 * delay, 5)
            finally:
                # Loading can succeed and the first batch fail, over and over, too briefly for the watch to see it.
                if lease and lease.error:
                    host.health.trouble("progress", f"no input has been committed: {lease.error!r}")

    async def _check_partitions(self) -> None:
        topic = self._kafka.topic("readings")
        counts = {name: len(self._consumer.partitions_for_topic(self._kafka.topic(name)) or ()) for name in INPUTS}
        if counts["readings"] != counts["commands"]:
            raise InputError(
                f"{topic} has {counts['readings']} partitions and {self._kafka.topic('commands')} has "
                f"{counts['commands']}; they need the same number"
            )
        stored = await asyncio.to_thread(self._host.store.setting, "partitions", counts["readings"])
        if stored != counts["readings"]:
            raise InputError(
                f"{topic} has {counts['readings']} partitions, but the state in Redis is for {stored}, and sites would "
                "move between them. Back the sites up, and restore them under a new --prefix"
            )

    async def _read(self, lease: Lease) -> NoReturn:
        host = self._host
        router = Router(lease, self._kafka, self._partitions["readings"])
        poller = Poller(router, lease, self._kafka, self._consumer, self._probe, host.health)
        await poller.seek()
        lease.spawn(self._keep_offsets_told())
        while True:
            await self._hand_over(await poller.next())  # one at a time, so that slow outputs slow the intake

    async def _keep_offsets_told(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            await self._tell_offsets()

    async def _tell_offsets(self) -> None:
        """For lag tools. The offsets that count are those in the store, so a failure here loses nothing."""
        if not self._host_output or not (positions := dict(self._host_output.positions)):
            return
        offsets = {
            TopicPartition(self._kafka.topic(name), partition): offset
            for partition, position in positions.items()
            for name, offset in Position.decode(position).offsets.items()
        }
        with suppress(KafkaError):
            await self._consumer.commit(offsets)
            self._host_output.positions = dict(self._host_output.positions.items() - positions.items())

    async def watch_progress(self) -> None:
        """Compare what is committed with what the broker holds: consumers are known to stop without a word."""
        health, lease = self._host.health, self._host.lease
        if not (lease and lease.claims and health.ready):
            self._stalled = False
            self._host.metrics.lag.set(0)
            health.clear("probe")
            if health.ready:
                health.clear("progress")
            return
        committed = {
            TopicPartition(self._kafka.topic(name), partition): Position.decode(claim.position).offsets.get(name, 0)
            for partition, claim in lease.claims.items()
            for name in INPUTS
        }
        health.trouble("probe", "Kafka has not said where its partitions end")
        with suppress(KafkaError):
            starts = await self._probe.beginning_offsets(list(committed))
            ends = await self._probe.end_offsets(list(committed))
            health.clear("probe")
            lags = {source: max(end - max(committed[source], starts[source]), 0) for source, end in ends.items()}
            self._host.metrics.lag.set(sum(lags.values()))
            moved = {source for source, offset in self._progress.items() if committed.get(source) != offset}
            self._stalled = any(lag and source not in moved for source, lag in lags.items())
            if self._stalled:
                health.trouble("progress", f"input has waited and none was committed; the lag is {sum(lags.values())}")
            else:
                health.clear("progress")
            self._progress = committed
