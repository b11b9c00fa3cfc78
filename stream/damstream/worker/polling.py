"""Reading a lease's partitions from their stored offsets, one batch at a time."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from damstream.kafka.connection import INPUTS, Kafka
from damstream.kafka.offsets import OffsetProbe
from damstream.service.health import Health
from damstream.service.lease import Lease
from damstream.service.transaction import Transaction
from damstream.types.site import Site
from damstream.worker.position import Position
from damstream.worker.routing import Poll, Router

_ENVELOPE, _READING = 80, 16  # bytes, roughly: a message's site and time, and each name and value
_LONGEST_POLL = 1.0  # seconds. A new model can bring the next tick forward meanwhile
_FRESH = 2.0  # seconds for which the ends of the partitions, as last fetched, are believed


def batch_readings(sites: Iterable[Site]) -> int:
    """How many readings of a backlog to take at once. Each needs about a kilobyte meanwhile.

    A commit rewrites some state for each point that was read, so a batch should have many readings of each.
    """
    return min(max(16 * sum(len(site.points) for site in sites), 20_000), 160_000)


class PolledBatch(NamedTuple):
    """One event for the agent. If its lease has ended meanwhile, as in a rebalance, the commit refuses it."""

    lease: Lease
    router: Router
    polls: dict[int, Poll]
    behind: set[int]  # the partitions that have more to read
    arrived: float

    async def step(self, transaction: Transaction) -> None:
        for partition, poll in self.polls.items():
            await self.router.take(partition, poll, transaction)
        if time.monotonic() - self.arrived < _FRESH:
            await self.lease.tick(transaction, self.behind)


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

    async def seek(self) -> None:
        """Go to the stored offsets, and warn if Kafka's own offsets show that input or state was lost."""
        everything = [each for inputs in self.inputs.values() for each in inputs.values()]
        if not everything:
            return
        starts, ends = await self._probe.starts(everything), await self._probe.stable_ends(everything)
        for partition, inputs in self.inputs.items():
            position = self._router.positions[partition]
            offsets = {}
            for name, source in inputs.items():
                stored, in_kafka = position.offsets.get(name), await self._consumer.committed(source)
                if in_kafka and in_kafka > (stored or 0):
                    await self._lease.check_claim(partition)  # or they are a later owner's commits
                    self._health.warn(
                        "state_lost",
                        "Redis has lost commits: it was emptied, or restarted without `appendfsync always`. What Kafka "
                        "still holds is read again. For older history, models and alarms, restore a backup",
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
            for command in position.waiting:
                command.after["readings"] = 0
        self._health.warn("input_lost", message)
        return held.start

    async def next(self) -> PolledBatch:
        """Wait for input or for a tick that is due."""
        while True:
            # The floor keeps a tick that must wait for unread input from spinning.
            floor = _LONGEST_POLL if self._blind() else 0.01
            records = await self._poll(min(max(self._lease.seconds_to_tick(), floor), _LONGEST_POLL))
            polls = {}
            for partition, inputs in self.inputs.items():
                offsets = {name: await self._consumer.position(source) for name, source in inputs.items()}
                if offsets != self._router.positions[partition].offsets:
                    readings, commands = (records.get(source, ()) for source in inputs.values())
                    end = (await self._probe.ends([inputs["readings"]]))[inputs["readings"]] if commands else 0
                    polls[partition] = Poll(readings, commands, offsets, end)
            arrived, fresh = time.monotonic(), time.monotonic() - self._polled < _FRESH
            self._polled = arrived
            if not self._lease.seconds_to_tick():
                behind = await self._behind(ask=not (records and fresh))
                return PolledBatch(self._lease, self._router, polls, behind, arrived)
            if polls:
                return PolledBatch(self._lease, self._router, polls, set(self.inputs), arrived)

    async def _poll(self, wait: float) -> dict[TopicPartition, list[ConsumerRecord]]:
        """All that has been fetched, up to a batch. It is taken in growing slices, as messages may be of any size."""
        records: dict[TopicPartition, list[ConsumerRecord]] = defaultdict(list)
        wanted, messages, size = 32, 0, 0
        most = batch_readings(engine.site for engine in self._lease.engines.values())
        while wanted > 0:
            before = messages
            found = await self._consumer.getmany(timeout_ms=0 if messages else wait * 1000, max_records=wanted)
            for source, part in found.items():
                records[source] += part
                messages += len(part)
                size += sum([len(record.value or b"") for record in part])
            if messages - before < wanted:
                break
            readings = max(messages, (size - _ENVELOPE * messages) // _READING)
            wanted = min(2 * wanted, 1024, (most - readings) * messages // readings)
        return records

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
