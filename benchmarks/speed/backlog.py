"""The cost of working through a backlog, taken from outside and in the same way for every contestant."""

import asyncio
import time

import numpy as np

from benchmarks.speed import topics
from benchmarks.speed.rig import cpu

_WARM_UP = 0.1  # of the forecasts: by then imports, compiling, joining the group and loading the state are over
_PATIENCE = 120  # seconds without a forecast


def drain(run, contestant, forecasts, *, uses_redis=True):
    """Run the contestant until it has put out so many forecasts. Costs are in µs a reading."""
    samples = asyncio.run(_watch(run, contestant, forecasts))
    first = next(sample for sample in samples if sample[0] >= _WARM_UP * forecasts)
    readings, wall, own, redis, broker = samples[-1] - first
    wall, own, redis, broker = (1e6 * seconds / readings for seconds in (wall, own, redis * uses_redis, broker))
    print(f"  {own + redis:.2f} µs of CPU a reading: {contestant.folder.name}", flush=True)
    return {"readings": forecasts, "cpu": own + redis, "redis_cpu": redis, "broker_cpu": broker, "wall": wall}


async def _watch(run, contestant, forecasts):
    """A sample each time that more forecasts are out."""
    samples, done, started = [], 0, time.perf_counter()
    async with topics.counting(run.kafka.address, run.topic("forecasts")) as count:
        with contestant:
            while done < forecasts:
                await asyncio.sleep(0.02)
                before, done, seconds = done, await count(), time.perf_counter() - started
                if done > before:
                    samples.append(np.array([done, seconds, *map(cpu, (contestant, run.redis, run.kafka))]))
                elif contestant.process.poll() is not None or seconds > _PATIENCE + (samples[-1][1] if samples else 0):
                    raise RuntimeError(f"{done} of {forecasts} forecasts came out:\n{contestant.output()[-3000:]}")
            await asyncio.sleep(1)  # for the last alarms
    return samples
