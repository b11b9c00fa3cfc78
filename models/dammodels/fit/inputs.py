"""A site's readings and loads, laid out as one regression for each point."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Loads, Mask, Moments, Panel
from dammodels.design.basis import Basis
from dammodels.design.matrix import OVERDUE, Design
from dammodels.design.normals import SPIKE

# A point gets a model once it has readings on this many days.
FEWEST_ROWS = 5
# A row is left out if a load that was not read may have moved it by this share of the point's spread.
MOST_LOAD_SD = 0.1
# After a break, or on a new point, the baseline is fitted on at least this much.
BASELINE_DAYS, BASELINE_ROWS = 60, 5
# Of a response, however fine its resolution.
LEAST_VARIANCE = 1e-10


class Facts(NamedTuple):
    """What is known of each point besides its readings."""

    quantity: Sequence[str]
    region: Indices  # points are pooled within a region and a quantity; -1 is not yet known
    resolution: Floats  # NaN: find it from the readings
    swing: Floats  # the standard deviation of readings about their day's mean
    breaks: Sequence[Floats]  # times of accepted changes and re-zeroings: the offset is free from each
    baseline_until: Floats  # the baseline uses only the rows up to this time
    drifted: Mask  # a drift has been accepted as normal, so the point is not expected to go back

    @classmethod
    def plain(cls, quantity: Sequence[str], region: Indices) -> "Facts":
        """For points with no breaks and no need of a baseline."""
        zeros = np.zeros(len(quantity))
        return cls(quantity, region, zeros + np.nan, zeros, [np.empty(0)] * len(quantity), zeros + np.inf, zeros > 0)


class Daily(NamedTuple):
    """A point's rows, one for each day on which it was read. The response has a spread of about 1."""

    time: Floats  # (rows,) in days
    moment: Indices  # (rows,) the row of `terms` that each has
    response: Floats  # (rows,)
    regime: Indices  # (rows,) how many breaks came before the row
    load_sd: Floats  # (rows,) how far loads that were not read may have moved the response
    floor: float  # the variance of the response's rounding
    terms: Floats  # (moments, terms) the site's design, which all its points share

    def take(self, rows: slice | Mask) -> "Daily":
        time, moment, response, regime, load_sd, floor, terms = self
        return Daily(time[rows], moment[rows], response[rows], regime[rows], load_sd[rows], floor, terms)

    def residual(self, coefficients: Floats) -> Floats:
        return self.response - _products(self.terms, self.moment, coefficients)

    def with_load_sd(self, design: Design, coefficients: Floats) -> "Daily":
        """With the uncertainty that unread and rare loads give each row, worked out from rough coefficients."""
        daily = self._replace(load_sd=np.abs(_products(design.term_sd, self.moment, coefficients)))
        # While a load that matters is not being read, its changes would be taken for the point's own.
        keep = (design.condition[daily.moment] & OVERDUE == 0) | (daily.load_sd < MOST_LOAD_SD)
        if max(len(keep) / 2, FEWEST_ROWS) <= np.count_nonzero(keep) < len(keep):
            kept = daily.take(keep)
            return kept if kept.regime[-1] == daily.regime[-1] else daily
        return daily


@compiled(fastmath=True)
def _products(matrix: Floats, rows: Indices, vector: Floats) -> Floats:
    """matrix[rows] @ vector, with no copy of the rows."""
    products = np.empty(len(rows))
    for row in range(len(rows)):
        total, entries = 0.0, matrix[rows[row]]
        for k in range(len(vector)):
            total += entries[k] * vector[k]
        products[row] = total
    return products


