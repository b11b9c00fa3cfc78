"""Points that depart together: one instrument can fail, but several at once means that the dam has moved."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from damstream.alarms.ledger import Alarm, Finding, Ledger
from damstream.alarms.wording import listing, when
from damstream.clock import DAY
from damstream.state import State
from damstream.types.site import Site

NEAREST = 8
SEVERAL = 3
SHARE = 1 / 8  # of a large group: among hundreds of points, three alarms in a month are chance
TOGETHER = 45 * DAY  # a round of monthly readings, with some slack
DEPARTURES = ("residual", "drift")


class Neighbours:
    def __init__(self, site: Site, state: State, ledger: Ledger) -> None:
        self._site, self._ledger = site, ledger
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

    def agreement(self, channel: int, departing: NDArray[np.bool_]) -> str:
        """A clause on whether the closest circle of points does the same; empty for a dam's only point."""
        circles = self.circles(channel)
        if not circles:
            return ""
        others = circles[0][circles[0] != channel]
        if not (agree := [self._site.channels[other].id for other in others[departing[others]]]):
            return "; no neighbour does so yet"  # their readings for this time may be still to come
        verb = "does" if len(agree) == 1 else "do"
        return f"; {len(agree)} of its {len(others)} neighbours {verb} too ({listing(agree, 3)})"

    def departed(self, channel: int, time: int) -> None:
        """Raise or widen a region alarm, if this point has company."""
        point, index = self._site.channels[channel].id, self._site.index
        began = {a.subject: (a.since, a.raised) for a in self._ledger.standing(*DEPARTURES) if a.subject in index}
        alarms = self._ledger.standing("region")
        if any(point in alarm.members for alarm in alarms):
            return
        company = [index[other] for other, times in began.items() if _together(times, began[point])]
        for circle in self.circles(channel):
            group = [self._site.channels[other].id for other in np.intersect1d(circle, company)]
            if len(group) >= max(SEVERAL, SHARE * len(circle)):
                joined = next((a for a in alarms if a.subject == point or set(a.members) & set(group)), None)
                members = sorted({*group, *(joined.members if joined else [])}, key=index.__getitem__)
                since = joined.since if joined else min(began[member][0] for member in group)
                self._report(joined.subject if joined else point, members, since, time)
                return

    def returned(self, point: str, time: int) -> None:
        """A point's departure has ended. Its region alarm ends once a single point is left."""
        for alarm in self._ledger.standing("region"):
            if point in alarm.members:
                self._leave(alarm, point, time)

    def _leave(self, alarm: Alarm, point: str, time: int) -> None:
        members = [member for member in alarm.members if member != point and member in self._site.index]
        if len(members) > 1:
            self._report(alarm.subject, members, alarm.since, time)
        else:
            message = f"The points that departed together on {when(alarm.since, self._site)} no longer do."
            region = -1 if alarm.latest.region is None else alarm.latest.region
            self._ledger.clear("region", alarm.subject, Finding(time, message, region=region))

    def _report(self, subject: str, members: list[str], since: int, time: int) -> None:
        regions = [self.region(self._site.index[member]) for member in members]
        region = max(regions, key=regions.count)
        where = f" of region {region}" if region >= 0 and len(set(regions)) == 1 else ""
        message = (
            f"{len(members)} points{where} have departed together from what the loads explain since "
            f"{when(since, self._site)} ({listing(members, 8)}), which no single faulty instrument accounts for."
        )
        self._ledger.report("region", subject, 2, since, Finding(time, message, len(members), region=region), members)

    @cached_property
    def _positions(self) -> NDArray[np.float64]:
        return np.array([point.position or (np.nan,) * 3 for point in self._site.points], float)


def _together(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """By their starts or by their alarms: the start of a slow departure is only roughly known."""
    return abs(one[0] - other[0]) <= TOGETHER or abs(one[1] - other[1]) <= TOGETHER
