"""The Kalman filter over a whole series, read at any times.

`time` is (rows,) in days, and ascends. `extra` is (rows, 2): variance added at each row to the white noise, for an
outlier, and to the walk, for a jump.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats
from dammodels.statespace.model import (
    DIFFUSE,
    WHITE,
    Covariance,
    Gain,
    Transition,
    add_jump,
    as_covariance,
    error_variance,
    initial_covariance,
    innovation,
    predict_covariance,
    predict_mean,
    transition,
    update_covariance,
    update_mean,
)

# A row of the table of `steps` holds the transition, the gain and then the innovation's variance.
VARIANCE, _STEP_WIDTH = 6, 7
# The days between two rows, and the transition over them.
Interval = tuple[float, Transition]
NO_INTERVAL = 0.0, (1.0, 1.0, 0.0)


@compiled(inline="always")
def predict_row(
    p: Covariance, last: Interval, time: Floats, row: int, noise: Floats, jump: float
) -> tuple[Covariance, Interval]:
    """P at a row, before it is read. Most rows are evenly spaced, so the `last` interval's exponentials are reused."""
    days, f = last
    if row and time[row] - time[row - 1] != days:
        days = time[row] - time[row - 1]
        f = transition(noise, days)
    return add_jump(predict_covariance(p, f, noise, days), jump), (days, f)


@compiled(error_model="numpy")
def steps(time: Floats, noise: Floats, extra: Floats) -> tuple[Floats, Floats]:
    """What does not depend on the readings: a (rows, 7) table for `whiten` and `states`, and P after each row."""
    table, covariances = np.empty((len(time), _STEP_WIDTH)), np.empty((len(time), 6))
    p, interval = initial_covariance(noise, DIFFUSE), NO_INTERVAL
    for row in range(len(time)):
        p, interval = predict_row(p, interval, time, row, noise, extra[row, 1])
        p, gain, table[row, VARIANCE] = update_covariance(p, noise[WHITE] + extra[row, 0])
        for entry in range(3):
            table[row, entry], table[row, 3 + entry] = interval[1][entry], gain[entry]
        for entry in range(6):
            covariances[row, entry] = p[entry]
    return table, covariances


@compiled(inline="always")
def _step(table: Floats, row: int) -> tuple[Transition, Gain]:
    return (table[row, 0], table[row, 1], table[row, 2]), (table[row, 3], table[row, 4], table[row, 5])


@compiled(fastmath=True, error_model="numpy")
def whiten(table: Floats, columns: Floats, state: Floats) -> Floats:
    """The standardised innovations of each of the (rows, columns). It advances `state`, which is (3, columns).

    Least squares on the whitened terms and response is generalised least squares under the error model.
    """
    white = np.empty(columns.shape)
    walk, ou, slope = state[0], state[1], state[2]
    for row in range(len(columns)):
        (f, gain), factor = _step(table, row), 1 / np.sqrt(table[row, VARIANCE])
        for k in range(columns.shape[1]):
            x = predict_mean((walk[k], ou[k], slope[k]), f)
            v = innovation(x, columns[row, k])
            walk[k], ou[k], slope[k] = update_mean(x, gain, v)
            white[row, k] = factor * v
    return white


@compiled()
def states(table: Floats, residual: Floats) -> Floats:
    """One series' filtered state after each row, as (rows, 3)."""
    after, x = np.empty((len(residual), 3)), (0.0, 0.0, 0.0)
    for row in range(len(residual)):
        f, gain = _step(table, row)
        x = predict_mean(x, f)
        x = update_mean(x, gain, innovation(x, residual[row]))
        after[row, 0], after[row, 1], after[row, 2] = x
    return after


@compiled(error_model="numpy")
def innovations(time: Floats, residual: Floats, noise: Floats, extra: Floats) -> tuple[Floats, Floats]:
    """One series' standardised innovations and their variances, in one pass: the likelihood calls this very often."""
    scores, variances = np.empty(len(time)), np.empty(len(time))
    x, p, interval = (0.0, 0.0, 0.0), initial_covariance(noise, DIFFUSE), NO_INTERVAL
    for row in range(len(time)):
        p, interval = predict_row(p, interval, time, row, noise, extra[row, 1])
        x = predict_mean(x, interval[1])
        v = innovation(x, residual[row])
        p, gain, variance = update_covariance(p, noise[WHITE] + extra[row, 0])
        x = update_mean(x, gain, v)
        scores[row], variances[row] = v / np.sqrt(variance), variance
    return scores, variances


@compiled(error_model="numpy")
def ahead(noise: Floats, covariance: Floats, horizons: Floats) -> tuple[Floats, Floats]:
    """The error so many days after a row with this P: ZF as (horizons, 3), to apply to the state, and its variance."""
    weights, variance = np.ones((len(horizons), 3)), np.empty(len(horizons))
    for h in range(len(horizons)):
        f = transition(noise, horizons[h])
        p = predict_covariance(as_covariance(covariance), f, noise, horizons[h])
        weights[h, 1], weights[h, 2], variance[h] = f[0], f[2], error_variance(p, noise)
    return weights, variance
