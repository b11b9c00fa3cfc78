"""Writing a site's batches, as its owner."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from damstream.archive.database import Connection, Database
from damstream.archive.numbering import Numbering
from damstream.archive.ownership import Ownership
from damstream.archive.queries import SiteQueries, ordered
from damstream.archive.reader import SiteArchive
from damstream.archive.schema import GROUP, KEYS, RECENT, SETTLED
from damstream.clock import FOREVER, NEVER
from damstream.types.revisions import REVISION, Revisions, Rows

SETTLE = 64 * GROUP  # the rows at which a group is settled: then each channel's fill about a page
_FORECAST = ["flags", "expected", "sd", "predicted", "model"]
_COLUMNS = ", ".join(SETTLED.names or ())
_GROUP_ROWS = "FROM archive_recent WHERE site = ? AND channel_group = ? AND time <= ?"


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
        self._survey(queries)

    @property
    def next_batch(self) -> int:
        return max(self.batch, self._archived) + 1

    def _survey(self, queries: SiteQueries) -> None:
        # By channel, times after which it has no row at all, and no settled row. A later row needs no look-up.
        self._latest = queries.latest(np.arange(self._numbering.channels, dtype=np.int32))
        self._latest_settled = self._latest.copy()
        self._recent = np.zeros(0, np.int64)  # by group, about how many rows it has in `archive_recent`
        self._make_room()
        query = "SELECT channel_group, count(*) FROM archive_recent WHERE site = ? GROUP BY channel_group"
        for group, count in queries.db.query(query, self._number):
            self._recent[group] = count

    def _make_room(self) -> None:
        """For channels that have been given a number since."""
        if more := -(-self._numbering.channels // GROUP) - len(self._recent):
            self._recent = np.pad(self._recent, (0, more))
            room = (0, GROUP * len(self._recent) - len(self._latest))
            self._latest = np.pad(self._latest, room, constant_values=NEVER)
            self._latest_settled = np.pad(self._latest_settled, room, constant_values=NEVER)

    def advance(self, *, final: bool) -> tuple[int, int | None, int, int, int]:
        """Begin the next batch. Returns the parameters of `ADVANCE`."""
        parameters = self.next_batch, None if final else self.batch, self._number, self._owner, self._archived
        self.batch = self._archived = self.next_batch
        return parameters

    def add(self, db: Connection, batch: Batch) -> Rows:
        """Write the batch, but for the rows that are surely new. Those are returned, to go in with other sites'."""
        # First, while every recent row is of a batch that the store has: a settled row cannot be taken back.
        self._settle(db, 2 * sum(len(each.rows) for each in batch.revisions))
        if batch.renames:
            self._numbering.rename(db, batch.renames, self.batch)
            self._survey(SiteQueries(db, self._number))
        if batch.put or batch.delete:
            self._keep_entries(db, batch.put, batch.delete)
        for log, records in batch.append.items():
            if records:
                first = SiteQueries(db, self._number).log_end(log) + 1
                db.execute_many(
                    "INSERT INTO archive_logs VALUES (?, ?, ?, ?, ?)",
                    [(self._number, log, n, self.batch, record.decode()) for n, record in enumerate(records, first)],
                )
        return self._add_revisions(db, [each for each in batch.revisions if len(each.rows)])

    def _settle(self, db: Connection, budget: int) -> None:
        """Settle the fullest groups: enough rows to keep up, and never so many that a commit is held up."""
        budget = max(budget, SETTLE)
        while budget > 0 and self._recent.max(initial=0) >= SETTLE:
            group, until = int(self._recent.argmax()), FOREVER
            if self._recent[group] > budget + SETTLE:
                query = f"SELECT time {_GROUP_ROWS} ORDER BY time LIMIT 1 OFFSET ?"
                [(until,)] = db.query(query, self._number, group, until, max(budget, SETTLE)) or [(until,)]
            chosen = self._number, group, until
            db.execute(
                f"""INSERT INTO archive_settled ({_COLUMNS})
                SELECT {_COLUMNS} {_GROUP_ROWS} ORDER BY channel, time, revision""",
                *chosen,
            )
            moved = db.execute(f"DELETE {_GROUP_ROWS}", *chosen)
            self._recent[group] = 0 if until == FOREVER else self._recent[group] - moved
            channels = slice(group * GROUP, (group + 1) * GROUP)
            self._latest_settled[channels] = self._latest[channels]
            budget -= moved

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

    def _add_revisions(self, db: Connection, revisions: Sequence[Revisions]) -> Rows:
        if not revisions:
            return np.empty(0, RECENT)
        rows = _merged(np.concatenate([self._numbered(db, each) for each in revisions], dtype=RECENT))
        self._make_room()
        new = rows["time"] > self._latest[rows["channel"]]
        np.maximum.at(self._latest, rows["channel"], rows["time"])
        if not new.all():
            self._add_or_fill_in(db, rows.compress(~new))
            rows = rows.compress(new)
        self._recent += np.bincount(rows["channel_group"], minlength=len(self._recent))
        return rows

    def _numbered(self, db: Connection, revisions: Revisions) -> Rows:
        rows = np.empty(len(revisions.rows), RECENT)
        rows[list(REVISION.names or ())] = revisions.rows
        rows["channel"] = self._numbering.number_channels(db, revisions.channels, revisions.rows["channel"])
        rows["origin"] = self._numbering.number_origin(db, revisions.source, revisions.note)
        rows["site"], rows["channel_group"] = self._number, rows["channel"] // GROUP
        rows["arrived"], rows["batch"] = revisions.arrived, self.batch
        return rows

    def _add_or_fill_in(self, db: Connection, rows: Rows) -> None:
        """Rows that may be there already. Such a one gets its forecast, unless it has one."""
        settled = rows["time"] <= self._latest_settled[rows["channel"]]
        if settled.any():
            settled[settled] = SiteQueries(db, self._number).holds("archive_settled", rows.compress(settled))
        recent = rows.compress(~settled)
        changes = ", ".join(f"{name} = excluded.{name}" for name in _FORECAST)
        for table, part in ("archive_settled", rows[list(SETTLED.names or ())][settled]), ("archive_recent", recent):
            db.insert(table, part, f"ON CONFLICT ({KEYS[table]}) DO UPDATE SET {changes} WHERE {table}.model = 0")
        self._recent += np.bincount(recent["channel_group"], minlength=len(self._recent))


# Changes nothing unless the site is still this writer's, and its last batch went in.
ADVANCE = "UPDATE archive_sites SET batch = ?, follows = ? WHERE site = ? AND owner = ? AND batch = ?"


def _merged(rows: Rows) -> Rows:
    """One row for each revision. Of one that came twice, the second time brought its forecast."""
    rows = ordered(rows)
    again = (np.diff(rows["channel"]) == 0) & (np.diff(rows["time"]) == 0) & (np.diff(rows["revision"]) == 0)
    if not again.any():
        return rows
    merged = rows.compress(np.r_[True, ~again])
    merged[_FORECAST] = rows.compress(np.r_[~again, True])[_FORECAST]
    return merged
