"""Gather points' models into a `Forecaster`, in the points' own units and with everything that widens a band."""

import numpy as np

from dammodels import hst
from dammodels.data import Floats
from dammodels.fit import daily_cycle
from dammodels.fit.inputs import PointData, SiteData
from dammodels.fit.results import MonthsAheadModel, PointModel
from dammodels.forecast.forecaster import Forecaster
from dammodels.forecast.parameters import BASELINE, BREAKS, CURVE, EXPECTED, NEXT, POINT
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
# Days in which the outlook passes from the filter to the months-ahead model.
HANDOVER_DAYS = 60.0


class Assembly:
    def __init__(self, site: SiteData, structure: str) -> None:
        self._site, count = site, len(site.facts.quantity)
        self._standard = hst.design_at(site.loads, site.daily.moments, structure) if site.groups() else np.empty(0)
        points = np.zeros(count, POINT)
        points["trend"] = points["trend_sd"] = points["rmse"] = points["hst_rmse"] = np.nan
        coefficients, curves = np.zeros((count, 3, len(site.basis.terms))), np.zeros((count, 2), CURVE)
        self.forecaster = Forecaster(site.basis, coefficients, curves, points)

    def add(self, point: int, data: PointData, model: PointModel) -> None:
        kept, scale, time = self.forecaster.points[point], data.scale, data.daily.time
        for which, fit in (EXPECTED, model.expected), (BASELINE, model.baseline), (NEXT, model.next_reading):
            self.forecaster.coefficients[point, which] = scale * fit.coefficients
        kept["fitted"], kept["spread"], kept["floor"] = True, scale, (RESOLUTION_SD * data.resolution) ** 2
        kept["young"] = time[-1] - time[0] < YOUNG_DAYS or len(time) < YOUNG_ROWS or data.unseen_break
        kept["noise"], kept["handover_days"] = rescaled(model.next_reading.noise, scale**2), HANDOVER_DAYS
        kept["damping"], kept["jump_share"] = model.next_reading.damping, model.next_reading.jump_share
        kept["trend"], kept["trend_sd"] = np.multiply(scale, model.trend)
        kept["rmse"], kept["hst_rmse"] = self._held_out_errors(data, model)
        kept["break_time"], kept["break_step"] = _breaks(data, model.expected.coefficients)
        added = self._add_cycle(point, data) + data.unseen_break * (UNSEEN_BREAK * scale) ** 2
        self._add_curve(point, EXPECTED, data, model.expected, added)
        self._add_curve(point, BASELINE, data, model.baseline, added)

    def _held_out_errors(self, data: PointData, model: PointModel) -> tuple[float, float]:
        """The rms errors of the model and of least-squares HST on the latest blocks, before which HST has most rows."""
        held_out = model.expected.held_out[-3:]
        if not held_out:
            return np.nan, np.nan
        daily, blocks = data.daily, [rows for rows, _ in held_out]
        ours = np.sqrt(np.mean(np.concatenate([miss for _, miss in held_out]) ** 2))
        standard = hst.held_out_rmse(self._standard[data.moment], daily.columns[:, -1], daily.regime, blocks)
        return data.scale * ours, data.scale * standard

    def _add_cycle(self, point: int, data: PointData) -> float:
        """Fit the daily cycle, and return the variance of single readings about their day's mean and that cycle."""
        kept, swing = self.forecaster.points[point], self._site.facts.swing[point]
        moments, value = self._site.recent(point)
        time = moments.time
        if not daily_cycle.is_frequent(time):
            return float(swing**2)
        residuals = value - self.forecaster.coefficients[point] @ self._site.terms(moments).T
        kept["cycle"], left = zip(*(daily_cycle.estimate(time, each, swing) for each in residuals), strict=True)
        short_term = daily_cycle.without(kept["cycle"][NEXT], time, residuals[NEXT])
        kept["noise"] = daily_cycle.reading_noise(time, short_term, data.resolution**2 / 12)
        kept["handover_days"] = min((time[-1] - time[0]) / 4, HANDOVER_DAYS)
        return left[EXPECTED]

    def _add_curve(self, point: int, which: int, data: PointData, curve: MonthsAheadModel, added: float) -> None:
        kept, scale = self.forecaster.curves[point, which], data.scale
        kept["end"], kept["offset"] = curve.end, data.centre + scale * curve.offset
        kept["variance"] = np.maximum(scale**2 * curve.variance + added, self.forecaster.points[point]["floor"])
        if not self._site.basis.has_level:
            return
        level = self._site.design.level[data.moment[: curve.rows]]
        kept["lowest"], kept["highest"] = lowest, highest = level.min(), level.max()
        slopes = self._site.basis.level_slopes(lowest, highest) @ curve.coefficients
        kept["below"], kept["above"] = scale * np.hypot(SLOPE_SD * slopes, SPREAD_SD / max(highest - lowest, 0.5))


def _breaks(data: PointData, coefficients: Floats) -> tuple[Floats, Floats]:
    """When each of the latest regimes began, and by how much the point's offset stepped then."""
    times, steps, daily = np.zeros(BREAKS), np.zeros(BREAKS), data.daily
    firsts = np.flatnonzero(daily.regime[1:] != daily.regime[:-1]) + 1
    if len(firsts):
        residuals = np.split(data.scale * daily.residual(coefficients) + data.centres[daily.regime], firsts)
        moved, count = np.diff([np.median(residual) for residual in residuals]), min(len(firsts), BREAKS)
        times[:count], steps[:count] = daily.time[firsts[-count:]], moved[-count:]
    return times, steps
