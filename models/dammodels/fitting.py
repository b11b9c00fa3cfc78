"""Fit every point of a site, group by group, and gather the results into a `Forecaster`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dammodels import cycle, hst, kalman, paper
from dammodels.basis import Basis, Design, Part
from dammodels.data import Floats, Indices, Loads, Moments, Panel
from dammodels.forecaster import Forecaster
from dammodels.normals import SPIKE
from dammodels.point import Curve, PointModel, fit_alone, fit_point
from dammodels.pooling import Pool, trust_in
from dammodels.record import FEWEST_ROWS, Record, resolution_of
from dammodels.regression import Prior, Series
from dammodels.tables import BASELINE, CURVE, EXPECTED, NEXT, POINT
from dammodels.terms import USUAL, default_basis, paper_basis

# A point is young until it has seen every season, and this many days' readings.
YOUNG_DAYS, YOUNG_ROWS = 365, 20
# After a break, or on a new point, the baseline starts from at least this much.
BASELINE_DAYS, BASELINE_ROWS = 60, 5
# A level this many scales outside the fitted range (2% of it) is not yet an extrapolation.
LEVEL_MARGIN = 0.08
# Outside that range the band grows by this share of the level curve's slope, and of the point's spread, per scale.
SLOPE_DOUBT, SPREAD_DOUBT = 0.25, 0.15
# With nothing read since a break, the offset is unknown: the band is this many of the point's spreads.
UNSEEN_BREAK = 10.0
# A reading one step of its resolution away stays inside the band.
RESOLUTION_SD = 0.6
# Days in which the outlook passes from the filter to the months-ahead model.
REACH = 60.0


class Facts(NamedTuple):
    """What is known of each point besides its readings."""

    quantity: Sequence[str]
    region: Indices  # points are pooled within a region and a quantity; -1 is not yet known
    resolution: Floats  # NaN: find it from the readings
    swing: Floats  # the standard deviation of readings about their day's mean
    breaks: Sequence[Floats]  # times of accepted changes and re-zeroings: the offset is free from each
    baseline_until: Floats  # the baseline uses only the rows up to this time

    @classmethod
    def plain(cls, quantity: Sequence[str], region: Indices | None = None) -> "Facts":
        """For points with no breaks and no need of a baseline; by default all in one region."""
        count = len(quantity)
        region = np.zeros(count, np.int64) if region is None else region
        return cls(
            quantity, region, np.full(count, np.nan), np.zeros(count), [np.empty(0)] * count, np.full(count, np.inf)
        )


def fit(
    loads: Loads,
    daily: Panel,
    recent: Panel,
    facts: Facts,
    *,
    structure: str,
    pipeline: str = "default",
    previous: Forecaster | None = None,
    previous_rows: Indices | None = None,
) -> Forecaster:
    """Fit on `daily`, which has at most one row a day and point. `recent` has the latest readings as they were read."""
    times = daily.time if len(daily.value) else np.array([float(loads.start)])
    basis = paper_basis(loads, times.min(), structure) if pipeline == "paper" else default_basis(loads, times.max())
    site = _Site(basis, loads, daily, recent, facts, structure)
    if previous is not None and previous_rows is not None and pipeline != "paper":
        site.recall(previous, previous_rows, loads)
    for group in site.groups():
        for point, record, model in site.paper_models(group) if pipeline == "paper" else site.pooled_models(group):
            site.keep(point, record, model)
    return site.forecaster


class _Site:
    def __init__(self, basis: Basis, loads: Loads, daily: Panel, recent: Panel, facts: Facts, structure: str) -> None:
        self.lags = basis.lags(loads)
        self.design = basis.design(self.lags, daily.moments)
        self.recent, self.facts = recent, facts
        sound = _sound(basis, daily.moments)
        self.daily = daily.where(sound[daily.moment])
        self.standard = hst.design_at(loads, daily.moments, structure) if len(daily.value) else np.empty((0, 0))
        blocks = np.ascontiguousarray(basis.terms["block"])
        self.prior = Prior(blocks, np.array([USUAL[block] for block in blocks]))
        # Damage is not shared: a neighbour's drift must not become what is expected of this point.
        self.shared = basis.terms["part"] != Part.IRREVERSIBLE
        self.metric = np.cov(self.design.terms[sound], rowvar=False) if sound.sum() > 1 else np.eye(len(blocks))
        self.known: dict[int, Floats] = {}
        count = len(daily.start) - 1
        points = np.zeros(count, POINT)
        points["trend"] = points["trend_sd"] = points["rmse"] = points["hst_rmse"] = np.nan
        self.forecaster = Forecaster(basis, np.zeros((count, 3, len(blocks))), np.zeros((count, 2), CURVE), points)

    def groups(self) -> list[list[int]]:
        groups = defaultdict(list)
        for point in np.flatnonzero(np.diff(self.daily.start) >= FEWEST_ROWS).tolist():
            region = self.facts.region[point]
            groups[(region, self.facts.quantity[point]) if region >= 0 else point].append(point)
        return list(groups.values())

    def pooled_models(self, group: list[int]) -> Iterator[tuple[int, Record, PointModel]]:
        # Records are built twice, since those of a large group would fill the memory.
        rough, trust = np.empty((len(group), len(self.metric))), np.empty(len(group))
        for member, point in enumerate(group):
            record = self.record(point)
            rough[member] = self.known[point] / record.scale if point in self.known else fit_alone(record, self.prior)
            trust[member] = trust_in(record.daily, rough[member])
        pool = Pool(rough, trust, self.metric, self.shared)
        for member, point in enumerate(group):
            record = self.record(point).doubting(self.design, rough[member])
            kinship = pool.kinship(member, record.daily)
            prior, rows = kinship.prior(self.prior, self.shared), self.baseline_rows(point, record.daily)
            yield point, record, fit_point(record, rough[member], kinship, prior, rows)

    def recall(self, previous: Forecaster, rows: Indices, loads: Loads) -> None:
        """Take grown points' rough coefficients from the previous model, whose terms were scaled a little differently."""
        sample = np.unique(self.daily.moment)[:: 1 + len(self.daily.moments.time) // 500]
        if len(sample) < YOUNG_ROWS:
            return
        old = previous.basis.design(previous.lags(loads), Moments(*(column[sample] for column in self.daily.moments)))
        new = self.design.terms[sample] - self.design.terms[sample].mean(axis=0)
        translation = np.linalg.solve(new.T @ new + np.diag(1e-4 / self.prior.usual), new.T @ old.terms)
        for point, row in enumerate(rows.tolist()):
            if row >= 0 and previous.fitted[row] and not previous.points[row]["young"]:
                self.known[point] = translation @ previous.coefficients[row, EXPECTED]

    def paper_models(self, group: list[int]) -> Iterator[tuple[int, Record, PointModel]]:
        records = {point: record for point in group if paper.is_determined((record := self.record(point)).daily)}
        if records:
            rows = [self.baseline_rows(point, record.daily) for point, record in records.items()]
            yield from zip(records, records.values(), paper.fit_group(list(records.values()), rows), strict=True)

    def record(self, point: int) -> Record:
        rows, resolution = _rows(self.daily, point), self.facts.resolution[point]
        value, raw = self.daily.value[rows], self.recent.value[_rows(self.recent, point)]
        if np.isnan(resolution):
            resolution = resolution_of(raw if len(raw) else value)
        return Record.of(
            self.design, self.daily.moments.time, self.daily.moment[rows], value, self.facts.breaks[point], resolution
        )

    def baseline_rows(self, point: int, daily: Series) -> int:
        first = daily.regime.searchsorted(daily.regime[-1])
        until = max(self.facts.baseline_until[point], daily.time[first] + BASELINE_DAYS)
        return int(max(daily.time.searchsorted(until, "right"), first + BASELINE_ROWS))

    def keep(self, point: int, record: Record, model: PointModel) -> None:
        """Write a point's model into the forecaster, in the point's own unit."""
        kept, scale, time = self.forecaster.points[point], record.scale, record.daily.time
        coefficients = self.forecaster.coefficients[point]
        coefficients[:] = scale * np.array(
            [model.expected.coefficients, model.baseline.coefficients, model.following.coefficients]
        )
        kept["fitted"], kept["young"] = (
            True,
            time[-1] - time[0] < YOUNG_DAYS or len(time) < YOUNG_ROWS or record.unseen_break,
        )
        kept["floor"], kept["reach"] = (RESOLUTION_SD * record.resolution) ** 2, REACH
        kept["belief"], kept["lasting"] = model.following.belief, model.following.lasting
        kept["spread"], kept["noise"] = scale, kalman.rescaled(model.following.noise, scale**2)
        kept["trend"], kept["trend_sd"] = np.multiply(scale, model.trend)
        if any(len(miss) for _, miss in model.misses):
            kept["rmse"] = scale * np.sqrt(np.mean(np.concatenate([miss for _, miss in model.misses]) ** 2))
            blocks = [rows for rows, _ in model.misses]
            kept["hst_rmse"] = scale * hst.held_out_rmse(
                self.standard[record.moment], record.daily.columns[:, -1], record.daily.regime, blocks
            )
        within = self._keep_cycle(point, record) + record.unseen_break * (UNSEEN_BREAK * scale) ** 2
        self._keep_curve(point, EXPECTED, record, model.expected, within)
        self._keep_curve(point, BASELINE, record, model.baseline, within)

    def _keep_cycle(self, point: int, record: Record) -> float:
        """Returns the variance of single readings about their day's mean and cycle."""
        rows, kept, swing = _rows(self.recent, point), self.forecaster.points[point], self.facts.swing[point]
        moment, breaks = self.recent.moment[rows], self.facts.breaks[point]
        since = self.recent.moments.time[moment] >= max(breaks, default=-np.inf)
        moments = Moments(*(column[moment[since]] for column in self.recent.moments))
        if not cycle.is_frequent(moments.time):
            return float(swing**2)
        terms = self.forecaster.basis.design(self.lags, moments).terms
        residuals = self.recent.value[rows][since] - self.forecaster.coefficients[point] @ terms.T
        kept["cycle"][:], left = zip(*(cycle.daily_cycle(moments.time, each, swing) for each in residuals), strict=True)
        following = cycle.without(kept["cycle"][NEXT], moments.time, residuals[NEXT])
        kept["noise"] = cycle.reading_noise(moments.time, following, record.resolution**2 / 12)
        kept["reach"] = min((moments.time[-1] - moments.time[0]) / 4, REACH)
        return left[EXPECTED]

    def _keep_curve(self, point: int, which: int, record: Record, curve: Curve, within: float) -> None:
        kept, scale = self.forecaster.curves[point, which], record.scale
        kept["end"], kept["offset"] = curve.end, record.centre + scale * curve.offset
        kept["variance"] = np.maximum(scale**2 * curve.variance + within, self.forecaster.points[point]["floor"])
        level = self.design.level[record.moment[: curve.rows]]
        kept["lowest"], kept["highest"] = level.min() - LEVEL_MARGIN, level.max() + LEVEL_MARGIN
        slopes = self.forecaster.basis.level_slopes(level.min(), level.max()) @ curve.coefficients
        kept["below"], kept["above"] = scale * np.hypot(
            SLOPE_DOUBT * slopes, SPREAD_DOUBT * 4 / max(np.ptp(level), 0.5)
        )


def _rows(panel: Panel, point: int) -> slice:
    return slice(panel.start[point], panel.start[point + 1])


def _sound(basis: Basis, moments: Moments) -> np.ndarray:
    """The moments at which no load was grossly wrong. The others would have all the leverage in a fit."""
    normals = basis.normals
    load, slack = (
        (moments.value - normals["centre"]) / normals["scale"],
        np.where(normals["is_level"], SPIKE / 2, 4 * SPIKE),
    )
    wrong = (load < normals["low"] - slack) | (load > normals["high"] + slack)
    return ~(wrong & (normals["is_rain"] == 0) & (np.diff(basis.bounds) > 0)).any(axis=1)
