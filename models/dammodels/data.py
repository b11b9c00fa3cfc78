"""What the models are given. Times are days since 1970 in UTC, as floats."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Records = NDArray[np.void]  # of a structured dtype


class Loads(NamedTuple):
    """The loads day by day. Lagged terms are built from these, so they do not depend on the sampling rate."""

    roles: tuple[str, ...]  # reservoir_level, air_temperature, rainfall, or any other name
    start: int  # the day of row 0
    daily: Floats  # (days, loads): the day's mean, or for rainfall its total; NaN where nothing was read


class Moments(NamedTuple):
    """Instants at which a forecast is wanted, with what was known of the loads at each."""

    time: Floats  # (moments,)
    value: Floats  # (moments, loads): the latest reading up to then, or that day's rainfall so far; NaN if never read
    age: Floats  # (moments, loads): days since that reading; infinite if never read


class Panel(NamedTuple):
    """Many points' readings, sorted by point and then by time. Point `p` has the rows `start[p]:start[p + 1]`."""

    moments: Moments  # shared: points read together have one moment
    start: Indices  # (points + 1,)
    moment: Indices  # (rows,) index into `moments`
    value: Floats  # (rows,)
    readings: Indices  # (rows,) how many readings the value is the mean of

    @property
    def point(self) -> Indices:
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    @property
    def time(self) -> Floats:
        return self.moments.time[self.moment]

    def rows(self, point: int) -> slice:
        return slice(self.start[point], self.start[point + 1])

    def where(self, keep: Mask) -> "Panel":
        """The same points with only the rows in `keep`."""
        kept_before = np.concatenate([[0], np.cumsum(keep)])
        return Panel(self.moments, kept_before[self.start], self.moment[keep], self.value[keep], self.readings[keep])

    def grid(self, first_day: int, days: int) -> Floats:
        """A panel of at most one row a day as a (points, days) matrix, with NaN in the gaps."""
        column = np.floor(self.time).astype(np.int64) - first_day
        inside = (column >= 0) & (column < days)
        grid = np.full((len(self.start) - 1, days), np.nan)
        grid[self.point[inside], column[inside]] = self.value[inside]
        return grid
