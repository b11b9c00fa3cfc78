"""A worker's membership of the consumer group: it runs the sites of the partitions that it is assigned."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from typing import NoReturn

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import KafkaError, KafkaTimeoutError

from damstream.backoff import Backoff
from damstream.errors import InputError
from damstream.kafka.connection import CLOSE_TIMEOUT, INPUTS, Kafka, consuming, home
from damstream.kafka.offsets import OffsetProbe
from damstream.kafka.publisher import Publisher
from damstream.notify.topic import topic_route
from damstream.service.archiving import ArchiveUnavailable
from damstream.service.host import Host
from damstream.service.lease import GRACE, Lease
from damstream.store import Fenced, StoreError
from damstream.worker.archive_outage import ArchiveOutage
from damstream.worker.lag import LagMonitor
from damstream.worker.polling import PolledBatch, Poller, batch_readings
from damstream.worker.position import Position
from damstream.worker.results import KafkaOutput
from damstream.worker.resuming import archived_positions
from damstream.worker.routing import Router
from damstream.worker.topic_checks import TopicChecks

log = logging.getLogger(__name__)

SESSION_TIMEOUT = 10  # seconds without a heartbeat after which a worker's partitions go to the others
STUCK_CHECK = 60  # seconds between checks of whether the consumer has stopped
# Seconds for which a rebalance waits for a commit under way. The whole group waits meanwhile, and a request to join
# fails after 20 s. A commit that takes longer goes on, and is made unless its partition has been given to another.
REBALANCE_GRACE = 15
_REBALANCE_TIMEOUT = 60  # seconds after which Kafka drops a member that still sends heartbeats and has not rejoined
_NO_LIMIT = 2**31 - 1  # milliseconds
_HEARTBEAT = 1
_MESSAGE_BYTES = 100  # of a single reading, roughly


class GroupMember(ConsumerRebalanceListener):
    """`score` gives a batch to the agent, and returns when the agent is done with it."""

    def __init__(
        self,
        host: Host,
        kafka: Kafka,
        partitions: Mapping[str, int],
        score: Callable[[PolledBatch], Coroutine[object, object, None]],
        checks: TopicChecks,
    ) -> None:
        self._host, self._kafka, self._partitions, self._score = host, kafka, partitions, score
        self._checks, self._probe = checks, OffsetProbe(kafka)
        self.lag = LagMonitor(host, kafka, self._probe)
        self._assignment: asyncio.Task[NoReturn] | None = None  # runs the sites of the assigned partitions
        self._finishing: set[asyncio.Task[NoReturn]] = set()  # earlier assignments, until their last commit ends
        self._lease: Lease | None = None
        self._host_output: KafkaOutput | None = None
        self._failed: asyncio.Future[NoReturn] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Raises `KafkaError` when the clients should be made anew."""
        async with AsyncExitStack() as stack:
            self._publisher = await stack.enter_async_context(Publisher(self._kafka))
            # A producer has one request to a broker under way, and an alarm must not queue behind forecasts.
            alarms = await stack.enter_async_context(Publisher(self._kafka))
            self._host.notifier.add(
                topic_route(KafkaOutput(self._host, self._kafka, alarms, self._partitions).send_alarms)
            )
            await stack.enter_async_context(self._probe)
            self._consumer = await stack.enter_async_context(consuming(self._group_consumer()))
            stack.push_async_callback(self._stop)
            stack.callback(self._failed.cancel)
            self._consumer.subscribe([self._kafka.topic(name) for name in INPUTS], listener=self)
            await self._wait_for_failure()

    async def check_transactions(self) -> None:
        await self._checks.check_transactions(self._probe, self._partitions["readings"])

    def _group_consumer(self) -> AIOKafkaConsumer:
        fetch = _MESSAGE_BYTES * batch_readings(file.site for file in self._host.files)
        return AIOKafkaConsumer(
            **self._kafka.reader("read_committed"),
            group_id=self._kafka.topic("workers"),
            partition_assignment_strategy=[RangePartitionAssignor],  # a partition's readings and commands together
            session_timeout_ms=SESSION_TIMEOUT * 1000,
            heartbeat_interval_ms=_HEARTBEAT * 1000,
            rebalance_timeout_ms=_REBALANCE_TIMEOUT * 1000,
            # A slow batch would be as slow for the next worker. One that never ends fails /healthz.
            max_poll_interval_ms=_NO_LIMIT,
            # A busy partition can sit out one whole fetch for the idle ones, so this costs time under a backlog.
            fetch_max_wait_ms=200,
            fetch_max_bytes=fetch,
            max_partition_fetch_bytes=fetch,
        )

    async def _wait_for_failure(self) -> None:
        """A consumer that has stopped with no error counts as failed, once two checks in a row have found it so."""
        was_stuck = False
        while not (await asyncio.wait([self._failed], timeout=STUCK_CHECK))[0]:
            stuck = self.lag.consumer_stuck or not self._assignment
            if stuck and was_stuck:
                raise KafkaTimeoutError("the consumer has stopped")
            was_stuck = stuck
        self._failed.result()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)  # until the store has said where to read from
        if self._failed.done():  # a consumer that is being stopped first finishes joining
            return
        self._assignment = asyncio.create_task(self._run_sites(sorted({source.partition for source in assigned})))
        self._assignment.add_done_callback(self._note_failure)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self._release(REBALANCE_GRACE)

    def _note_failure(self, assignment: asyncio.Task[NoReturn]) -> None:
        if not assignment.cancelled() and (error := assignment.exception()) and not self._failed.done():
            self._failed.set_exception(error)

    async def _release(self, grace: float) -> None:
        """Take no more input, and wait up to `grace` seconds for a commit that is under way."""
        if assignment := self._assignment:
            self._assignment = None
            self._finishing.add(assignment)
            assignment.add_done_callback(self._finishing.discard)
            assignment.cancel()
        if self._finishing:
            await asyncio.wait(self._finishing, timeout=grace)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._commit_offsets(), CLOSE_TIMEOUT)

    async def _stop(self) -> None:
        await self._release(GRACE)
        if self._lease:
            self._lease.end()
        if self._finishing:
            for assignment in self._finishing:
                assignment.cancel()
            await asyncio.wait(self._finishing)

    async def _run_sites(self, assigned: list[int]) -> NoReturn:
        """Take a lease on the partitions, and another whenever Redis or another worker has ended the last."""
        host, count = self._host, self._partitions["readings"]
        if self._finishing:
            await asyncio.wait(self._finishing)  # a new claim would fence off this worker's own commit
        backoff, outage = Backoff(0.5, 5), ArchiveOutage(host, self._kafka, self._probe, assigned, count)
        while True:
            self._host_output = host_output = KafkaOutput(host, self._kafka, self._publisher, self._partitions)
            lease = None
            try:
                await self._check_partitions()
                async with host.owning(assigned, lambda site: home(site, count), host_output) as lease:
                    self._lease, lease.grace = lease, None  # `_release` and `_stop` limit the wait
                    host_output.positions.clear()  # Kafka's offsets are evidence until `Poller.seek` has seen them
                    lease.spawn(self._read(lease))
                    outage.end()
                    await lease.finished()
                    backoff.succeeded()
            except Fenced as error:
                # If the partitions are now another's, the group will say so before they are claimed back.
                log.warning("Fenced off: %s. The sites are loaded again if they are still this worker's", error)
                await asyncio.sleep(3 * _HEARTBEAT)
            except ArchiveUnavailable as error:
                log.error("%s. Until the archive is back, readings wait and only their limits are checked", error)
                try:
                    await outage.watch(error)
                except StoreError:  # Redis is down too, which the next lease reports
                    await asyncio.sleep(backoff.failed())
            except StoreError as error:
                log.error("%s. Trying again in %g s, from the last commit", error, backoff.failed())
                await asyncio.sleep(backoff.delay)
            finally:
                # Loading can succeed and the first batch fail, over and over, too briefly for `LagMonitor` to see it.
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
        router = Router(lease, self._kafka, self._partitions["readings"])
        unknown = [partition for partition, claim in lease.claims.items() if not claim.position]
        archive, prefix = self._host.archive, self._kafka.prefix
        resumed = await asyncio.to_thread(archived_positions, archive, prefix, unknown, lease.home)
        router.positions |= resumed
        poller = Poller(
            router, lease, self._kafka, self._consumer, self._probe, self._host.health, lambda: self._checks.blind
        )
        await poller.seek(resumed)
        lease.spawn(self._commit_offsets_each_second())
        while True:
            # One at a time, so that slow outputs slow the intake.
            await poller.read_ahead(lease.spawn(self._score(await poller.next())))

    async def _commit_offsets_each_second(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            await self._commit_offsets()

    async def _commit_offsets(self) -> None:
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
