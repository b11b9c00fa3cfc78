"""Step 1 of a worker's commit: give each message to its site's engine, or forward it to the site's partition."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from aiokafka import ConsumerRecord

from damstream.errors import InputError
from damstream.intake.messages import Decoded
from damstream.kafka.answering import as_answer, sender_of
from damstream.kafka.connection import Kafka, home
from damstream.kafka.publisher import KeyedRecords
from damstream.service import receipts
from damstream.service.lease import Lease
from damstream.service.transaction import Transaction
from damstream.types.commands import EndHistory, read_command
from damstream.types.records import Rejection
from damstream.worker.position import ForwardHeader, Position


class Poll(NamedTuple):
    """What the consumer has read of one partition."""

    partition: int
    readings: Sequence[ConsumerRecord]
    commands: Sequence[ConsumerRecord]
    offsets: dict[str, int]  # where it now stands
    history_end: int  # with commands: where the readings ended when they came


def received_at(record: ConsumerRecord, now: int) -> int:
    """When a message was first received: the time of a reading that gives none. A record may lack a timestamp."""
    return record.timestamp * 1000 if record.timestamp > 0 else now


def _by_sender(records: Sequence[ConsumerRecord]) -> list[tuple[str | None, Sequence[ConsumerRecord]]]:
    """Runs of records, each with the sender that wants a receipt for it, if any."""
    if not any(map(attrgetter("headers"), records)):
        return [(None, records)] if records else []
    return [(sender, list(run)) for sender, run in groupby(records, lambda record: sender_of(record.headers))]


class Router:
    def __init__(self, lease: Lease, kafka: Kafka, partitions: int) -> None:
        self._lease, self._kafka, self._partitions = lease, kafka, partitions
        self.positions = {partition: Position.decode(claim.position) for partition, claim in lease.claims.items()}

    async def take(self, poll: Poll, transaction: Transaction) -> None:
        partition, position = poll.partition, self.positions[poll.partition]
        for site in self._lease.loader.set_aside:
            if home(site, self._partitions) == partition:
                position.set_aside.setdefault(site, (position.offsets["readings"], dict(position.last_forwarded)))
        if repeats := bisect_left(poll.readings, position.again_until, key=attrgetter("offset")):
            await self._lease.compute(self._take_again, partition, poll.readings[:repeats], transaction)
        for sender, records in _by_sender(poll.readings[repeats:]):
            await self._take_readings(partition, records, sender, transaction)
        position.offsets = poll.offsets
        if position.offsets["readings"] >= position.again_until:
            position.again.clear()
        for record in poll.commands:
            await self._take_command(partition, record, poll.history_end, transaction)
        while position.waiting and position.waiting[0].after["readings"] <= position.offsets["readings"]:
            await self._lease.command(position.waiting.pop(0), transaction)
        transaction.positions[partition] = msgspec.json.encode(position)

    def _take_again(self, partition: int, records: Sequence[ConsumerRecord], transaction: Transaction) -> None:
        """Only for the sites that were set aside. These messages have had their rejections, forwards and receipts."""
        records, _ = self._without_repeats(partition, records)
        again, offsets = self.positions[partition].again, np.array([record.offset for record in records])
        batches = []
        for batch in self._decode(partition, records, transaction.now).batches:
            if batch.site in again and (missed := offsets[batch.message] >= again[batch.site]).any():
                batches.append(batch._replace(readings=batch.readings.take(missed), message=batch.message[missed]))
        self._lease.site_engines.step(batches, transaction, "kafka")

    async def _take_readings(
        self, partition: int, records: Sequence[ConsumerRecord], sender: str | None, transaction: Transaction
    ) -> None:
        lease = self._lease
        records, forwarded = self._without_repeats(partition, records)
        decode = partial(self._decode, partition, records, transaction.now)
        route = partial(self._route, partition, records, forwarded, sender, transaction)

        def route_if_faultless() -> Decoded | None:
            """Both in one call, since each change of thread adds to an alarm's delay."""
            return decoded if (decoded := decode()).rejected else route(decoded)

        if doubtful := await lease.compute(route_if_faultless):
            # What looks wrong may be right by a site file that another worker has just brought.
            changed = await lease.follow_catalog(transaction)
            await lease.compute(lambda: route(decode() if changed else doubtful))

    def _route(
        self,
        partition: int,
        records: Sequence[ConsumerRecord],
        forwarded: set[int],
        sender: str | None,
        transaction: Transaction,
        decoded: Decoded,
    ) -> None:
        lease = self._lease
        elsewhere: dict[int, set[int]] = defaultdict(set)  # by home partition: the messages with something for it
        here = []
        for batch in decoded.batches:
            if (target := home(batch.site, self._partitions)) == partition:
                here.append(batch)
            else:
                elsewhere[target].update(batch.message.tolist())
        taken = lease.site_engines.step(here, transaction, "kafka")
        if sender and records:
            receipt = receipts.receipt(receipts.stored(decoded._replace(batches=here), taken))
            key = (records[0].key or b"").decode(errors="replace")
            transaction.answers.append((key, as_answer(sender, len(records), receipt)))
        for rejection, index in zip(decoded.rejected, decoded.rejected_in, strict=True):
            if rejection.site is None or rejection.site not in lease.sites:
                if index not in forwarded:
                    transaction.rejected.append(rejection)
            elif (target := home(rejection.site, self._partitions)) == partition:
                transaction.rejected.append(rejection)
            else:
                elsewhere[target].add(index)

        offset_resets = self.positions[partition].offset_resets
        for target, indices in elsewhere.items():
            # As they came: the owner reads them by its own site file, and takes only what is its own.
            chosen = [records[index] for index in sorted(indices - forwarded)]
            headers = [[ForwardHeader(partition, offset_resets, record.offset, target).header()] for record in chosen]
            values = [record.value or b"" for record in chosen]
            timestamps = [received_at(record, transaction.now) // 1000 for record in chosen]
            topic = self._kafka.topic("readings")
            transaction.forwards.append(KeyedRecords(topic, target, b"", values, headers, timestamps))

    def _without_repeats(
        self, partition: int, records: Sequence[ConsumerRecord]
    ) -> tuple[Sequence[ConsumerRecord], set[int]]:
        """Drop what was forwarded a second time. Also gives the indices of the forwarded messages that are left."""
        if not any(map(attrgetter("headers"), records)):
            return records, set()
        kept: list[ConsumerRecord] = []
        forwarded = set()
        for record in records:
            origin = ForwardHeader.of(record.headers) if record.headers else None
            if origin and origin.home == partition:
                if not self.positions[partition].is_new(origin):
                    continue
                forwarded.add(len(kept))
            kept.append(record)
        return kept, forwarded

    def _decode(self, partition: int, records: Sequence[ConsumerRecord], now: int) -> Decoded:
        return self._lease.decoder.decode(
            [record.value for record in records],
            now,
            lambda index: self._source("readings", partition, records[index]),
            received=lambda index: received_at(records[index], now),
        )

    async def _take_command(
        self, partition: int, record: ConsumerRecord, history_end: int, transaction: Transaction
    ) -> None:
        payload = record.value or b""
        try:
            command = read_command(payload)
        except InputError as error:
            source, text = self._source("commands", partition, record), payload[:1000].decode(errors="replace")
            transaction.rejected.append(Rejection(None, "bad_command", source, text, str(error)))
            return
        if (target := home(command.site, self._partitions)) != partition:
            # It needs no header: its id makes a repeat harmless.
            transaction.forwards.append(
                KeyedRecords(self._kafka.topic("commands"), target, command.site.encode(), [payload])
            )
            return
        await self._lease.follow_catalog(transaction)
        waiting = self.positions[partition].waiting
        if not isinstance(command, EndHistory):
            await self._lease.command(command, transaction)
        elif all((other.site, other.id) != (command.site, command.id) for other in waiting):
            waiting.append(msgspec.structs.replace(command, after={"readings": history_end}))

    def _source(self, topic: str, partition: int, record: ConsumerRecord) -> str:
        return f"{self._kafka.topic(topic)}:{partition}:{record.offset}"
