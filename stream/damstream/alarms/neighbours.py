"""Which points lie near each other or share a region, and whether they do the same."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream.state import State
from damstream.types.listing import listing
from damstream.types.site import Site

NEAREST = 8
MOST = 40  # neighbours of a point with no position: those of its region that are listed closest to it

Channels = NDArray[np.intp]


class Neighbours:
    def __init__(self, site: Site, state: State) -> None:
        self._site, self._ids = site, list(site.index)
        self._stored = state.table("alarm_regions", np.dtype([("region_from_one", "i4")])).rows["region_from_one"]
        self._neighbours: list[Channels] | None = None
        # A derived point repeats its inputs, so it would make one faulty instrument look like several.
        self._derived = {n for n, channel in enumerate(site.channels) if channel.formula is not None}
        self.left_out = set(self._derived)

    def leave_out(self, retired: list[int]) -> None:
        if (left_out := self._derived.union(retired)) != self.left_out:
            self.left_out, self._neighbours = left_out, None
            vars(self).pop("nearest", None)

    def set_regions(self, regions: NDArray[np.int64]) -> None:
        if (self._stored[: len(regions)] != regions + 1).any():
            self._stored[: len(regions)], self._neighbours = regions + 1, None

    def region(self, channel: int) -> int:
        """-1 if it has none."""
        return self._stored.item(channel) - 1

    @property
    def regions(self) -> NDArray[np.int32]:
        """Each channel's region, or -1."""
        regions = self._stored[: len(self._ids)] - 1
        regions[list(self.left_out)] = -1
        return regions

    @cached_property
    def nearest(self) -> list[Channels]:
        """For each channel, the points nearest to it. None, where it or all the others have no position."""
        points = enumerate(self._site.points, len(self._site.loads))
        by_channel = {n: point.position for n, point in points if point.position and n not in self.left_out}
        placed = np.array(list(by_channel), np.intp)
        nearest = [placed[:0]] * len(self._ids)
        if len(placed) > 1:
            positions = np.array(list(by_channel.values()), float)
            order = np.argsort(positions[:, np.ptp(positions, axis=0).argmax()])
            found = placed[np.sort(_nearest(positions[order], order, min(NEAREST, len(placed) - 1)))]
            for channel, others in zip(placed[order].tolist(), found, strict=True):
                nearest[channel] = others
        return nearest

    def agreement(self, channel: int, test: Callable[[Channels], list[int]]) -> str:
        """A clause on whether the point's neighbours do the same, by `test`; empty for a lone point."""
        if self._neighbours is None:
            self._neighbours = self._find_neighbours()
        others = self._neighbours[channel]
        if not len(others):
            return ""
        if not (agree := test(others)):
            return "; no neighbour does so yet"  # their readings for this time may be still to come
        count, ids = len(agree), self._ids
        if count > 3:  # the usual case in a storm, where `listing` would show in the time
            names = f"{ids[agree[0]]}, {ids[agree[1]]}, {ids[agree[2]]} and {count - 3} more"
        else:
            names = listing([ids[other] for other in agree])
        return f"; {count} of its {len(others)} neighbours {'does' if count == 1 else 'do'} too ({names})"

    def _find_neighbours(self) -> list[Channels]:
        """Each point's nearest points; failing those, others of its region; failing those, of the dam."""
        neighbours, points = list(self.nearest), np.arange(len(self._site.loads), len(self._ids))
        points = points[~np.isin(points, list(self.left_out))]
        regions = self.regions[points]
        order = np.argsort(regions, kind="stable")[np.count_nonzero(regions < 0) :]
        for group in (*np.split(points[order], np.flatnonzero(np.diff(regions[order])) + 1), points):
            wanting = np.flatnonzero([not len(neighbours[channel]) for channel in group.tolist()])
            count = min(MOST, len(group) - 1)
            places = np.clip(wanting - MOST // 2, 0, len(group) - 1 - count)[:, None] + np.arange(count)
            for channel, others in zip(
                group[wanting].tolist(), group[places + (places >= wanting[:, None])], strict=True
            ):
                neighbours[channel] = others
        return neighbours


@compiled()
def _nearest(positions: NDArray[np.float64], names: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """The `names` of the `count` nearest to each of `positions`, which are sorted along their widest axis.

    The search goes outwards along that axis, until it alone is further than those found. Ties go to the lower name.
    """
    axis = np.argmax(np.array([np.ptp(positions[:, each]) for each in range(3)]))
    found = np.full((len(names), count), len(names))
    for n in range(len(names)):
        best, distances = found[n], np.full(count, np.inf)
        for step, end in ((-1, -1), (1, len(names))):
            for other in range(n + step, end, step):
                if (positions[other, axis] - positions[n, axis]) ** 2 > distances[-1]:
                    break
                distance, at = 0.0, count
                for each in range(3):
                    distance += (positions[other, each] - positions[n, each]) ** 2
                while at and (distance, names[other]) < (distances[at - 1], best[at - 1]):
                    at -= 1
                    if at + 1 < count:
                        distances[at + 1], best[at + 1] = distances[at], best[at]
                if at < count:
                    distances[at], best[at] = distance, names[other]
    return found