class PointData(NamedTuple):
    """The response is (value - centre) / scale. Each regime, or stretch between breaks, has a centre of its own."""

    daily: Daily
    centres: Floats  # (regimes,) medians, in the point's unit
    scale: float  # the point's spread: a standard deviation from the 10% and 90% quantiles
    resolution: float
    unseen_break: bool  # nothing has been read since the latest break

    @classmethod
    def of(
        cls, design: Design, time: Floats, moment: Indices, value: Floats, breaks: Floats, resolution: float
    ) -> "PointData":
        if len(breaks):
            regime = np.searchsorted(np.sort(breaks), time, "right")
            regimes = np.split(value, regime.searchsorted(np.arange(regime[-1]), "right"))
            centres = np.array([np.sort(each)[len(each) // 2] if len(each) else 0.0 for each in regimes])
            response = value - centres[regime]
            ordered = np.sort(response)
        else:
            regime, ordered = np.zeros(len(value), np.int64), np.sort(value)
            centres = ordered[[len(value) // 2]]
            response = value - centres
        tail = len(value) // 10
        scale = max((ordered[-1 - tail] - ordered[tail]) / 2.56, resolution)
        # Only a gross error is a million spreads off, and its square must not swamp the sums.
        response = np.minimum(np.maximum(response / scale, -1e6), 1e6)
        floor = (resolution / scale) ** 2 / 12 + LEAST_VARIANCE
        daily = Daily(time, moment, response, regime, np.zeros(len(time)), floor, design.terms)
        return cls(daily, centres, scale, resolution, len(breaks) > regime[-1])

    @property
    def centre(self) -> float:
        return self.centres[-1]


class SiteData:
    """The design that all points share, and each point's data on demand."""

    def __init__(self, basis: Basis, loads: Loads, daily: Panel, recent: Panel, facts: Facts) -> None:
        self.basis, self.loads, self.facts, self._recent = basis, loads, facts, recent
        self._lags = basis.lags(loads)
        self.design = basis.design(self._lags, daily.moments)
        self.daily = daily.where(_plausible(basis, daily.moments)[daily.moment])

    def groups(self, regions: Indices | None = None) -> list[list[int]]:
        """The points that have enough readings, by quantity and by `regions`, or else by those of the facts."""
        groups, regions = defaultdict(list), self.facts.region if regions is None else regions
        for point in np.flatnonzero(np.diff(self.daily.start) >= FEWEST_ROWS).tolist():
            region = regions[point]
            groups[(region, self.facts.quantity[point]) if region >= 0 else point].append(point)
        return list(groups.values())

    def point(self, point: int) -> PointData:
        rows, resolution = self.daily.rows(point), self.facts.resolution[point]
        value, raw = self.daily.value[rows], self._recent.value[self._recent.rows(point)]
        if np.isnan(resolution):
            resolution = _resolution_of(raw if len(raw) else value)
        time, moment = self.daily.moments.time, self.daily.moment[rows]
        return PointData.of(self.design, time[moment], moment, value, self.facts.breaks[point], float(resolution))

    def latest(self, point: int, rows: int, coefficients: Floats, spread: float) -> Daily:
        """The point's last rows, with the residual from these coefficients, over `spread`, as the response."""
        own, beta = self.daily.rows(point), coefficients / spread
        moment, value = self.daily.moment[own][-rows:], self.daily.value[own][-rows:]
        time, response = self.daily.moments.time[moment], value / spread - _products(self.design.terms, moment, beta)
        regime = np.sort(self.facts.breaks[point]).searchsorted(time, "right")
        daily = Daily(time, moment, response, regime, np.zeros(len(time)), LEAST_VARIANCE, self.design.terms)
        return daily.with_load_sd(self.design, beta)

    def baseline_rows(self, point: int, daily: Daily) -> int:
        """How many of the point's first rows its baseline is fitted on."""
        first = daily.regime.searchsorted(daily.regime[-1])
        until = max(self.facts.baseline_until[point], daily.time[first] + BASELINE_DAYS)
        return int(max(daily.time.searchsorted(until, "right"), first + BASELINE_ROWS))

    def recent(self, point: int) -> tuple[Floats, Indices, Floats]:
        """The point's latest readings since its last break, as read: their times, rows of `recent_terms` and values."""
        rows = self._recent.rows(point)
        moment, value = self._recent.moment[rows], self._recent.value[rows]
        time = self._recent.moments.time[moment]
        first = time.searchsorted(max(self.facts.breaks[point], default=-np.inf))
        return time[first:], moment[first:], value[first:]

    def often_read(self, gap: float) -> Mask:
        """The points that have several recent readings less than `gap` days apart."""
        close = np.concatenate([[0, 0], np.cumsum(np.abs(np.diff(self._recent.time)) < gap)])
        return np.diff(close.take(self._recent.start, mode="clip")) > 1

    @cached_property
    def recent_terms(self) -> Floats:
        return self.basis.design(self._lags, self._recent.moments).terms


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
    steps = np.abs(value[1:] - value[:-1])
    steps = steps[steps > 1e-9 * np.abs(value).max()]
    if len(steps) and np.count_nonzero(steps < 1.01 * steps.min()) >= 3:
        return float(steps.min())
    # Whole numbers may be chance, as when a dry weir reads 0, so two places are assumed at the least.
    places = 10.0 ** np.arange(2, 10)
    scaled = value[-20:, None] * places
    exact = np.abs(scaled - scaled.round()).max(axis=0) < 1e-4
    return float(1 / places[exact.argmax() if exact.any() else -1])
