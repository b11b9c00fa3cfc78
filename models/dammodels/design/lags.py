"""Delayed responses to the loads: exponential lags, stepped day by day.

    signal(day + 1) = signal(day) + rate · (shaped(load) - signal(day)),    rate = 1 - exp(-1 / lag in days)

Beside each signal runs its error: how far it would be off if every filled-in load were off by its standard deviation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Records
from dammodels.design.normals import IMPLAUSIBLE, impute, is_spike
from dammodels.design.soil import USUAL_WETNESS, passing, wetness_after

# A signal is one load, bent or raised to a power, then lagged. Signals are sorted by load.
SIGNAL = np.dtype(
    [
        ("load", "i8"),
        ("power", "i8"),  # 1 to 4; 0: bent at the knot; or SOIL or RECHARGE
        ("knot", "f8"),
        ("rate", "f8"),  # the share of the way to the load that it goes in a day; 1 for no lag
        ("gain", "f8"),  # a long lag averages the weather's errors out: the share of them that is left
        ("ceiling", "f8"),  # for rain, the most that the signal reached in the record
        ("rare", "f8"),  # the 98% quantile in the record: of a rain signal, or of |level - this lag of it|
    ]
)
# A SOIL signal is the soil's wetness, and is no term. Its `rate` is that of drying, its `knot` is the warmest day of
# the year or NaN, and its `gain` is the wetness that a unit of rain adds. Its RECHARGE signals come next.
SOIL, RECHARGE = -1, -2
# How far a bend is rounded, in the load's scales. Beyond that it is straight, so it cannot run away in a flood.
ROUNDING = 0.35


class Lags(NamedTuple):
    """The signals at the start of each day, given the days before it and nothing later."""

    start: int  # the day of row 0
    signal: NDArray[np.float32]  # (days + 1, 2, signals): the value and its error
    read: Floats  # (days + 1, loads, 2): the last day on which the load was read (or -inf), and its scaled value


@compiled(inline="always")
def shaped(signal: np.void, load: float) -> float:
    """The scaled load to the signal's power, or else bent: √((load - knot)² + ROUNDING²)."""
    if signal["power"] == 1 or signal["power"] == RECHARGE:
        return load
    if signal["power"] == 0:
        return np.sqrt((load - signal["knot"]) ** 2 + ROUNDING**2)
    return load**2 * (1.0 if signal["power"] == 2 else load if signal["power"] == 3 else load**2)


@compiled(inline="always")
def scaled(normal: np.void, value: float) -> float:
    """(value - centre) / scale. Rain is also capped."""
    load = (value - normal["centre"]) / normal["scale"]
    return min(max(load, 0.0), normal["high"]) if normal["is_rain"] else load


@compiled(inline="always")
def _step(signals: Records, first: int, last: int, now: Floats, day: int, load: float, sd: float) -> None:
    """Move one load's signals on by a day. `now` is (2, signals), as a row of `Lags.signal`."""
    passed = 1.0
    for s in range(first, last):
        signal = signals[s]
        if signal["power"] == SOIL:
            passed = passing(signal, now[0, s], load)
            now[0, s] = wetness_after(signal, now[0, s], (1 - passed) * load, day)
            continue
        target = shaped(signal, load)
        now[0, s] += signal["rate"] * (passed * target - now[0, s])
        if sd > 0:
            now[1, s] += signal["rate"] * (passed * signal["gain"] * (shaped(signal, load + sd) - target) - now[1, s])
        elif now[1, s] != 0:
            now[1, s] = (1 - signal["rate"]) * now[1, s] if abs(now[1, s]) > 1e-4 else 0.0


@compiled()
def step_over_gap(
    normal: np.void,
    signals: Records,
    first: int,
    last: int,
    now: Floats,
    start: int,
    history: NDArray[np.float32],
    read_on: float,
    read: float,
    day: int,
    load: float,
) -> None:
    """Set `now` to the signals at the start of `day`, across the gap since `read_on`. `load` is that day's, or NaN."""
    row = len(history) - 1 if np.isnan(load) else int(max(read_on + 1 - start, 0.0))
    for s in range(first, last):
        now[0, s], now[1, s] = history[row, 0, s], history[row, 1, s]
    for between in range(start + row, day):
        until = np.inf if np.isnan(load) else day - between
        filled, sd = impute(normal, float(between), between - read_on, read, until, load)
        _step(signals, first, last, now, between, filled, sd)


