"""Gather points' models into a `Forecaster`, in their own units and with all that widens a band."""

import numpy as np

from dammodels import hst, kalman
from dammodels.data import Floats
from dammodels.fit import cycle
from dammodels.fit.point import Curve, PointModel
from dammodels.fit.record import Record
from dammodels.fit.site_record import SiteRecord
from dammodels.forecast.forecaster import Forecaster
from dammodels.forecast.parameters import BASELINE, BREAKS, CURVE, EXPECTED, NEXT, POINT

# A point is young until it has seen every season, and this many days' readings.
YOUNG_DAYS, YOUNG_ROWS = 365, 20
# Per scale of level outside the fitted range, the standard deviation grows by this share of the curve's slope at
# that end. A flat curve may yet bend, so it also grows by this share of the point's spread per such range.
SLOPE_DOUBT, SPREAD_DOUBT = 0.25, 0.6
# With nothing read since a break, the offset is unknown: the standard deviation is this many of the point's spreads.
UNSEEN_BREAK = 10.0
# A reading one step of its resolution away stays inside the band.
RESOLUTION_SD = 0.6
# Days in which the outlook passes from the filter to the months-ahead model.
REACH = 60.0


class Assembly:
    def __init__(self, site: SiteRecord, structure: str) -> None:
        self._site, count = site, len(site.facts.quantity)
        self._standard = hst.design_at(site.loads, site.daily.moments, structure) if site.groups() else np.empty(0)
        points = np.zeros(count, POINT)
        points["trend"] = points["trend_sd"] = points["rmse"] = points["hst_rmse"] = np.nan
        coefficients, curves = np.zeros((count, 3, len(site.basis.terms))), np.zeros((count, 2), CURVE)
        self.forecaster = Forecaster(site.basis, coefficients, curves, points)

    def add(self, point: int, record: Record, model: PointModel) -> None:
        kept, scale, time = self.forecaster.points[point], record.scale, record.daily.time
        for which, fit in (EXPECTED, model.expected), (BASELINE, model.baseline), (NEXT, model.following):
            self.forecaster.coefficients[point, which] = scale * fit.coefficients
        kept["fitted"], kept["spread"], kept["floor"] = True, scale, (RESOLUTION_SD * record.resolution) ** 2
        kept["young"] = time[-1] - time[0] < YOUNG_DAYS or len(time) < YOUNG_ROWS or record.unseen_break
        kept["noise"], kept["reach"] = kalman.rescaled(model.following.noise, scale**2), REACH
        kept["belief"], kept["lasting"] = model.following.belief, model.following.lasting
        kept["trend"], kept["trend_sd"] = np.multiply(scale, model.trend)
        kept["rmse"], kept["hst_rmse"] = self._held_out_errors(record, model)
        kept["break_time"], kept["break_step"] = _breaks(record, model.expected.coefficients)
        added = self._add_cycle(point, record) + record.unseen_break * (UNSEEN_BREAK * scale) ** 2
        self._add_curve(point, EXPECTED, record, model.expected, added)
        self._add_curve(point, BASELINE, record, model.baseline, added)

    def _held_out_errors(self, record: Record, model: PointModel) -> tuple[float, float]:
        """Ours and equation 5's, on the same rows: the latest blocks, where least squares has enough to go on."""
        misses = model.expected.misses[-3:]
        if not misses:
            return np.nan, np.nan
        daily, blocks = record.daily, [rows for rows, _ in misses]
        ours = np.sqrt(np.mean(np.concatenate([miss for _, miss in misses]) ** 2))
        standard = hst.held_out_rmse(self._standard[record.moment], daily.columns[:, -1], daily.regime, blocks)
        return record.scale * ours, record.scale * standard

    def _add_cycle(self, point: int, record: Record) -> float:
        """Returns the variance of single readings about their day's mean and cycle."""
        kept, swing = self.forecaster.points[point], self._site.facts.swing[point]
        moments, value = self._site.recent(point)
        time = moments.time
        if not cycle.is_frequent(time):
            return float(swing**2)
        residuals = value - self.forecaster.coefficients[point] @ self._site.terms(moments).T
        kept["cycle"], left = zip(*(cycle.daily_cycle(time, each, swing) for each in residuals), strict=True)
        following = cycle.without(kept["cycle"][NEXT], time, residuals[NEXT])
        kept["noise"] = cycle.reading_noise(time, following, record.resolution**2 / 12)
        kept["reach"] = min((time[-1] - time[0]) / 4, REACH)
        return left[EXPECTED]

    def _add_curve(self, point: int, which: int, record: Record, curve: Curve, added: float) -> None:
        kept, scale = self.forecaster.curves[point, which], record.scale
        kept["end"], kept["offset"] = curve.end, record.centre + scale * curve.offset
        kept["variance"] = np.maximum(scale**2 * curve.variance + added, self.forecaster.points[point]["floor"])
        if not self._site.basis.has_level:
            return
        level = self._site.design.level[record.moment[: curve.rows]]
        kept["lowest"], kept["highest"] = lowest, highest = level.min(), level.max()
        slopes = self._site.basis.level_slopes(lowest, highest) @ curve.coefficients
        kept["below"], kept["above"] = scale * np.hypot(SLOPE_DOUBT * slopes, SPREAD_DOUBT / max(highest - lowest, 0.5))


def _breaks(record: Record, coefficients: Floats) -> tuple[Floats, Floats]:
    """When each of the latest regimes began, and by how much the point's offset stepped then."""
    times, steps, daily = np.zeros(BREAKS), np.zeros(BREAKS), record.daily
    firsts = np.flatnonzero(daily.regime[1:] != daily.regime[:-1]) + 1
    if len(firsts):
        residuals = np.split(record.scale * daily.residual(coefficients) + record.centres[daily.regime], firsts)
        moved, count = np.diff([np.median(residual) for residual in residuals]), min(len(firsts), BREAKS)
        times[:count], steps[:count] = daily.time[firsts[-count:]], moved[-count:]
    return times, steps
