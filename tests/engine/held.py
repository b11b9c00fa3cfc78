"""All that the windows hold of a channel, in the form that release 0.1.0's `Engine.record` gave."""

import numpy as np

from damstream.clock import DAY
from damstream.engine.rings import UNFOLDED

RECORD = np.dtype([("time", "i8"), ("value", "f8"), ("expected", "f8"), ("sd", "f8"), ("flags", "u2")])


def held_by(engine, channel):
    loads = engine.site.loads
    return held_in(engine._windows, channel, summed=channel < len(loads) and loads[channel].role == "rainfall")


def held_in(windows, channel, summed=False):
    """Raw readings as far back as they fill whole days, and summaries before."""
    raw, (summaries, times) = windows.raw(channel), windows.days(channel)
    if summed:
        summaries["value"] *= np.maximum(summaries["used"], 1)
    if len(raw) < windows.heads[channel]["count"] and raw["time"][0] // DAY < raw["time"][-1] // DAY:
        raw = raw[raw["time"] // DAY > raw["time"][0] // DAY]
    before = times // DAY < (raw["time"][0] // DAY if len(raw) else np.inf)
    return np.concatenate([_as_issued(summaries[before], times[before]), _as_issued(raw, raw["time"])])


def _as_issued(cells, times):
    record = np.zeros(len(cells), RECORD)
    record["time"], record["value"], record["sd"] = times, cells["value"], cells["sd"]
    record["expected"], record["flags"] = cells["value"] - cells["residual"], cells["flags"] & (UNFOLDED - 1)
    return record
