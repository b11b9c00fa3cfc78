"""What a person is told of alarm changes, and the one message that says it. No I/O."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from damstream import clock
from damstream.notify.backlog import urgency
from damstream.types.records import AlarmChange, Level

MOST_LISTED = 50  # alarms in a message, however long the service allows it to be
_LONGEST_ITEM = 1000  # characters
# What chat services take for a mention or a link, even in plain text: @here, <!channel>, <users/all>, [text](url).
_MARKUP = re.compile(r"(?<!\w)@|@(?=everyone|here|room|channel|all\b)|<(?=[!#@]|users/|at[ >]|\w+://)|(?<=\])\(", re.I)
_FULL_WIDTH = {"@": "＠", "<": "＜", "(": "（"}

Event = Literal["standing", "brief", "acknowledged", "shelved", "cleared"]  # `brief` has come and gone unannounced


class Told(Struct, array_like=True):
    """What people last heard of a standing alarm."""

    level: Level
    message: int  # its checksum
    acknowledged_by: str | None
    shelved_until: str | None


class News(NamedTuple):
    event: Event
    change: AlarmChange


def reaches(level: Level, lowest: Level) -> bool:
    return level == "critical" or lowest == "warning"


def news_of(
    changes: Iterable[AlarmChange], told: Mapping[str, Told], lowest: Level, now: int
) -> tuple[list[News], dict[str, Told | None]]:
    """What to say, and how `told` changes once people have it."""
    histories: dict[str, list[AlarmChange]] = {}
    for change in changes:
        histories.setdefault(change.id, []).append(change)
    news, updates = [], dict[str, Told | None]()
    for alarm, history in histories.items():
        before, last = told.get(alarm), history[-1]
        heeded = [
            change
            for change in history
            if change.state != "cleared" and not _is_shelved(change, now) and reaches(change.level, lowest)
        ]
        if not (before or heeded):
            continue
        worst = min(reversed(heeded), key=lambda change: change.level != "critical", default=None)
        unheard = worst if worst and (not before or (before.level, worst.level) == ("warning", "critical")) else None
        if last.state == "cleared":
            updates[alarm] = None
            if unheard:
                news.append(News("brief", unheard))
            elif not _is_shelved(last, now):
                news.append(News("cleared", last))
            continue
        after = Told(last.level, zlib.crc32(last.message.encode()), last.acknowledged_by, last.shelved_until)
        updates[alarm] = after
        if unheard and unheard.level != last.level:
            news.append(News("brief", unheard))
        if event := _event(before, after, shelved=_is_shelved(last, now), wanted=reaches(last.level, lowest)):
            news.append(News(event, last))
    return news, updates


def _event(before: Told | None, after: Told, *, shelved: bool, wanted: bool) -> Event | None:
    if before is None:
        return "standing"
    if shelved:
        return "shelved" if after.shelved_until != before.shelved_until else None
    if after.level != before.level or (wanted and before.shelved_until and not after.shelved_until):
        return "standing"
    if after.acknowledged_by:
        return "acknowledged" if after.acknowledged_by != before.acknowledged_by else None
    return "standing" if wanted and after != before else None


def _is_shelved(change: AlarmChange, now: int) -> bool:
    return change.shelved_until is not None and clock.from_rfc3339(change.shelved_until) > now


def most_urgent_first(news: Sequence[News]) -> list[News]:
    """Among equals the latest comes first, so that a message which is repeated still shows what is new."""
    latest_first = news[::-1]
    return sorted(latest_first, key=lambda each: (each.event not in ("standing", "brief"), urgency(each.change)))


def headline(news: Sequence[News]) -> str:
    """Of news that is sorted. It has the counts, so that they survive however short the message is cut."""
    event, first = news[0]
    if first.kind == "test":
        return f"TEST of the alarms of {as_text(first.site)}"
    sites = len({each.change.site for each in news})
    where = as_text(first.site) + (f" and {sites - 1} more" if sites > 1 else "")
    if len(news) == 1:
        return f"{_label(event, first).upper()} {where}: {as_text(first.kind)}" + (
            f" {as_text(first.point)}" if first.point else ""
        )
    return f"{where}: {counts(news)}"


def counts(news: Sequence[News]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in Counter(_label(*each) for each in news).items())


def body(news: Sequence[News], room: int) -> str:
    """As much of sorted news as fits in `room` bytes."""
    if len(news) == 1:
        return cut(_item(*news[0]), room)
    items = [f"{_label(*each).upper()} {as_text(each.change.site)}: {_item(*each)}" for each in news[:MOST_LISTED]]
    for count in range(len(items), 0, -1):
        rest = [f"And {len(news) - count:,} more: see the site's page."] if count < len(news) else []
        if len((text := "\n\n".join(items[:count] + rest)).encode()) <= room:
            return text
    return cut(_item(*news[0]), room)


def _label(event: Event, change: AlarmChange) -> str:
    return change.level if event in ("standing", "brief") else event


def _item(event: Event, change: AlarmChange) -> str:
    lines = ["(Since ended or lowered.) " * (event == "brief") + change.message]
    if change.acknowledged_by and event != "cleared":
        lines.insert(event != "acknowledged", f"Acknowledged by {change.acknowledged_by}.")
    if change.shelved_until and event != "cleared":
        until = clock.to_datetime(clock.from_rfc3339(change.shelved_until))
        lines.insert(event != "shelved", f"Shelved until {until:%Y-%m-%d %H:%M} UTC.")
    if event in ("standing", "brief") and (response := change.response or change.advice):
        lines.append(response)
    return "\n".join([*(as_text(line[:_LONGEST_ITEM]) for line in lines), f"Alarm {as_text(change.id)}"])


def as_text(text: str) -> str:
    """Other people's text on one line, with nothing that a chat service would act on.

    >>> as_text("@here <!channel>\\nmail duty@example.org")
    '＠here ＜!channel> mail duty@example.org'
    """
    return _MARKUP.sub(lambda found: _FULL_WIDTH[found[0]], "".join(c if c.isprintable() else " " for c in text))


def cut(text: str, room: int) -> str:
    """At most `room` bytes: some services count characters, and others bytes."""
    encoded = text.encode()
    return text if len(encoded) <= room else encoded[: max(room - 3, 0)].decode(errors="ignore") + "..."
