"""The months-ahead model: the average of eight regressions, weighted by their errors on held-out blocks of time.

The members differ in three choices that a likelihood makes badly: how long the errors last, how fast old readings go
out of date, and whether the calendar explains anything that the loads do not. Every member is linear in the same
terms, so their average is too. See "The months ahead" in docs/equations.md.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.design.terms import SEASONAL
from dammodels.fit.default.regression import Fit, Prior, recency, screened, tuned
from dammodels.fit.default.shrinkage import solve_each
from dammodels.fit.inputs import Observations
from dammodels.forecast.parameters import HORIZONS
from dammodels.statespace import kalman

# The second error model, beside the one that fits best: nearly independent errors, as least squares assumes.
PLAIN_NOISE, PLAIN_LIMIT = (1.0, 0.1, 30.0, 1e-3, 1e-12, 300.0), 5.0
# Days in which a row's weight falls to 1/e: about one year, and most of the record.
MEMORIES = (400.0, 2500.0)
# The factor on the prior variance of the calendar's terms, for members with and without them.
SEASONS = (1.0, 0.01)
# A member's weight is its held-out error to minus this power: 15% more error halves it.
SHARPNESS = 5.0
# The record is cut this many blocks before its end, and the block after each cut is forecast.
CUTS = np.array([3, 2.5, 2, 1.5, 1, 0.5])
# A cut with fewer rows before it is not used.
FEWEST_ROWS = 4


class Hindcasts(NamedTuple):
    """The model as fitted on the rows before each cut. The last cut is the record's end, and gives the model in use."""

    end: Indices  # (cuts,) how many rows it had seen
    block: float  # days forecast after each cut
    coefficients: Floats  # (cuts, terms)
    offset: Floats  # (cuts, horizons) the error expected so long after the cut


def hindcast(series: Observations, prior: Prior, fit: Fit) -> Hindcasts:
    time = series.time
    block = min(365.0, (time[-1] - time[0]) / 4)
    cuts = np.searchsorted(time, time[-1] - CUTS * block, "right")
    end = np.array([*sorted({cut for cut in cuts.tolist() if FEWEST_ROWS <= cut < len(time)}), len(time)])
    plain = screened(series, fit._replace(noise=np.array(PLAIN_NOISE)), PLAIN_LIMIT)
    members = [member for errors in (fit, plain) for member in _members(series, prior, errors, end)]
    coefficients, offset = (np.array(column) for column in zip(*members, strict=True))

    misses = [
        np.log(np.abs(errors).mean(axis=0) + 1e-9)
        for cut in range(len(end) - 1)
        if len(errors := held_out(series, time[end[cut] - 1], end[cut], block, coefficients[:, cut], offset[:, cut])[1])
    ]
    miss = np.mean(misses, axis=0) if misses else np.zeros(len(members))
    weight = np.exp(-SHARPNESS * (miss - miss.min()))
    weight /= weight.sum()
    return Hindcasts(end, block, coefficients.transpose(1, 2, 0) @ weight, offset.transpose(1, 2, 0) @ weight)


def held_out(
    series: Observations, origin: float, first: int, block: float, coefficients: Floats, offset: Floats
) -> tuple[slice, Floats]:
    """The rows of the block that starts at `first`, up to any break, and (rows, models) errors in forecasting them."""
    time, regime = series.time, series.regime
    last = min(time.searchsorted(time[first] + block, "right"), regime.searchsorted(regime[first - 1], "right"))
    rows = slice(first, last)
    place = np.interp(time[rows] - origin, HORIZONS, np.arange(len(HORIZONS)))
    shares = np.maximum(1 - np.abs(place[:, None] - np.arange(len(HORIZONS))), 0.0)
    columns = series.columns[rows]
    return rows, columns[:, -1:] - columns[:, :-1] @ coefficients.T - shares @ offset.T


def _members(series: Observations, prior: Prior, fit: Fit, end: Indices) -> list[tuple[Floats, Floats]]:
    """The coefficients and offsets at each cut of the members that share one noise."""
    steps, covariances = kalman.steps(series.time, fit.noise, fit.extra)
    stretches = [slice(*pair) for pair in pairwise([0, *end])]
    width = series.columns.shape[1]
    state, states, whites = np.zeros((3, width)), np.empty((len(end), 3, width)), []
    for cut, rows in enumerate(stretches):
        whites.append(kalman.whiten(steps[rows], series.columns[rows], state))
        states[cut] = state
    carried = kalman.ahead(fit.noise, covariances[-1], HORIZONS)[0] @ states
    seasonal = sum(prior.block == block for block in SEASONAL)

    members, grams = [], np.empty((len(end), width, width))
    for memory in MEMORIES:
        weight = recency(series.time, memory)
        root = np.sqrt(weight)[:, None]
        for cut, (rows, white) in enumerate(zip(stretches, whites, strict=True)):
            weighted = white * root[rows]
            np.matmul(weighted.T, weighted, out=grams[cut])
            if cut:
                grams[cut] += grams[cut - 1]
        for season in SEASONS:
            factor = season**seasonal
            start = fit._replace(prior_variance=fit.prior_variance * factor)
            member = tuned(
                grams[-1], weight[1:].sum(), Prior(prior.block, prior.variance * factor), start, series.floor, 1
            )
            coefficients = solve_each(grams, member.prior_variance, member.variance * weight[end - 1])
            members.append((coefficients, carried[:, :, -1] - (carried[:, :, :-1] @ coefficients[:, :, None])[:, :, 0]))
    return members
