"""What happened in a period: each alarm from its raising to its clearing, and what the operators did."""

from collections.abc import Iterable

from msgspec import Struct

from damstream.clock import from_rfc3339
from damstream.types.records import AlarmChange, AuditEntry, Kind, Level
from damstream.views.traces import ALWAYS, Period


class Episode(Struct):
    point: str | None
    region: int | None
    kind: Kind
    level: Level  # the worst that it reached
    message: str  # on first reaching it
    since: str
    cleared: str | None
    ending: str | None


class Journal(Struct):
    episodes: list[Episode]
    audit: list[AuditEntry]  # newest first


def journal_of(changes: Iterable[AlarmChange], audit: Iterable[AuditEntry], period: Period = ALWAYS) -> Journal:
    start, end = period
    episodes = [
        _episode(life)
        for life in _lives(changes, end)
        if life[-1].state != "cleared" or from_rfc3339(life[-1].time) >= start
    ]
    return Journal(episodes, [entry for entry in audit if start <= from_rfc3339(entry.time) <= end][::-1])


def standing_at(changes: Iterable[AlarmChange], time: int) -> list[AlarmChange]:
    return [life[-1] for life in _lives(changes, time) if life[-1].state != "cleared"]


def _lives(changes: Iterable[AlarmChange], until: int) -> Iterable[list[AlarmChange]]:
    lives: dict[str, list[AlarmChange]] = {}
    for change in changes:
        if from_rfc3339(change.time) <= until:
            lives.setdefault(change.id, []).append(change)
    return lives.values()


def _episode(life: list[AlarmChange]) -> Episode:
    worst, last = next((change for change in life if change.level == "critical"), life[0]), life[-1]
    cleared, ending = (last.time, last.message) if last.state == "cleared" else (None, None)
    return Episode(worst.point, worst.region, worst.kind, worst.level, worst.message, worst.since, cleared, ending)
