"""Means over a few days, which the months-ahead model is fitted on.

Fitted on every day, it would be tuned to the change from one day to the next, and forecast the year ahead worse.
"""

import numpy as np

from dammodels.data import Floats, Indices, Mask
from dammodels.fit.inputs import Observations

# A bin is as long as it can be while the record still has FEWEST_BINS of them, and at most LONGEST_BIN days.
FEWEST_BINS, LONGEST_BIN = 70, 10


def binned(daily: Observations) -> tuple[Observations, Indices]:
    """The bins' means, counted back from the last row and cut at breaks, and the daily row at which each starts."""
    time = daily.time
    days = min(max((time[-1] - time[0]) // FEWEST_BINS, 1), LONGEST_BIN)
    key = (time[-1] - time + 0.5) // days
    first = np.flatnonzero(np.append(True, (key[1:] != key[:-1]) | (daily.regime[1:] != daily.regime[:-1])))
    if len(first) < FEWEST_BINS / 10:
        first = np.arange(len(time))
    # Averaged in, a gross error would be too small to see and too large to ignore. A bin with nothing else keeps it.
    weight = np.where(_is_outlier(daily.columns[:, -1]), 1e-12, 1.0)
    weight /= np.repeat(np.add.reduceat(weight, first), np.diff(first, append=len(time)))
    time, load_sd = np.add.reduceat(weight * time, first), np.add.reduceat(weight * daily.load_sd, first)
    columns = np.add.reduceat(weight[:, None] * daily.columns, first)
    return Observations(time, columns, daily.regime[first], load_sd, daily.floor), first


def _is_outlier(response: Floats) -> Mask:
    """Whether each row is further from the median of the five around it than the point's whole spread."""
    around = np.clip(np.arange(len(response)) - 2, 0, len(response) - 5)[:, None] + np.arange(5)
    apart = np.abs(response - np.sort(response[around], axis=1)[:, 2])
    return apart > max(1.0, 5 * np.sort(apart)[int(0.8 * len(apart))])
