"""Several points have departed together. One instrument can fail, but several at once means that the dam has moved."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from damstream.alarms.departure import departures
from damstream.alarms.ledger import Finding
from damstream.alarms.neighbours import NEAREST, Channels
from damstream.alarms.rule import Context, Rule
from damstream.alarms.scan import Scan
from damstream.alarms.wording import when
from damstream.clock import DAY, FOREVER
from damstream.types.commands import Action
from damstream.types.listing import listing

SEVERAL = 3
SHARE = 1 / 8  # of a large group: among hundreds of points, three alarms in a month are chance
TOGETHER = 45 * DAY  # a round of monthly readings, with some slack


class _Departed:
    """The points that have a departure's alarm."""

    def __init__(self, context: Context) -> None:
        site, self._neighbours = context.site, context.neighbours
        alarms = {site.index[alarm.subject]: alarm for alarm in departures(context)}
        alarms = {channel: alarm for channel, alarm in alarms.items() if channel not in self._neighbours.left_out}
        self.channels = np.array(list(alarms), np.intp)
        self.since, self.raised = np.full((2, len(site.channels)), FOREVER)  # by channel
        self.since[self.channels] = [alarm.since for alarm in alarms.values()]
        self.raised[self.channels] = [alarm.raised for alarm in alarms.values()]
        self._regions, self._points = (
            self._neighbours.regions,
            len(site.points) - sum(channel >= len(site.loads) for channel in self._neighbours.left_out),
        )
        self._region_sizes = np.bincount(self._regions + 1)

    def group_of(self, channel: int) -> list[int]:
        """The points that departed with this one, if they are enough of its nearest, its region or the dam."""
        near, region = np.append(self._neighbours.nearest[channel], channel), self._regions[channel]
        everywhere = self.channels[self._together(self.channels, channel)]
        in_region = everywhere[(self._regions[everywhere] == region) & (region >= 0)]
        circles = (
            (near[self._together(near, channel)], len(near)),
            (in_region, self._region_sizes[region + 1]),
            (everywhere, self._points),
        )
        groups = [group for group, size in circles if len(group) >= max(SEVERAL, SHARE * size)]
        if not groups:
            return []
        # The closest, unless the event is a wide one: that is one alarm, and not one for each corner of it.
        return (groups[-1] if len(groups[-1]) > NEAREST + 1 else groups[0]).tolist()

    def _together(self, others: Channels, channel: int) -> NDArray[np.bool_]:
        """Which of `others` departed at about the same time as `channel`.

        Either their starts or their alarms may be close, since the start of a slow departure is only roughly known.
        """
        by_start = abs(self.since[others] - self.since[channel]) <= TOGETHER
        return by_start | (abs(self.raised[others] - self.raised[channel]) <= TOGETHER)


class Region(Rule):
    name = kind = "region"
    advice = "Treat it as the dam and not an instrument: inspect."
    of_channel = False

    def end_scan(self, scan: Scan) -> bool:
        """Raise and clear at once, but change an alarm at most once a scan."""
        state, departed = self.context.state, _Departed(self.context)
        since = min(scan.since, state.get("alarms/regions_behind_since", int) or FOREVER)
        behind = False
        for subject, members in self._groups(departed, since).items():
            alarm, names = self.ledger.get(self, subject), [self.site.channels[n].id for n in sorted(members)]
            if not alarm:
                self._report(subject, names, int(departed.since[list(members)].min()), scan.until)
            elif len(members) < 2:
                message = f"The points that departed together on {when(alarm.since, self.site)} no longer do."
                region = -1 if alarm.latest.region is None else alarm.latest.region
                self.ledger.clear(self, subject, Finding(scan.until, message, region=region))
            elif names != alarm.members and scan.previous < alarm.reported <= scan.until:
                behind = True
            elif names != alarm.members:
                self._report(subject, names, alarm.since, scan.until)
        state.put("alarms/regions_behind_since", since if behind else FOREVER)
        return behind

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        if any(self.site.channels[channel].id in alarm.members for alarm in self.ledger.standing(self)):
            self.end_scan(Scan(until=finding.time, previous=FOREVER))

    def rewound(self, channels: Channels, relieved: set[str], start: int, finding: Finding) -> None:
        """Two points keep an alarm standing, but only if there were once enough to raise it."""
        for alarm in self.ledger.standing(self):
            if relieved.intersection(alarm.members):
                departed, members = _Departed(self.context), [self.site.index[name] for name in alarm.members]
                if not any(departed.group_of(member) for member in members if departed.since[member] < FOREVER):
                    self.ledger.clear(self, alarm.subject, finding)

    def _groups(self, departed: _Departed, since: int) -> dict[str, set[int]]:
        """Each alarm's members now, by its subject. Points whose own alarms date from `since` may join or start one."""
        index, in_alarm = self.site.index, set(departed.channels.tolist())
        groups = {
            alarm.subject: {index[name] for name in alarm.members} & in_alarm for alarm in self.ledger.standing(self)
        }
        subject_of = {member: subject for subject, members in groups.items() for member in members}
        for channel in departed.channels[departed.raised[departed.channels] >= since].tolist():
            if channel not in subject_of and (group := departed.group_of(channel)):
                joined = (subject_of[member] for member in group if member in subject_of)
                subject = next(joined, self.site.channels[channel].id)
                groups.setdefault(subject, set()).update(group)
                subject_of |= dict.fromkeys(group, subject)
        return groups

    def _report(self, subject: str, members: list[str], since: int, time: int) -> None:
        regions = Counter(self.region(self.site.index[member]) for member in members)
        region = regions.most_common(1)[0][0]
        where = f" of region {region}" if region >= 0 and len(regions) == 1 else ""
        message = (
            f"{len(members)} points{where} have departed together from what the loads explain since "
            f"{when(since, self.site)} ({listing(members, 8)}), which no single faulty instrument accounts for."
        )
        self.ledger.report(self, subject, 2, since, Finding(time, message, len(members), region=region), members)
