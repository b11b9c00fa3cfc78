"""A record of loads in the forms that a model takes. Unlike a site's windows, it has no bound on its length."""

from collections.abc import Sequence

import numpy as np

from dammodels.data import Floats, Indices, Loads, Moments
from dammodels.design.normals import RAIN
from damstream.clock import DAY


class KnownLoads:
    """`series` has each role's times, ascending, and its values."""

    def __init__(self, roles: Sequence[str], series: Sequence[tuple[Indices, Floats]]) -> None:
        self._roles, self._series = tuple(roles), series
        self._fallen = [np.append(0.0, read.cumsum()) for _, read in series]

    def daily(self, first: int, last: int) -> Loads:
        """From day number `first` to `last`."""
        days = max(last - first + 1, 1)
        daily = np.full((days, len(self._roles)), np.nan)
        for column, (role, (time, read)) in enumerate(zip(self._roles, self._series, strict=True)):
            inside = slice(*time.searchsorted([first * DAY, (first + days) * DAY]))
            day = time[inside] // DAY - first
            count, total = np.bincount(day, minlength=days), np.bincount(day, read[inside], days)
            daily[count > 0, column] = (total if role == RAIN else total / count.clip(1))[count > 0]
        return Loads(self._roles, first, daily)

    def at(self, times: Indices) -> Moments:
        """What was known of each load at these times."""
        shape = len(times), len(self._roles)
        value, age = np.full(shape, np.nan), np.full(shape, np.inf)
        for column, (role, (time, read)) in enumerate(zip(self._roles, self._series, strict=True)):
            upto = time.searchsorted(times, "right")
            known = upto > 0
            age[known, column] = (times[known] - time[upto[known] - 1]) / DAY
            if role == RAIN:
                fallen = self._fallen[column]
                value[known, column] = (fallen[upto] - fallen[time.searchsorted(times // DAY * DAY)])[known]
            else:
                value[known, column] = read[upto[known] - 1]
        return Moments(times / DAY, value, age)
