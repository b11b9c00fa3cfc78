"""How far each sink has come in a site's alarm log, and where a new sink starts. Calls block."""

import logging
from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct

from damstream.notify import own_alarms
from damstream.notify.outbox import Outbox
from damstream.notify.sink import Route
from damstream.types.records import AlarmChange

log = logging.getLogger(__name__)

FORMAT = 2
BEFORE_START = 0  # in `pending`: the standing alarms that are older than the log
URL_KINDS = ("alertmanager", "webhook", "notify")


class Cursor(Struct, omit_defaults=True):
    format: int
    position: int  # every record up to this one has been delivered, but for those in `pending`
    pending: list[int] = []
    memory: dict[str, Raw] = {}  # the sink's own
    alarm: AlarmChange | None = None  # the alarm that stands on this sink's failure
    retired: bool = False  # its URL is no longer given, and whichever took its place has its backlog


class _Format1Alerts(Struct):
    alerts: dict[str, Raw]


class _Format1Cursor(Struct):
    """Named after the URL's place among the options, as `webhook-2`. The topic's was a bare number."""

    position: int
    ledger: _Format1Alerts


def decode_cursor(stored: bytes, site: str, key: str) -> Cursor:
    try:
        if stored.isdigit():
            return Cursor(FORMAT, int(stored))
        if msgspec.json.decode(stored, type=dict[str, Raw]).get("format") == Raw(b"1"):
            old = msgspec.json.decode(stored, type=_Format1Cursor)
            return Cursor(FORMAT, old.position, memory=old.ledger.alerts)
        if (cursor := msgspec.json.decode(stored, type=Cursor)).format != FORMAT:
            raise ValueError(f"it has format {cursor.format}, and this damstream's is {FORMAT}")
        return cursor
    except ValueError as error:
        return starting_again(site, key, error)


def starting_again(site: str, key: str, error: ValueError) -> Cursor:
    log.error("The cursor %s of %s cannot be read (%s), so the whole alarm log is sent again", key, site, error)
    return Cursor(FORMAT, 0)


def _kind(key: str) -> str:
    return key.replace("-", "/").partition("/")[0]


def enrol(outbox: Outbox, routes: Sequence[Route]) -> dict[str, Cursor]:
    """Each route's cursor, by key. One that has none gets one, which is stored before this returns.

    A new URL may be a new receiver or the correction of an old one, and nothing tells which. So it gets both the
    standing alarms and all that was waiting for the URLs of its kind that have just gone.
    """
    store, site = outbox
    stored = {key: decode_cursor(value, site, key) for key, value in store.cursors(site).items()}
    end, keys = outbox.end(), {route.key for route in routes}
    gone = {key: old for key, old in stored.items() if key not in keys and _kind(key) in URL_KINDS and not old.retired}
    cursors, standing = {}, None
    for route in routes:
        cursor = stored.get(route.key)
        if cursor and cursor.position <= end and not cursor.retired:
            cursors[route.key] = cursor
            continue
        if cursor is None and route.whole_log:
            cursors[route.key] = Cursor(FORMAT, 0)  # the same after a crash, so it need not be stored
            continue
        # Also a sink that is given again, and one that is ahead of a log which a restore has replaced.
        sources = [old for key, old in gone.items() if _kind(key) == _kind(route.key)] + ([cursor] if cursor else [])
        if standing is None:
            standing = [*outbox.standing(), BEFORE_START]
        position = min([end, *(source.position for source in sources)])
        pending = {*standing, *(number for source in sources for number in source.pending)}
        cursors[route.key] = Cursor(
            FORMAT,
            position,
            sorted(number for number in pending if number <= position),
            {key: value for source in sources for key, value in source.memory.items()},
            cursor.alarm if cursor else None,
        )
        store.set_cursor(site, route.key, msgspec.json.encode(cursors[route.key]))
    for key, old in gone.items():
        if old.alarm:
            outbox.append(
                [own_alarms.following(old.alarm, "cleared", "The route that was failing is no longer configured.")]
            )
        old.alarm, old.retired = None, True
        store.set_cursor(site, key, msgspec.json.encode(old))
    return cursors
