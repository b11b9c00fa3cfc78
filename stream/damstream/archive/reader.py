"""Reading one site's archive."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.archive import transfer
from damstream.archive.database import Database
from damstream.archive.queries import SiteQueries, in_force, places_in, ranges, site_number
from damstream.clock import FOREVER, NEVER
from damstream.types.revisions import REVISION, Rows


class ChannelSpan(NamedTuple):
    id: str
    first: int  # the times of its first and last readings, voided ones too
    last: int


class SiteArchive:
    """An `ArchiveReader`, and more. A site or channel that the archive does not know has no rows.

    Rows are `REVISION`s in force, voids too, and their `channel` indexes the ids given.
    """

    def __init__(self, database: Database, site: str) -> None:
        self._database, self.site = database, site

    @contextmanager
    def queries(self) -> Iterator[SiteQueries]:
        """All that is read inside is of one moment."""
        with self._database.transaction() as db:
            yield SiteQueries(db, site_number(db, self.site))

    def find(self, channels: Sequence[str], channel: NDArray[np.int32], time: NDArray[np.int64]) -> Rows:
        used, places = np.unique(channel, return_inverse=True)
        order = np.lexsort((time, channel))  # so that each page is visited once
        with self.queries() as queries:
            wanted = queries.named([channels[each] for each in used])
            rows = queries.revisions(wanted[places[order]], time[order], time[order])
        return _renumbered(rows, wanted, used)

    def after(self, channels: Sequence[str], channel: NDArray[np.int32], time: NDArray[np.int64], most: int) -> Rows:
        with self.queries() as queries:
            wanted = queries.named([channels[each] for each in channel])
            first, missing, parts = time + 1, np.full(len(channel), most), [np.empty(0, REVISION)]
            # A second round is for channels in which some of the rows read were replaced revisions.
            while (going := (missing > 0) & (first <= FOREVER)).any():
                rows, reached = queries.leading(wanted[going], first[going], FOREVER, missing[going])
                parts.append(rows := in_force(rows))
                first[going] = reached + 1
                missing -= np.bincount(places_in(wanted["channel"], rows["channel"]), minlength=len(channel))
        return _renumbered(np.concatenate(parts, dtype=REVISION), wanted, channel)

    def between(self, channels: Sequence[str], start: int = NEVER, end: int = FOREVER) -> Rows:
        """The readings of these distinct channels from `start` until before `end`, by channel and time."""
        with self.queries() as queries:
            wanted = queries.named(channels)
            rows = queries.revisions(ranges(wanted), start, end - 1)
        return _renumbered(rows, wanted, np.arange(len(channels), dtype=np.int32))

    def channels(self) -> list[ChannelSpan]:
        """Every channel that has a reading, retired ones too, by id."""
        with self.queries() as queries:
            ids, known = queries.channels()
            spans = map(ChannelSpan, ids, queries.earliest(known).tolist(), queries.latest(known).tolist())
        return [span for span in spans if span.first <= span.last]

    def entries(self) -> dict[str, bytes]:
        """The part of the site's state that cannot be worked out again from its readings."""
        with self.queries() as queries:
            return queries.entries()

    def entry(self, key: str) -> bytes | None:
        query = "SELECT value FROM archive_entries WHERE site = ? AND key = ? AND removed IS NULL"
        with self.queries() as queries:
            return next((value for (value,) in queries.db.query(query, queries.site, key)), None)

    def log(self, name: str) -> list[tuple[int, bytes]]:
        """The numbered records of `alarms` or `audit`, oldest first. The first is 1."""
        query = "SELECT number, record FROM archive_logs WHERE site = ? AND log = ? ORDER BY number"
        with self.queries() as queries:
            return [(number, record.encode()) for number, record in queries.db.query(query, queries.site, name)]

    def log_end(self, name: str) -> int:
        with self.queries() as queries:
            return queries.log_end(name)

    def last_batch(self) -> int:
        with self.queries() as queries:
            return queries.last_batch()

    def count(self) -> int:
        """The number of revisions. It reads them all."""
        with self.queries() as queries:
            return queries.count(ranges(queries.channels()[1]))

    def dump(self) -> Generator[bytes, None, None]:
        """All of the site as of one moment, for `Archive.load` on either database, in parts of a few megabytes."""
        with self._database.separate_transaction() as db:
            yield from transfer.dump(SiteQueries(db, site_number(db, self.site)))


def _renumbered(rows: Rows, wanted: Rows, indices: NDArray[np.int32]) -> Rows:
    """The rows in force, with each of the archive's channel numbers replaced by the caller's index."""
    rows["channel"] = indices[places_in(wanted["channel"], rows["channel"])]
    return in_force(rows)
