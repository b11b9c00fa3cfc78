"""The months-ahead model's variance at each horizon h. See "The band" in docs/equations.md.

    variance(h) = inflation(h) · (variance of the errors(h) + variance from the coefficients(h))

The model gives the two variances, and its past forecast errors give the inflation.
"""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.design.normals import YEAR
from dammodels.fit.default.ensemble import Hindcasts, held_out
from dammodels.fit.default.regression import Fit, recency
from dammodels.fit.default.shrinkage import posterior
from dammodels.fit.inputs import Observations
from dammodels.fit.results import HeldOut
from dammodels.forecast.parameters import HORIZONS
from dammodels.statespace import kalman
from dammodels.statespace.estimation import robust_variance

# Past errors understate future ones. These factors on the standard deviation are for just after a fit, and for half
# a year on.
NEAR_MARGIN, FAR_MARGIN = 1.1, 1.2
# The model's own variance counts as much as this many held-out blocks.
OWN_BLOCKS = 2.0
# The time constant, in days, with which the loads return from their last values to their usual ones.
LOAD_MEMORY = 45.0
# Days in which a row's weight falls to 1/e, midway between the memories that the model averages over.
MEMORY = 1500.0
# A point that has moved by its spread in a short record may go on at this share of that pace for half a year.
UNSEEN_PACE = 0.5


class Band(NamedTuple):
    variance: Floats  # (horizons,) of one daily value
    held_out: HeldOut


def band(daily: Observations, first: Indices, series: Observations, fit: Fit, model: Hindcasts) -> Band:
    """`series` is `daily` averaged over bins that start at its rows `first`."""
    steps, covariances = kalman.steps(series.time, fit.noise, fit.extra)
    residual, binned = daily.residual(model.coefficients[-1]), series.residual(model.coefficients[-1])
    within = robust_variance((residual - np.repeat(binned, np.diff(first, append=len(residual))))[-730:])
    carry, drift = kalman.ahead(fit.noise, covariances[-1], HORIZONS)
    errors, coefficients = drift * fit.variance + within, _coefficient_variance(series, fit, steps, carry)

    blocks, scores = [], []
    for end, beta, offset in zip(model.end[:-1], model.coefficients, model.offset, strict=False):
        origin = series.time[end - 1]
        rows, miss = held_out(daily, origin, first[end], model.block, beta[None], offset[None])
        if len(miss):
            # The model had fewer rows then, and its variance would have been larger.
            variance = errors + coefficients * len(first) / end + unseen_seasons(origin - series.time[0])
            blocks.append((rows, miss[:, 0]))
            scores.append(miss[:, 0] / _sd(daily.time[rows] - origin, variance, daily.load_sd[rows]))
    far = _inflation(np.concatenate(scores), len(scores)) if scores else 1.0

    # A month after a refit, errors come from the noise and hardly from the coefficients: every month can be used.
    days, start = _months(daily, first, series)
    since, states = daily.time[days] - series.time[start], kalman.states(steps, binned)[start]
    monthly = residual[days] - states[:, 0] - states[:, 1] * np.interp(since, HORIZONS, carry[:, 1])
    near = _inflation(monthly / _sd(since, errors, daily.load_sd[days]), len(days)) if len(days) else far

    share = np.minimum(HORIZONS / (YEAR / 2), 1.0)
    variance = (near * NEAR_MARGIN**2) ** (1 - share) * (far * FAR_MARGIN**2) ** share * (errors + coefficients)
    return Band(np.maximum.accumulate(variance), blocks)


def _months(daily: Observations, first: Indices, series: Observations) -> tuple[Indices, Indices]:
    """The last three years' daily rows, each with the last bin that was complete when its month began."""
    rows = np.flatnonzero(daily.time > daily.time[-1] - 3 * YEAR)
    origin = first[1:].searchsorted(daily.time.searchsorted(daily.time[rows] // 30 * 30), "right") - 1
    fair = (origin >= 0) & (daily.regime[rows] == series.regime[origin])
    return rows[fair], origin[fair]


def unseen_seasons(span: float) -> Floats:
    """The variance, by horizon, of seasons that a record of `span` days has not seen, given a spread of 1 so far."""
    return (UNSEEN_PACE * max(1 - span / YEAR, 0.0) * np.minimum(HORIZONS, YEAR / 2) / max(span, 1.0)) ** 2


def _sd(since: Floats, variance: Floats, load_sd: Floats) -> Floats:
    return np.sqrt(np.interp(since, HORIZONS, variance) + load_sd**2 + 1e-30)


def _inflation(scores: Floats, blocks: int) -> float:
    """The factor on a variance that would have put 90% of these standardised errors inside its 90% band.

    It is drawn towards 1 if they come from few blocks.
    """
    rank = int(0.9 * len(scores))
    seen = max(np.partition(np.abs(scores), rank)[rank] / 1.645, 0.3) ** 2
    evidence = min(len(scores) / 6, blocks)
    return float(seen ** (evidence / (evidence + OWN_BLOCKS)))


def _coefficient_variance(series: Observations, fit: Fit, steps: Floats, carry: Floats) -> Floats:
    """x'·cov(β)·x by horizon, for terms x that start as in the last row and return to those of the last years."""
    state = np.zeros((3, series.columns.shape[1]))
    white = kalman.whiten(steps, series.columns, state) * np.sqrt(recency(series.time, MEMORY))[:, None]
    root = posterior(white.T @ white, fit.prior_variance, fit.variance)[1]
    # The offset was found with the same coefficients, so only a change in the terms carries their error.
    absorbed = carry @ state[:, :-1]
    absorbed[:, 0] -= HORIZONS / YEAR
    usual = series.columns[:-151:-1, :-1][:: 1 + min(len(series.time), 150) // 30].copy()
    usual[:, 0] = usual[0, 0]
    usual, absorbed = usual @ root, absorbed @ root
    soon = np.sum((usual[0] - absorbed) ** 2, axis=1)
    later = np.sum((usual.mean(axis=0) - absorbed) ** 2, axis=1) + usual.var(axis=0).sum()
    return later + (soon - later) * np.exp(-HORIZONS / LOAD_MEMORY)
