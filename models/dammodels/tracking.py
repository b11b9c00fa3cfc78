"""The filter behind `predicted`: it follows what a point's short-horizon coefficients leave, reading by reading."""

import numpy as np
from numba import njit

from dammodels.data import Floats
from dammodels.kalman import SLOPE, WANDER, WHITE, Covariance, jumped, observe, spread, transition

# A point's state is an array of these, with the states' six covariances at the end. All zeros is "nothing seen".
SEEN, TIME, WALK_NOW, WANDER_NOW, SLOPE_NOW, LOUDNESS, SURPRISE, DOUBT, COVARIANCE = range(9)
STATE_WIDTH = COVARIANCE + 6
# An innovation of more deviations than this is held in doubt until the next reading says whether it lasts.
LIMIT = 3.0
# How fast the innovations' variance follows their recent size.
ADAPTATION = 0.1


@njit(cache=True, inline="always")
def _covariance(state: Floats) -> Covariance:
    c = COVARIANCE
    return state[c], state[c + 1], state[c + 2], state[c + 3], state[c + 4], state[c + 5]


@njit(cache=True, error_model="numpy")
def foresee(state: Floats, noise: Floats, time: float) -> tuple[float, float]:
    """The error expected at `time`, and its variance."""
    days = max(time - state[TIME], 0.0)
    keep, keep_slope, lead = transition(noise, days)
    p = spread(_covariance(state), noise, days, keep, keep_slope, lead)
    error = state[WALK_NOW] + lead * state[SLOPE_NOW] + keep * state[WANDER_NOW]
    return error, state[LOUDNESS] * (p[0] + 2 * p[1] + p[3] + noise[WHITE])


@njit(cache=True, error_model="numpy", inline="always")
def follow(
    state: Floats,
    noise: Floats,
    time: float,
    error: float,
    doubt: float,
    first: float,
    first_variance: float,
    T: Floats,
) -> tuple[float, float]:
    """Take in one reading's `error`. Returns the error that was expected of it, and its variance.

    `doubt` is how far loads that were not read may have moved the point. Before any reading, `first` is expected.
    """
    if state[SEEN]:
        days = max(time - state[TIME], 0.0)
        keep, keep_slope, lead = transition(noise, days)
        p = spread(_covariance(state), noise, days, keep, keep_slope, lead)
        p = jumped(p, T[4] * (doubt - state[DOUBT]) ** 2 / state[LOUDNESS])
        walk = state[WALK_NOW] + lead * state[SLOPE_NOW]
        wander, slope = keep * state[WANDER_NOW], keep_slope * state[SLOPE_NOW]
    else:
        p = (first_variance, 0.0, 0.0, noise[WANDER], 0.0, noise[SLOPE])
        walk, wander, slope, state[LOUDNESS] = first, 0.0, 0.0, 1.0
    loudness, surprise = state[LOUDNESS], state[SURPRISE]
    variance = p[0] + 2 * p[1] + p[3] + noise[WHITE]
    expected = walk + wander + T[2] * surprise

    innovation = error - walk - wander
    if surprise * innovation > 0 and abs(innovation) > T[3] * abs(surprise):  # the surprise lasted
        lasted = min(abs(innovation), abs(surprise))
        walk += np.sign(surprise) * lasted
        innovation = error - walk - wander
        p = jumped(p, variance)
    size = innovation**2 / (variance * loudness)
    excess = variance * max(size / T[0] ** 2 - 1, 0.0)
    p, x, y, z, _ = observe(p, noise[WHITE] + excess)
    state[SEEN], state[TIME], state[DOUBT] = 1.0, time, doubt
    state[WALK_NOW], state[WANDER_NOW] = walk + x * innovation, wander + y * innovation
    state[SLOPE_NOW] = slope + z * innovation
    state[SURPRISE] = innovation * excess / (variance + excess)
    state[LOUDNESS] = loudness + T[1] * (0.9 * loudness * min(size, 9.0) + 0.1 - loudness)
    for column in range(6):
        state[COVARIANCE + column] = p[column]
    return expected, variance * loudness + (T[2] * surprise) ** 2
