"""How wrong the months-ahead model will be: its own variance gives the shape, and its past errors the size."""

from typing import NamedTuple

import numpy as np

from dammodels import kalman
from dammodels.data import Floats, Indices
from dammodels.design.normals import YEAR
from dammodels.fit.ensemble import Hindcasts, held_out
from dammodels.fit.regression import Fit, Series, recency, robust_variance
from dammodels.fit.shrinkage import posterior
from dammodels.forecast.parameters import HORIZONS

# Dams find new ways to surprise, so past errors understate future ones: in the month after a fit, and a year on.
NEAR_MARGIN, FAR_MARGIN = 1.1, 1.2
# The model's own variance counts as much as this many held-out blocks.
OWN_BLOCKS = 2.0
# Days in which the loads forget the state that they were in at the last reading.
LOAD_MEMORY = 45.0
# Days in which a row's weight falls to 1/e, midway between the memories that the model averages over.
MEMORY = 1500.0
# A point that has moved by its spread in its short life may go on at this share of that pace for half a year.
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

    misses, scores = [], []
    for end, beta, offset in zip(model.end[:-1], model.coefficients, model.offset, strict=False):
        origin = series.time[end - 1]
        rows, miss = held_out(daily, origin, first[end], model.block, beta[None], offset[None])
        if len(miss):
            # The model was younger then, and would have said so.
            variance = errors + coefficients * len(first) / end + youth(origin - series.time[0])
            misses.append((rows, miss[:, 0]))
            scores.append(miss[:, 0] / _sd(daily.time[rows] - origin, variance, daily.doubt[rows]))
    far = _size(np.concatenate(scores), len(scores)) if scores else 1.0

    # A month after a refit, errors come from the noise and hardly from the coefficients: every month can be used.
    days, start = _months(daily, first, series)
    since, states = daily.time[days] - series.time[start], kalman.states(steps, binned)[start]
    monthly = residual[days] - states[:, 0] - states[:, 1] * np.interp(since, HORIZONS, carry[:, 1])
    near = _size(monthly / _sd(since, errors, daily.doubt[days]), len(days)) if len(days) else far

    share = np.minimum(HORIZONS / (YEAR / 2), 1.0)
    variance = (near * NEAR_MARGIN**2) ** (1 - share) * (far * FAR_MARGIN**2) ** share * (errors + coefficients)
    return Band(np.maximum.accumulate(variance), misses)


def _months(daily: Series, first: Indices, series: Series) -> tuple[Indices, Indices]:
    """The last three years' daily rows, each with the last bin that was complete when its month began."""
    rows = np.flatnonzero(daily.time > daily.time[-1] - 3 * YEAR)
    origin = first[1:].searchsorted(daily.time.searchsorted(daily.time[rows] // 30 * 30), "right") - 1
    fair = (origin >= 0) & (daily.regime[rows] == series.regime[origin])
    return rows[fair], origin[fair]


def youth(span: float) -> Floats:
    """The variance, by horizon, of seasons that a record of `span` days has not seen, given a spread of 1 so far."""
    return (YOUTH * max(1 - span / YEAR, 0.0) * np.minimum(HORIZONS, YEAR / 2) / max(span, 1.0)) ** 2


def _sd(since: Floats, variance: Floats, doubt: Floats) -> Floats:
    return np.sqrt(np.interp(since, HORIZONS, variance) + doubt**2 + 1e-30)


def _size(scores: Floats, blocks: int) -> float:
    """The factor on a variance that would have held these scores. The worst tenth has no say."""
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
