"""How wrong the months-ahead model will be: its own variance gives the shape, and its past errors the size."""

from typing import NamedTuple

import numpy as np

from dammodels import kalman
from dammodels.data import Floats, Indices
from dammodels.ensemble import Hindcasts, held_out
from dammodels.normals import YEAR
from dammodels.regression import Fit, Series, recency, robust_variance
from dammodels.shrinkage import posterior
from dammodels.tables import HORIZONS

# Dams find new ways to surprise, so past errors understate future ones: in the month after a fit, and a year on.
NEAR_MARGIN, FAR_MARGIN = 1.1, 1.15
# The model's own variance counts as much as this many held-out blocks.
OWN_BLOCKS = 2.0
# Days in which the loads forget the state that they were in at the last reading.
LOAD_MEMORY = 45.0
MEMORY = 1500.0
YOUTH = 0.5


class Band(NamedTuple):
    variance: Floats  # (horizons,) of one daily value
    misses: list[tuple[slice, Floats]]  # the daily rows held out after each cut, and the errors in forecasting them


def band(daily: Series, first: Indices, series: Series, fit: Fit, model: Hindcasts) -> Band:
    """`series` is `daily` averaged over bins that start at its rows `first`."""
    steps, covariances = kalman.steps(series.time, fit.noise, fit.extra)
    residual, binned = daily.residual(model.coefficients[-1]), series.residual(model.coefficients[-1])
    within = robust_variance((residual - np.repeat(binned, np.diff(first, append=len(residual))))[-730:])
    carry, drift = kalman.ahead(fit.noise, covariances[-1], HORIZONS)
    errors, coefficients = drift * fit.variance + within, _coefficient_variance(series, fit, steps, carry)

    misses = [
        held_out(daily, series.time[end - 1], first[end], model.block, beta[None], offset[None])
        for end, beta, offset in zip(model.end[:-1], model.coefficients, model.offset, strict=False)
    ]
    misses = [(rows, miss[:, 0]) for rows, miss in misses]
    scores = [
        miss / _sd(daily.time[rows] - series.time[end - 1], errors + coefficients, daily.doubt[rows])
        for end, (rows, miss) in zip(model.end, misses, strict=False)
        if len(miss)
    ]
    far = _size(np.concatenate(scores), len(scores)) if scores else 1.0

    # A month after a refit, errors come from the noise and hardly from the coefficients: every month can be used.
    rows = np.flatnonzero(daily.time > max(daily.time[-1] - 3 * YEAR, series.time[0]))
    origin = first[1:].searchsorted(daily.time.searchsorted(daily.time[rows] // 30 * 30), "right") - 1
    fair = (origin >= 0) & (daily.regime[rows] == series.regime[origin])
    rows, origin = rows[fair], origin[fair]
    near = far
    if len(rows):
        since = daily.time[rows] - series.time[origin]
        states = kalman.states(steps, binned)[origin]
        miss = residual[rows] - states[:, 0] - states[:, 1] * np.interp(since, HORIZONS, carry[:, 1])
        near = _size(miss / _sd(since, errors, daily.doubt[rows]), len(rows))

    share = np.minimum(HORIZONS / 180, 1.0)
    variance = (near * NEAR_MARGIN**2) ** (1 - share) * (far * FAR_MARGIN**2) ** share * (errors + coefficients)
    return Band(np.maximum.accumulate(variance), misses)


def youth(span: float) -> Floats:
    """The variance, by horizon, of seasons that a record of `span` days has not seen, given a spread of 1 so far."""
    return (YOUTH * max(1 - span / YEAR, 0.0) * np.minimum(HORIZONS, YEAR / 2) / max(span, 1.0)) ** 2


def _sd(since: Floats, variance: Floats, doubt: Floats) -> Floats:
    return np.sqrt(np.interp(since, HORIZONS, variance) + doubt**2 + 1e-30)


def _size(scores: Floats, blocks: int) -> float:
    """The factor on a variance that would have held these scores. The worst tenth, with the gross errors, is ignored."""
    rank = int(0.9 * len(scores))
    seen = max(np.partition(np.abs(scores), rank)[rank] / 1.645, 0.3) ** 2
    evidence = min(len(scores) / 6, blocks)
    return float(seen ** (evidence / (evidence + OWN_BLOCKS)))


def _coefficient_variance(series: Series, fit: Fit, steps: Floats, carry: Floats) -> Floats:
    """By horizon, for loads that start as they were last and end up like those of the last years."""
    state = np.zeros((3, series.columns.shape[1]))
    white = kalman.whiten(steps, series.columns, state) * np.sqrt(recency(series.time, MEMORY))[:, None]
    root = posterior(white.T @ white, fit.sizes, fit.variance)[1]
    # The offset was found with the same coefficients, so only a change in the terms carries their error.
    absorbed = carry @ state[:, :-1]
    absorbed[:, 0] -= HORIZONS / YEAR
    usual = series.columns[:-151:-1, :-1][:: 1 + min(len(series.time), 150) // 30].copy()
    usual[:, 0] = usual[0, 0]
    usual, absorbed = usual @ root, absorbed @ root
    soon = np.sum((usual[0] - absorbed) ** 2, axis=1)
    later = np.sum((usual.mean(axis=0) - absorbed) ** 2, axis=1) + usual.var(axis=0).sum()
    return later + (soon - later) * np.exp(-HORIZONS / LOAD_MEMORY)
