"""What daily means hide from a point that is read many times a day: its daily cycle, and its noise by the minute."""

import numpy as np

from dammodels import kalman
from dammodels.data import Floats
from dammodels.fit.regression import robust_variance
from dammodels.forecast.parameters import HOURS

FEWEST_READINGS = 12
# Against the table's second differences. It fills the hours in which nothing was read, and costs the others little.
SMOOTHING = 0.05
# The cycle of the last days is not that of next month: clouds and seasons change it by about this share.
FICKLENESS = 0.35
TYPICAL_NOISE, NOISE_LATITUDE = np.array([1.0, 3.0, 0.2, 1.0, 1e-6, 0.2]), np.array([0, 10.0, 2.0, 10.0, 0, 0])


def is_frequent(time: Floats) -> bool:
    return len(time) >= FEWEST_READINGS and bool(np.median(np.diff(time)) < 0.6)


def daily_cycle(time: Floats, residual: Floats, swing: float) -> tuple[Floats, float]:
    """The cycle by hour of the day, with a mean of zero over the readings, and the variance that it leaves in a day.

    `swing` is the standard deviation of the readings themselves about their day's mean.
    """
    span, residual = time[-1] - time[0], _tamed(residual)
    if span < 0.95:  # part of a cycle cannot be told from a drift
        return np.zeros(HOURS), swing**2 + 2 * float(residual.var())
    hours = _hats((time % 1) * (HOURS - 1), HOURS)
    knots = min(int(span / 2), len(time) // 6) + 2
    days = _hats((time - time[0]) / span * (knots - 1), knots)
    terms = np.column_stack([hours, days])
    bends = np.diff(np.eye(HOURS, HOURS + knots), 2, axis=0)
    penalty = SMOOTHING * bends.T @ bends + np.diag([0.02] * HOURS + [1e-6] * knots)
    fitted = np.linalg.solve(terms.T @ terms + penalty, terms.T @ residual)
    cycle = fitted[:HOURS] - np.mean(hours @ fitted[:HOURS])
    left = np.sum((residual - terms @ fitted) ** 2) / max(len(time) - HOURS - knots, len(time) / 3)
    return cycle, float(left + FICKLENESS**2 * np.var(hours @ cycle))


def without(cycle: Floats, time: Floats, residual: Floats) -> Floats:
    return residual - np.interp(time % 1, np.linspace(0, 1, HOURS), cycle)


def reading_noise(time: Floats, residual: Floats, floor: float) -> Floats:
    """The noise of single readings, in their own unit."""
    residual, extra, weight = _tamed(residual), np.zeros((len(time), 2)), np.ones(len(time))
    noise = TYPICAL_NOISE
    for step in (1.4, 0.7):
        noise = kalman.search(time, residual, noise, extra, weight, TYPICAL_NOISE, NOISE_LATITUDE, step)
    return kalman.rescaled(noise, max(robust_variance(kalman.innovations(time, residual, noise, extra)[0][1:]), floor))


def _hats(place: Floats, count: int) -> Floats:
    return np.maximum(1 - np.abs(place[:, None] - np.arange(count)), 0.0)


def _tamed(residual: Floats) -> Floats:
    centred = residual - np.median(residual)
    limit = 4 * np.sqrt(robust_variance(centred))
    return centred.clip(-limit, limit)
