"""The errors that the loads leave, as a three-state process in continuous time.

    error = white noise + wander + walk

The wander reverts to zero. The walk does not: it takes random steps, and follows a slope that itself wanders.
A Kalman filter on these states whitens a regression, whatever the times of its readings.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats

# A noise is an array of these. Variances are in the point's unit squared, or relative to a common factor.
WHITE, WANDER, WANDER_DAYS, WALK, SLOPE, SLOPE_DAYS, NOISE_WIDTH = range(7)  # WALK is per day
# A step of the filter is an array of these.
KEEP_WANDER, KEEP_SLOPE, LEAD, GAIN_WALK, GAIN_WANDER, GAIN_SLOPE, VARIANCE, STEP_WIDTH = range(8)
# Covariances of the states: walk, walk-wander, walk-slope, wander, wander-slope, slope.
Covariance = tuple[float, float, float, float, float, float]
# The variance of an offset that nothing is known about, relative to the noise.
FREE = 1e9


def rescaled(noise: Floats, variance: float) -> Floats:
    return noise * (variance, variance, 1, variance, variance, 1)


@compiled(inline="always")
def transition(noise: Floats, days: float) -> tuple[float, float, float]:
    """What is kept of the wander and of the slope after so many days, and how far a unit slope carries the walk."""
    keep_slope = np.exp(-days / noise[SLOPE_DAYS])
    return np.exp(-days / noise[WANDER_DAYS]), keep_slope, noise[SLOPE_DAYS] * (1 - keep_slope)


@compiled(inline="always")
def spread(p: Covariance, noise: Floats, days: float, keep: float, keep_slope: float, lead: float) -> Covariance:
    tau, slope = noise[SLOPE_DAYS], noise[SLOPE]
    short = days < 0.01 * tau  # the exact form would cancel to nothing
    carried = slope * (2 * days**3 / (3 * tau) if short else 2 * tau * (days - lead) - lead**2)
    return (
        p[0] + 2 * lead * p[2] + lead**2 * p[5] + noise[WALK] * days + carried,
        keep * (p[1] + lead * p[4]),
        keep_slope * (p[2] + lead * p[5]) + slope * lead**2 / tau,
        keep**2 * p[3] + noise[WANDER] * (1 - keep**2),
        keep * keep_slope * p[4],
        keep_slope**2 * p[5] + slope * (1 - keep_slope**2),
    )


@compiled(inline="always")
def observe(p: Covariance, white: float) -> tuple[Covariance, float, float, float, float]:
    """The covariance after a reading, the three gains, and the variance of that reading's innovation."""
    a, b, c = p[0] + p[1], p[1] + p[3], p[2] + p[4]
    variance = a + b + white
    inverse = 1 / variance
    x, y, z = a * inverse, b * inverse, c * inverse
    return (p[0] - x * a, p[1] - x * b, p[2] - x * c, p[3] - y * b, p[4] - y * c, p[5] - z * c), x, y, z, variance


@compiled(inline="always")
def jumped(p: Covariance, variance: float) -> Covariance:
    return p[0] + variance, p[1], p[2], p[3], p[4], p[5]


@compiled(error_model="numpy")
def steps(time: Floats, noise: Floats, extra: Floats) -> tuple[Floats, Floats]:
    """The filter's step and its covariance after each row. `extra` is (rows, 2): added white noise and walk."""
    table, covariances = np.empty((len(time), STEP_WIDTH)), np.empty((len(time), 6))
    p = (FREE, 0.0, 0.0, noise[WANDER], 0.0, noise[SLOPE])
    days, keep, keep_slope, lead = 0.0, 1.0, 1.0, 0.0
    for row in range(len(time)):
        if row and time[row] - time[row - 1] != days:
            days = time[row] - time[row - 1]
            keep, keep_slope, lead = transition(noise, days)
        p = jumped(spread(p, noise, days, keep, keep_slope, lead), extra[row, 1])
        p, x, y, z, variance = observe(p, noise[WHITE] + extra[row, 0])
        for column, number in enumerate((keep, keep_slope, lead, x, y, z, variance)):
            table[row, column] = number
        for column in range(6):
            covariances[row, column] = p[column]
    return table, covariances


