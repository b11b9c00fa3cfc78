"""The months-ahead model: the average of eight regressions, weighted by their errors on held-out blocks of time.

The members differ in two choices that a likelihood makes badly: how the point changes over the years, and whether the
calendar explains anything that the loads do not. Every member is linear in the same terms, so their average is too.
See "The months ahead" in docs/equations.md.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.design.normals import YEAR
from dammodels.design.terms import SEASONAL, Block
from dammodels.fit.default.regression import Fit, Observations, Prior, gram, recency
from dammodels.fit.default.shrinkage import solve, tune
from dammodels.forecast.parameters import HANDOVER_DAYS, HORIZONS
from dammodels.statespace import kalman
from dammodels.statespace.model import SLOPE, SLOPE_DAYS


class Behaviour(NamedTuple):
    """One way in which a point may change over the years."""

    wanders: bool  # its errors are those that fit best, with a slope that changes; otherwise they revert
    memory: float  # days in which a row's weight falls to 1/e
    trend: bool


BEHAVIOURS = (
    Behaviour(wanders=False, memory=3000.0, trend=False),  # nothing changes
    Behaviour(wanders=False, memory=200.0, trend=False),  # the response to the loads changes
    Behaviour(wanders=False, memory=600.0, trend=True),  # it moves at a steady rate
    Behaviour(wanders=True, memory=600.0, trend=False),  # its offset and its rate change
)
# Each has a member with the calendar's terms and one without.
MEMBERS = 2 * len(BEHAVIOURS)
# The factor on the prior variance of a term that a member goes without.
WITHOUT = 1e-3
# A rate that changes has this share of the trend's prior variance, and this time constant in days.
RATE_SHARE, RATE_DAYS = 0.3, 700.0
# A member's weight falls by this power of e for each standard error by which it trails the best. The blocks overlap
# and are few, so the standard error of the errors' logarithm is taken to be at least the second number.
SHARPNESS, LEAST_ERROR = 2.0, 0.1
# A member with less of the weight than this is left out, which saves its time at every later fit.
LEAST_WEIGHT = 0.02
# The record is cut this many blocks before its end, and the block after each cut is forecast.
CUTS = np.array([3, 2.5, 2, 1.5, 1, 0.5])
# A cut with fewer rows before it is not used.
FEWEST_ROWS = 4

_BLOCKS = np.arange(len(Block) + 2)  # with the two that pooling adds
# (behaviours, 2, blocks): each member's factor on each block.
_FACTORS = WITHOUT ** np.array(
    [
        [np.isin(_BLOCKS, seasons) | ((_BLOCKS == Block.TREND) & (not behaviour.trend)) for seasons in ((), SEASONAL)]
        for behaviour in BEHAVIOURS
    ]
)
_WANDERS = np.repeat([behaviour.wanders for behaviour in BEHAVIOURS], 2)
_NEAR_SHARE = np.exp(-HORIZONS / HANDOVER_DAYS)


class Mixture(NamedTuple):
    """What holding blocks out teaches, with an entry for each member."""

    weight: Floats
    variance: Floats  # its σ², over that of the single regression

    @property
    def wandering(self) -> float:
        """The share of the members whose offset follows the latest rows."""
        return float(self.weight @ _WANDERS)


class Hindcasts(NamedTuple):
    """The model as fitted on the rows before each cut. The last cut is the record's end, and gives the model in use."""

    end: Indices  # (cuts,) how many rows it had seen
    coefficients: Floats  # (cuts, terms)
    offset: Floats  # (cuts, horizons) the error that the members expect so long after the cut. See `handed_over`
    mixture: Mixture


def hindcast(series: Observations, prior: Prior, fit: Fit, reverting: Fit, known: Mixture | None) -> Hindcasts:
    """With a `known` mixture nothing is held out, and the record's end is the only cut."""
    time = series.time
    cuts = [] if known else np.searchsorted(time, time[-1] - CUTS * block_days(time), "right").tolist()
    end = np.array([*sorted({cut for cut in cuts if FEWEST_ROWS <= cut < len(time)}), len(time)])
    coefficients, offset, variance = _members(series, prior, fit, reverting, end, known)
    weight = known.weight / known.weight.sum() if known else _weights(series, end, coefficients, offset)
    return Hindcasts(end, weight @ coefficients, weight @ offset, Mixture(weight, variance))


