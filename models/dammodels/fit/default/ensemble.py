"""The months-ahead model: the average of eight regressions, weighted by their errors on held-out blocks of time.

The members differ in three choices that a likelihood makes badly: how long the errors last, how fast old readings go
out of date, and whether the calendar explains anything that the loads do not. Every member is linear in the same
terms, so their average is too. See "The months ahead" in docs/equations.md.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.design.terms import SEASONAL, Block
from dammodels.fit.default.regression import Fit, Observations, Prior, gram, recency, screened
from dammodels.fit.default.shrinkage import solve, tune
from dammodels.forecast.parameters import HORIZONS
from dammodels.statespace import kalman

# The second error model, beside the one that fits best: nearly independent errors, as least squares assumes.
PLAIN_NOISE, PLAIN_LIMIT = np.array([1.0, 0.1, 30.0, 1e-3, 1e-12, 300.0]), 5.0
# Days in which a row's weight falls to 1/e: about one year, and most of the record.
MEMORIES = (400.0, 2500.0)
# The factor on the prior variance of the calendar's terms, for members with and without them.
SEASONS = (1.0, 0.01)
MEMBERS = 2 * len(MEMORIES) * len(SEASONS)
# A member's weight is its held-out error to minus this power: 15% more error halves it.
SHARPNESS = 5.0
# The record is cut this many blocks before its end, and the block after each cut is forecast.
CUTS = np.array([3, 2.5, 2, 1.5, 1, 0.5])
# A cut with fewer rows before it is not used.
FEWEST_ROWS = 4

# Each of the SEASONS' factor on each block, and on the two that pooling adds.
_FACTORS = np.array(SEASONS)[:, None] ** np.isin(np.arange(len(Block) + 2), SEASONAL)


class Mixture(NamedTuple):
    """What holding blocks out teaches, with an entry for each member."""

    weight: Floats
    variance: Floats  # its σ², over that of the single regression


class Hindcasts(NamedTuple):
    """The model as fitted on the rows before each cut. The last cut is the record's end, and gives the model in use."""

    end: Indices  # (cuts,) how many rows it had seen
    coefficients: Floats  # (cuts, terms)
    offset: Floats  # (cuts, horizons) the error expected so long after the cut
    mixture: Mixture


def hindcast(series: Observations, prior: Prior, fit: Fit, known: Mixture | None) -> Hindcasts:
    """With a `known` mixture nothing is held out, and the record's end is the only cut."""
    time = series.time
    cuts = [] if known else np.searchsorted(time, time[-1] - CUTS * block_days(time), "right").tolist()
    end = np.array([*sorted({cut for cut in cuts if FEWEST_ROWS <= cut < len(time)}), len(time)])
    coefficients, offset, variance = _members(series, prior, fit, end, known.variance if known else None)
    weight = known.weight if known else _weights(series, end, coefficients, offset)
    return Hindcasts(end, weight @ coefficients, weight @ offset, Mixture(weight, variance))


def block_days(time: Floats) -> float:
    """How far ahead each cut is forecast."""
    return min(365.0, (time[-1] - time[0]) / 4)


def held_out(time: Floats, regime: Indices, first: int, days: float) -> slice:
    """The rows of the block that starts at `first`, up to any break."""
    return slice(first, min(time.searchsorted(time[first] + days, "right"), regime.searchsorted(regime[first - 1] + 1)))


def _weights(series: Observations, end: Indices, coefficients: Floats, offset: Floats) -> Floats:
    time, misses = series.time, []
    for first, betas, offsets in zip(end[:-1].tolist(), coefficients, offset, strict=False):
        rows = held_out(time, series.regime, first, block_days(time))
        if len(columns := series.columns[rows]):
            place = np.interp(time[rows] - time[first - 1], HORIZONS, np.arange(len(HORIZONS)))
            shares = np.maximum(1 - np.abs(place[:, None] - np.arange(len(HORIZONS))), 0.0)
            errors = columns[:, -1:] - columns[:, :-1] @ betas.T - shares @ offsets.T
            misses.append(np.log(np.abs(errors).sum(axis=0) / len(errors) + 1e-9))
    miss = sum(misses) / len(misses) if misses else np.zeros(MEMBERS)
    weight = np.exp(-SHARPNESS * (miss - np.min(miss)))
    return weight / weight.sum()


def _members(
    series: Observations, prior: Prior, fit: Fit, end: Indices, known: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """The coefficients and offsets, as (cuts, members, ...), and each member's relative σ², unless that is `known`."""
    plain = screened(series, series.residual(fit.coefficients), fit._replace(noise=PLAIN_NOISE), PLAIN_LIMIT)
    stretches, factors = [slice(*pair) for pair in pairwise([0, *end.tolist()])], _FACTORS[:, prior.block]
    weights, alphas = [recency(series.time, memory) for memory in MEMORIES], fit.prior_variance * factors
    coefficients, offset = np.empty((len(end), MEMBERS, len(prior.block))), np.empty((len(end), MEMBERS, len(HORIZONS)))
    relative, member = np.empty(MEMBERS) if known is None else known, 0
    for errors in fit, plain:
        whites, carried = _whitened(series, errors, stretches)
        own = slice(member, member + MEMBERS // 2)
        for weight in weights:
            grams = list(accumulate(gram(white, weight[rows]) for white, rows in zip(whites, stretches, strict=True)))
            for factor, alpha in zip(factors, alphas, strict=True):
                if known is None:
                    start = prior.block, prior.variance * factor, alpha, errors.variance, series.floor
                    relative[member] = tune(grams[-1], weight[1:].sum(), *start, 1)[3] / fit.variance
                for cut, rows in enumerate(stretches):
                    variance = relative[member] * fit.variance * weight[rows.stop - 1]
                    coefficients[cut, member] = solve(grams[cut], alpha, variance)
                member += 1
        offset[:, own] = carried[:, -1:] - coefficients[:, own] @ carried[:, :-1]
    return coefficients, offset, relative


def _whitened(series: Observations, fit: Fit, stretches: list[slice]) -> tuple[list[Floats], Floats]:
    """Each stretch's whitened rows, and the filter's forecasts after it, as (stretches, columns, horizons)."""
    steps, covariances = kalman.steps(series.time, fit.noise, fit.extra)
    width = series.columns.shape[1]
    state, states, whites = np.zeros((3, width)), np.empty((len(stretches), width, 3)), []
    for cut, rows in enumerate(stretches):
        whites.append(kalman.whiten(steps[rows], series.columns[rows], state))
        states[cut] = state.T
    return whites, states @ kalman.ahead(fit.noise, covariances[-1], HORIZONS)[0].T
