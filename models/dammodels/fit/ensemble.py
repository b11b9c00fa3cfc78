"""The months-ahead model: an average over things that a likelihood judges badly, weighted by held-out error.

Those things are how long the errors last, how fast old readings go out of date, and whether the calendar explains
anything that the loads do not. Every member is linear in the same terms, so their average is too.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dammodels import kalman
from dammodels.data import Floats, Indices
from dammodels.design.terms import SEASONAL
from dammodels.fit.regression import Fit, Prior, Series, recency, screened, tuned
from dammodels.fit.shrinkage import solve_each
from dammodels.forecast.parameters import HORIZONS

# Beside the noise that fits best: nearly independent errors, as least squares assumes, and lenient to outliers.
PLAIN_NOISE, PLAIN_LIMIT = (1.0, 0.1, 30.0, 1e-3, 1e-12, 300.0), 5.0
MEMORIES = (400.0, 2500.0)
# The factor on the calendar's terms, with and without them.
SEASONS = (1.0, 0.01)
# A member's weight is its held-out error to minus this power: 15% more error halves it.
SHARPNESS = 5.0
# The record is cut this many blocks before its end, and the block after each cut is forecast.
CUTS = np.array([3, 2.5, 2, 1.5, 1, 0.5])
FEWEST_ROWS = 4


class Hindcasts(NamedTuple):
    """The model as it stood after each of several rows. The last is the present one."""

    end: Indices  # (cuts,) how many rows it had seen
    block: float  # days forecast after each cut
    coefficients: Floats  # (cuts, terms)
    offset: Floats  # (cuts, horizons) the error expected so long after the cut


def hindcast(series: Series, prior: Prior, fit: Fit) -> Hindcasts:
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
    series: Series, origin: float, first: int, block: float, coefficients: Floats, offset: Floats
) -> tuple[slice, Floats]:
    """The rows of the block that starts at `first`, up to any break, and (rows, models) errors in forecasting them."""
    time, regime = series.time, series.regime
    last = min(time.searchsorted(time[first] + block, "right"), regime.searchsorted(regime[first - 1], "right"))
    rows = slice(first, last)
    place = np.interp(time[rows] - origin, HORIZONS, np.arange(len(HORIZONS)))
    shares = np.maximum(1 - np.abs(place[:, None] - np.arange(len(HORIZONS))), 0.0)
    columns = series.columns[rows]
    return rows, columns[:, -1:] - columns[:, :-1] @ coefficients.T - shares @ offset.T


def _members(series: Series, prior: Prior, fit: Fit, end: Indices) -> list[tuple[Floats, Floats]]:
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
            start = fit._replace(sizes=fit.sizes * factor)
            member = tuned(
                grams[-1], weight[1:].sum(), Prior(prior.block, prior.usual * factor), start, series.floor, 1
            )
            coefficients = solve_each(grams, member.sizes, member.variance * weight[end - 1])
            members.append((coefficients, carried[:, :, -1] - (carried[:, :, :-1] @ coefficients[:, :, None])[:, :, 0]))
    return members
