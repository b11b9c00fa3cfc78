"""The refit of a point that keeps its coefficients, and gets a new offset. See "Refits" in docs/equations.md."""

import numpy as np

from dammodels.fit.default.bins import binned_residual
from dammodels.fit.default.ensemble import MEMBERS, PLAIN_LIMIT, PLAIN_NOISE
from dammodels.fit.default.point import MONTHS_AHEAD
from dammodels.fit.default.previous import Previous
from dammodels.fit.default.regression import screened, unfitted
from dammodels.fit.inputs import SiteData
from dammodels.forecast.evaluation import FLAG_OUTSIDE
from dammodels.forecast.parameters import EXPECTED, HORIZONS
from dammodels.statespace import kalman

# The filters have forgotten what came before so many rows.
ROWS = 730
# If the errors since the last refit have this rms, in standard deviations, the coefficients may be at fault.
SURPRISE = 1.5


def move_offset(site: SiteData, point: int, previous: Previous) -> bool:
    """Bring the point's EXPECTED curve in `previous.model` up to its last row, unless its coefficients need fitting.

    They do if the level has left the range that they were fitted on, or if they have forecast the new rows badly.
    """
    model, tuning = previous.model, previous.tuning[point, EXPECTED]
    curve, beta = model.curves[point, EXPECTED], model.coefficients[point, EXPECTED]
    daily = site.latest(point, ROWS, beta, model.spread[point])
    new = slice(daily.time.searchsorted(curve["end"], "right"), None)
    if len(since := daily.time[new] - curve["end"]):
        level = site.design.level[daily.moment[new]]
        if level.min() < curve["lowest"] - FLAG_OUTSIDE or level.max() > curve["highest"] + FLAG_OUTSIDE:
            return False
        miss = model.spread[point] * daily.response[new] - np.interp(since, HORIZONS, curve["offset"])
        if miss @ (miss / np.interp(since, HORIZONS, curve["variance"])) > SURPRISE**2 * len(miss):
            return False

    # The ensemble's members have two error models between them.
    series, effective, offset = binned_residual(daily), float(tuning["effective_terms"]), 0.0
    residual, share = series.columns[:, 0], float(tuning["member_weight"][: MEMBERS // 2].sum())
    for noise, limit, weight in (tuning["noise"], MONTHS_AHEAD.limit, share), (PLAIN_NOISE, PLAIN_LIMIT, 1 - share):
        fit = screened(series, residual, unfitted(series, np.empty(0), np.empty(0), noise, effective), limit)
        steps, covariances = kalman.steps(series.time, noise, fit.extra)
        offset += weight * kalman.ahead(noise, covariances[-1], HORIZONS)[0] @ kalman.states(steps, residual)[-1]
    curve["end"], curve["offset"] = series.time[-1], model.spread[point] * offset
    return True
