"""The life cycle of alarms: raised, changed and cleared, acknowledged and shelved."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Protocol

from msgspec import Struct, structs

from damstream import clock
from damstream.errors import InputError
from damstream.state import State
from damstream.types.records import AlarmChange, Level
from damstream.types.site import Site

_LEVELS: dict[int, Level] = {1: "warning", 2: "critical"}
_EARLIER = 50  # so that a rewind does not tell of them again
_AGE = attrgetter("raised", "rule", "subject")
_time_text = lru_cache(1024)(clock.rfc3339)


class RuleFacts(Protocol):
    """What the ledger needs to know of a rule or of its class: see `damstream.alarms.rule.Rule`."""

    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def advice(self) -> str: ...
    @property
    def of_channel(self) -> bool: ...


class Finding(Struct, gc=False):
    """What a rule has to say."""

    time: int
    message: str
    value: float = math.nan
    expected: float = math.nan
    region: int = -1


class Alarm(Struct, gc=False):
    """A rule's latest alarm on one subject.

    It is kept after it clears, so that the next one gets the next number and any shelving that is left.
    """

    rule: str
    subject: str  # a channel's id; for a region alarm, that of its first point; empty for the whole site
    number: int
    level: int  # 1 or 2, negative on the low side
    since: int
    raised: int
    latest: AlarmChange
    shelved_until: int = clock.NEVER
    members: list[str] = []  # the points of a region alarm, or the channels of an outage
    reported: int = clock.NEVER  # the time of the rule's latest finding
    earlier: list[tuple[int, int]] = []  # from when to when the rule's last alarms on the subject stood

    @property
    def told(self) -> list[tuple[int, int]]:
        """Of one that has cleared: `earlier`, and its own span. One span stands for all but the latest."""
        spans = sorted([*self.earlier, (self.since, clock.from_rfc3339(self.latest.time))])
        if len(spans) > _EARLIER:
            spans[:2] = [(spans[0][0], max(spans[0][1], spans[1][1]))]
        return spans


Key = tuple[str, str]  # a rule's name and a subject
Ended = list[tuple[Alarm, Finding]]  # each as it last stood, and what ended it


class Ledger:
    """A site's standing alarms, and their changes that are still to be published.

    In a storm this is called for every point, so nothing that it does for one alarm looks at the others.
    """

    def __init__(self, site: Site, state: State, rules: Iterable[RuleFacts]) -> None:
        self._site, self._state, self._advice = site, state, {rule.name: rule.advice for rule in rules}
        self._changes: list[AlarmChange] = []
        self._standing: dict[str, dict[str, Alarm]] = defaultdict(dict)  # by rule and subject
        self._shelved: dict[str, Alarm] = {}  # by id
        for key in state.keys("alarm/"):
            if alarm := state.get(key, Alarm):
                self._standing[alarm.rule][alarm.subject] = alarm
                if alarm.shelved_until > clock.NEVER:
                    self._shelved[alarm.latest.id] = alarm
        self.model = state.get("alarms/model", int)
        self.retired: set[str] = set()  # the ids of the channels that can have no alarm
        # While a rewind goes through old readings: the alarms that people know of, and those found to have ended.
        self._published: dict[str, dict[str, Alarm]] | None = None
        self._ended: dict[Key, Ended] = {}

    def use_model(self, number: int) -> None:
        self.model = number
        self._state.put("alarms/model", number)

    def get(self, rule: RuleFacts, subject: str) -> Alarm | None:
        return self._standing[rule.name].get(subject)

    def standing(self, *rules: RuleFacts) -> list[Alarm]:
        """Those of the given rules, or all; oldest first."""
        names = [rule.name for rule in rules] or self._standing
        return sorted(chain.from_iterable(self._standing[name].values() for name in names), key=_AGE)

    def find(self, alarm_id: str) -> Alarm:
        for alarms in self._standing.values():
            for alarm in alarms.values():
                if alarm.latest.id == alarm_id:
                    return alarm
        raise InputError(f"no alarm {alarm_id!r} is standing at {self._site.id}; list the alarms to see their ids")

    def drain(self) -> list[AlarmChange]:
        changes, self._changes = self._changes, []
        return changes

    def report(
        self, rule: RuleFacts, subject: str, level: int, since: int, finding: Finding, members: list[str] | None = None
    ) -> None:
        """Raise an alarm, or change the one that stands."""
        if rule.of_channel and subject in self.retired:
            return
        alarm = self.get(rule, subject) or self._open(rule, subject, level, since, finding)
        change = self._next_change(alarm, finding.time, finding)
        if abs(level) > abs(alarm.level) or level * alarm.level < 0:
            # Whoever acknowledged or shelved it did not know of this.
            change.acknowledged_by, alarm.shelved_until = None, clock.NEVER
        alarm.level, alarm.members, alarm.reported = level, members or [], finding.time
        change.level = _LEVELS[abs(level)]
        self._publish(alarm, change)

    def clear(self, rule: RuleFacts, subject: str, finding: Finding) -> None:
        """End the alarm, if one stands."""
        if alarm := self._standing[rule.name].pop(subject, None):
            if self.rejudging:
                self._ended.setdefault((rule.name, subject), []).append((alarm, finding))
                return
            change = self._next_change(alarm, finding.time, finding)
            change.state = "cleared"
            self._publish(alarm, change)

    @property
    def rejudging(self) -> bool:
        return self._published is not None

    def begin_rejudging(self) -> None:
        """Put the standing alarms aside. Until `end_rejudging`, no change is published or stored."""
        self._published, self._standing, self._ended = self._standing, defaultdict(dict), {}

    def install(self, rules: Collection[str], alarms: Iterable[Alarm]) -> None:
        """While rejudging: have these rules' alarms stand as they did at a checkpoint."""
        for name in rules:
            self._standing[name].clear()
        for alarm in alarms:
            if alarm.rule in rules:
                self._standing[alarm.rule][alarm.subject] = structs.replace(alarm)

    def end_rejudging(self) -> tuple[dict[Key, Alarm], dict[Key, Ended]]:
        """Bring the published alarms back. Returns those that the old readings left standing, and those they ended."""
        assert self._published is not None
        found = {(alarm.rule, alarm.subject): alarm for alarm in self.standing()}
        self._standing, self._published = self._published, None
        return found, self._ended

    def last_cleared(self, rule: RuleFacts, subject: str) -> Alarm | None:
        return self._state.get(f"cleared/{rule.name}/{subject}", Alarm)

    def restate(self, rule: RuleFacts, found: Alarm, since: int) -> None:
        """Raise or change an alarm to be as a rewind found it."""
        if found.subject in self.retired:
            return
        record = found.latest
        value, expected = (math.nan if number is None else number for number in (record.value, record.expected))
        finding = Finding(
            found.reported, record.message, value, expected, -1 if record.region is None else record.region
        )
        alarm = self.get(rule, found.subject) or self._open(rule, found.subject, found.level, since, finding)
        alarm.since, alarm.raised = since, found.raised if since == found.since else alarm.raised
        alarm.latest = structs.replace(alarm.latest, since=_time_text(since))
        self.report(rule, found.subject, found.level, since, finding)

    def acknowledge(self, alarm: Alarm, who: str, now: int) -> None:
        change = self._next_change(alarm, now)
        change.acknowledged_by = who
        self._publish(alarm, change)

    def shelve(self, alarm: Alarm, until: int, now: int) -> None:
        alarm.shelved_until = until
        self._publish(alarm, self._next_change(alarm, now))

    @property
    def next_unshelving(self) -> int:
        return min((alarm.shelved_until for alarm in self._shelved.values()), default=clock.FOREVER)

    def unshelve_due(self, now: int) -> None:
        for alarm in sorted(self._shelved.values(), key=_AGE):
            if alarm.shelved_until <= now:
                self.shelve(alarm, clock.NEVER, now)

    def _open(self, rule: RuleFacts, subject: str, level: int, since: int, finding: Finding) -> Alarm:
        last = None if self.rejudging else self.last_cleared(rule, subject)
        number = last.number + 1 if last else 1
        # Nothing of other alarms goes into the id, so it is the same however the readings were batched or retried.
        identity = f"{self._state.site or self._site.id}/{rule.name}/{subject}/{number}/{since}"
        id = f"{rule.kind}-{hashlib.blake2b(identity.encode(), digest_size=5).hexdigest()}"
        point, began = subject if rule.of_channel else None, _time_text(since)
        blank = AlarmChange(
            self._site.id, id, 0, "", point, None, rule.kind, "warning", "raised", None, None, None, "", began
        )
        alarm = Alarm(rule.name, subject, number, level, since, finding.time, blank)
        if last:
            alarm.earlier = last.told
        if last and 0 < level / last.level <= 1 and last.shelved_until > finding.time:
            alarm.shelved_until = last.shelved_until  # shelving is for alarms that come and go
        self._standing[rule.name][subject] = alarm
        return alarm

    def _next_change(self, alarm: Alarm, time: int, finding: Finding | None = None) -> AlarmChange:
        change = alarm.latest
        if change.seq:  # that one is published, whereas a new alarm's is still blank
            change = structs.replace(change, state="changed")
        change.seq, change.time = change.seq + 1, _time_text(time)
        channel = self._site.index.get(change.point or "")
        own = None if channel is None else self._site.channels[channel].response
        change.response, change.advice = (
            own or self._site.alarms.response.get(change.kind),
            self._advice.get(alarm.rule),
        )
        if finding:
            change.message, change.model = finding.message, self.model
            change.value = float(finding.value) if math.isfinite(finding.value) else None
            change.expected = float(finding.expected) if math.isfinite(finding.expected) else None
            change.region = int(finding.region) if finding.region >= 0 else None
        return change

    def _publish(self, alarm: Alarm, change: AlarmChange) -> None:
        shelved, key = alarm.shelved_until > clock.NEVER, f"{alarm.rule}/{alarm.subject}"
        change.shelved_until = _time_text(alarm.shelved_until) if shelved else None
        alarm.latest = change
        if self.rejudging:
            return
        self._changes.append(change)
        if change.state == "cleared":
            self._state.put(f"cleared/{key}", alarm)
            self._state.delete(f"alarm/{key}")
        else:
            self._state.put(f"alarm/{key}", alarm)
        if shelved and change.state != "cleared":
            self._shelved[change.id] = alarm
        else:
            self._shelved.pop(change.id, None)
