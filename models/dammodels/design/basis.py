"""The terms that every point of a site is fitted on.

A term is the product of two factors. A factor is a function of time alone, or a signal: a load, shaped and lagged.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices, Loads, Moments, Records
from dammodels.design.lags import ROUNDING, Lags, carried_from, initialise, look_ahead, run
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
        return GrowingLags(self, loads.start, loads.start + len(loads.daily)).extend(loads.daily)

    def planned(self, lags: Lags, today: int, times: Floats, plan: Floats | None) -> tuple[Lags, Moments]:
        """The lags and moments at `times`, given the loads before `today` and a plan with a row a day from then."""
        plan = np.empty((0, len(self.normals))) if plan is None else np.ascontiguousarray(plan, np.float64)
        start, signal, read, value, age = look_ahead(self.normals, self.signals, self.bounds, *lags, today, times, plan)
        return Lags(start, signal, read), Moments(times, value, age)

    def design(self, lags: Lags, moments: Moments) -> Design:
        count, width = len(moments.time), len(self.terms)
        design = Design(np.empty((count, width)), np.empty((count, width)), np.empty(count, np.uint8), np.empty(count))
        time, value, age = [np.ascontiguousarray(column, np.float64) for column in moments]
        fill(*self, *lags, time, value, age, design.terms, design.term_sd, design.condition, design.level)
        return design

    def level_slopes(self, levels: Floats) -> Floats:
        """(..., terms): how fast each hydrostatic term grows with the scaled level, once its lags have caught up."""
        signal = self.signals[(self.terms["first"] - CLOCKS).clip(0)]
        level, power = levels[..., None], signal["power"]
        bent = (level - signal["knot"]) / np.hypot(level - signal["knot"], ROUNDING)
        slopes = np.where(power == 0, bent, power * level ** (power - 1).clip(0))
        of_level = np.append(self.normals["is_level"], 0.0)[self.terms["load"]]
        return slopes * of_level * (self.terms["component"] == Component.HYDROSTATIC)

    def rescaled_level(self, level: Floats, other: "Basis") -> Floats:
        """A level that is scaled as in the `other` basis of the same loads, on the scale of this one."""
        if not self.has_level:
            return level
        own, theirs = (basis.normals[basis.normals["is_level"].argmax()] for basis in (self, other))
        return (theirs["centre"] + theirs["scale"] * level - own["centre"]) / own["scale"]


class GrowingLags:
    """`lags` from the day `start` to `day`, which can be moved on as far as `end`.

    However the days are cut up, the result is the same to the bit.
    """

    def __init__(self, basis: Basis, start: int, end: int) -> None:
        self._basis, self.day, self.end = basis, int(start), end
        self._signal = np.empty((end - start + 1, 2, len(basis.signals)), np.float32)
        self._read = np.empty((end - start + 1, len(basis.normals), 2))
        initialise(basis.normals, basis.signals, self._signal[0])
        self._read[0] = -np.inf, 0.0
        self._carried = carried_from(self._signal, len(basis.normals))
        self.lags = Lags(self.day, self._signal[:1], self._read[:1])

    def extend(self, daily: Floats) -> Lags:
        """Take in the loads of `day` and of the days after it."""
        if self.day + len(daily) > self.end:
            raise ValueError(f"the lags end on day {self.end}, before day {self.day + len(daily)}")
        basis, start, signal, read = self._basis, self.lags.start, self._signal, self._read
        daily = np.ascontiguousarray(daily, np.float64)
        run(basis.normals, basis.signals, basis.bounds, start, signal, read, self._carried, self.day - start, daily)
        self.day += len(daily)
        self.lags = Lags(start, signal[: self.day - start + 1], read[: self.day - start + 1])
        return self.lags
