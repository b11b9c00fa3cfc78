"""Reading a lease's partitions from their stored offsets, one batch at a time."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from damstream.kafka.connection import INPUTS, Kafka
from damstream.kafka.offsets import OffsetProbe
from damstream.service.commit import Step
from damstream.service.health import Health
from damstream.service.lease import Lease
from damstream.service.transaction import Transaction
from damstream.types.site import Site
from damstream.worker.position import Position
from damstream.worker.routing import Poll, Router

_ENVELOPE, _READING = 80, 16  # bytes, roughly: a message's site and time, and each name and value
_LONGEST_POLL = 1.0  # seconds. A new model can bring the next tick forward meanwhile
_LOOK_AHEAD = 0.003  # seconds between looks at the consumer during a commit
_LONGEST_AHEAD = 0.25  # seconds. A slower commit may outlast a rebalance, and the consumer is then no longer ours
_SLICE = 32  # messages taken from the consumer at first
_MOST_AHEAD = 200  # readings. Any more are a backlog, which can wait in Kafka
_LINGER = 0.05  # seconds for which forecasts may wait for more readings to share their commit
_FRESH = 2.0  # seconds for which the ends of the partitions, as last fetched, are believed


def batch_readings(sites: Iterable[Site]) -> int:
    """How many readings of a backlog to take at once. Each needs about a kilobyte meanwhile.

    A commit rewrites some state for each point that was read, so a batch should have many readings of each.
    """
    return min(max(16 * sum(len(site.points) for site in sites), 20_000), 160_000)


class PolledBatch(NamedTuple):
    """One event for the agent. If its lease has ended meanwhile, as in a rebalance, the commit refuses it."""

    lease: Lease
    step: Step
    polls: list[Poll]  # the step may add to them
    arrived: float


class Poller:
    """Takes batches from the consumer for one lease.

    `blind` gives the partitions whose sites' readings have long been held back by an open transaction.
    """

    def __init__(
        self,
        router: Router,
        lease: Lease,
        kafka: Kafka,
        consumer: AIOKafkaConsumer,
        probe: OffsetProbe,
        health: Health,
        blind: Callable[[], set[int]],
    ) -> None:
        self._router, self._lease, self._health = router, lease, health
        self._consumer, self._probe, self._blind = consumer, probe, blind
        self.inputs = {
            partition: {name: TopicPartition(kafka.topic(name), partition) for name in INPUTS}
            for partition in lease.claims
        }
        self._polled = 0.0
        self._fetched: dict[TopicPartition, list[ConsumerRecord]] = defaultdict(list)  # for the next batch
        self._messages = self._bytes = 0  # in `_fetched`
        self._stepping = False  # a batch's step is using the consumer

    async def seek(self, resumed: Container[int]) -> None:
        """Go to the stored offsets, and warn if Kafka's own offsets show that input or state was lost.

        The positions of the partitions `resumed` are the archive's. A site that has to be rebuilt has its own alarm.
        """
        everything = [each for inputs in self.inputs.values() for each in inputs.values()]
        if not everything:
            return
        starts, ends = await self._probe.starts(everything), await self._probe.stable_ends(everything)
        for partition, inputs in self.inputs.items():
            position = self._router.positions[partition]
            position.go_back_for_returned(self._lease.loader.set_aside)
            offsets = {}
            for name, source in inputs.items():
                stored, in_kafka = position.offsets.get(name), await self._consumer.committed(source)
                reached = max(stored or 0, position.again_until if name == "readings" else 0)
                if partition in resumed:
                    stored = in_kafka if stored is None else stored
                elif in_kafka and in_kafka > reached:
                    await self._lease.check_claim(partition)  # or they are a later owner's commits
                    self._health.warn(
                        "state_lost",
                        "Redis has lost commits: it was emptied, or restarted without `appendfsync always`. What Kafka "
                        "still holds is read again. A site that is set aside needs `damstream rebuild`",
                    )
                offsets[name] = self._first_to_read(source, position, stored, range(starts[source], ends[source] + 1))
                self._consumer.seek(source, offsets[name])
            position.offsets = offsets
        self._consumer.resume(*everything)

    def _first_to_read(self, source: TopicPartition, position: Position, stored: int | None, held: range) -> int:
        if stored is None or stored in held:
            return held.start if stored is None else stored
        where = f"{source.topic}, partition {source.partition}"
        if stored < held.start:
            message = f"Kafka dropped offsets {stored} to {held.start - 1} of {where} unread. Send those messages again"
        else:
            message = f"{where} ends before the stored offset {stored}: it was cut or made anew, and is read afresh"
            position.offset_resets += 1
            position.set_aside, position.again, position.again_until = {}, {}, 0
            for command in position.waiting:
                command.after["readings"] = 0
        self._health.warn("input_lost", message)
        return held.start

    async def next(self) -> PolledBatch:
        """Wait for input or for a tick that is due."""
        while True:
            # The floor keeps a tick that must wait for unread input from spinning.
            floor = _LONGEST_POLL if self._blind() else 0.01
            await self._fill(min(max(self._lease.seconds_to_tick(), floor), _LONGEST_POLL))
            small, polls = 0 < self._readings() < _MOST_AHEAD, await self._take_polls()
            arrived, fresh = time.monotonic(), time.monotonic() - self._polled < _FRESH
            self._polled, behind = arrived, set(self.inputs)
            if not self._lease.seconds_to_tick():
                behind = await self._behind(ask=not (fresh and any(poll.readings for poll in polls)))
            elif not polls:
                continue
            self._stepping = True
            return PolledBatch(self._lease, partial(self._step, polls, behind, arrived, small), polls, arrived)

    async def _step(
        self, polls: list[Poll], behind: set[int], arrived: float, linger: bool, transaction: Transaction
    ) -> None:
        """Take the polls in. To `linger` is to add what follows to the same commit, until something in it is urgent.

        A commit takes several times as long as a small step. If each had its own, one would nearly always be under
        way when a breach arrives, and its alarm would have to wait for two.
        """
        for poll in polls:
            await self._router.take(poll, transaction)
        if time.monotonic() - arrived < _FRESH:
            await self._lease.tick(transaction, behind)
        while linger and not transaction.urgent and (wait := arrived + _LINGER - time.monotonic()) > 0:
            try:
                async with asyncio.timeout(wait):  # in a rebalance, the consumer would wait for this commit
                    await self._fill(_LONGEST_POLL)
            except TimeoutError:
                break
            if self._readings() >= _MOST_AHEAD:
                break
            for poll in await self._take_polls():
                polls.append(poll)
                await self._router.take(poll, transaction)
        self._stepping = False

    async def _take_polls(self) -> list[Poll]:
        """What has been fetched, for each partition that has moved."""
        records, self._fetched, self._messages, self._bytes = self._fetched, defaultdict(list), 0, 0
        polls = []
        for partition, inputs in self.inputs.items():
            offsets = {name: await self._consumer.position(source) for name, source in inputs.items()}
            if offsets != self._router.positions[partition].offsets:
                readings, commands = (records.get(source, ()) for source in inputs.values())
                end = (await self._probe.ends([inputs["readings"]]))[inputs["readings"]] if commands else 0
                polls.append(Poll(partition, readings, commands, offsets, end))
        return polls

    async def read_ahead(self, commit: asyncio.Task[None]) -> None:
        """Take in what arrives until `commit` is done.

        aiokafka fetches a partition again only once its last fetch is taken. Left alone, it would hold the first
        message that came during a commit, and those behind it would have to wait for two more.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_AHEAD):
                while not (await asyncio.wait([commit], timeout=_LOOK_AHEAD))[0] and self._readings() < _MOST_AHEAD:
                    if not self._stepping:
                        await self._fetch(0, _SLICE)
        await commit

    async def _fill(self, wait: float) -> None:
        """Take what the consumer has, up to a batch. It is taken in growing slices, as messages may be of any size."""
        wanted, most = _SLICE, self._batch_readings()
        while wanted > 0 and await self._fetch(0 if self._messages else wait, wanted) == wanted:
            wanted = min(2 * wanted, 1024, (most - self._readings()) * self._messages // self._readings())

    async def _fetch(self, wait: float, most: int) -> int:
        """Add up to `most` messages to the next batch, and say how many there were."""
        before = self._messages
        for source, part in (await self._consumer.getmany(timeout_ms=wait * 1000, max_records=most)).items():
            self._fetched[source] += part
            self._messages += len(part)
            self._bytes += sum([len(record.value or b"") for record in part])
        return self._messages - before

    def _readings(self) -> int:
        """About how many the next batch has so far."""
        return max(self._messages, (self._bytes - _ENVELOPE * self._messages) // _READING)

    def _batch_readings(self) -> int:
        return batch_readings(engine.site for engine in list(self._lease.engines.values()))

    async def _behind(self, *, ask: bool) -> set[int]:
        """The partitions with unread readings. `ask` the broker if the last fetch may be out of date."""
        sources = {partition: inputs["readings"] for partition, inputs in self.inputs.items()}
        # A transaction that is open only briefly is no backlog: a busy producer may always have one.
        ends = await self._probe.stable_ends(sources.values()) if ask else {}
        behind = set(self._blind())
        for partition, source in sources.items():
            end = ends.get(source, self._consumer.last_stable_offset(source))
            if end is None or await self._consumer.position(source) < end:
                behind.add(partition)
        # A site's readings may also come by way of another partition.
        return behind | {
            home for home, position in self._router.positions.items() if behind & position.last_forwarded.keys()
        }
