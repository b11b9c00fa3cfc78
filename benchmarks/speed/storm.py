"""The CPU time of one scan in which every point breaches: the engine, its timers, and the bytes for the commit."""

import time
from statistics import median

import msgspec
import numpy as np
from msgspec import structs

from benchmarks.speed.fleet import fitted_dam
from damstream.clock import MINUTE
from damstream.engine import Engine
from damstream.types.commands import Configure
from damstream.types.readings import Readings
from damstream.types.site import Bounds

SIZES = 1_000, 10_000
_RUNS = 5


def storm(rig=None):
    rows = []
    for points in SIZES:
        dam = fitted_dam(points)
        for modelled in (False, True):
            seconds, records = zip(*(one_storm(dam, modelled) for _ in range(_RUNS)), strict=True)
            rows.append({"points": points, "modelled": modelled, "seconds": median(seconds), "records": records[0]})
    return {"storm": rows}


def one_storm(dam, modelled):
    """Each point steps past its critical limit. With a model, it also departs from that, and so does its region."""
    site, times = dam.engine.site, dam.time(np.arange(3))
    loads, values = len(site.loads), dam.record.values(times, dam.every, seed=1)
    # Far outside the band, and not so far that the reading is set aside as wild.
    step = 0.95 * np.ptp(dam.record.daily[:, loads:], axis=0)
    limits = [Bounds(critical_high=limit) for limit in (values[1, loads:] + step / 2).tolist()]
    site = structs.replace(
        site, points=tuple(map(lambda p, limit: structs.replace(p, limit=limit), site.points, limits))
    )
    values[2, loads:] += step
    engine = Engine.restore(dam.entries.items()) if modelled else Engine.create(site)

    def scan(number):
        now = int(times[number])
        outputs = [engine.step(Readings.of(range(values.shape[1]), [now] * values.shape[1], values[number]), now)]
        outputs.append(engine.tick(now + MINUTE))
        engine.changes()
        for output in outputs:
            output.forecasts.encoded()
        return [msgspec.json.encode(change) for output in outputs for change in output.alarms]

    scan(0)
    scan(1)
    engine.command(Configure(site=site.id, id="limits", config=site), int(times[1]))
    engine.changes()
    start = time.process_time()
    records = scan(2)
    return time.process_time() - start, len(records)
