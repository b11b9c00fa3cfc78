"""The life cycle of alarms: raised, changed and cleared, acknowledged and shelved."""

import hashlib
import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from msgspec import Struct, structs

from damstream import clock
from damstream.errors import InputError
from damstream.state import State
from damstream.types.records import AlarmChange, Level
from damstream.types.site import Site

_LEVELS: dict[int, Level] = {1: "warning", 2: "critical"}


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


class Finding(NamedTuple):
    """What a rule has to say."""

    time: int
    message: str
    value: float = math.nan
    expected: float = math.nan
    region: int = -1


class Alarm(Struct):
    """A rule's latest alarm on one subject. It outlasts its clearing, to number the next and pass on its shelving."""

    rule: str
    subject: str  # a channel's id; for a region alarm, that of its first point; empty for the whole site
    number: int
    level: int  # 1 or 2, negative on the low side
    since: int
    raised: int
    latest: AlarmChange
    shelved_until: int = clock.NEVER
    members: list[str] = []  # the points of a region alarm


class Ledger:
    def __init__(self, site: Site, state: State, rules: Iterable[RuleFacts]) -> None:
        self._site, self._state, self._advice = site, state, {rule.name: rule.advice for rule in rules}
        self._changes: list[AlarmChange] = []
        stored = (state.get(key, Alarm) for key in sorted(state.keys("alarm/")))
        self._standing = {(alarm.rule, alarm.subject): alarm for alarm in stored if alarm}
        self.model: int | None = state.get("alarms/model", int)
        self.next_unshelving = self._first_unshelving()

    def use_model(self, number: int) -> None:
        self.model = number
        self._state.put("alarms/model", number)

    def get(self, rule: RuleFacts, subject: str) -> Alarm | None:
        return self._standing.get((rule.name, subject))

    def standing(self, *rules: RuleFacts) -> list[Alarm]:
        """Those of the given rules, or all; oldest first."""
        names = {rule.name for rule in rules}
        chosen = (alarm for alarm in self._standing.values() if not names or alarm.rule in names)
        return sorted(chosen, key=lambda alarm: (alarm.raised, alarm.rule, alarm.subject))

    def find(self, alarm_id: str) -> Alarm:
        for alarm in self._standing.values():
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
        alarm = self.get(rule, subject)
        if alarm is None:
            alarm = self._open(rule, subject, level, since, finding)
        elif abs(level) > abs(alarm.level) or level * alarm.level < 0:
            # Whoever acknowledged or shelved it did not know of this.
            alarm.latest = structs.replace(alarm.latest, acknowledged_by=None)
            alarm.shelved_until = clock.NEVER
        alarm.level, alarm.members = level, members or []
        self._publish(alarm, finding.time, level=_LEVELS[abs(level)], **self._facts(finding))

    def clear(self, rule: RuleFacts, subject: str, finding: Finding) -> None:
        """End the alarm, if one stands."""
        if alarm := self._standing.pop((rule.name, subject), None):
            self._publish(alarm, finding.time, **self._facts(finding))

    def acknowledge(self, alarm: Alarm, who: str, now: int) -> None:
        self._publish(alarm, now, acknowledged_by=who)

    def shelve(self, alarm: Alarm, until: int, now: int) -> None:
        alarm.shelved_until = until
        self._publish(alarm, now)

    def unshelve_due(self, now: int) -> None:
        for alarm in self.standing():
            if clock.NEVER < alarm.shelved_until <= now:
                self.shelve(alarm, clock.NEVER, now)

    def _open(self, rule: RuleFacts, subject: str, level: int, since: int, finding: Finding) -> Alarm:
        site, kind = self._site, rule.kind
        last = self._state.get(f"cleared/{rule.name}/{subject}", Alarm)
        number = last.number + 1 if last else 1
        # Nothing of other alarms goes into the id, so it is the same however the readings were batched or retried.
        digest = hashlib.blake2b(
            f"{self._state.site or site.id}/{rule.name}/{subject}/{number}/{since}".encode(), digest_size=5
        ).hexdigest()
        point = subject if rule.of_channel else None
        blank = AlarmChange(
            site=site.id,
            id=f"{kind}-{digest}",
            seq=0,
            time="",
            point=point,
            region=None,
            kind=kind,
            level="warning",
            state="raised",
            value=None,
            expected=None,
            model=None,
            message="",
            since=clock.rfc3339(since),
        )
        alarm = self._standing[rule.name, subject] = Alarm(
            rule.name, subject, number, level, since, finding.time, blank
        )
        if last and 0 < level / last.level <= 1 and last.shelved_until > finding.time:
            alarm.shelved_until = last.shelved_until  # shelving is for alarms that come and go
        return alarm

    def _facts(self, finding: Finding) -> dict[str, object]:
        return {
            "message": finding.message,
            "value": float(finding.value) if math.isfinite(finding.value) else None,
            "expected": float(finding.expected) if math.isfinite(finding.expected) else None,
            "region": int(finding.region) if finding.region >= 0 else None,
            "model": self.model,
        }

    def _response(self, alarm: AlarmChange) -> str | None:
        channel = self._site.index.get(alarm.point or "")
        own = None if channel is None else self._site.channels[channel].response
        return own or self._site.alarms.response.get(alarm.kind)

    def _publish(self, alarm: Alarm, time: int, **fields: object) -> None:
        stands, key = (alarm.rule, alarm.subject) in self._standing, f"{alarm.rule}/{alarm.subject}"
        shelved = alarm.shelved_until > clock.NEVER
        alarm.latest = structs.replace(
            alarm.latest,
            seq=alarm.latest.seq + 1,
            time=clock.rfc3339(time),
            state="cleared" if not stands else "changed" if alarm.latest.seq else "raised",
            response=self._response(alarm.latest),
            advice=self._advice.get(alarm.rule),
            shelved_until=clock.rfc3339(alarm.shelved_until) if shelved else None,
            **fields,
        )
        self._changes.append(alarm.latest)
        self._state.put(f"{'alarm' if stands else 'cleared'}/{key}", alarm)
        if not stands:
            self._state.delete(f"alarm/{key}")
        if shelved or self.next_unshelving < clock.FOREVER:
            self.next_unshelving = self._first_unshelving()

    def _first_unshelving(self) -> int:
        ends = (alarm.shelved_until for alarm in self._standing.values() if alarm.shelved_until > clock.NEVER)
        return min(ends, default=clock.FOREVER)
