"""One point's readings, made ready for fitting."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices
from dammodels.design.matrix import DOUBTFUL, OLD, Design
from dammodels.fit.regression import Series

# Fitting every day's reading for the next day's spoils the year ahead, so the months-ahead model sees bins.
LONGEST_BIN = 10
FEWEST_BINS = 70
FEWEST_ROWS = 5
# A row is left out if a load that was not read may have moved it by this share of the point's spread.
BLIND = 0.1


class Record(NamedTuple):
    """The response is (value - centre) / scale. Each earlier regime has a centre of its own: its offset is free."""

    daily: Series
    moment: Indices  # of each daily row
    centres: Floats  # by regime
    scale: float
    resolution: float
    unseen_break: bool  # nothing has been read since the latest break

    @classmethod
    def of(
        cls, design: Design, times: Floats, moment: Indices, value: Floats, breaks: Floats, resolution: float
    ) -> "Record":
        time = times[moment]
        regime = np.searchsorted(np.sort(breaks), time, "right")
        centres = np.zeros(regime[-1] + 1)
        for rows in np.split(np.arange(len(value)), np.flatnonzero(np.diff(regime)) + 1):
            centres[regime[rows[0]]] = np.sort(value[rows])[len(rows) // 2]
        response = value - centres[regime]
        ordered, tail = np.sort(response), len(value) // 10
        scale = max((ordered[-1 - tail] - ordered[tail]) / 2.56, resolution)
        # No response is a million spreads off but a gross error, and its square must not swamp the sums.
        columns = np.column_stack([design.terms[moment], np.clip(response / scale, -1e6, 1e6)])
        daily = Series(time, columns, regime, np.zeros(len(time)), (resolution / scale) ** 2 / 12 + 1e-10)
        return cls(daily, moment, centres, scale, resolution, len(breaks) > regime[-1])

    @property
    def centre(self) -> float:
        return self.centres[-1]

    def doubting(self, design: Design, coefficients: Floats) -> "Record":
        """With the doubt that unread and rare loads cast on each row, given rough coefficients."""
        doubt, rows = np.zeros(len(self.moment)), design.condition[self.moment] & DOUBTFUL > 0
        doubt[rows] = np.abs(design.doubt[self.moment[rows]] @ coefficients)
        daily = self.daily._replace(doubt=doubt)
        # While a load that matters is not being read, its changes would be taken for the point's own.
        keep = (design.condition[self.moment] & OLD == 0) | (doubt < BLIND)
        if keep.all() or keep.mean() < 0.5 or daily.regime[keep][-1] != daily.regime[-1] or keep.sum() < FEWEST_ROWS:
            return self._replace(daily=daily)
        return self._replace(daily=daily.take(keep), moment=self.moment[keep])


def binned(daily: Series) -> tuple[Series, Indices]:
    """Means over a few days each, counted back from the last row, and the row at which each starts."""
    time = daily.time
    days = min(max((time[-1] - time[0]) // FEWEST_BINS, 1), LONGEST_BIN)
    key = (time[-1] - time + 0.5) // days
    first = np.flatnonzero(np.append(True, (key[1:] != key[:-1]) | (daily.regime[1:] != daily.regime[:-1])))
    if len(first) < FEWEST_BINS / 10:
        first = np.arange(len(time))
    # Averaged in, a gross error would be too small to see and too large to ignore. A bin with nothing else keeps it.
    weight = np.where(_stands_out(daily.columns[:, -1]), 1e-12, 1.0)
    weight /= np.repeat(np.add.reduceat(weight, first), np.diff(first, append=len(time)))
    time, doubt = np.add.reduceat(weight * time, first), np.add.reduceat(weight * daily.doubt, first)
    columns = np.add.reduceat(weight[:, None] * daily.columns, first)
    return Series(time, columns, daily.regime[first], doubt, daily.floor), first


def _stands_out(response: Floats) -> NDArray[np.bool_]:
    """Whether each row is further from the median of the five around it than the point's whole spread."""
    around = np.clip(np.arange(len(response)) - 2, 0, len(response) - 5)[:, None] + np.arange(5)
    apart = np.abs(response - np.sort(response[around], axis=1)[:, 2])
    return apart > max(1.0, 5 * np.sort(apart)[int(0.8 * len(apart))])


def resolution_of(value: Floats) -> float:
    """The step that the readings come in: the least one if it recurs, or else their last decimal place."""
    steps = np.abs(np.diff(value))
    steps = steps[steps > 1e-9 * np.abs(value).max()]
    if len(steps) and np.count_nonzero(steps < 1.01 * steps.min()) >= 3:
        return float(steps.min())
    # Whole numbers may be luck, as when a dry weir reads 0, so two places are assumed at the least.
    places = 10.0 ** np.arange(2, 10)
    scaled = value[-20:, None] * places
    exact = np.abs(scaled - scaled.round()).max(axis=0) < 1e-4
    return float(1 / places[exact.argmax() if exact.any() else -1])
