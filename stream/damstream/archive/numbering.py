"""The numbers that stand in a site's rows for its channels' ids, and for each source and note."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from damstream.archive.database import Connection
from damstream.archive.queries import CHANNELS, SiteQueries, storable
from damstream.archive.schema import GROUP, STORED
from damstream.clock import DAY, FOREVER, NEVER
from damstream.types.revisions import Rows

_MOST_ORIGINS = 1000  # that are remembered; one that is forgotten only gets a second number
_SLACK = 30 * DAY  # a channel's bounds are put this far out, so that few readings have to move them


class Numbering:
    """Holds only while nobody else writes the site, and while no transaction that it was used in fails."""

    def __init__(self, queries: SiteQueries) -> None:
        self._site = queries.site
        ids, channels = queries.channels()
        self._numbers = dict(zip(ids, channels["channel"].tolist(), strict=True))
        self.channels = np.sort(channels, order="channel")  # their numbers count from 0
        self._origins: dict[tuple[str, str | None], int] = {}

    def stored(self, db: Connection, ids: Sequence[str], given: Rows) -> Rows:
        """The rows as `STORED`, with the archive's number for each index into `ids`. Their channels are made ready."""
        rows = np.zeros(len(given), STORED)
        for name in given.dtype.names or ():
            rows[name] = given[name]
        used = np.flatnonzero(np.bincount(channel := given["channel"]))
        numbers = np.empty(len(ids), np.int32)
        numbers[used] = [self._numbers.get(ids[each], -1) for each in used.tolist()]
        if len(new := used[numbers[used] < 0]):
            numbers[new] = self._add(db, [ids[each] for each in new])
        rows["site"], rows["channel"] = self._site, numbers[channel]
        rows["channel_group"] = rows["channel"] // GROUP
        self._widen(db, rows["channel"], rows["time"])
        return rows

    def _add(self, db: Connection, ids: list[str]) -> range:
        numbers = range(len(self.channels), len(self.channels) + len(ids))
        db.execute_many(
            "INSERT INTO archive_channels (site, id, channel, since, until) VALUES (?, ?, ?, ?, ?)",
            [(self._site, *each, FOREVER, NEVER) for each in zip(ids, numbers, strict=True)],
        )
        self._numbers.update(zip(ids, numbers, strict=True))
        self.channels = np.append(self.channels, np.array([(n, n, FOREVER, NEVER) for n in numbers], CHANNELS))
        return numbers

    def _widen(self, db: Connection, channel: NDArray[np.int32], time: NDArray[np.int64]) -> None:
        """Make the channels' bounds hold these times."""
        since, until = self.channels["since"], self.channels["until"]
        if (outside := (time < since[channel]) | (time > until[channel])).any():
            np.minimum.at(since, channel[outside], time[outside] - _SLACK)
            np.maximum.at(until, channel[outside], time[outside] + _SLACK)
            db.execute_many(
                f"UPDATE archive_channels SET since = ?, until = ? WHERE site = {self._site} AND channel = ?",
                self.channels[np.unique(channel[outside])][["since", "until", "channel"]].tolist(),
            )

    def origin(self, db: Connection, source: str, note: str | None) -> int:
        if (source, note) not in self._origins:
            if len(self._origins) >= _MOST_ORIGINS:
                self._origins.clear()
            query = "SELECT coalesce(max(origin) + 1, 0) FROM archive_origins WHERE site = ?"
            [(number,)] = db.query(query, self._site)
            texts = storable(source), note and storable(note)
            db.execute("INSERT INTO archive_origins VALUES (?, ?, ?, ?)", self._site, number, *texts)
            self._origins[source, note] = number
        return self._origins[source, note]

    def rename(self, db: Connection, renames: Mapping[str, str], batch: int) -> None:
        """An old id that has no channel is passed over, so that a rename can be repeated."""
        renamed = {old: self._numbers.pop(old) for old in renames if old in self._numbers}
        for old, channel in renamed.items():
            if (new := renames[old]) in self._numbers:
                self._hand_over(db, channel, self._numbers[new])
                self._numbers.setdefault(old, channel)
            else:
                db.execute(
                    "UPDATE archive_channels SET was = id, id = ?, renamed = ? WHERE site = ? AND channel = ?",
                    *(new, batch, self._site, channel),
                )
                self._numbers[new] = channel

    def _hand_over(self, db: Connection, old: int, new: int) -> None:
        """Both ids have a channel, as after a restore from before the rename.

        The new one gets the old one's readings, but for those at times that it has itself. These keep the old id.
        """
        queries, times = SiteQueries(db, self._site), np.dtype([("time", "i8")])
        theirs, ours = (queries.revisions(self.channels[[each]], NEVER, FOREVER, times)["time"] for each in (old, new))
        moved = np.setdiff1d(theirs, ours)
        self._widen(db, np.full(len(moved), new, np.int32), moved)
        db.execute_many(
            f"""UPDATE archive_revisions SET channel = {new}, channel_group = {new // GROUP}
            WHERE site = {self._site} AND channel_group = {old // GROUP} AND time = ? AND channel = {old}""",
            moved[:, None].tolist(),
        )
