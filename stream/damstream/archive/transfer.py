"""A site's archive as a stream of parts, for a backup or a move to another database. Each part is MessagePack."""

from collections.abc import Iterator

import msgspec
import numpy as np

from damstream.archive.numbering import Numbering
from damstream.archive.queries import SiteQueries, places_in
from damstream.archive.schema import KEY, READ
from damstream.clock import FOREVER, NEVER
from damstream.errors import InputError

_READINGS, _RECORDS = 25_000, 5_000  # in a part
_ROW = READ.newbyteorder("<")
DUMPED_REVISION_BYTES = _ROW.itemsize


class _ChannelPart(msgspec.Struct, tag="readings"):
    channel: str
    origins: list[tuple[int, str, str | None]]  # those that the rows name
    rows: bytes  # an array of `_ROW`


class _LogPart(msgspec.Struct, tag="log"):
    log: str
    records: list[tuple[int, str]]


class _StatePart(msgspec.Struct, tag="state"):
    """The last part, so that a load that stops half way does not pass for a whole one."""

    batch: int
    entries: dict[str, bytes]


def dump(queries: SiteQueries) -> Iterator[bytes]:
    ids, channels = queries.channels()
    for place, channel in enumerate(ids):
        reached = NEVER
        while reached < FOREVER:
            rows, [reached] = queries.leading(channels[place : place + 1], reached + 1, FOREVER, _READINGS, _ROW)
            if len(rows):
                origins = queries.origins(np.unique(rows["origin"]))
                yield msgspec.msgpack.encode(_ChannelPart(channel, origins, rows.tobytes()))
    query = "SELECT number, record FROM archive_logs WHERE site = ? AND log = ? AND number > ? ORDER BY number LIMIT ?"
    for (log,) in queries.db.query("SELECT DISTINCT log FROM archive_logs WHERE site = ?", queries.site):
        after = 0
        while records := queries.db.query(query, queries.site, log, after, _RECORDS):
            yield msgspec.msgpack.encode(_LogPart(log, records))
            after = records[-1][0]
    yield msgspec.msgpack.encode(_StatePart(queries.last_batch(), queries.entries()))


def load(queries: SiteQueries, encoded: bytes) -> None:
    """Add what a part has and the archive lacks. The entries replace the archive's if they are of a later batch."""
    try:
        part = msgspec.msgpack.decode(encoded, type=_ChannelPart | _LogPart | _StatePart)
    except msgspec.DecodeError as error:
        raise InputError(f"a part of the archive's copy cannot be read ({error}); use another copy") from error
    db, site = queries.db, queries.site
    match part:
        case _ChannelPart():
            _load_readings(queries, part)
        case _LogPart(log, records):
            db.execute_many(
                "INSERT INTO archive_logs VALUES (?, ?, ?, 0, ?) ON CONFLICT DO NOTHING",
                [(site, log, *record) for record in records],
            )
        case _StatePart(batch, entries) if batch > queries.last_batch():
            db.execute("UPDATE archive_sites SET batch = ? WHERE site = ?", batch, site)
            db.execute("DELETE FROM archive_entries WHERE site = ?", site)
            db.execute_many(
                "INSERT INTO archive_entries VALUES (?, ?, 0, NULL, ?)", [(site, *each) for each in entries.items()]
            )


def _load_readings(queries: SiteQueries, part: _ChannelPart) -> None:
    db, numbering = queries.db, Numbering(queries)
    given = np.frombuffer(part.rows, _ROW)
    rows = numbering.stored(db, [part.channel], given, np.zeros(len(given), np.int32))
    theirs = np.array([number for number, _, _ in part.origins], np.int32)
    ours = np.array([numbering.origin(db, source, note) for _, source, note in part.origins])
    rows["origin"] = ours[places_in(theirs, given["origin"])]
    db.insert("archive_revisions", rows, f"ON CONFLICT ({KEY}) DO NOTHING")
