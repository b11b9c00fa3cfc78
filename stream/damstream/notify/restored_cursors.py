"""The sinks' cursors after a rebuild or a restore, which can change the numbers in a site's alarm log."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from damstream.clock import from_rfc3339
from damstream.notify.cursors import BEFORE_START, FORMAT, URL_KINDS, Cursor, decode_cursor
from damstream.store import Dump
from damstream.types.records import AlarmChange

Log = list[tuple[int, bytes]]


def carry_over(site: str, log: Log, sources: Sequence[Dump], resend_from: int) -> dict[str, bytes]:
    """Cursors for `log`, from those of the first source that has each.

    A source tells what a sink has had of the records in its own log. Of any other, the sink is sent those of alarms
    that stand, or that have changed since `resend_from`.
    """
    end, doubtful = log[-1][0] if log else 0, _standing_or_recent(log, resend_from)
    # A URL with no cursor takes over from the cursors of its kind that no URL has: see `enrol`.
    lost = Dump(b"", {}, {"alarms": []}, {f"{kind}/lost": b"%d" % end for kind in URL_KINDS})
    cursors: dict[str, bytes] = {}
    for source in sources if any(each.cursors for each in sources) else [lost]:
        own = source.logs["alarms"]
        numbers = {record: number for number, record in own}
        for key in source.cursors.keys() - cursors.keys():
            cursors[key] = source.cursors[key]
            if source is not lost and own and own == log[: len(own)]:
                continue
            cursor = decode_cursor(cursors[key], site, key)
            waiting = {*cursor.pending, *(number for number, _ in own if number > cursor.position)}
            pending = [n for n, record in log if (numbers[record] in waiting if record in numbers else n in doubtful)]
            pending = [BEFORE_START, *pending] if BEFORE_START in waiting else pending
            cursors[key] = msgspec.json.encode(
                Cursor(FORMAT, end, pending, cursor.memory, cursor.alarm, cursor.retired)
            )
    return cursors


def changes_in(log: Log) -> list[tuple[int, AlarmChange]]:
    """Less any record that is damaged. Delivery reports those."""
    changes = []
    for number, record in log:
        with suppress(ValueError):
            changes.append((number, msgspec.json.decode(record, type=AlarmChange)))
    return changes


def _standing_or_recent(log: Log, since: int) -> set[int]:
    """The numbers of all the records of such alarms: a sink must know an alarm in order to end it."""
    changes = changes_in(log)
    latest = {change.id: change for _, change in changes}
    ids = {id for id, change in latest.items() if change.state != "cleared" or from_rfc3339(change.time) >= since}
    return {number for number, change in changes if change.id in ids}
