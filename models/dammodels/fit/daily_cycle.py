"""For a point that is read many times a day, what its daily means leave out: its daily cycle and short-term noise."""

import numpy as np

from dammodels.data import Floats
from dammodels.forecast.parameters import HOURS
from dammodels.statespace.estimation import robust_variance, search
from dammodels.statespace.kalman import innovations
from dammodels.statespace.model import rescaled

# About one for each entry of the cycle's table.
FEWEST_READINGS = 12
# Most of its readings are less than this many days apart.
FREQUENT_GAP = 0.6
# The penalty on the cycle's second differences. It fills the hours in which nothing was read, and biases little.
SMOOTHING = 0.05
# The cycle of the last days is not that of next month: clouds and seasons change it by about this share.
CYCLE_CHANGE = 0.35
# The prior on the noise of single readings, as in `statespace.estimation.search`.
NOISE_MEDIAN = np.array([1.0, 3.0, 0.2, 1.0, 1e-6, 0.2])
NOISE_LOG_VARIANCE = np.array([0, 10.0, 2.0, 10.0, 0, 0])


def is_frequent(time: Floats) -> bool:
    return len(time) >= FEWEST_READINGS and 2 * int(np.count_nonzero(np.diff(time) < FREQUENT_GAP)) >= len(time)


def estimate(time: Floats, residuals: Floats, swing: float) -> tuple[Floats, Floats]:
    """Fit residual = cycle(time of day) + drift(time), both piecewise linear, by penalised least squares.

    `residuals` is (models, readings). Returns the cycles as (models, HOURS), with a mean of zero over the readings, and
    the variance that each leaves within a day. `swing` is the readings' own standard deviation about their day's mean.
    """
    span, residuals = time[-1] - time[0], np.array([_winsorised(residual) for residual in residuals])
    if span < 0.95:  # part of a cycle cannot be told from a drift
        return np.zeros((len(residuals), HOURS)), swing**2 + 2 * residuals.var(axis=1)
    hours = _linear_splines((time % 1) * (HOURS - 1), HOURS)
    knots = min(int(span / 2), len(time) // 6) + 2
    days = _linear_splines((time - time[0]) / span * (knots - 1), knots)
    terms = np.column_stack([hours, days])
    bends = np.diff(np.eye(HOURS, HOURS + knots), 2, axis=0)
    penalty = SMOOTHING * bends.T @ bends + np.diag([0.02] * HOURS + [1e-6] * knots)
    fitted = np.linalg.solve(terms.T @ terms + penalty, terms.T @ residuals.T)
    swings = hours @ fitted[:HOURS]
    left = np.sum((residuals.T - terms @ fitted) ** 2, axis=0) / max(len(time) - HOURS - knots, len(time) / 3)
    return (fitted[:HOURS] - swings.mean(axis=0)).T, left + CYCLE_CHANGE**2 * swings.var(axis=0)


def without(cycle: Floats, time: Floats, residual: Floats) -> Floats:
    return residual - np.interp(time % 1, np.linspace(0, 1, HOURS), cycle)


def reading_noise(time: Floats, residual: Floats, floor: float) -> Floats:
    """The error model of single readings, in their own unit. `floor` is the variance of their rounding."""
    residual, extra, weight = _winsorised(residual), np.zeros((len(time), 2)), np.ones(len(time))
    noise = NOISE_MEDIAN
    for step in (1.4, 0.7):
        noise = search(time, residual, noise, extra, weight, NOISE_MEDIAN, NOISE_LOG_VARIANCE, step)
    return rescaled(noise, max(robust_variance(innovations(time, residual, noise, extra)[0][1:]), floor))


def _linear_splines(place: Floats, count: int) -> Floats:
    return np.maximum(1 - np.abs(place[:, None] - np.arange(count)), 0.0)


def _winsorised(residual: Floats) -> Floats:
    centred = residual - np.sort(residual)[len(residual) // 2]
    limit = 4 * np.sqrt(robust_variance(centred))
    return centred.clip(-limit, limit)
