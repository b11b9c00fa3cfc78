"""Telling people when a topic hides or loses readings: through an open transaction, or through compaction.

Both are alarms of the kind `service` at the worker's sites, since a log or a metric reaches only those who look.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from damstream.kafka.connection import INPUTS, TOPICS, Kafka, compaction_message
from damstream.kafka.offsets import OffsetProbe, Offsets
from damstream.service.host import Host
from damstream.service.lease import Lease
from damstream.service.service_alarms import CLEAR, CRITICAL, alarm
from damstream.service.transaction import Transaction
from damstream.store import StoreError
from damstream.worker.held_readings import HeldReadings

# Each subject of an alarm, and the message that clears it.
_CLEARED = {
    "open_transaction": "No open transaction holds back this site's input any more",
    "held_breach": "The readings are no longer held back. Those that were not aborted are judged as usual",
    "topic_compacted": "No topic is compacted any more. What compaction removed has not come back",
}

_REPORTED_ELSEWHERE = KafkaError, StoreError  # by `LagMonitor` and `GroupMember`

_Alarms = dict[tuple[str, str], str | None]  # by site and subject: the message, or None if the alarm should not stand


class TopicChecks:
    """Checks the input topics for open transactions and for compaction.

    It outlasts leases and connections, so that a rebalance does not begin the wait for a transaction again.
    """

    def __init__(self, host: Host, kafka: Kafka) -> None:
        self._host, self._kafka = host, kafka
        self._open: dict[TopicPartition, tuple[int, float]] = {}  # where an open transaction starts; when first seen
        self._first_check = 0.0
        self._lease: Lease | None = None
        self._held: HeldReadings | None = None
        self._reported: _Alarms = {}
        self.blind: set[int] = set()  # the partitions whose sites may have readings behind an open transaction

    async def check_compaction(self) -> None:
        if not (lease := self._current_lease()):
            return
        health, message = self._host.health, None
        with suppress(*_REPORTED_ELSEWHERE):
            if compacted := await self._kafka.compacted(TOPICS):
                message = f"{compaction_message(compacted)}. Until then, a worker that stops will refuse to start again"
                health.warn("topic_compacted", message)
            else:
                health.warnings.pop("topic_compacted", None)
            await self._report(lease, {(site, "topic_compacted"): message for site in list(lease.engines)})

    async def check_transactions(self, probe: OffsetProbe, partitions: int) -> None:
        if lease := self._current_lease():
            with suppress(*_REPORTED_ELSEWHERE):
                await self._report(lease, await self._transaction_alarms(lease, probe, partitions))

    def _current_lease(self) -> Lease | None:
        lease = self._host.lease if self._host.health.ready else None
        if lease is not self._lease:
            self._lease, self._held, self._reported = lease, None, {}
        return lease

    async def _transaction_alarms(self, lease: Lease, probe: OffsetProbe, partitions: int) -> _Alarms:
        """Other workers' partitions are checked too, since a site's readings may be sent to any."""
        readings, sites = self._kafka.topic("readings"), list(lease.engines)
        sources = [TopicPartition(self._kafka.topic(name), number) for name in INPUTS for number in range(partitions)]
        ends = await probe.ends(sources)  # first, so that a record that comes between the two questions is no gap
        blocked = self._blocked(await probe.stable_ends(sources), ends)
        if blocked is None:
            return {}
        alarms: _Alarms = {(site, subject): None for site in sites for subject in ("open_transaction", "held_breach")}
        affected = {source.partition: source for source in blocked}
        blind = {source.partition for source in blocked if source.topic == readings}
        if not blind:
            self._held = None
        else:
            held = self._held = self._held or HeldReadings(
                self._kafka, map(lease.sites.__getitem__, sites), self._host.health
            )
            for source, start in blocked.items():
                if source.topic == readings:
                    await held.read(source, range(start, ends[source]))
            for site, source in held.sources.items():
                if (home := lease.home(site)) is not None:
                    affected[home] = source
                    blind.add(home)
                if breaches := held.breaches(site):
                    alarms[site, "held_breach"] = f"Readings held back by an open transaction are {breaches}"
        self.blind = blind
        for site in sites:
            if (home := lease.home(site)) in affected:
                alarms[site, "open_transaction"] = self._describe(site, affected[home])
        return alarms

    def _blocked(self, stable_ends: Offsets, ends: Offsets) -> Offsets | None:
        """Where each transaction starts that has been open for the stall timeout.

        It is None while that is not known of one that was open when this process began, whose alarm may stand.
        """
        now = time.monotonic()
        self._first_check = self._first_check or now
        before, self._open = self._open, {}
        for source, start in stable_ends.items():
            if start < ends[source]:
                same = source in before and before[source][0] == start
                self._open[source] = before[source] if same else (start, now)
        patience = self._host.health.patience
        if now - self._first_check < patience and any(since == self._first_check for _, since in self._open.values()):
            return None
        return {source: start for source, (start, since) in self._open.items() if now - since >= patience}

    def _describe(self, site: str, source: TopicPartition) -> str:
        effect = (
            f"{site} is not being watched: its readings wait"
            if source.topic == self._kafka.topic("readings")
            else f"Commands for {site} wait"
        )
        return (
            f"{effect} behind a producer's open transaction on {source.topic}, partition {source.partition}. Nothing "
            "is lost. Restart that producer, or abort its transaction with kafka-transactions.sh"
        )

    async def _report(self, lease: Lease, alarms: _Alarms) -> None:
        if changes := dict(alarms.items() - self._reported.items()):
            await self._host.commit(lease, partial(_set_alarms, lease, changes))
            if lease is self._lease:
                self._reported |= changes


async def _set_alarms(lease: Lease, alarms: Mapping[tuple[str, str], str | None], transaction: Transaction) -> None:
    for (site, subject), message in sorted(alarms.items()):
        level = CRITICAL if message else CLEAR
        await lease.call(site, transaction, alarm(subject, level, message or _CLEARED[subject], transaction.now))
