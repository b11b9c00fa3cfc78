"""The numbers that stand in a site's rows for its channels' ids, and for each source and note."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from damstream.archive.database import Connection
from damstream.archive.queries import SiteQueries, storable
from damstream.archive.schema import GROUP, KEYS, rows_of
from damstream.clock import FOREVER, NEVER

_MOST_ORIGINS = 1000  # that are remembered; one that is forgotten only gets a second number


class Numbering:
    """Holds only while nobody else writes the site, and while no transaction that it was used in fails."""

    def __init__(self, queries: SiteQueries) -> None:
        self._site = queries.site
        self._channels = queries.channel_numbers()
        self.channels = max(self._channels.values(), default=-1) + 1  # how many numbers have been given out
        self._origins: dict[tuple[str, str | None], int] = {}

    def number_channels(self, db: Connection, ids: Sequence[str], channel: NDArray[np.int32]) -> NDArray[np.int32]:
        """The archive's number for each of these indices into `ids`."""
        used, places = np.unique(channel, return_inverse=True)
        wanted = [ids[each] for each in used.tolist()]
        if new := [each for each in wanted if each not in self._channels]:
            numbered = {each: number for number, each in enumerate(new, self.channels)}
            db.execute_many(
                "INSERT INTO archive_channels (site, id, channel) VALUES (?, ?, ?)",
                [(self._site, *each) for each in numbered.items()],
            )
            self._channels |= numbered
            self.channels += len(new)
        return np.array([self._channels[each] for each in wanted], np.int32)[places]

    def number_origin(self, db: Connection, source: str, note: str | None) -> int:
        if (source, note) not in self._origins:
            if len(self._origins) >= _MOST_ORIGINS:
                self._origins.clear()
            [(number,)] = db.query(
                "SELECT coalesce(max(origin) + 1, 0) FROM archive_origins WHERE site = ?", self._site
            )
            texts = storable(source), note and storable(note)
            db.execute("INSERT INTO archive_origins VALUES (?, ?, ?, ?)", self._site, number, *texts)
            self._origins[source, note] = number
        return self._origins[source, note]

    def rename(self, db: Connection, renames: Mapping[str, str], batch: int) -> None:
        """An old id that has no channel is passed over, so that a rename can be repeated."""
        renamed = {old: self._channels.pop(old) for old in renames if old in self._channels}
        for old, channel in renamed.items():
            if (new := renames[old]) in self._channels:
                self._hand_over(db, channel, self._channels[new])
                self._channels.setdefault(old, channel)
            else:
                db.execute(
                    "UPDATE archive_channels SET was = id, id = ?, renamed = ? WHERE site = ? AND channel = ?",
                    *(new, batch, self._site, channel),
                )
                self._channels[new] = channel

    def _hand_over(self, db: Connection, old: int, new: int) -> None:
        """Both ids have a channel, as after a restore from before the rename.

        The new one gets the old one's readings, but for those at times that it has itself. These keep the old id.
        """
        queries = SiteQueries(db, self._site)
        times = np.dtype([("time", "i8")])
        theirs, ours = (queries.revisions(each, NEVER, FOREVER, times)["time"] for each in (old, new))
        moved = [(time,) for time in np.setdiff1d(theirs, ours).tolist()]
        for table in KEYS:
            group = f", channel_group = {new // GROUP}" if table == "archive_recent" else ""
            db.execute_many(
                f"UPDATE {table} SET channel = {new}{group} WHERE {rows_of(table, self._site, str(old))} AND time = ?",
                moved,
            )
