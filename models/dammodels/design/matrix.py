"""The value of every term at given moments: the lags at the start of the day, moved on by the latest loads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Records
from dammodels.design.lags import SOIL, scaled, shaped, step_over_gap
from dammodels.design.normals import impute
from dammodels.design.soil import passing

ONE, TIME, LOG_TIME, SINE, COSINE, SINE2, COSINE2, CLOCKS = range(8)  # factors of time; the signals follow them
# A moment's conditions: some term is uncertain; a load is overdue; it has rained more than ever in the record.
UNCERTAIN, OVERDUE, RECORD_RAIN = 1, 2, 4
# An error under this share of a load's scale is not worth the time that it takes to follow.
NEGLIGIBLE = 0.01
# Saturated ground takes little more water, so only this share of the rain beyond the record counts.
EXCESS_RAIN = 0.3
# Few readings show what rare loads do. These shares of rare rain, and of a rarely fast move of the level, are added
# to the load's standard deviation.
RARE_RAIN_SD, FAST_LEVEL_SD = 0.4, 0.15


class Design(NamedTuple):
    terms: Floats  # (moments, terms)
    term_sd: Floats  # (moments, terms) each term's signed change if unread and rare loads were a deviation higher
    condition: NDArray[np.uint8]  # (moments,) bits: UNCERTAIN, OVERDUE, RECORD_RAIN
    level: Floats  # (moments,) scaled; 0 for a site with none


@compiled(error_model="numpy", inline="always")
def _respond(
    signal: np.void, is_rain: bool, lag: float, lag_sd: float, load: float, sd: float, elapsed: float
) -> tuple[float, float]:
    """A signal and its error when the share `elapsed` of the day has passed. Rain is the day's total so far."""
    target, rate = shaped(signal, load), signal["rate"]
    miss = signal["gain"] * (shaped(signal, load + sd) - target) if sd > 0 else 0.0
    if is_rain:
        return lag + rate * (target - elapsed * lag), lag_sd + rate * (miss - elapsed * lag_sd)
    share = 1.0 if rate == 1 else elapsed * rate
    return lag + share * (target - lag), lag_sd + share * (miss - lag_sd)


@compiled(error_model="numpy")
def fill(
    normals: Records,
    signals: Records,
    bounds: Indices,
    table: Records,
    calendar: Floats,
    start: int,
    history: NDArray[np.float32],
    reads: Floats,
    times: Floats,
    values: Floats,
    ages: Floats,
    terms: Floats,
    term_sd: Floats,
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
            load, sd = scaled(normal, values[m, column]), 0.0
            read_on, read, today = reads[row, column, 0], reads[row, column, 1], age <= time - day
            if (today and day - read_on > 1) or row < day - start:
                step_over_gap(
                    normal, signals, first, last, now, start, history, read_on, read, day, load if today else np.nan
                )
            else:
                for s in range(first, last):
                    now[0, s], now[1, s] = history[row, 0, s], history[row, 1, s]
            if age > 1:
                load, sd = impute(normal, time, age, load, np.inf, 0.0)
                condition |= OVERDUE * (age > 2 * normal["cadence"] + 1)
            if normal["is_level"]:
                level, fast = load, 0.0
                for s in range(first, last):
                    fast = max(fast, abs(load - now[0, s]) - signals[s]["rare"])
                sd += FAST_LEVEL_SD * fast
            passed = 1.0
            for s in range(first, last):
                if signals[s]["power"] == SOIL:
                    passed = passing(signals[s], now[0, s], load)
                    continue
                factor, error = _respond(
                    signals[s], normal["is_rain"] > 0, now[0, s], now[1, s], passed * load, passed * sd, elapsed
                )
                if normal["is_rain"]:
                    error += RARE_RAIN_SD * max(factor - signals[s]["rare"], 0.0)
                excess = factor - signals[s]["ceiling"]
                if excess > NEGLIGIBLE:
                    factor -= (1 - EXCESS_RAIN) * excess
                    condition |= RECORD_RAIN
                factors[0, CLOCKS + s], factors[1, CLOCKS + s] = factor, error
                condition |= UNCERTAIN * (abs(error) > NEGLIGIBLE)

        conditions[m], levels[m] = condition, level
        for k in range(len(table)):
            a, b = table[k]["first"], table[k]["second"]
            terms[m, k] = factors[0, a] * factors[0, b]
            term_sd[m, k] = factors[1, a] * factors[0, b] if condition & UNCERTAIN else 0.0
