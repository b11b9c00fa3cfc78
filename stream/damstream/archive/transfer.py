"""A site's archive as a stream of parts, for a backup or a move to another database. Each part is MessagePack."""

from collections.abc import Iterator

import msgspec
import numpy as np

from damstream.archive.numbering import Numbering
from damstream.archive.queries import SiteQueries, places_in, ranges
from damstream.archive.schema import KEY, READ
from damstream.clock import FOREVER, NEVER
from damstream.errors import InputError

_READINGS, _RECORDS = 25_000, 5_000  # in a part
_ROW = READ.newbyteorder("<")
DUMPED_REVISION_BYTES = _ROW.itemsize
_ROW_KEY = np.dtype([("channel", "i4"), ("time", "i8"), ("revision", "i4")])


class _ReadingsPart(msgspec.Struct, tag="readings"):
    channels: list[str]  # the ids that the rows' `channel` indexes
    origins: list[tuple[int, str, str | None]]  # those that the rows name
    rows: bytes  # an array of `_ROW`


class _LogPart(msgspec.Struct, tag="log"):
    log: str
    records: list[tuple[int, str]]


class _StatePart(msgspec.Struct, tag="state"):
    """The last part, so that a load that stops half way does not pass for a whole one."""

    batch: int
    entries: dict[str, bytes]


Part = _ReadingsPart | _LogPart | _StatePart


def dump(queries: SiteQueries) -> Iterator[bytes]:
    ids, channels = queries.channels()
    by_number = [ids[place] for place in np.argsort(channels["channel"])]
    for group in ranges(channels)[:, None]:
        first, reached = int(group["channel"][0]), NEVER
        names = by_number[first : group["last_channel"][0] + 1]
        while reached < FOREVER:
            rows, [reached] = queries.leading(group, reached + 1, FOREVER, _READINGS, _ROW)
            if len(rows):
                rows["channel"] -= first
                origins = queries.origins(np.unique(rows["origin"]))
                yield msgspec.msgpack.encode(_ReadingsPart(names, origins, rows.tobytes()))
    query = "SELECT number, record FROM archive_logs WHERE site = ? AND log = ? AND number > ? ORDER BY number LIMIT ?"
    for (log,) in queries.db.query("SELECT DISTINCT log FROM archive_logs WHERE site = ?", queries.site):
        after = 0
        while records := queries.db.query(query, queries.site, log, after, _RECORDS):
            yield msgspec.msgpack.encode(_LogPart(log, records))
            after = records[-1][0]
    yield msgspec.msgpack.encode(_StatePart(queries.last_batch(), queries.entries()))


def decode(encoded: bytes) -> Part:
    try:
        return msgspec.msgpack.decode(encoded, type=Part)
    except msgspec.DecodeError as error:
        raise InputError(f"a part of the archive's copy cannot be read ({error}); use another copy") from error


def adds_to(queries: SiteQueries, part: Part) -> bool:
    """Whether the part has anything that the archive lacks."""
    match part:
        case _ReadingsPart():
            given, channels = np.frombuffer(part.rows, _ROW), queries.named(part.channels)
            keys = given[list(_ROW_KEY.names or ())].astype(_ROW_KEY)
            keys["channel"] = channels["channel"][given["channel"]]
            there = queries.revisions(ranges(channels), given["time"].min(), given["time"].max(), _ROW_KEY)
            return not set(there.tolist()).issuperset(keys.tolist())
        case _LogPart(log, records):
            return records[-1][0] > queries.log_end(log)
        case _StatePart(batch):
            return batch > queries.last_batch()


def load(queries: SiteQueries, part: Part) -> None:
    """Add what a part has and the archive lacks. The entries replace the archive's if they are of a later batch."""
    db, site = queries.db, queries.site
    match part:
        case _ReadingsPart():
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


def _load_readings(queries: SiteQueries, part: _ReadingsPart) -> None:
    db, numbering = queries.db, Numbering(queries)
    given = np.frombuffer(part.rows, _ROW)
    rows = numbering.stored(db, part.channels, given)
    theirs = np.array([number for number, _, _ in part.origins], np.int32)
    ours = np.array([numbering.origin(db, source, note) for _, source, note in part.origins])
    rows["origin"] = ours[places_in(theirs, given["origin"])]
    db.insert("archive_revisions", rows, f"ON CONFLICT ({KEY}) DO NOTHING")
