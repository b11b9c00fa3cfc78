"""Reading a tenure's partitions from where the store says, one batch at a time."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from damstream.kafka import Kafka
from damstream.service.health import Health
from damstream.service.tenure import Tenure
from damstream.service.turn import Turn
from damstream.worker.position import Position
from damstream.worker.routing import Poll, Router

INPUTS = ("readings", "commands")

_BATCH_READINGS = 40_000  # enough to spread a commit's cost thin; their messages and forecasts take about 50 MB
_LONGEST_POLL = 1.0  # seconds. A new model can bring the next tick forward meanwhile
_FRESH = 2.0  # seconds for which the ends of the partitions, as last fetched, are believed


class Batch(NamedTuple):
    """One event for the agent. It carries its tenure, whose commit refuses it if it has outlived a revoke."""

    tenure: Tenure
    router: Router
    polls: dict[int, Poll]
    behind: set[int]  # the partitions that have more to read
    arrived: float

    async def step(self, turn: Turn) -> None:
        for partition, poll in self.polls.items():
            await self.router.take(partition, poll, turn)
        if time.monotonic() - self.arrived < _FRESH:
            self.tenure.tick(turn, self.behind)

    @property
    def messages(self) -> int:
        return sum(len(poll.readings) for poll in self.polls.values())


class Feed:
    """`probe` is a consumer outside the group, whose questions do not queue behind a waiting fetch."""

    def __init__(
        self,
        router: Router,
        tenure: Tenure,
        kafka: Kafka,
        consumer: AIOKafkaConsumer,
        probe: AIOKafkaConsumer,
        health: Health,
    ) -> None:
        self._router, self._tenure, self._health = router, tenure, health
        self._consumer, self._probe = consumer, probe
        self.inputs = {
            partition: {name: TopicPartition(kafka.topic(name), partition) for name in INPUTS}
            for partition in tenure.claims
        }
        self._most_messages = 200  # until it is known how many readings a message has
        self._polled = 0.0

    async def seek(self) -> None:
        """Go to the stored offsets, and say loudly if they are not what Kafka's records lead one to expect."""
        everything = [each for inputs in self.inputs.values() for each in inputs.values()]
        if not everything:
            return
        starts, ends = await self._probe.beginning_offsets(everything), await self._probe.end_offsets(everything)
        for partition, inputs in self.inputs.items():
            position = self._router.positions[partition]
            offsets = {}
            for name, source in inputs.items():
                stored, told = position.offsets.get(name), await self._consumer.committed(source)
                if told and told > (stored or 0):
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
            position.era += 1
            for command in position.waiting:
                command.after["readings"] = 0
        self._health.warn("input_lost", message)
        return held.start

    async def next(self) -> Batch:
        """Wait for input or for a tick that is due."""
        while True:
            wait = min(self._tenure.seconds_to_tick(), _LONGEST_POLL)
            # The pause keeps a tick that must wait for a backlog from spinning.
            records = await self._consumer.getmany(timeout_ms=max(wait, 0.01) * 1000, max_records=self._most_messages)
            polls = {}
            for partition, inputs in self.inputs.items():
                offsets = {name: await self._consumer.position(source) for name, source in inputs.items()}
                if offsets != self._router.positions[partition].offsets:
                    readings, commands = (records.get(source, ()) for source in inputs.values())
                    end = (await self._ends([partition]))[partition] if commands else 0
                    polls[partition] = Poll(readings, commands, offsets, end)
            arrived, fresh = time.monotonic(), time.monotonic() - self._polled < _FRESH
            self._polled = arrived
            if not self._tenure.seconds_to_tick():
                behind = await self._behind(ask=not (records and fresh))
                return Batch(self._tenure, self._router, polls, behind, arrived)
            if polls:
                return Batch(self._tenure, self._router, polls, set(self.inputs), arrived)

    def adapt(self, messages: int, readings: int) -> None:
        """Keep the readings in a batch bounded, however many a message has."""
        if messages:
            fitting = _BATCH_READINGS * messages // max(readings, messages)
            self._most_messages = max(1, min(fitting, 8 * self._most_messages))

    async def _behind(self, *, ask: bool) -> set[int]:
        """Silence may be a lost connection or a frozen process, so then the broker is asked."""
        ends = await self._ends(self.inputs) if ask else {}
        behind = set()
        for partition, inputs in self.inputs.items():
            end = ends.get(partition, self._consumer.last_stable_offset(inputs["readings"]))
            if end is None or await self._consumer.position(inputs["readings"]) < end:
                behind.add(partition)
        return behind

    async def _ends(self, partitions: Iterable[int]) -> dict[int, int]:
        ends = await self._probe.end_offsets([self.inputs[partition]["readings"] for partition in partitions])
        return {source.partition: end for source, end in ends.items()}
