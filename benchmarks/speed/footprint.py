"""The memory of a worker and of Redis, for a 964-point dam that has taken in ten years of hourly readings."""

import signal
import time

import redis

from benchmarks.speed.fleet import fitted_dam
from benchmarks.speed.rig import megabytes
from damstream.clock import DAY, HOUR

POINTS = 964
_MONTH = 30 * DAY // HOUR  # scans; each month ends with a refresh


def _months(rig, count):
    """Each month comes as one backlog, by turns in single readings and in scans, and is followed by its refresh."""
    dam = fitted_dam(POINTS, history_days=3653, history_every=HOUR, live_days=30 * count, every=HOUR)
    months, messages = [], 0
    with rig.run() as run, redis.Redis.from_url(run.redis.url) as client:
        empty = client.info("memory")["used_memory"]
        with run.worker(*run.install(dam, 1)) as worker:
            for month in range(count):
                batches = list(dam.messages(1, range(month * _MONTH, (month + 1) * _MONTH), 50 if month % 2 else 1))
                messages += sum(len(scan) for *_, scan in batches)
                worker.process.send_signal(signal.SIGSTOP)  # or it would keep up, and never see a backlog
                run.send(batches)
                worker.process.send_signal(signal.SIGCONT)
                sizes, stored = [], []
                while not sizes or not _settled(worker, messages):
                    for _ in range(50):
                        sizes.append(megabytes(worker))
                        stored.append((client.info("memory")["used_memory"] - empty) / POINTS / 1000)
                        time.sleep(0.01)
                months.append({"worker_mb": sizes[-1], "worker_peak_mb": max(sizes)})
                months[-1] |= {"redis_kb_a_point": stored[-1], "redis_peak_kb_a_point": max(stored)}
                print(f"  month {month + 1}:", {name: round(size, 1) for name, size in months[-1].items()}, flush=True)
    return months


def _settled(worker, messages):
    return worker.metric("damstream_messages_total") == messages and not worker.metric(
        'damstream_refresh_due{site="site-0"}'
    )


def memory(rig):
    months = _months(rig, 2)
    return {"memory": {name: max(month[name] for month in months) for name in months[0]}}


def soak(rig, months=24):
    """Growth is the second year's largest figure over the first's: a year has every phase of the windows' pages."""
    found = _months(rig, months)
    halves = found[: months // 2], found[months // 2 :]
    peaks = [{name: max(month[name] for month in half) for name in found[0]} for half in halves]
    return {"soak": {"first_year": peaks[0], "second_year": peaks[1], "months": found}}
