"""Writing a site's batches, as its owner."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.archive.database import Connection, Database
from damstream.archive.numbering import Numbering
from damstream.archive.ownership import Ownership, written
from damstream.archive.queries import SiteQueries
from damstream.archive.reader import SiteArchive
from damstream.archive.schema import KEY, STORED, batch_mark
from damstream.clock import NEVER
from damstream.errors import Fenced
from damstream.types.revisions import Revisions, Rows

_FORECAST = ["flags", "expected", "sd", "predicted", "model"]
# A row that is there already gets its forecast, unless it has one.
_FILL_IN = f"""ON CONFLICT ({KEY}) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _FORECAST)}
    WHERE archive_revisions.model = 0"""


class Batch(NamedTuple):
    """One site's part of a commit."""

    revisions: Sequence[Revisions] = ()
    renames: Mapping[str, str] = {}  # from old ids to new ones, applied before the revisions
    put: Mapping[str, bytes] = {}  # the entries of the state that are kept here too
    delete: Sequence[str] = ()
    append: Mapping[str, Sequence[bytes]] = {}  # by log; a record is one line of JSON

    @property
    def empty(self) -> bool:
        rows = any(len(each.rows) for each in self.revisions)
        return not (rows or self.renames or self.put or self.delete or any(self.append.values()))


class SiteWriter(SiteArchive):
    """The right to write a site, from `Archive.claim`. After a write or its commit to the store fails, claim again."""

    def __init__(self, database: Database, db: Connection, site: str, ownership: Ownership, committed: int) -> None:
        super().__init__(database, site)
        self.batch = committed  # the last one written: the number that the store has, or is about to get
        self.ahead = ownership.batch > committed  # the archive has batches that the store's state does not know
        self.behind = ownership.batch < committed  # it has lost batches that the store's state knows
        self._number, self._owner, self._archived = ownership.site, ownership.owner, ownership.batch
        self._numbering = Numbering(queries := SiteQueries(db, self._number))
        # By channel, the time of its last row. A later row is surely new, and PostgreSQL adds such rows faster.
        self._latest = queries.latest(self._numbering.channels)

    @property
    def next_batch(self) -> int:
        return max(self.batch, self._archived) + 1

    def _begin(self) -> tuple[int, int, int, int]:
        """Go on to the next batch. Returns its number, and the site, owner and batch that the archive must have."""
        expected = self.next_batch, self._number, self._owner, self._archived
        self.batch = self._archived = self.next_batch
        return expected

    def _add(self, db: Connection, batch: Batch) -> Rows:
        """Write the batch but for its revisions, which are returned as rows to go in with other sites'."""
        if batch.renames:
            self._numbering.rename(db, batch.renames, self.batch)
            self._latest = SiteQueries(db, self._number).latest(self._numbering.channels)
        if batch.put or batch.delete:
            self._keep_entries(db, batch.put, batch.delete)
        for log, records in batch.append.items():
            if records:
                first = SiteQueries(db, self._number).log_end(log) + 1
                db.execute_many(
                    "INSERT INTO archive_logs VALUES (?, ?, ?, ?, ?)",
                    [(self._number, log, n, self.batch, record.decode()) for n, record in enumerate(records, first)],
                )
        return _merged(_joined([self._stored(db, each) for each in batch.revisions if len(each.rows)]))

    def _keep_entries(self, db: Connection, put: Mapping[str, bytes], delete: Sequence[str]) -> None:
        db.execute("DELETE FROM archive_entries WHERE site = ? AND removed IS NOT NULL", self._number)
        db.execute_many(
            "UPDATE archive_entries SET removed = ? WHERE site = ? AND key = ?",
            [(self.batch, self._number, key) for key in (*put, *delete)],
        )
        db.execute_many(
            "INSERT INTO archive_entries VALUES (?, ?, ?, NULL, ?)",
            [(self._number, key, self.batch, value) for key, value in put.items()],
        )

    def _stored(self, db: Connection, revisions: Revisions) -> Rows:
        rows = self._numbering.stored(db, revisions.channels, revisions.rows)
        rows["origin"] = self._numbering.origin(db, revisions.source, revisions.note)
        rows["arrived"], rows["batch"] = revisions.arrived, batch_mark(self.batch)
        return rows

    def _surely_new(self, rows: Rows) -> NDArray[np.bool_]:
        if more := len(self._numbering.channels) - len(self._latest):
            self._latest = np.append(self._latest, np.full(more, NEVER))
        new = rows["time"] > self._latest[rows["channel"]]
        np.maximum.at(self._latest, rows["channel"], rows["time"])
        return new


def write(db: Connection, batches: Mapping[SiteWriter, Batch], *, final: bool) -> None:
    """A batch that is `final` is never taken back."""
    writers = sorted(batches, key=lambda writer: writer.site)  # one order of locks, so no deadlock
    follows = [None if final else writer.batch for writer in writers]
    # This changes nothing unless the site is still the writer's, and its last batch went in.
    advance = """UPDATE archive_sites SET previous = batch, follows = ?, batch = ?
        WHERE site = ? AND owner = ? AND batch = ?"""
    steps = [(before, *writer._begin()) for before, writer in zip(follows, writers, strict=True)]
    if db.execute_many(advance, steps) < len(writers):
        raise Fenced(f"the archive of {' or '.join(writer.site for writer in writers)} has been claimed again")
    added = {writer: writer._add(db, batches[writer]) for writer in writers}
    if not final:
        spans = [(written(rows), writer._number) for writer, rows in added.items()]
        db.execute_many("UPDATE archive_sites SET written = ? WHERE site = ?", spans)
    new = np.concatenate([writer._surely_new(rows) for writer, rows in added.items()])
    rows = _joined(list(added.values()))
    db.insert("archive_revisions", rows.compress(new))
    db.insert("archive_revisions", rows.compress(~new), _FILL_IN)


def _joined(parts: Sequence[Rows]) -> Rows:
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, STORED), *parts], dtype=STORED)


def _merged(rows: Rows) -> Rows:
    """One row for each revision, in the order of the key. Of one that came twice, the second brought its forecast."""
    rows = rows.take(np.lexsort([rows[name] for name in ("revision", "channel", "time", "channel_group")]))
    again = np.logical_and.reduce([rows[name][1:] == rows[name][:-1] for name in ("channel", "time", "revision")])
    if not again.any():
        return rows
    merged = rows.compress(np.r_[True, ~again])
    merged[_FORECAST] = rows.compress(np.r_[~again, True])[_FORECAST]
    return merged
