"""Which points lie near each other or share a region, and whether they do the same."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from damstream.state import State
from damstream.types.listing import listing
from damstream.types.site import Site

NEAREST = 8


class Neighbours:
    def __init__(self, site: Site, state: State) -> None:
        self._site = site
        self._table = state.table("alarm_regions", np.dtype([("region_from_one", "i4")]))

    def set_regions(self, regions: NDArray[np.int64]) -> None:
        stored = self._table.rows["region_from_one"][: len(regions)]
        stored[:] = regions + 1

    def region(self, channel: int) -> int:
        return int(self._table.rows["region_from_one"][channel]) - 1

    def circles(self, channel: int) -> list[NDArray[np.int64]]:
        """The point's nearest points, its region and the whole dam, where known. Each has the point itself too."""
        first = len(self._site.loads)
        regions = self._table.rows["region_from_one"][first : len(self._site.channels)]
        distance = np.square(self._positions - self._positions[channel - first]).sum(axis=1)
        nearest = np.argsort(distance, kind="stable")[: min(NEAREST + 1, np.isfinite(distance).sum())]
        region = np.flatnonzero((regions == regions[channel - first]) & (regions > 0))
        return [
            first + np.union1d(c, [channel - first]) for c in (nearest, region, np.arange(len(regions))) if len(c) > 1
        ]

    def agreement(self, channel: int, test: Callable[[NDArray[np.int64]], NDArray[np.bool_]]) -> str:
        """A clause on whether the closest circle of points does the same; empty for a dam's only point."""
        circles = self.circles(channel)
        if not circles:
            return ""
        others = circles[0][circles[0] != channel]
        if not (agree := [self._site.channels[other].id for other in others[test(others)]]):
            return "; no neighbour does so yet"  # their readings for this time may be still to come
        verb = "does" if len(agree) == 1 else "do"
        return f"; {len(agree)} of its {len(others)} neighbours {verb} too ({listing(agree, 3)})"

    @cached_property
    def _positions(self) -> NDArray[np.float64]:
        return np.array([point.position or (np.nan,) * 3 for point in self._site.points], float)
