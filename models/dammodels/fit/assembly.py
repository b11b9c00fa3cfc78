"""Gather points' models into a `Forecaster`, in the points' own units and with everything that widens a band."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from dammodels import hst
from dammodels.data import Floats, Indices
from dammodels.design.basis import Component
from dammodels.design.matrix import LOG_TIME
from dammodels.fit import daily_cycle
from dammodels.fit.inputs import PointData, SiteData
from dammodels.fit.results import LATEST_BLOCKS, MonthsAheadModel, PointModel
from dammodels.forecast.forecaster import Forecaster, Tensors
from dammodels.forecast.parameters import BASELINE, BREAKS, EXPECTED, HANDOVER_DAYS, NEXT
from dammodels.statespace.model import rescaled

# A point is young until it has seen every season, and this many days' readings.
YOUNG_DAYS, YOUNG_ROWS = 365, 20
# Outside the fitted range of levels, the standard deviation grows at this share of the level curve's slope at that
# end. A flat curve may yet bend, so it also grows by this share of the point's spread for each width of that range.
SLOPE_SD, SPREAD_SD = 0.25, 0.6
# With nothing read since a break, the offset is unknown: the standard deviation is this many of the point's spreads.
UNSEEN_BREAK = 10.0
# A reading one step of its resolution away stays inside the band.
RESOLUTION_SD = 0.6


class Assembly:
    def __init__(self, site: SiteData, structure: str) -> None:
        self._site, self._structure = site, structure
        self._forecaster = Forecaster.blank(site.basis, len(site.facts.quantity))
        self._irreversible = site.basis.terms["component"] == Component.IRREVERSIBLE
        self._straight = LOG_TIME not in site.basis.terms["first"]  # the paper's model has a curve of its own

    @property
    def tables(self) -> tuple[np.ndarray, ...]:
        """What `add` writes to. Each has a row for each point."""
        return self._forecaster[1:4]

    def add(self, point: int, data: PointData, model: PointModel) -> None:
        kept, scale, time = self._forecaster.points[point], data.scale, data.daily.time
        for which, fit in (EXPECTED, model.expected), (BASELINE, model.baseline), (NEXT, model.next_reading):
            self._forecaster.coefficients[point, which] = scale * fit.coefficients
        kept["fitted"], kept["spread"], kept["floor"] = True, scale, (RESOLUTION_SD * data.resolution) ** 2
        kept["young"] = time[-1] - time[0] < YOUNG_DAYS or len(time) < YOUNG_ROWS or data.unseen_break
        kept["noise"] = rescaled(model.next_reading.noise, scale**2)
        kept["damping"], kept["jump_share"] = model.next_reading.damping, model.next_reading.jump_share
        kept["trend"], kept["trend_sd"] = scale * model.trend.rate, scale * model.trend.sd
        kept["rmse"], kept["hst_rmse"] = self._held_out_errors(data, model)
        self._add_line(point, data, model)
        self._add_curve(point, EXPECTED, data, model.expected)
        self._add_curve(point, BASELINE, data, model.baseline)

    def keep(self, points: Indices, earlier: Forecaster) -> None:
        """Take these points' models as they are in `earlier`, which must not yet be `finished`."""
        for own, theirs in zip(self.tables, earlier[1:4], strict=True):
            own[points] = theirs[points]

    def finished(self, tuning: Tensors) -> Forecaster:
        """The forecaster, with what daily rows cannot tell: daily cycles, and levels outside those fitted."""
        basis, coefficients, curves, points, _ = self._forecaster
        points["cycle"], points["handover_days"], within = 0.0, HANDOVER_DAYS, self._site.facts.swing**2
        for point in np.flatnonzero(points["fitted"] & self._site.often_read(daily_cycle.FREQUENT_GAP)).tolist():
            within[point] = self._add_cycle(point)
        curves["variance"] = np.maximum(curves["variance"] + within[:, None, None], points["floor"][:, None, None])
        if basis.has_level:
            bending = SPREAD_SD * points["spread"][:, None] / np.maximum(curves["highest"] - curves["lowest"], 0.5)
            for side, end in ("below", "lowest"), ("above", "highest"):
                slopes = np.vecdot(basis.level_slopes(curves[end]), coefficients[:, [EXPECTED, BASELINE]])
                curves[side] = np.hypot(SLOPE_SD * slopes, bending)
        return self._forecaster._replace(tuning=tuning)

    @cached_property
    def _standard(self) -> Floats:
        return hst.design_at(self._site.loads, self._site.daily.moments, self._structure)

    def _held_out_errors(self, data: PointData, model: PointModel) -> tuple[float, float]:
        """The rms errors of the model and of least-squares HST on the latest blocks, before which HST has most rows."""
        held_out = model.expected.held_out[-LATEST_BLOCKS:]
        if not held_out:
            return model.errors
        daily, blocks = data.daily, [rows for rows, _ in held_out]
        ours = np.sqrt(np.mean(np.concatenate([miss for _, miss in held_out]) ** 2))
        standard = hst.held_out_rmse(self._standard[daily.moment], daily.response, daily.regime, blocks)
        return data.scale * ours, data.scale * standard

    def _add_cycle(self, point: int) -> float:
        """Fit the daily cycle, and return the variance of single readings about their day's mean and that cycle."""
        kept, swing = self._forecaster.points[point], self._site.facts.swing[point]
        time, moment, value = self._site.recent(point)
        if not daily_cycle.is_frequent(time):
            return float(swing**2)
        residuals = value - self._forecaster.coefficients[point] @ self._site.recent_terms[moment].T
        kept["cycle"], left = daily_cycle.estimate(time, residuals, swing)
        short_term = daily_cycle.without(kept["cycle"][NEXT], time, residuals[NEXT])
        kept["noise"] = daily_cycle.reading_noise(time, short_term, kept["floor"] / RESOLUTION_SD**2 / 12)
        kept["handover_days"] = min((time[-1] - time[0]) / 4, HANDOVER_DAYS)
        return float(left[EXPECTED])

    def _add_curve(self, point: int, which: int, data: PointData, curve: MonthsAheadModel) -> None:
        kept, scale = self._forecaster.curves[point, which], data.scale
        kept["end"], kept["offset"] = curve.end, data.centre + scale * curve.offset
        kept["variance"] = scale**2 * (curve.variance + data.unseen_break * UNSEEN_BREAK**2)
        level = self._site.design.level[data.daily.moment[: curve.rows]]
        kept["lowest"], kept["highest"] = level.min(), level.max()

    def _add_line(self, point: int, data: PointData, model: PointModel) -> None:
        """Lay the trend line through the readings, less the loads' effects, with a median of its own between steps."""
        kept, daily, basis, expected = self._forecaster.points[point], data.daily, self._site.basis, model.expected
        line = expected.coefficients.copy()
        if self._straight:
            line[self._irreversible] = 0.0
            line[0], kept["line_end"] = model.trend.rate, daily.time[-1]
        steps = model.trend.steps.tolist()
        residual = data.scale * daily.residual(line) + data.centres[daily.regime]
        levels = [np.sort(residual[a:b])[(b - a) // 2] for a, b in pairwise([0, *steps, len(residual)])]
        if steps := steps[-BREAKS:]:
            kept["break_time"][: len(steps)] = daily.time[steps]
            kept["break_step"][: len(steps)] = np.diff(levels)[-BREAKS:]
        origin, year = basis.calendar
        tilt = (line[0] - expected.coefficients[0]) * (expected.end - origin) / year
        kept["line_gap"] = levels[-1] - data.centre + data.scale * (tilt - expected.offset[0])
