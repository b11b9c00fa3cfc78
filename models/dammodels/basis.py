"""The terms that every point of a site is fitted on. Each is the product of two factors: clock or load signals."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dammodels.data import Floats, Indices, Loads, Moments
from dammodels.lags import ROUNDING, SIGNAL, Lags, cross, run, scaled, shaped
from dammodels.normals import guess

ONE, TIME, LOG_TIME, SINE, COSINE, SINE2, COSINE2, CLOCKS = range(8)  # factors; the signals follow them
TERM = np.dtype([("first", "i8"), ("second", "i8"), ("load", "i8"), ("part", "i8"), ("block", "i8")])
# A moment's row of doubts is not zero; a load is overdue; it has rained more than ever in the record.
DOUBTFUL, OLD, STORMY = 1, 2, 4
# Soaked ground takes little more: this share of the rain beyond the record counts, give or take as much again.
SOAKED = 0.3


class Part(IntEnum):
    HYDROSTATIC = 0
    THERMAL = 1
    RAIN = 2
    IRREVERSIBLE = 3


class Design(NamedTuple):
    terms: Floats  # (moments, terms)
    doubt: Floats  # (moments, terms) how far each term would move if the loads not read were a deviation off
    condition: NDArray[np.uint8]  # (moments,) bits: DOUBTFUL, OLD, STORMY
    level: Floats  # (moments,) scaled; 0 for a site with none


class Basis(NamedTuple):
    normals: NDArray[np.void]
    signals: NDArray[np.void]
    bounds: Indices  # load `l` has the signals `bounds[l]:bounds[l + 1]`
    terms: NDArray[np.void]  # sorted by load, with the clock's terms (load -1) first
    calendar: Floats  # the day on which time is zero, and the length of a year

    def lags(self, loads: Loads) -> Lags:
        lags = self._blank(loads.start, len(loads.daily))
        _settle(self.normals, self.signals, lags.signal[0])
        lags.read[0] = -np.inf, 0.0
        return self._filled(lags, loads.daily)

    def planned(self, lags: Lags, loads: Loads, today: int, times: Floats, plan: Floats | None) -> tuple[Lags, Moments]:
        """The lags and moments at `times`, given the loads before `today` and a plan with a row a day from then."""
        first = min(max(today, lags.start), lags.start + len(lags.signal) - 1)
        days = np.floor(times).astype(np.int64) - first
        daily = np.full((max(days.max(), 0) + 1, len(self.normals)), np.nan)
        if plan is not None and today >= first:
            daily[today - first :][: len(plan)] = plan[: len(daily) - (today - first)]
        ahead = self._blank(first, len(daily))
        ahead.signal[0], ahead.read[0] = lags.signal[first - lags.start], lags.read[first - lags.start]
        latest = self._filled(ahead, daily).read[days.clip(0) + 1]
        value = self.normals["centre"] + self.normals["scale"] * latest[:, :, 1]
        return ahead, Moments(times, value, (first + days)[:, None] - latest[:, :, 0])

    def design(self, lags: Lags, moments: Moments) -> Design:
        return Design(*_design(*self, *lags, *(np.ascontiguousarray(column, np.float64) for column in moments)))

    def level_slopes(self, *levels: float) -> Floats:
        """(levels, terms): how fast each hydrostatic term grows with a scaled level that has stood for long."""
        signal = self.signals[(self.terms["first"] - CLOCKS).clip(0)] if len(self.signals) else np.zeros(1, SIGNAL)
        level, power = np.array(levels)[:, None], signal["power"]
        bent = (level - signal["knot"]) / np.hypot(level - signal["knot"], ROUNDING)
        slopes = np.where(power == 0, bent, power * level ** (power - 1).clip(0))
        of_level = np.append(self.normals["is_level"], 0.0)[self.terms["load"]]
        return slopes * of_level * (self.terms["part"] == Part.HYDROSTATIC)

    def _blank(self, start: int, days: int) -> Lags:
        signal = np.empty((days + 1, 2, len(self.signals)), np.float32)
        return Lags(int(start), signal, np.empty((days + 1, len(self.normals), 2)))

    def _filled(self, lags: Lags, daily: Floats) -> Lags:
        daily = np.ascontiguousarray(daily, np.float64)
        run(self.normals, self.signals, self.bounds, lags.start, daily, lags.signal, lags.read)
        return lags


@njit(cache=True)
def _settle(normals: NDArray[np.void], signals: NDArray[np.void], now: NDArray[np.float32]) -> None:
    """Before the record starts, each load is taken to have stood at its mean, give or take its spread."""
    for s in range(len(signals)):
        normal = normals[signals[s]["load"]]
        now[0, s] = shaped(signals[s], normal["mean"])
        now[1, s] = signals[s]["gain"] * (shaped(signals[s], normal["mean"] + normal["spread"]) - now[0, s])


@njit(cache=True)
def _design(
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
) -> tuple[Floats, Floats, NDArray[np.uint8], Floats]:
    terms, doubts = np.empty((len(times), len(table))), np.empty((len(times), len(table)))
    condition, level = np.zeros(len(times), np.uint8), np.zeros(len(times))
    now, factor, error = np.empty((2, len(signals))), np.ones(CLOCKS + len(signals)), np.zeros(CLOCKS + len(signals))
    for m in range(len(times)):
        time = times[m]
        years = (time - calendar[0]) / calendar[1]
        sine, cosine = np.sin(2 * np.pi * time / calendar[1]), np.cos(2 * np.pi * time / calendar[1])
        factor[TIME], factor[LOG_TIME] = years, np.log(max(years, 1 / calendar[1]))
        factor[SINE], factor[COSINE] = sine, cosine
        factor[SINE2], factor[COSINE2] = 2 * sine * cosine, cosine**2 - sine**2

        day = max(int(np.floor(time)), start)
        row = min(day - start, len(history) - 1)
        for l in range(len(normals)):  # noqa: E741
            normal, first, last = normals[l], bounds[l], bounds[l + 1]
            if first == last:
                continue
            age = ages[m, l] if np.isfinite(values[m, l]) else np.inf
            load, doubt = scaled(normal, values[m, l]), 0.0
            read_on, read = reads[row, l, 0], reads[row, l, 1]
            fresh = age <= time - day
            if (fresh and day - read_on > 1) or row < day - start:
                cross(normal, signals, first, last, now, start, history, read_on, read, day, load if fresh else np.nan)
            else:
                for s in range(first, last):
                    now[0, s], now[1, s] = history[row, 0, s], history[row, 1, s]
            if age > 1:
                load, doubt = guess(normal, time, age, load, np.inf, 0.0)
                condition[m] |= OLD * (age > 2 * normal["cadence"] + 1)
            if normal["is_level"]:
                level[m] = load
            elapsed = min(max(time - day, 0.0), 1.0)
            for s in range(first, last):
                signal = signals[s]
                target = shaped(signal, load)
                miss = signal["gain"] * (shaped(signal, load + doubt) - target) if doubt > 0 else 0.0
                if normal["is_rain"]:
                    factor[CLOCKS + s] = now[0, s] + signal["rate"] * (target - elapsed * now[0, s])
                    error[CLOCKS + s] = now[1, s] + signal["rate"] * (miss - elapsed * now[1, s])
                    excess = factor[CLOCKS + s] - 1.001 * signal["ceiling"]
                    if excess > 0:
                        factor[CLOCKS + s] -= (1 - SOAKED) * excess
                        error[CLOCKS + s] += SOAKED * excess + 0.2 * min(excess, signal["ceiling"])
                        condition[m] |= STORMY
                else:
                    share = 1.0 if signal["rate"] == 1 else elapsed * signal["rate"]
                    factor[CLOCKS + s] = now[0, s] + share * (target - now[0, s])
                    error[CLOCKS + s] = now[1, s] + share * (miss - now[1, s])
                condition[m] |= DOUBTFUL * (abs(error[CLOCKS + s]) > 0.01)

        for k in range(len(table)):
            a, b = table[k]["first"], table[k]["second"]
            terms[m, k] = factor[a] * factor[b]
            doubts[m, k] = error[a] * factor[b] if condition[m] & DOUBTFUL else 0.0
    return terms, doubts, condition, level