@compiled(fastmath=True, error_model="numpy")
def whiten(table: Floats, columns: Floats, state: Floats) -> Floats:
    """Each column's innovations over their standard deviation. Advances `state` (3, columns)."""
    white = np.empty_like(columns)
    walks, wanders, slopes = state[0], state[1], state[2]
    for row in range(len(columns)):
        keep, keep_slope, lead = table[row, KEEP_WANDER], table[row, KEEP_SLOPE], table[row, LEAD]
        x, y, z = table[row, GAIN_WALK], table[row, GAIN_WANDER], table[row, GAIN_SLOPE]
        factor = 1 / np.sqrt(table[row, VARIANCE])
        for k in range(columns.shape[1]):
            walk, wander = walks[k] + lead * slopes[k], keep * wanders[k]
            innovation = columns[row, k] - walk - wander
            walks[k], wanders[k] = walk + x * innovation, wander + y * innovation
            slopes[k] = keep_slope * slopes[k] + z * innovation
            white[row, k] = factor * innovation
    return white


@compiled(error_model="numpy")
def screen(time: Floats, residual: Floats, noise: Floats, known: Floats, sd: float, limit: float) -> Floats:
    """`known` extra variances, plus what it takes to bring each innovation within `limit` deviations.

    A surprise that the next readings share is a jump of the walk. One that they do not is a gross error.
    """
    extra = known.copy()
    p = (FREE, 0.0, 0.0, noise[WANDER], 0.0, noise[SLOPE])
    walk, wander, slope = 0.0, 0.0, 0.0
    days, keep, keep_slope, lead = 0.0, 1.0, 1.0, 0.0
    last = len(time) - 1
    for row in range(len(time)):
        if row and time[row] - time[row - 1] != days:
            days = time[row] - time[row - 1]
            keep, keep_slope, lead = transition(noise, days)
        p = jumped(spread(p, noise, days, keep, keep_slope, lead), extra[row, 1])
        walk, wander, slope = walk + lead * slope, keep * wander, keep_slope * slope
        a, b, c = residual[min(row + 1, last)], residual[min(row + 2, last)], residual[min(row + 3, last)]
        following = max(min(a, b), min(max(a, b), c))
        innovation = residual[row] - walk - wander
        variance = p[0] + 2 * p[1] + p[3] + noise[WHITE] + extra[row, 0]
        excess = (innovation / (limit * sd)) ** 2 - variance
        if variance > FREE / 2:  # nothing earlier to judge it by
            ahead = 2 * (noise[WHITE] + noise[WANDER]) + noise[WALK] * (time[min(row + 2, last)] - time[row])
            extra[row, 0] += max(((residual[row] - following) / (limit * sd)) ** 2 - ahead, 0.0) * limit**2
        elif excess > 0:
            excess *= limit**2
            lasting = 0.3 if row == last else min(max((following - walk - wander) / innovation, 0.0), 1.0)
            share = lasting**2 / (lasting**2 + (1 - lasting) ** 2) if lasting > 0.25 else 0.0
            extra[row, 0] += (1 - share) * excess
            extra[row, 1] += share * excess
            p = jumped(p, share * excess)
        p, x, y, z, variance = observe(p, noise[WHITE] + extra[row, 0])
        walk, wander, slope = walk + x * innovation, wander + y * innovation, slope + z * innovation
    return extra


