"""Estimate the error model from one series of residuals: its parameters, its outliers and its jumps.

The arguments are shaped as in `kalman`.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats
from dammodels.statespace.kalman import NO_INTERVAL, innovations, predict_row
from dammodels.statespace.model import (
    DIFFUSE,
    OU,
    WALK,
    WHITE,
    add_jump,
    error_variance,
    initial_covariance,
    innovation,
    predict_mean,
    update_covariance,
    update_mean,
)

# The last row has no later one to say whether its departure lasts, so this share of it is taken to.
_LAST_ROW_KEPT = 0.3
# If the next rows keep less than this share of a departure, it was an outlier and nothing else.
_LEAST_KEPT = 0.25


@compiled(error_model="numpy")
def screen(time: Floats, residual: Floats, noise: Floats, known: Floats, sd: float, limit: float) -> Floats:
    """The `known` extra variances, plus those that discount each innovation beyond `limit` standard deviations.

    A departure that the next three rows share is a jump of the walk. One that they do not share is an outlier.
    `noise` and the result are relative to `sd` squared.
    """
    extra, last = known.copy(), len(time) - 1
    x, p, interval = (0.0, 0.0, 0.0), initial_covariance(noise, DIFFUSE), NO_INTERVAL
    for row in range(len(time)):
        p, interval = predict_row(p, interval, time, row, noise, extra[row, 1])
        x = predict_mean(x, interval[1])
        a, b, c = residual[min(row + 1, last)], residual[min(row + 2, last)], residual[min(row + 3, last)]
        next_median = max(min(a, b), min(max(a, b), c))
        v, variance = innovation(x, residual[row]), error_variance(p, noise) + extra[row, 0]
        excess = (v / (limit * sd)) ** 2 - variance
        if variance > DIFFUSE / 2:  # nothing earlier to judge it by
            ahead = 2 * (noise[WHITE] + noise[OU]) + noise[WALK] * (time[min(row + 2, last)] - time[row])
            extra[row, 0] += max(((residual[row] - next_median) / (limit * sd)) ** 2 - ahead, 0.0) * limit**2
        elif excess > 0:
            excess *= limit**2
            kept = _LAST_ROW_KEPT if row == last else min(max(innovation(x, next_median) / v, 0.0), 1.0)
            jump_share = kept**2 / (kept**2 + (1 - kept) ** 2) if kept > _LEAST_KEPT else 0.0
            extra[row, 0] += (1 - jump_share) * excess
            extra[row, 1] += jump_share * excess
            p = add_jump(p, jump_share * excess)
        p, gain, _ = update_covariance(p, noise[WHITE] + extra[row, 0])
        x = update_mean(x, gain, v)
    return extra


@compiled(error_model="numpy")
def search(
    time: Floats,
    residual: Floats,
    noise: Floats,
    extra: Floats,
    weight: Floats,
    median: Floats,
    log_variance: Floats,
    step: float,
) -> Floats:
    """One sweep of coordinate search for the noise of highest posterior, in up to four factors of exp(`step`) each.

    Each parameter has a log-normal prior with this `median` and `log_variance`; a variance of 0 holds it fixed.
    `weight` is each row's in the likelihood.
    """
    noise = noise.copy()
    lowest = _cost(time, residual, noise, extra, weight, median, log_variance)
    for entry in range(len(noise)):
        factor = np.exp(step)
        for move in range(4 if log_variance[entry] else 0):
            kept = noise[entry]
            noise[entry] *= factor
            cost = _cost(time, residual, noise, extra, weight, median, log_variance)
            if cost < lowest:
                lowest = cost
                continue
            noise[entry], factor = kept, 1 / factor
            if move:
                break
    return noise


@compiled(error_model="numpy")
def _cost(
    time: Floats, residual: Floats, noise: Floats, extra: Floats, weight: Floats, median: Floats, log_variance: Floats
) -> float:
    """Minus twice the log posterior of a noise, with the common factor of its variances at its best value."""
    scores, variances = innovations(time, residual, noise, extra)
    rows = squares = cost = 0.0
    for row in range(1, len(time)):
        rows += weight[row]
        squares += weight[row] * scores[row] ** 2
        cost += weight[row] * np.log(variances[row])
    for entry in range(len(noise)):
        if log_variance[entry]:
            cost += np.log(noise[entry] / median[entry]) ** 2 / log_variance[entry]
    return cost + rows * np.log(squares + 1e-30)


@compiled(error_model="numpy")
def robust_variance(errors: Floats) -> float:
    """The mean square, with errors cut off at three times the standard deviation that the smallest 80% imply."""
    most, total = (3 / 1.28 * ranked_size(errors, int(0.8 * (len(errors) - 1)))) ** 2, 0.0
    for error in errors:
        total += min(error**2, most)
    return total / len(errors)


@compiled()
def ranked_size(errors: Floats, rank: int) -> float:
    """`np.sort(np.abs(errors))[rank]`, by Hoare's selection.

    Numba has `np.partition`, but takes seconds to compile it.
    """
    sizes = np.empty(len(errors))
    for row in range(len(errors)):
        sizes[row] = abs(errors[row])
    low, high = 0, len(sizes) - 1
    while low < high:
        pivot, left, right = sizes[rank], low, high
        while left <= right:
            while sizes[left] < pivot:
                left += 1
            while sizes[right] > pivot:
                right -= 1
            if left <= right:
                sizes[left], sizes[right] = sizes[right], sizes[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return sizes[rank]
