"""Runs faults against both rigs under load, and has the outcome checked."""

import random
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack
from typing import NamedTuple

from tests.faults.checker import Evidence, complaints
from tests.faults.faults import LANES
from tests.faults.rigs import Fleet, Solo
from tests.faults.traffic import FRAIL, Sent

ROUNDS = 2
STORM_POINTS = 2000
_DRAIN = 90  # seconds for the outputs to be complete, once the load has stopped


class Outcome(NamedTuple):
    sent: Sent
    evidence: Evidence
    complaints: list


def full_plan(rounds=ROUNDS, seed=1):
    """The names of each lane's faults, in order."""
    plan = {
        lane: [name for name, (_, count) in faults.items() for _ in range(count * rounds)]
        for lane, faults in LANES.items()
    }
    for names in plan.values():
        random.Random(seed).shuffle(names)
    return plan


class Campaign:
    def __init__(self, folder, plan, seed, say=print, storm_points=STORM_POINTS, topics=None):
        """With `topics`, the workers use a Kafka that is already running, and the plan must leave it alone."""
        self._plan, self._seed, self._say = plan, seed, say
        self._fleet = Fleet(folder / "fleet", 8, seed, storm_points)
        self._solo = Solo(folder / "solo", 2, seed, storm_points)
        self._fleet.shared_topics = topics
        self._done, self._failed = dict.fromkeys(plan, 0), False

    def run(self):
        """The outcomes for the workers and for `serve`."""
        rigs = self._fleet, self._solo
        with ExitStack() as stack:
            for rig in rigs:
                stack.push(rig)
                stack.callback(rig.stopping.set)
            stack.callback(setattr, self, "_failed", True)
            _finish([_begin(rig.start) for rig in rigs])
            loads = [_begin(rig.send_load) for rig in rigs]
            _finish([_begin(self._run_lane, lane) for lane in self._plan])
            for rig in rigs:
                rig.await_recovery()
                rig.stopping.set()
            _finish(loads)
            return _finish([_begin(_judge, rig) for rig in rigs])

    def _run_lane(self, lane):
        rig, chance = self._solo if lane == "serve" else self._fleet, random.Random(f"{self._seed} {lane}")
        for number, name in enumerate(self._plan[lane]):
            # The workers' lane is the slowest, and the others are spread along it.
            while self._share("worker") < self._share(lane) and not self._failed:
                time.sleep(0.1)
            if self._failed:
                return
            time.sleep(chance.uniform(0, 0.5))
            started = time.monotonic()
            LANES[lane][name][0](rig, chance)
            if lane != "server":
                rig.await_recovery()
            self._done[lane] = number + 1
            self._say(f"{sum(self._done.values()):4}  {lane}: {name} ({time.monotonic() - started:.0f} s)")

    def _share(self, lane):
        return self._done[lane] / len(self._plan[lane])


def _begin(work, *arguments):
    """In a daemon thread: after a failure, one that waits for a server that has gone must not hold the report up."""
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _finish(futures):
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()
    return [future.result() for future in futures]


def _judge(rig):
    sent, deadline = rig.traffic.sent, time.monotonic() + _DRAIN
    while complaints(sent, rig.evidence()) and time.monotonic() < deadline:
        time.sleep(1)
    found = [f"{victim.log}: exit status {status}" for victim in rig.running() if (status := victim.stop())]
    # No other fault loses anything, so any other warning is a false one.
    for victim in filter(lambda victim: victim.log.exists(), rig.victims):
        warnings = [line for line in victim.log.read_text().splitlines() if " CRITICAL " in line]
        found += [f"{victim.log}: {line}" for line in warnings if f"{FRAIL} is set aside" not in line]
    evidence = rig.evidence()
    return Outcome(sent, evidence, found + complaints(sent, evidence))