@compiled(error_model="numpy")
def ahead(noise: Floats, covariance: Floats, horizons: Floats) -> tuple[Floats, Floats]:
    """For each horizon, the weights of the three states in the error then, and that error's variance."""
    weights, variance = np.ones((len(horizons), 3)), np.empty(len(horizons))
    c = covariance
    for h in range(len(horizons)):
        keep, keep_slope, lead = transition(noise, horizons[h])
        p = spread((c[0], c[1], c[2], c[3], c[4], c[5]), noise, horizons[h], keep, keep_slope, lead)
        weights[h, 1], weights[h, 2], variance[h] = keep, lead, p[0] + 2 * p[1] + p[3] + noise[WHITE]
    return weights, variance


@compiled(error_model="numpy")
def innovations(time: Floats, residual: Floats, noise: Floats, extra: Floats) -> tuple[Floats, Floats]:
    """One series' innovations over their standard deviations, and their variances."""
    scores, variances = np.empty(len(time)), np.empty(len(time))
    p = (FREE, 0.0, 0.0, noise[WANDER], 0.0, noise[SLOPE])
    walk, wander, slope = 0.0, 0.0, 0.0
    days, keep, keep_slope, lead = 0.0, 1.0, 1.0, 0.0
    for row in range(len(time)):
        if row and time[row] - time[row - 1] != days:
            days = time[row] - time[row - 1]
            keep, keep_slope, lead = transition(noise, days)
        p = jumped(spread(p, noise, days, keep, keep_slope, lead), extra[row, 1])
        walk, wander, slope = walk + lead * slope, keep * wander, keep_slope * slope
        innovation = residual[row] - walk - wander
        p, x, y, z, variance = observe(p, noise[WHITE] + extra[row, 0])
        walk, wander, slope = walk + x * innovation, wander + y * innovation, slope + z * innovation
        scores[row], variances[row] = innovation / np.sqrt(variance), variance
    return scores, variances


@compiled(error_model="numpy")
def search(
    time: Floats,
    residual: Floats,
    noise: Floats,
    extra: Floats,
    weight: Floats,
    typical: Floats,
    latitude: Floats,
    step: float,
) -> Floats:
    """Raise the likelihood one entry of the noise at a time. Each has a log-normal prior about `typical`."""
    noise = noise.copy()
    lowest = _cost(time, residual, noise, extra, weight, typical, latitude)
    for entry in range(len(noise)):
        factor = np.exp(step)
        for move in range(4 if latitude[entry] else 0):
            kept = noise[entry]
            noise[entry] *= factor
            cost = _cost(time, residual, noise, extra, weight, typical, latitude)
            if cost < lowest:
                lowest = cost
                continue
            noise[entry], factor = kept, 1 / factor
            if move:
                break
    return noise


@compiled(error_model="numpy")
def _cost(
    time: Floats, residual: Floats, noise: Floats, extra: Floats, weight: Floats, typical: Floats, latitude: Floats
) -> float:
    """Minus twice the log posterior of a noise, with its common factor at the best value."""
    scores, variances = innovations(time, residual, noise, extra)
    rows = squares = cost = 0.0
    for row in range(1, len(time)):
        rows += weight[row]
        squares += weight[row] * scores[row] ** 2
        cost += weight[row] * np.log(variances[row])
    for entry in range(len(noise)):
        if latitude[entry]:
            cost += np.log(noise[entry] / typical[entry]) ** 2 / latitude[entry]
    return cost + rows * np.log(squares + 1e-30)


@compiled()
def states(table: Floats, residual: Floats) -> Floats:
    """One series' walk, wander and slope after each row."""
    after = np.empty((len(residual), 3))
    walk = wander = slope = 0.0
    for row in range(len(residual)):
        walk, wander = walk + table[row, LEAD] * slope, table[row, KEEP_WANDER] * wander
        innovation = residual[row] - walk - wander
        walk, wander = walk + table[row, GAIN_WALK] * innovation, wander + table[row, GAIN_WANDER] * innovation
        slope = table[row, KEEP_SLOPE] * slope + table[row, GAIN_SLOPE] * innovation
        after[row, 0], after[row, 1], after[row, 2] = walk, wander, slope
    return after
