"""The months-ahead model's variance at each horizon h. See "The band" in docs/equations.md.

    variance(h) = inflation(h) · (variance of the errors(h) + variance from the coefficients(h))

The model gives the two variances, and its past forecast errors give the inflation.
"""

from typing import NamedTuple

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from dammodels.design.normals import YEAR
from dammodels.fit.default.ensemble import Hindcasts, block_days, handed_over, held_out
from dammodels.fit.default.pooling import PoolingPrior
from dammodels.fit.default.regression import Fit, Observations
from dammodels.fit.inputs import Daily
from dammodels.fit.results import LATEST_BLOCKS, HeldOut
from dammodels.forecast.parameters import HORIZONS, at_horizon
from dammodels.statespace import kalman
from dammodels.statespace.estimation import ranked_size, robust_variance

# Past errors understate future ones. These factors on the standard deviation are for just after a fit, and for half
# a year on.
NEAR_MARGIN, FAR_MARGIN = 1.1, 1.2
# The model's own variance counts as much as this many held-out blocks.
OWN_BLOCKS = 2.0
# The time constant, in days, with which the loads return from their last values to their usual ones.
LOAD_MEMORY = 45.0
# A point that has moved by its spread in a short record may go on at this share of that pace for half a year.
UNSEEN_PACE = 0.5

_FAR_SHARE = np.minimum(HORIZONS / (YEAR / 2), 1.0)
_LOADS_KEPT = np.exp(-HORIZONS / LOAD_MEMORY)


class Band(NamedTuple):
    near: Floats  # (horizons,) the offset by the filter that fits best
    variance: Floats  # (horizons,) of one daily value
    far_inflation: float
    held_out: HeldOut


def band(
    daily: Daily, first: Indices, series: Observations, fit: Fit, model: Hindcasts, pooling: PoolingPrior, far: float
) -> Band:
    """`series` is `daily` averaged over bins that start at its rows `first`.

    `far` is the inflation for half a year on. It is found anew if `model` has held blocks out.
    """
    steps, covariances = kalman.steps(series.time, fit.noise, fit.extra)
    carry, drift = kalman.ahead(fit.noise, covariances[-1], HORIZONS)
    residual = daily.residual(pooling.from_augmented(model.coefficients[-1]))
    binned = series.residual(model.coefficients[-1])
    errors = drift * fit.variance + _variance_within(residual, binned, first)
    coefficients = _coefficient_variance(series, fit.root, steps, carry)

    states, blocks, scores = kalman.states(steps, binned), [], []
    for end, beta, members in list(zip(model.end[:-1].tolist(), model.coefficients, model.offset, strict=False))[
        -LATEST_BLOCKS:
    ]:
        rows, origin = held_out(daily.time, daily.regime, first[end], block_days(series.time)), series.time[end - 1]
        if rows.start < rows.stop:
            block, state = daily.take(rows), kalman.states(steps, series.residual(beta))[end - 1]
            offset = handed_over(carry @ state, members)
            miss = block.residual(pooling.from_augmented(beta)) - np.interp(block.time - origin, HORIZONS, offset)
            # The model had fewer rows then, and its variance would have been larger.
            variance = errors + coefficients * len(first) / end + unseen_seasons(origin - series.time[0])
            blocks.append((rows, miss))
            scores.append(miss / np.sqrt(np.interp(block.time - origin, HORIZONS, variance) + block.load_sd**2 + 1e-30))
    if scores:
        far = _inflation(np.concatenate(scores), len(scores))

    # A month after a refit, errors come from the noise and hardly from the coefficients: every month can be used.
    monthly = _monthly_scores(daily, first, series.time, residual, states, carry, errors)
    near = _inflation(monthly, len(monthly)) if len(monthly) else far

    inflation = (near * NEAR_MARGIN**2) ** (1 - _FAR_SHARE) * (far * FAR_MARGIN**2) ** _FAR_SHARE
    return Band(carry @ states[-1], np.maximum.accumulate(inflation * (errors + coefficients)), far, blocks)


def unseen_seasons(span: float) -> Floats:
    """The variance, by horizon, of seasons that a record of `span` days has not seen, given a spread of 1 so far."""
    return (UNSEEN_PACE * max(1 - span / YEAR, 0.0) / max(span, 1.0) * YEAR / 2 * _FAR_SHARE) ** 2


@compiled()
def _variance_within(residual: Floats, binned: Floats, first: Indices) -> float:
    """Of the last 730 daily residuals about their bins' means."""
    apart, bin_ = np.empty(min(len(residual), 730)), len(first) - 1
    for back in range(len(apart)):
        row = len(residual) - 1 - back
        bin_ -= row < first[bin_]
        apart[back] = residual[row] - binned[bin_]
    return robust_variance(apart)


@compiled(error_model="numpy")
def _monthly_scores(
    daily: Daily, first: Indices, bin_time: Floats, residual: Floats, states: Floats, carry: Floats, variance: Floats
) -> Floats:
    """The last three years' standardised errors, each from the last bin that was complete when its month began."""
    scores, count, origin, time = np.empty(len(residual)), 0, -1, daily.time
    for row in range(len(time)):
        while origin + 2 < len(first) and time[first[origin + 2] - 1] < np.floor(time[row] / 30) * 30:
            origin += 1
        if time[row] > time[-1] - 3 * YEAR and origin >= 0 and daily.regime[row] == daily.regime[first[origin]]:
            since = time[row] - bin_time[origin]
            miss = residual[row] - states[origin, 0] - states[origin, 1] * at_horizon(carry[:, 1], since)
            scores[count] = miss / np.sqrt(at_horizon(variance, since) + daily.load_sd[row] ** 2 + 1e-30)
            count += 1
    return scores[:count]


def _inflation(scores: Floats, blocks: int) -> float:
    """The factor on a variance that would have put 90% of these standardised errors inside its 90% band.

    It is drawn towards 1 if they come from few blocks.
    """
    seen = max(ranked_size(scores, int(0.9 * len(scores))) / 1.645, 0.3) ** 2
    evidence = min(len(scores) / 6, blocks)
    return float(seen ** (evidence / (evidence + OWN_BLOCKS)))


def _coefficient_variance(series: Observations, root: Floats, steps: Floats, carry: Floats) -> Floats:
    """x'·cov(β)·x by horizon, for terms x that start as in the last row and return to those of the last years."""
    state = np.zeros((3, series.columns.shape[1]))
    kalman.whiten(steps, series.columns, state)
    # The offset was found with the same coefficients, so only a change in the terms carries their error.
    absorbed = carry @ state[:, :-1]
    absorbed[:, 0] -= HORIZONS / YEAR
    usual = series.columns[:-151:-1, :-1][:: 1 + min(len(series.time), 150) // 30].copy()
    usual[:, 0] = usual[0, 0]
    usual, absorbed = usual @ root, absorbed @ root
    # The mean of |usual - absorbed|², over the usual rows and for the last alone.
    squares = np.vecdot(usual, usual)[:, None] - 2 * usual @ absorbed.T + np.vecdot(absorbed, absorbed)
    later = squares.sum(axis=0) / len(usual)
    return np.maximum(later + (squares[0] - later) * _LOADS_KEPT, 0.0)
