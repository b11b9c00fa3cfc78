"""The value of every term at given moments: the lags at the start of the day, moved on by the latest loads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from dammodels.design.lags import cross, scaled, shaped
from dammodels.design.normals import guess

ONE, TIME, LOG_TIME, SINE, COSINE, SINE2, COSINE2, CLOCKS = range(8)  # factors; the signals follow them
# A moment's row of doubts is not zero; a load is overdue; it has rained more than ever in the record.
DOUBTFUL, OLD, STORMY = 1, 2, 4
# A doubt under this share of a load's scale is not worth the time that it takes to follow.
NEGLIGIBLE = 0.01
# Soaked ground takes little more: this share of the rain beyond the record counts.
SOAKED = 0.3
# Few readings show what rare loads do. These shares of rare rain, and of a rare move of the level, are in doubt.
RAIN_DOUBT, RUSH_DOUBT = 0.4, 0.15


class Design(NamedTuple):
    terms: Floats  # (moments, terms)
    doubt: Floats  # (moments, terms) how far each term would move if unread and rare loads were a deviation off
    condition: NDArray[np.uint8]  # (moments,) bits: DOUBTFUL, OLD, STORMY
    level: Floats  # (moments,) scaled; 0 for a site with none


@compiled(error_model="numpy", inline="always")
def _respond(
    signal: np.void, is_rain: bool, lag: float, lag_doubt: float, load: float, doubt: float, elapsed: float
) -> tuple[float, float]:
    """A signal and its doubt, a share of the way through the day. Rain is the day's total so far, and not a rate."""
    target, rate = shaped(signal, load), signal["rate"]
    miss = signal["gain"] * (shaped(signal, load + doubt) - target) if doubt > 0 else 0.0
    if is_rain:
        return lag + rate * (target - elapsed * lag), lag_doubt + rate * (miss - elapsed * lag_doubt)
    share = 1.0 if rate == 1 else elapsed * rate
    return lag + share * (target - lag), lag_doubt + share * (miss - lag_doubt)


@compiled(error_model="numpy")
def fill(
    normals: NDArray[np.void],
    signals: NDArray[np.void],
    bounds: Indices,
    table: NDArray[np.void],
    calendar: Floats,
    start: int,
    history: NDArray[np.float32],
    reads: Floats,
    times: Floats,
    values: Floats,
    ages: Floats,
    terms: Floats,
    doubts: Floats,
    conditions: NDArray[np.uint8],
    levels: Floats,
) -> None:
    """The arguments are the fields of a `Basis`, of `Lags`, of `Moments`, and of the `Design` to fill."""
    now, factors = np.empty((2, len(signals))), np.empty((2, CLOCKS + len(signals)))
    origin, year = calendar[0], calendar[1]
    for m in range(len(times)):
        time, condition, level = times[m], 0, 0.0
        sine, cosine = np.sin(2 * np.pi * time / year), np.cos(2 * np.pi * time / year)
        years, log_years = (time - origin) / year, np.log(max(time - origin, 1.0) / year)
        for clock, factor in enumerate((1.0, years, log_years, sine, cosine, 2 * sine * cosine, cosine**2 - sine**2)):
            factors[0, clock], factors[1, clock] = factor, 0.0

        day = max(int(np.floor(time)), start)
        row, elapsed = min(day - start, len(history) - 1), max(time - day, 0.0)
        for column in range(len(normals)):
            normal, first, last = normals[column], bounds[column], bounds[column + 1]
            if first == last:
                continue
            age = ages[m, column] if np.isfinite(values[m, column]) else np.inf
            load, doubt = scaled(normal, values[m, column]), 0.0
            read_on, read, today = reads[row, column, 0], reads[row, column, 1], age <= time - day
            if (today and day - read_on > 1) or row < day - start:
                cross(normal, signals, first, last, now, start, history, read_on, read, day, load if today else np.nan)
            else:
                for s in range(first, last):
                    now[0, s], now[1, s] = history[row, 0, s], history[row, 1, s]
            if age > 1:
                load, doubt = guess(normal, time, age, load, np.inf, 0.0)
                condition |= OLD * (age > 2 * normal["cadence"] + 1)
            if normal["is_level"]:
                level, rush = load, 0.0
                for s in range(first, last):
                    rush = max(rush, abs(load - now[0, s]) - signals[s]["rare"])
                doubt += RUSH_DOUBT * rush
            for s in range(first, last):
                factor, error = _respond(signals[s], normal["is_rain"] > 0, now[0, s], now[1, s], load, doubt, elapsed)
                if normal["is_rain"]:
                    error += RAIN_DOUBT * max(factor - signals[s]["rare"], 0.0)
                excess = factor - signals[s]["ceiling"]
                if excess > NEGLIGIBLE:
                    factor -= (1 - SOAKED) * excess
                    condition |= STORMY
                factors[0, CLOCKS + s], factors[1, CLOCKS + s] = factor, error
                condition |= DOUBTFUL * (abs(error) > NEGLIGIBLE)

        conditions[m], levels[m] = condition, level
        for k in range(len(table)):
            a, b = table[k]["first"], table[k]["second"]
            terms[m, k] = factors[0, a] * factors[0, b]
            doubts[m, k] = factors[1, a] * factors[0, b] if condition & DOUBTFUL else 0.0
