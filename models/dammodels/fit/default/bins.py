"""Means over a few days, which the months-ahead model is fitted on.

Fitted on every day, it would be tuned to the change from one day to the next, and forecast the year ahead worse.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from dammodels.fit.default.pooling import PoolingPrior
from dammodels.fit.default.regression import Observations
from dammodels.fit.inputs import Daily
from dammodels.statespace.estimation import ranked_size

# A bin is as long as it can be while the record still has FEWEST_BINS of them, and at most LONGEST_BIN days.
FEWEST_BINS, LONGEST_BIN = 70, 10

_NO_TERMS = PoolingPrior(np.empty(0), np.empty((0, 0)), 1.0, 1.0)


def binned(daily: Daily, pooling: PoolingPrior) -> tuple[Observations, Indices]:
    """The bins' means, counted back from the last row and cut at breaks, and the daily row at which each starts."""
    first = _firsts(daily.time, daily.regime)
    if len(first) < FEWEST_BINS / 10:
        first = np.arange(len(daily.time))
    return _observations(daily, first, _weights(daily.response), pooling), first


def binned_residual(daily: Daily) -> Observations:
    """The bins' means of the response alone."""
    return binned(daily, _NO_TERMS)[0]


def unbinned(daily: Daily, pooling: PoolingPrior) -> Observations:
    return _observations(daily, np.arange(len(daily.time)), np.ones(len(daily.time)), pooling)


def _observations(daily: Daily, first: Indices, weight: Floats, pooling: PoolingPrior) -> Observations:
    time, columns, load_sd = _means(daily, first, weight, pooling.mean, pooling.directions)
    return Observations(time, columns, daily.regime[first], load_sd, daily.floor)


@compiled()
def _firsts(time: Floats, regime: Indices) -> Indices:
    days = min(max(np.floor((time[-1] - time[0]) / FEWEST_BINS), 1.0), LONGEST_BIN)
    first, count, key = np.empty(len(time), np.int64), 0, -1
    for row in range(len(time)):
        before, key = key, int((time[-1] - time[row] + 0.5) / days)
        if key != before or regime[row] != regime[row - 1]:
            first[count], count = row, count + 1
    return first[:count]


@compiled()
def _weights(response: Floats) -> Floats:
    """Next to none for a row that is further from the median of the five around it than the point's whole spread.

    Averaged in, a gross error would be too small to see and too large to ignore. A bin with nothing else keeps it.
    """
    apart, weight, largest = np.empty(len(response)), np.empty(len(response)), 0.0
    for row in range(len(response)):
        at = min(max(row - 2, 0), len(response) - 5)
        a, b, c, d, e = response[at], response[at + 1], response[at + 2], response[at + 3], response[at + 4]
        low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
        apart[row] = abs(response[row] - max(min(low, high), min(max(low, high), e)))
        largest = max(largest, apart[row])
    limit = max(1.0, 5 * ranked_size(apart, int(0.8 * len(apart)))) if largest > 1 else 1.0
    for row in range(len(response)):
        weight[row] = 1e-12 if apart[row] > limit else 1.0
    return weight


@compiled(fastmath={"reassoc", "contract"}, error_model="numpy")
def _means(
    daily: Daily, first: Indices, weight: Floats, mean: Floats, directions: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each bin's time, its columns in the augmented regression (see `PoolingPrior`), and its `load_sd`."""
    time, load_sd, width = np.zeros(len(first)), np.zeros(len(first)), len(mean)
    columns = np.zeros((len(first), width + len(directions) + 1))
    for bin_ in range(len(first)):
        rows = range(first[bin_], first[bin_ + 1] if bin_ + 1 < len(first) else len(weight))
        total = response = 0.0
        for row in rows:
            total += weight[row]
        for row in rows:
            share, moment = weight[row] / total, daily.moment[row]
            time[bin_] += share * daily.time[row]
            load_sd[bin_] += share * daily.load_sd[row]
            response += share * daily.response[row]
            for k in range(width):
                columns[bin_, k] += share * daily.terms[moment, k]
        for direction in range(len(directions)):
            along = 0.0
            for k in range(width):
                along += columns[bin_, k] * directions[direction, k]
            columns[bin_, width + direction] = along
        for k in range(width):
            response -= columns[bin_, k] * mean[k]
        columns[bin_, -1] = response
    return time, columns, load_sd
