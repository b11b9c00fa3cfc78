"""The memory of a worker and of Redis, for a 964-point dam whose windows are full with ten years of readings."""

import signal
import time

import redis

from benchmarks.speed.fleet import fitted_dam
from benchmarks.speed.rig import megabytes
from damstream.clock import DAY, HOUR

POINTS = 964
_EVERY = 8 * HOUR
_QUARTER = 91 * DAY // _EVERY  # scans
_MOST_GROWTH = 1.05


def _quarters(rig, count):
    """Each quarter comes as one backlog, by turns in single readings and in scans, and is followed by a refresh."""
    dam = fitted_dam(POINTS, history_days=3653, history_every=_EVERY, live_days=92 * count, every=_EVERY)
    quarters, messages = [], 0
    with rig.run() as run, redis.Redis.from_url(run.redis.url) as client:
        empty = client.info("memory")["used_memory"]
        with run.worker(*run.install(dam, 1)) as worker:
            for number in range(count):
                scans = range(number * _QUARTER, (number + 1) * _QUARTER)
                batches = list(dam.messages(1, scans, 50 if number % 2 else 1))
                messages += sum(len(scan) for *_, scan in batches)
                worker.process.send_signal(signal.SIGSTOP)  # or it would keep up, and never see a backlog
                run.send(batches)
                worker.process.send_signal(signal.SIGCONT)
                sizes, stored = [], []
                while not sizes or not _settled(worker, messages):
                    for _ in range(25):
                        sizes.append(megabytes(worker))
                        stored.append((client.info("memory")["used_memory"] - empty) / POINTS / 1000)
                        time.sleep(0.02)
                found = {"worker_mb": sizes[-1], "worker_peak_mb": max(sizes)}
                quarters.append(found | {"redis_kb_a_point": stored[-1], "redis_peak_kb_a_point": max(stored)})
                print(f"  quarter {number + 1}:", {key: round(n, 1) for key, n in quarters[-1].items()}, flush=True)
    return quarters


def _settled(worker, messages):
    return worker.metric("damstream_messages_total") == messages and not worker.metric(
        'damstream_refresh_due{site="site-0"}'
    )


def _largest(quarters):
    return {name: max(quarter[name] for quarter in quarters) for name in quarters[0]}


def memory(rig):
    return {"memory": _largest(_quarters(rig, 2))}


def soak(rig, years=6):
    """Each year's largest figures. The first year fills the caches, so the last is held to the second."""
    quarters = _quarters(rig, 4 * years)
    by_year = [_largest(quarters[start : start + 4]) for start in range(0, len(quarters), 4)]
    growth = {name: by_year[-1][name] / by_year[1][name] for name in quarters[0]}
    grown = [f"{name} grew {ratio:.2f} times in the soak" for name, ratio in growth.items() if ratio > _MOST_GROWTH]
    return {"memory": _largest(quarters[:2]), "soak": {"years": by_year, "growth": growth}, "failed": grown}
