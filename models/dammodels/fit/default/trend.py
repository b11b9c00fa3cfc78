"""A point's irreversible movement: how much of it a forecast may carry on, and the trend that is reported.

See "The trend" in docs/equations.md.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from dammodels.design.normals import YEAR
from dammodels.design.terms import Block
from dammodels.fit.default.regression import Fit, Observations, Prior, whitened
from dammodels.fit.default.shrinkage import posterior
from dammodels.fit.results import Trend
from dammodels.statespace.model import DIFFUSE

# The power of a record's correlation with time that frees its trend: 0.95 frees two thirds, and 0.7 a twentieth.
STEADINESS = 8
# The prior variance of a trend that is to be reported, in spreads a year squared: so wide that it shrinks nothing.
FLAT_PRIOR = 100.0
# A jump is a step if it is so many standard deviations of the white noise, which is half of the errors' own.
STEP = 5.0
# The interval is found from so many of the residual's slowest waves. Their spectrum is flat below one of the CORNERS,
# in half cycles over the record, and falls above it: the first is a random walk, and the last is nearly white noise.
WAVES, CORNERS = 16, (0.0, 2.0, 4.0, 8.0, 16.0, 64.0)


def with_creep(series: Observations, prior: Prior) -> Prior:
    """The prior, with room for the trend of a record that moves steadily one way.

    Under the usual prior such a record passes for a random walk, and is forecast to stop.
    """
    variance = prior.variance.copy()
    variance[0] += _creep(series.time / YEAR, series.columns[:, -1].clip(-4, 4), series.regime)
    return Prior(prior.block, variance)


@compiled(error_model="numpy")
def _creep(years: Floats, response: Floats, regime: Indices) -> float:
    """The square of the response's rate, as far as it is correlated with time between breaks."""
    tt = ty = yy = 1e-30
    first = 0
    for end in range(1, len(years) + 1):
        if end == len(years) or regime[end] != regime[first]:
            middle, mean = years[first:end].mean(), response[first:end].mean()
            for row in range(first, end):
                t, y = years[row] - middle, response[row] - mean
                tt, ty, yy = tt + t * t, ty + t * y, yy + y * y
            first = end
    # In a short record, the seasons alone may move a point one way.
    second_year = min(max(np.sqrt(12 * tt / len(years)) - 1, 0.0), 1.0)
    return second_year**2 * (ty**2 / (tt * yy)) ** (STEADINESS // 2) * yy / tt


def reported(series: Observations, first: Indices, prior: Prior, best: Fit, fit: Fit) -> Trend:
    """The mean rate over the record, with the loads' effects and any steps taken out.

    `first` is the daily row at which each row of `series` starts. `best` has the errors that fit best, which show a
    jump most sharply, and `fit` has reverting ones.
    """
    steps, extra = _steps(series.load_sd, best.extra[:, 1] * best.variance, fit.extra, fit.variance)
    white, alpha = whitened(series, fit._replace(extra=extra)), fit.prior_variance.copy()
    alpha[0], alpha[prior.block == Block.LEVEL_TREND] = FLAT_PRIOR, 1e-12
    mean, root, _ = posterior(white.T @ white, alpha, fit.variance)
    residual = (white[:, -1] - white[:, :-1] @ mean)[1:]
    sd = float(root[0] @ root[0] * max(_slowest_power(residual / fit.variance**0.5), 1.0)) ** 0.5
    return Trend(mean[0], sd, first[steps])


@compiled(error_model="numpy")
def _steps(load_sd: Floats, jumps: Floats, found: Floats, variance: float) -> tuple[Indices, Floats]:
    """The rows at which the offset steps, and extra variances that free it there and nowhere else.

    A lesser jump, or one that an unread load explains, counts as movement.
    """
    steps, count, extra = np.empty(len(jumps), np.int64), 0, np.zeros(found.shape)
    for row in range(len(jumps)):
        extra[row, 0] = found[row, 0] + load_sd[row] ** 2 / variance
        jump = max(jumps[row], found[row, 1] * variance) - abs(load_sd[row] ** 2 - load_sd[row - 1] ** 2)
        if row and jump > STEP**2 * variance:
            steps[count], count = row, count + 1
            # Either of the two bins may have days from both sides of the step.
            extra[row - 1, 0], extra[row, 0], extra[row, 1] = DIFFUSE**0.5, DIFFUSE**0.5, DIFFUSE
    return steps[:count], extra


@compiled(error_model="numpy")
def _slowest_power(residual: Floats) -> float:
    """The variance that the residual would have along the one wave that the trend has taken from it.

    It is extrapolated from the next slowest waves, under each shape of spectrum as far as they make it likely.
    """
    rows, waves = len(residual), min(WAVES, max(len(residual) - 2, 1))
    power = np.zeros(waves)
    for row in range(rows):
        first = np.cos(np.pi * (row + 0.5) / rows)
        before, cosine = 1.0, first
        for wave in range(waves):
            before, cosine = cosine, 2 * first * cosine - before
            power[wave] += cosine * residual[row]
    total = weighted = 0.0
    for corner in CORNERS:
        slowest, log_shapes = 1e-6, 0.0
        for wave in range(waves):
            shape = (1 + corner**2) / ((wave + 2) ** 2 + corner**2)
            slowest, log_shapes = slowest + 2 * power[wave] ** 2 / rows / shape / waves, log_shapes + np.log(shape)
        likelihood = np.exp(-(log_shapes + waves * np.log(slowest)) / 2)
        total, weighted = total + likelihood, weighted + likelihood * slowest
    return weighted / total