def handed_over(near: Floats, far: Floats) -> Floats:
    """The offset by horizon: first that of the filter that fits best, and later that of the members."""
    return far + _NEAR_SHARE * (near - far)


def block_days(time: Floats) -> float:
    """How far ahead each cut is forecast."""
    return min(365.0, (time[-1] - time[0]) / 4)


def held_out(time: Floats, regime: Indices, first: int, days: float) -> slice:
    """The rows of the block that starts at `first`, up to any break."""
    return slice(first, min(time.searchsorted(time[first] + days, "right"), regime.searchsorted(regime[first - 1] + 1)))


def _weights(series: Observations, end: Indices, coefficients: Floats, offset: Floats) -> Floats:
    """A member that trails the best in every block loses its weight; one that trails by chance keeps some."""
    time, misses = series.time, []
    for first, betas, offsets in zip(end[:-1].tolist(), coefficients, offset, strict=False):
        rows = held_out(time, series.regime, first, block_days(time))
        if len(columns := series.columns[rows]):
            place = np.interp(time[rows] - time[first - 1], HORIZONS, np.arange(len(HORIZONS)))
            shares = np.maximum(1 - np.abs(place[:, None] - np.arange(len(HORIZONS))), 0.0)
            errors = columns[:, -1:] - columns[:, :-1] @ betas.T - shares @ offsets.T
            misses.append(np.log(np.abs(errors).sum(axis=0) / len(errors) + 1e-9))
    miss = np.array(misses or [np.zeros(MEMBERS)])
    behind = miss - miss[:, [miss.sum(axis=0).argmin()]]
    weight = np.exp(-SHARPNESS * behind.mean(axis=0) / np.sqrt(behind.var(axis=0) / len(miss) + LEAST_ERROR**2))
    weight *= weight >= LEAST_WEIGHT * weight.sum()
    return weight / weight.sum()


def _members(
    series: Observations, prior: Prior, fit: Fit, reverting: Fit, end: Indices, known: Mixture | None
) -> tuple[Floats, Floats, Floats]:
    """The coefficients and offsets, as (cuts, members, ...), and each member's relative σ², unless that is `known`."""
    noise = fit.noise.copy()
    noise[SLOPE], noise[SLOPE_DAYS] = RATE_SHARE * prior.variance[0] / YEAR**2 / fit.variance, RATE_DAYS
    stretches, filtered = [slice(*pair) for pair in pairwise([0, *end.tolist()])], {}
    coefficients, offset = np.zeros((len(end), MEMBERS, len(prior.block))), np.zeros((len(end), MEMBERS, len(HORIZONS)))
    relative = known.variance if known else np.empty(MEMBERS)
    for number, (wanders, memory, _) in enumerate(BEHAVIOURS):
        members = [member for member in (2 * number, 2 * number + 1) if not known or known.weight[member]]
        if not members:
            continue
        errors = fit._replace(noise=noise) if wanders else reverting
        if wanders not in filtered:
            filtered[wanders] = _whitened(series, errors, stretches)
        (whites, carried), weight = filtered[wanders], recency(series.time, memory)
        grams = list(accumulate(gram(white, weight[rows]) for white, rows in zip(whites, stretches, strict=True)))
        for member in members:
            factor = _FACTORS[number, member % 2, prior.block]
            alpha = fit.prior_variance * factor
            if not known:
                start = prior.block, prior.variance * factor, alpha, errors.variance, series.floor
                relative[member] = tune(grams[-1], weight[1:].sum(), *start, 1)[3] / fit.variance
            for cut, rows in enumerate(stretches):
                variance = relative[member] * fit.variance * weight[rows.stop - 1]
                coefficients[cut, member] = solve(grams[cut], alpha, variance)
        own = slice(2 * number, 2 * number + 2)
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
