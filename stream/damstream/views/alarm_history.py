"""What happened in a period: each alarm from its raising to its clearing, and what the operators did."""

from collections.abc import Iterable

from msgspec import Struct

from damstream.clock import from_rfc3339
from damstream.types.records import AlarmChange, AuditEntry, Level
from damstream.views.traces import ALWAYS, Period


class Episode(Struct):
    """One alarm, from being raised to being cleared."""

    point: str | None
    region: int | None
    kind: str
    level: Level  # the worst that it reached
    message: str  # on first reaching it
    since: str
    cleared: str | None
    ending: str | None


class AlarmHistory(Struct):
    episodes: list[Episode]
    audit: list[AuditEntry]  # newest first


def history_of(changes: Iterable[AlarmChange], audit: Iterable[AuditEntry], period: Period = ALWAYS) -> AlarmHistory:
    start, end = period
    episodes = [
        _episode(own)
        for own in _by_alarm(changes, end)
        if own[-1].state != "cleared" or from_rfc3339(own[-1].time) >= start
    ]
    return AlarmHistory(episodes, [entry for entry in audit if start <= from_rfc3339(entry.time) <= end][::-1])


def standing_at(changes: Iterable[AlarmChange], time: int) -> list[AlarmChange]:
    return [own[-1] for own in _by_alarm(changes, time) if own[-1].state != "cleared"]


def _by_alarm(changes: Iterable[AlarmChange], until: int) -> Iterable[list[AlarmChange]]:
    by_alarm: dict[str, list[AlarmChange]] = {}
    for change in changes:
        if from_rfc3339(change.time) <= until:
            by_alarm.setdefault(change.id, []).append(change)
    return by_alarm.values()


def _episode(own: list[AlarmChange]) -> Episode:
    worst, last = next((change for change in own if change.level == "critical"), own[0]), own[-1]
    cleared, ending = (last.time, last.message) if last.state == "cleared" else (None, None)
    return Episode(worst.point, worst.region, worst.kind, worst.level, worst.message, worst.since, cleared, ending)
