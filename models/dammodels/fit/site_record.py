"""A site's readings and loads, laid out for fitting."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices, Loads, Moments, Panel
from dammodels.design.basis import Basis
from dammodels.design.normals import SPIKE
from dammodels.fit.record import FEWEST_ROWS, Record, resolution_of
from dammodels.fit.regression import Series

# After a break, or on a new point, the baseline starts from at least this much.
BASELINE_DAYS, BASELINE_ROWS = 60, 5


class Facts(NamedTuple):
    """What is known of each point besides its readings."""

    quantity: Sequence[str]
    region: Indices  # points are pooled within a region and a quantity; -1 is not yet known
    resolution: Floats  # NaN: find it from the readings
    swing: Floats  # the standard deviation of readings about their day's mean
    breaks: Sequence[Floats]  # times of accepted changes and re-zeroings: the offset is free from each
    baseline_until: Floats  # the baseline uses only the rows up to this time

    @classmethod
    def plain(cls, quantity: Sequence[str], region: Indices) -> "Facts":
        """For points with no breaks and no need of a baseline."""
        zeros = np.zeros(len(quantity))
        return cls(quantity, region, zeros + np.nan, zeros, [np.empty(0)] * len(quantity), zeros + np.inf)


class SiteRecord:
    def __init__(self, basis: Basis, loads: Loads, daily: Panel, recent: Panel, facts: Facts) -> None:
        self.basis, self.loads, self.facts, self._recent = basis, loads, facts, recent
        self._lags = basis.lags(loads)
        self.design = basis.design(self._lags, daily.moments)
        self.daily = daily.where(_sound(basis, daily.moments)[daily.moment])

    def groups(self) -> list[list[int]]:
        """The points that have enough readings, by region and quantity."""
        groups = defaultdict(list)
        for point in np.flatnonzero(np.diff(self.daily.start) >= FEWEST_ROWS).tolist():
            region = self.facts.region[point]
            groups[(region, self.facts.quantity[point]) if region >= 0 else point].append(point)
        return list(groups.values())

    def record(self, point: int) -> Record:
        rows, resolution = _rows(self.daily, point), self.facts.resolution[point]
        value, raw = self.daily.value[rows], self._recent.value[_rows(self._recent, point)]
        if np.isnan(resolution):
            resolution = resolution_of(raw if len(raw) else value)
        times, breaks = self.daily.moments.time, self.facts.breaks[point]
        return Record.of(self.design, times, self.daily.moment[rows], value, breaks, resolution)

    def baseline_rows(self, point: int, daily: Series) -> int:
        first = daily.regime.searchsorted(daily.regime[-1])
        until = max(self.facts.baseline_until[point], daily.time[first] + BASELINE_DAYS)
        return int(max(daily.time.searchsorted(until, "right"), first + BASELINE_ROWS))

    def recent(self, point: int) -> tuple[Moments, Floats]:
        """The point's latest readings since its last break, as they were read."""
        rows = _rows(self._recent, point)
        moment, value = self._recent.moment[rows], self._recent.value[rows]
        since = self._recent.moments.time[moment] >= max(self.facts.breaks[point], default=-np.inf)
        return Moments(*(column[moment[since]] for column in self._recent.moments)), value[since]

    def terms(self, moments: Moments) -> Floats:
        return self.basis.design(self._lags, moments).terms


def _rows(panel: Panel, point: int) -> slice:
    return slice(panel.start[point], panel.start[point + 1])


def _sound(basis: Basis, moments: Moments) -> NDArray[np.bool_]:
    """The moments at which no load was grossly wrong. The others would have all the leverage in a fit."""
    normals = basis.normals
    load = (moments.value - normals["centre"]) / normals["scale"]
    # The range is that of daily means, which a temperature leaves far behind in the course of a day.
    slack = np.where(normals["is_level"], SPIKE / 2, 4 * SPIKE)
    wrong = (load < normals["low"] - slack) | (load > normals["high"] + slack)
    return ~(wrong & (normals["is_rain"] == 0) & (np.diff(basis.bounds) > 0)).any(axis=1)
