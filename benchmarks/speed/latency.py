"""From a reading sent to its limit alarm received, beside a bare relay; and what a worker uses with little to do."""

import asyncio
import re
import time

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.speed.fleet import PARTITIONS, fitted_dam
from benchmarks.speed.relay import is_limited
from benchmarks.speed.rig import cpu
from damstream.kafka.connection import home
from damstream.types.commands import EndHistory
from tests.servers.damstream import eventually

RATE = 1000  # readings a second, one a message
SITES, WARM_UP = 60, 10  # each sends one scan, which takes half a second
_REFRESHES = "damstream_refresh_seconds_count"


def _with_limits(text):
    """Limits that the points' first live readings breach."""

    def limited(line):
        return line[0] + "\nlimit = { critical_high = -1e6 }" * is_limited(line[1])

    return re.sub(r'^id = "(.*)"', limited, text, flags=re.M)


def _ask_for_refreshes(run):
    """Full refreshes of every site, one after another, which outlast the measurement."""
    commands = [EndHistory(site=f"site-{number}", id="refresh") for number in range(SITES)]
    run.send([(each.site, home(each.site, PARTITIONS), [msgspec.json.encode(each)]) for each in commands], "commands")


async def _delays(run, dam):
    """Milliseconds, for each alarm after the warm-up."""
    scans = dam.messages(SITES, range(1), 1)
    messages = [(site, msgspec.json.decode(each)["point"], to, each) for site, to, scan in scans for each in scan]
    due = [(site, point) for site, point, *_ in messages if is_limited(point)]
    sent, received, address = {}, {}, run.kafka.address

    async def receive():
        while len(received) < len(due):
            alarm = msgspec.json.decode((await consumer.getone()).value)
            if alarm["kind"] == "limit":
                received.setdefault((alarm["site"], alarm["point"]), time.perf_counter())

    consumer = AIOKafkaConsumer(run.topic("alarms"), bootstrap_servers=address, auto_offset_reset="earliest")
    async with AIOKafkaProducer(bootstrap_servers=address) as producer, consumer:
        receiving, start = asyncio.create_task(receive()), time.perf_counter()
        for number, (site, point, partition, message) in enumerate(messages):
            await asyncio.sleep(start + number / RATE - time.perf_counter())
            sent[site, point] = time.perf_counter()
            await producer.send(run.topic("readings"), message, site.encode(), partition)
        await asyncio.wait_for(receiving, 60)
    return [1000 * (received[key] - sent[key]) for key in due[len(due) * WARM_UP // SITES :]]


def _summary(delays):
    p50, p99 = np.percentile(delays, [50, 99])
    return {"alarms": len(delays), "p50_ms": p50, "p99_ms": p99, "worst_ms": max(delays)}


def latency(rig):
    dam = fitted_dam()
    with rig.run() as run, run.worker(*run.install(dam, SITES, _with_limits)) as worker:
        _ask_for_refreshes(run)
        ours = _summary(asyncio.run(_delays(run, dam)))
        ours["refreshes"] = worker.metric(_REFRESHES)
        # The worker goes on refreshing, so the relay shares the machine and Redis with the same work.
        with rig.run() as bare, bare.relay():
            relay = _summary(asyncio.run(_delays(bare, dam)))
        relay["refreshes"] = worker.metric(_REFRESHES) - ours["refreshes"]
    return {"latency": {"damstream": ours, "relay": relay, "p99_ratio": ours["p99_ms"] / relay["p99_ms"]}}


def idle(rig, sites=20, seconds=15):
    """Shares of one core, with nothing to read and with one reading a second."""
    dam = fitted_dam()
    site, partition, trickle = next(dam.messages(1, range(1, 2), 1))

    async def send():
        async with AIOKafkaProducer(bootstrap_servers=run.kafka.address) as producer:
            for message in trickle[:seconds]:
                await producer.send(run.topic("readings"), message, site.encode(), partition)
                await asyncio.sleep(1)

    def share(work):
        before, start = cpu(worker), time.perf_counter()
        work()
        return (cpu(worker) - before) / (time.perf_counter() - start)

    with rig.run() as run, run.worker(*run.install(dam, sites)) as worker:
        run.send(batches := list(dam.messages(sites, range(1), 1)))
        eventually(lambda: worker.metric("damstream_messages_total") == sum(len(scan) for *_, scan in batches))
        time.sleep(2)
        shares = {"idle": share(lambda: time.sleep(seconds)), "trickle": share(lambda: asyncio.run(send()))}
    return {"core_share": shares}
