"""Comparing what a worker has committed with what Kafka holds, since a consumer can stop with no error."""

from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from damstream.kafka.connection import INPUTS, Kafka
from damstream.kafka.offsets import OffsetProbe, Offsets
from damstream.service.host import Host
from damstream.worker.position import Position


class LagMonitor:
    def __init__(self, host: Host, kafka: Kafka, probe: OffsetProbe) -> None:
        self._host, self._kafka, self._probe = host, kafka, probe
        self._committed_before: Offsets = {}
        self.consumer_stuck = False  # at the last check

    async def check(self) -> None:
        """Set the lag's gauge, and report a trouble if input waits and none was committed since the last check."""
        health, lease = self._host.health, self._host.lease
        if not (lease and lease.claims and health.ready):
            self.consumer_stuck = False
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
            starts, ends = await self._probe.starts(committed), await self._probe.ends(committed)
            stable_ends = await self._probe.stable_ends(committed)
            health.clear("probe")
            done = {source: max(offset, starts[source]) for source, offset in committed.items()}
            lag = sum(max(ends[source] - offset, 0) for source, offset in done.items())
            self._host.metrics.lag.set(lag)
            moved = {source for source, offset in self._committed_before.items() if committed.get(source) != offset}
            waiting = [source for source in committed.keys() - moved if done[source] < ends[source]]
            readable = any(done[source] < stable_ends[source] for source in waiting)
            self.consumer_stuck = readable and not lease.lock.locked()  # a slow commit is not the consumer's fault
            if waiting:
                cause = "and none was committed" if readable else "behind a producer's open transaction"
                health.trouble("progress", f"input has waited {cause}; the lag is {lag}")
            else:
                health.clear("progress")
            self._committed_before = committed