@compiled()
def initialise(normals: Records, signals: Records, now: NDArray[np.float32]) -> None:
    """Before the record starts, each load is taken to have stood at its mean, give or take its spread."""
    for s in range(len(signals)):
        normal = normals[signals[s]["load"]]
        now[0, s] = shaped(signals[s], normal["mean"])
        now[1, s] = signals[s]["gain"] * (shaped(signals[s], normal["mean"] + normal["spread"]) - now[0, s])
        if signals[s]["power"] == SOIL:
            now[0, s], now[1, s] = USUAL_WETNESS, 0.0
        elif signals[s]["power"] == RECHARGE:
            now[0, s] *= passing(signals[s], USUAL_WETNESS, 0.0)


@compiled()
def carried_from(history: NDArray[np.float32], loads: int) -> tuple[Floats, Floats]:
    """What `run` carries from day to day, as it is at row 0: the signals unrounded, and each load's reading but one."""
    earlier = np.empty((loads, 2))
    for column in range(loads):
        earlier[column, 0], earlier[column, 1] = -np.inf, np.nan
    return history[0].astype(np.float64), earlier


@compiled()
def run(
    normals: Records,
    signals: Records,
    bounds: Indices,
    start: int,
    history: NDArray[np.float32],
    reads: Floats,
    carried: tuple[Floats, Floats],
    done: int,
    daily: Floats,
) -> None:
    """Fill `history` and `reads` (see `Lags`) on from their row `done`, which is the day of `daily[0]`."""
    now, earlier_reads = carried
    for column in range(len(normals)):
        normal, first, last = normals[column], bounds[column], bounds[column + 1]
        read_on, read = reads[done, column, 0], reads[done, column, 1]
        earlier_on, earlier = earlier_reads[column, 0], earlier_reads[column, 1]
        for row in range(done, done + len(daily)):
            day, value = start + row, daily[row - done, column]
            load, sd = scaled(normal, value), 0.0
            if np.isnan(value) or abs(load) > IMPLAUSIBLE:
                load, sd = impute(normal, float(day), day - read_on, read, np.inf, 0.0)
            else:
                if not normal["is_rain"] and is_spike(earlier, read, load):
                    read_on, read = earlier_on, earlier
                if day - read_on > 1:
                    step_over_gap(normal, signals, first, last, now, start, history, read_on, read, day, load)
                earlier_on, earlier, read_on, read = read_on, read if read_on > -np.inf else np.nan, day, load
            _step(signals, first, last, now, day, load, sd)
            for s in range(first, last):
                history[row + 1, 0, s], history[row + 1, 1, s] = now[0, s], now[1, s]
            reads[row + 1, column, 0], reads[row + 1, column, 1] = read_on, read
        earlier_reads[column, 0], earlier_reads[column, 1] = earlier_on, earlier


@compiled()
def look_ahead(
    normals: Records,
    signals: Records,
    bounds: Indices,
    start: int,
    history: NDArray[np.float32],
    reads: Floats,
    today: int,
    times: Floats,
    plan: Floats,
) -> tuple[int, NDArray[np.float32], Floats, Floats, Floats]:
    """The fields of `Basis.planned`'s lags, and its moments' values and ages."""
    first, loads = min(max(today, start), start + len(history) - 1), len(normals)
    daily = np.full((max(int(np.floor(times.max())) - first, 0) + 1, loads), np.nan)
    ahead, ahead_reads = np.empty((len(daily) + 1, 2, len(signals)), np.float32), np.empty((len(daily) + 1, loads, 2))
    for s in range(len(signals)):
        ahead[0, 0, s], ahead[0, 1, s] = history[first - start, 0, s], history[first - start, 1, s]
    for column in range(loads):
        for field in range(2):
            ahead_reads[0, column, field] = reads[first - start, column, field]
        for row in range(min(len(plan), first + len(daily) - today) if today >= first else 0):
            daily[today - first + row, column] = plan[row, column]
    run(normals, signals, bounds, first, ahead, ahead_reads, carried_from(ahead, loads), 0, daily)
    value, age = np.empty((len(times), loads)), np.empty((len(times), loads))
    for m in range(len(times)):
        day = int(np.floor(times[m]))
        for column in range(loads):
            latest, normal = ahead_reads[max(day - first, 0) + 1, column], normals[column]
            value[m, column], age[m, column] = normal["centre"] + normal["scale"] * latest[1], day - latest[0]
    return first, ahead, ahead_reads, value, age
