"""The refit of a point that keeps its coefficients, and gets a new offset. See "Refits" in docs/equations.md."""

import numpy as np

from dammodels.design.normals import YEAR
from dammodels.fit.default.bins import binned_residual
from dammodels.fit.default.ensemble import Mixture, handed_over
from dammodels.fit.default.point import MONTHS_AHEAD
from dammodels.fit.default.previous import Previous
from dammodels.fit.default.regression import screened, unfitted
from dammodels.fit.inputs import SiteData
from dammodels.forecast.evaluation import FLAG_OUTSIDE
from dammodels.forecast.parameters import EXPECTED, HORIZONS
from dammodels.statespace import kalman

# The filter has forgotten what came before so many rows.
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

    series, noise = binned_residual(daily), tuning["noise"]
    residual, start = (
        series.columns[:, 0],
        unfitted(series, np.empty(0), np.empty(0), noise, float(tuning["effective_terms"])),
    )
    steps, covariances = kalman.steps(series.time, noise, screened(series, residual, start, MONTHS_AHEAD.limit).extra)
    near = model.spread[point] * kalman.ahead(noise, covariances[-1], HORIZONS)[0] @ kalman.states(steps, residual)[-1]
    # The members that wander would have followed the new rows as this filter has, and the others would have stayed.
    share = Mixture(tuning["member_weight"], tuning["member_variance"]).wandering
    stayed = tuning["far_offset"] - share * tuning["near_offset"]
    far = share * near + np.interp(HORIZONS + series.time[-1] - tuning["end"], HORIZONS, stayed)
    # The trend line stays where it was.
    record, years = model.points[point], (series.time[-1] - curve["end"]) / YEAR
    record["line_end"] = daily.time[-1]
    record["line_gap"] += (record["trend"] - beta[0]) * years + curve["offset"][0] - near[0]
    curve["end"], curve["offset"] = series.time[-1], handed_over(near, far)
    return True
