"""Alarms on simulated dams: false ones at each sampling rate, planted faults, a wild level and a record flood.

Prints the tables of docs/alarms.md. Name some of `healthy`, `faults`, `wild` and `flood` to run only those.
The rules were chosen on seeds 0 to 5, so these seeds are others.
"""

import sys
from collections import Counter, defaultdict
from datetime import datetime

import numpy as np
from msgspec import structs

from damstream.clock import DAY, YEAR, from_datetime
from damstream.replay import Replay
from damstream.simulate import END, KINDS, Fault, simulate
from damstream.types.commands import EndHistory
from damstream.types.site import ModelSettings

SEEDS = (101, 102)
POINTS, YEARS = 30, 5
STRUCTURAL = ("residual", "drift", "region")
CATCHES = {"stuck": ["stuck"], "silent": ["stale"], "regional": ["region"], "spike": ["suspect", "residual"]}


def raised(simulation, readings=None, live_from=None):
    """(time, alarm) for each alarm raised. What comes before `live_from` is loaded as history."""
    # Partitioning would take most of the time, and changes only which points are called neighbours.
    site = structs.replace(simulation.site, model=ModelSettings(regions="one", outlook_days=()))
    readings = simulation.readings if readings is None else readings
    if live_from is None:
        replay = Replay(site, readings, accept_after=180 * DAY)
    else:
        replay = Replay(site, readings.take(readings.time >= live_from), accept_after=180 * DAY)
        replay.engine.step(readings.take(readings.time < live_from), live_from, history=True)
        replay.engine.command(EndHistory(site=site.id, id="history"), live_from)
    changes = (change for out in replay for change in out.alarms if change.state == "raised")
    return [(from_datetime(datetime.fromisoformat(change.time)), change) for change in changes]


def table(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def healthy():
    """From the very first reading, with no history."""
    table("Read every", "Structural, per point-year", "in the first two years", "after them", "`stuck` and `suspect`")
    for every in ("1d", "1h", "10m"):
        counts = Counter()
        for seed in SEEDS:
            for time, alarm in raised(simulate(POINTS, YEARS, seed, every=every)):
                if alarm.kind in STRUCTURAL:
                    counts["young" if time < END - (YEARS - 2) * YEAR else "old"] += 1
                counts["instrument"] += alarm.kind in ("stuck", "suspect")
        young, old, instrument = (counts[name] / (POINTS * len(SEEDS)) for name in ("young", "old", "instrument"))
        row(every, *(f"{r:.3f}" for r in ((young + old) / YEARS, young / 2, old / (YEARS - 2), instrument / YEARS)))


def faults():
    table("Read every", *KINDS)
    for every in ("1d", "1h"):
        delays = defaultdict(list)
        for seed in SEEDS:
            simulation = simulate(POINTS, YEARS, seed, every=every, faults=KINDS, gaps=0)
            alarms = raised(simulation, live_from=END - YEAR // 2)
            for fault in {fault.kind: fault for fault in simulation.faults}.values():
                kinds = CATCHES.get(fault.kind, ["residual", "drift"])
                hits = (t for t, a in alarms if a.kind in kinds and a.point in (fault.point, None) and t >= fault.onset)
                delays[fault.kind].append((next(hits, np.inf) - fault.onset) / DAY)
        row(every, *(f"{np.isfinite(delays[k]).sum()} of {len(SEEDS)}, {np.median(delays[k]):.1f} d" for k in KINDS))


def wild():
    table("Read every", "Wild levels, 5 to 1,000 m off", "`suspect` alarms on the level", "Other alarms that they add")
    slips, live_from = np.array([5, -5, 20, -20, 1000, -1000]), END - YEAR
    for every in ("1d", "1h"):
        added = Counter()
        for seed in SEEDS:
            simulation = simulate(POINTS, YEARS, seed, every=every, gaps=0)
            readings, onsets = simulation.readings, live_from + (30 + 55 * np.arange(len(slips))) * DAY
            levels, value = np.flatnonzero(readings.channel == 0), readings.value.copy()
            value[levels[readings.time[levels].searchsorted(onsets)]] += slips
            spoiled, untouched = (
                Counter((alarm.kind, alarm.point) for _, alarm in raised(simulation, each, live_from))
                for each in (readings._replace(value=value), readings)
            )
            added += spoiled - untouched
        row(every, len(slips) * len(SEEDS), added.pop(("suspect", "level"), 0), added.total())


def flood():
    table("Read every", "Floods", "Out-of-range notices", "Steps at the peak caught in 3 days", "Other alarms")
    onset = END - 60 * DAY
    for every in ("1d", "1h"):
        counts = Counter()
        for seed in SEEDS:
            steps = [Fault("step", point.id, onset + 9 * DAY) for point in simulate(POINTS, 0.1, seed).site.points[::6]]
            simulation = simulate(POINTS, YEARS, seed, every=every, faults=steps, flood=0.1, flood_onset=onset, gaps=0)
            waiting = {step.point for step in steps}
            counts["steps"] += len(steps)
            for time, alarm in raised(simulation, live_from=onset - 20 * DAY):
                if alarm.point in waiting and alarm.kind == "residual" and 9 * DAY <= time - onset <= 12 * DAY:
                    waiting.remove(alarm.point)
                    counts["caught"] += 1
                elif alarm.kind != "region" and alarm.point not in [step.point for step in steps]:
                    counts["range" if (alarm.kind, alarm.point) == ("limit", None) else "other"] += 1
        row(every, len(SEEDS), counts["range"], f"{counts['caught']} of {counts['steps']}", counts["other"])


if __name__ == "__main__":
    for check in (healthy, faults, wild, flood):
        if check.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            check()
