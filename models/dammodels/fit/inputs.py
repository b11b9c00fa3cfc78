"""A site's readings and loads, laid out as one regression for each point."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices, Loads, Mask, Moments, Panel
from dammodels.design.basis import Basis
from dammodels.design.matrix import OVERDUE, UNCERTAIN, Design
from dammodels.design.normals import SPIKE

# A point gets a model once it has readings on this many days.
FEWEST_ROWS = 5
# A row is left out if a load that was not read may have moved it by this share of the point's spread.
MOST_LOAD_SD = 0.1
# After a break, or on a new point, the baseline is fitted on at least this much.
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


class Observations(NamedTuple):
    """The rows of one point's regression. The response has a spread of about 1."""

    time: Floats  # (rows,) in days
    columns: Floats  # (rows, terms + 1): the terms, then the response
    regime: Indices  # (rows,) how many breaks came before the row
    load_sd: Floats  # (rows,) how far loads that were not read may have moved the response
    floor: float  # the variance of the response's rounding

    def take(self, rows: slice | Mask) -> "Observations":
        return Observations(self.time[rows], self.columns[rows], self.regime[rows], self.load_sd[rows], self.floor)

    def residual(self, coefficients: Floats) -> Floats:
        return self.columns[:, -1] - self.columns[:, :-1] @ coefficients


class PointData(NamedTuple):
    """The response is (value - centre) / scale. Each regime, or stretch between breaks, has a centre of its own."""

    daily: Observations
    moment: Indices  # of each daily row, in the site's design
    centres: Floats  # (regimes,) medians, in the point's unit
    scale: float  # the point's spread: a standard deviation from the 10% and 90% quantiles
    resolution: float
    unseen_break: bool  # nothing has been read since the latest break

    @classmethod
    def of(
        cls, design: Design, times: Floats, moment: Indices, value: Floats, breaks: Floats, resolution: float
    ) -> "PointData":
        time = times[moment]
        regime = np.searchsorted(np.sort(breaks), time, "right")
        centres = np.zeros(regime[-1] + 1)
        for rows in np.split(np.arange(len(value)), np.flatnonzero(np.diff(regime)) + 1):
            centres[regime[rows[0]]] = np.sort(value[rows])[len(rows) // 2]
        response = value - centres[regime]
        ordered, tail = np.sort(response), len(value) // 10
        scale = max((ordered[-1 - tail] - ordered[tail]) / 2.56, resolution)
        # Only a gross error is a million spreads off, and its square must not swamp the sums.
        columns = np.column_stack([design.terms[moment], np.clip(response / scale, -1e6, 1e6)])
        daily = Observations(time, columns, regime, np.zeros(len(time)), (resolution / scale) ** 2 / 12 + 1e-10)
        return cls(daily, moment, centres, scale, resolution, len(breaks) > regime[-1])

    @property
    def centre(self) -> float:
        return self.centres[-1]

    def with_load_sd(self, design: Design, coefficients: Floats) -> "PointData":
        """With the uncertainty that unread and rare loads give each row, worked out from rough coefficients."""
        load_sd, rows = np.zeros(len(self.moment)), design.condition[self.moment] & UNCERTAIN > 0
        load_sd[rows] = np.abs(design.term_sd[self.moment[rows]] @ coefficients)
        daily = self.daily._replace(load_sd=load_sd)
        # While a load that matters is not being read, its changes would be taken for the point's own.
        keep = (design.condition[self.moment] & OVERDUE == 0) | (load_sd < MOST_LOAD_SD)
        if keep.all() or keep.mean() < 0.5 or daily.regime[keep][-1] != daily.regime[-1] or keep.sum() < FEWEST_ROWS:
            return self._replace(daily=daily)
        return self._replace(daily=daily.take(keep), moment=self.moment[keep])


class SiteData:
    """The design that all points share, and each point's data on demand."""

    def __init__(self, basis: Basis, loads: Loads, daily: Panel, recent: Panel, facts: Facts) -> None:
        self.basis, self.loads, self.facts, self._recent = basis, loads, facts, recent
        self._lags = basis.lags(loads)
        self.design = basis.design(self._lags, daily.moments)
        self.daily = daily.where(_plausible(basis, daily.moments)[daily.moment])

    def groups(self) -> list[list[int]]:
        """The points that have enough readings, by region and quantity."""
        groups = defaultdict(list)
        for point in np.flatnonzero(np.diff(self.daily.start) >= FEWEST_ROWS).tolist():
            region = self.facts.region[point]
            groups[(region, self.facts.quantity[point]) if region >= 0 else point].append(point)
        return list(groups.values())

    def point(self, point: int) -> PointData:
        rows, resolution = self.daily.rows(point), self.facts.resolution[point]
        value, raw = self.daily.value[rows], self._recent.value[self._recent.rows(point)]
        if np.isnan(resolution):
            resolution = _resolution_of(raw if len(raw) else value)
        times, breaks = self.daily.moments.time, self.facts.breaks[point]
        return PointData.of(self.design, times, self.daily.moment[rows], value, breaks, resolution)

    def baseline_rows(self, point: int, daily: Observations) -> int:
        """How many of the point's first rows its baseline is fitted on."""
        first = daily.regime.searchsorted(daily.regime[-1])
        until = max(self.facts.baseline_until[point], daily.time[first] + BASELINE_DAYS)
        return int(max(daily.time.searchsorted(until, "right"), first + BASELINE_ROWS))

    def recent(self, point: int) -> tuple[Moments, Floats]:
        """The point's latest readings since its last break, as they were read."""
        rows = self._recent.rows(point)
        moment, value = self._recent.moment[rows], self._recent.value[rows]
        since = self._recent.moments.time[moment] >= max(self.facts.breaks[point], default=-np.inf)
        return Moments(*(column[moment[since]] for column in self._recent.moments)), value[since]

    def terms(self, moments: Moments) -> Floats:
        return self.basis.design(self._lags, moments).terms


def _plausible(basis: Basis, moments: Moments) -> Mask:
    """The moments at which no load was grossly wrong. The others would have all the leverage in a fit."""
    normals = basis.normals
    load = (moments.value - normals["centre"]) / normals["scale"]
    # The range is that of daily means, and a temperature goes far beyond those in the course of a day.
    slack = np.where(normals["is_level"], SPIKE / 2, 4 * SPIKE)
    wrong = (load < normals["low"] - slack) | (load > normals["high"] + slack)
    return ~(wrong & (normals["is_rain"] == 0) & (np.diff(basis.bounds) > 0)).any(axis=1)


def _resolution_of(value: Floats) -> float:
    """The step that the readings come in: the least one if it recurs, or else their last decimal place."""
    steps = np.abs(np.diff(value))
    steps = steps[steps > 1e-9 * np.abs(value).max()]
    if len(steps) and np.count_nonzero(steps < 1.01 * steps.min()) >= 3:
        return float(steps.min())
    # Whole numbers may be chance, as when a dry weir reads 0, so two places are assumed at the least.
    places = 10.0 ** np.arange(2, 10)
    scaled = value[-20:, None] * places
    exact = np.abs(scaled - scaled.round()).max(axis=0) < 1e-4
    return float(1 / places[exact.argmax() if exact.any() else -1])
