"""The terms that every point of a site is fitted on.

A term is the product of two factors. A factor is a function of time alone, or a signal: a load, shaped and lagged.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices, Loads, Moments, Records
from dammodels.design.lags import ROUNDING, Lags, initialise, run
from dammodels.design.matrix import CLOCKS, Design, fill

# `first` and `second` number factors as in `matrix`. The term belongs to the load of the first, or to -1.
TERM = np.dtype([("first", "i8"), ("second", "i8"), ("load", "i8"), ("component", "i8"), ("block", "i8")])


class Component(IntEnum):
    """The parts that an expected value is split into."""

    HYDROSTATIC = 0
    THERMAL = 1
    RAIN = 2
    IRREVERSIBLE = 3


class Basis(NamedTuple):
    """Model versions store each field under its name."""

    normals: Records  # (loads,) of `normals.NORMAL`
    signals: Records  # (signals,) of `lags.SIGNAL`
    bounds: Indices  # load `l` has the signals `bounds[l]:bounds[l + 1]`
    terms: Records  # sorted by load, with those of time alone (load -1) first
    calendar: Floats  # the day on which time is zero, and the length of a year

    @property
    def has_level(self) -> bool:
        return bool(self.normals["is_level"][self.signals["load"]].any())

    def lags(self, loads: Loads) -> Lags:
        lags = self._blank(loads.start, len(loads.daily))
        initialise(self.normals, self.signals, lags.signal[0])
        lags.read[0] = -np.inf, 0.0
        return self._filled(lags, loads.daily)

    def planned(self, lags: Lags, today: int, times: Floats, plan: Floats | None) -> tuple[Lags, Moments]:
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
        count, width = len(moments.time), len(self.terms)
        design = Design(np.empty((count, width)), np.empty((count, width)), np.empty(count, np.uint8), np.empty(count))
        time, value, age = (np.ascontiguousarray(column, np.float64) for column in moments)
        fill(*self, *lags, time, value, age, design.terms, design.term_sd, design.condition, design.level)
        return design

    def level_slopes(self, *levels: float) -> Floats:
        """(levels, terms): how fast each hydrostatic term grows with the scaled level, once its lags have caught up."""
        signal = self.signals[(self.terms["first"] - CLOCKS).clip(0)]
        level, power = np.array(levels)[:, None], signal["power"]
        bent = (level - signal["knot"]) / np.hypot(level - signal["knot"], ROUNDING)
        slopes = np.where(power == 0, bent, power * level ** (power - 1).clip(0))
        of_level = np.append(self.normals["is_level"], 0.0)[self.terms["load"]]
        return slopes * of_level * (self.terms["component"] == Component.HYDROSTATIC)

    def _blank(self, start: int, days: int) -> Lags:
        signal = np.empty((days + 1, 2, len(self.signals)), np.float32)
        return Lags(int(start), signal, np.empty((days + 1, len(self.normals), 2)))

    def _filled(self, lags: Lags, daily: Floats) -> Lags:
        daily = np.ascontiguousarray(daily, np.float64)
        run(self.normals, self.signals, self.bounds, lags.start, daily, lags.signal, lags.read)
        return lags
