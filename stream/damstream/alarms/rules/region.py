"""Several points have departed together. One instrument can fail, but several at once means that the dam has moved."""

import numpy as np

from damstream.alarms.departure import departures
from damstream.alarms.ledger import Alarm, Finding
from damstream.alarms.rule import Rule
from damstream.alarms.wording import when
from damstream.clock import DAY
from damstream.types.listing import listing

SEVERAL = 3
SHARE = 1 / 8  # of a large group: among hundreds of points, three alarms in a month are chance
TOGETHER = 45 * DAY  # a round of monthly readings, with some slack


class Region(Rule):
    name = kind = "region"
    advice = "Treat it as the dam and not an instrument: inspect."
    of_channel = False

    def follow(self, channel: int, time: int, ended: bool = False) -> None:
        """A point's departure has begun, changed or ended."""
        point, row = self.context.state.channels[channel], self.context.on_scoring[channel]
        if not (row["residual"]["level"] or row["drift"]["level"]):
            for alarm in self.ledger.standing(self):
                if point in alarm.members:
                    self._leave(alarm, point, time)
        elif not ended:
            self._join(channel, time)

    def _join(self, channel: int, time: int) -> None:
        point, index = self.site.channels[channel].id, self.site.index
        began = {a.subject: (a.since, a.raised) for a in departures(self.context) if a.subject in index}
        alarms = self.ledger.standing(self)
        if point not in began or any(point in alarm.members for alarm in alarms):
            return
        company = [index[other] for other, times in began.items() if _together(times, began[point])]
        for circle in self.context.neighbours.circles(channel):
            group = [self.site.channels[other].id for other in np.intersect1d(circle, company)]
            if len(group) >= max(SEVERAL, SHARE * len(circle)):
                joined = next((a for a in alarms if a.subject == point or set(a.members) & set(group)), None)
                members = sorted({*group, *(joined.members if joined else [])}, key=index.__getitem__)
                since = joined.since if joined else min(began[member][0] for member in group)
                self._report(joined.subject if joined else point, members, since, time)
                return

    def _leave(self, alarm: Alarm, point: str, time: int) -> None:
        members = [member for member in alarm.members if member != point and member in self.site.index]
        if len(members) > 1:
            self._report(alarm.subject, members, alarm.since, time)
        else:
            message = f"The points that departed together on {when(alarm.since, self.site)} no longer do."
            region = -1 if alarm.latest.region is None else alarm.latest.region
            self.ledger.clear(self, alarm.subject, Finding(time, message, region=region))

    def _report(self, subject: str, members: list[str], since: int, time: int) -> None:
        regions = [self.context.neighbours.region(self.site.index[member]) for member in members]
        region = max(regions, key=regions.count)
        where = f" of region {region}" if region >= 0 and len(set(regions)) == 1 else ""
        message = (
            f"{len(members)} points{where} have departed together from what the loads explain since "
            f"{when(since, self.site)} ({listing(members, 8)}), which no single faulty instrument accounts for."
        )
        self.ledger.report(self, subject, 2, since, Finding(time, message, len(members), region=region), members)


def _together(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """By their starts or by their alarms: the start of a slow departure is only roughly known."""
    return abs(one[0] - other[0]) <= TOGETHER or abs(one[1] - other[1]) <= TOGETHER
