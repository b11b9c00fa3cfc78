"""The queries on one site's rows. A span of time includes both of its ends."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from damstream.archive.database import Column, Connection
from damstream.archive.schema import GROUP
from damstream.clock import FOREVER, NEVER
from damstream.types.revisions import REVISION, Rows

# Channels of one group, numbered from `channel` to `last_channel`. They have no rows outside `since` to `until`.
CHANNELS = np.dtype([("channel", "i4"), ("last_channel", "i4"), ("since", "i8"), ("until", "i8")])
_ONE_CHANNEL = "channel, channel, since, until FROM archive_channels"
_Each = int | NDArray[np.int64]  # one number for all of the channels given, or one for each


def site_number(db: Connection, site: str) -> int:
    """0 if the archive does not know the site. No row has that number, so such a site reads as empty."""
    return db.query("SELECT coalesce(max(site), 0) FROM archive_sites WHERE id = ?", storable(site))[0][0]


def storable(text: str) -> str:
    """PostgreSQL cannot hold NUL, and neither database half of a surrogate pair."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def ordered(rows: Rows) -> Rows:
    """By channel, time and revision. Rows that are equal in these keep their order."""
    return rows.take(np.lexsort((rows["revision"], rows["time"], rows["channel"])))


def in_force(rows: Rows) -> Rows:
    """Each reading's highest revision, by channel and time."""
    rows = ordered(rows)
    last = np.ones(len(rows), bool)
    last[:-1] = (np.diff(rows["channel"]) != 0) | (np.diff(rows["time"]) != 0)
    return rows.compress(last)


def ranges(channels: Rows) -> Rows:
    """Single channels, with neighbours in a group joined, so that the group's rows are gone through only once."""
    channels = np.sort(channels, order="channel")
    starts = np.flatnonzero((np.diff(channels["channel"], prepend=-2) != 1) | (channels["channel"] % GROUP == 0))
    joined = channels[starts]
    for field, choose in ("last_channel", np.maximum), ("since", np.minimum), ("until", np.maximum):
        joined[field] = choose.reduceat(channels[field], starts)
    return joined


class SiteQueries:
    def __init__(self, db: Connection, site: int) -> None:
        self.db, self.site = db, site

    def channels(self) -> tuple[list[str], Rows]:
        """The ids of all channels in order, and each one as `CHANNELS`."""
        found = sorted(self.db.query(f"SELECT id, {_ONE_CHANNEL} WHERE site = ?", self.site))
        return [row[0] for row in found], np.array([row[1:] for row in found], CHANNELS)

    def named(self, ids: Sequence[str]) -> Rows:
        """Each of these as `CHANNELS`. One that is not known has the number -1, and no rows."""
        query = f"SELECT :place, {_ONE_CHANNEL} WHERE site = {self.site} AND id = :wanted"
        given: dict[str, Column | list[str]] = {"place": np.arange(len(ids)), "wanted": list(map(storable, ids))}
        found = self.db.query_each(query, given, np.dtype([("place", "i8"), *CHANNELS.descr]))
        channels = np.full(len(ids), np.array((-1, -1, FOREVER, NEVER), CHANNELS))
        channels[found["place"]] = found[list(CHANNELS.names or ())]
        return channels

    def origins(self, numbers: NDArray[np.int32]) -> list[tuple[int, str, str | None]]:
        """The number, source and note of each."""
        query = f"SELECT origin, source, note FROM archive_origins WHERE site = {self.site} AND origin = :wanted"
        return self.db.query_each(query, {"wanted": numbers}, np.dtype("i4, O, O")).tolist()

    def entries(self) -> dict[str, bytes]:
        return dict(
            self.db.query("SELECT key, value FROM archive_entries WHERE site = ? AND removed IS NULL", self.site)
        )

    def log_end(self, log: str) -> int:
        query = "SELECT coalesce(max(number), 0) FROM archive_logs WHERE site = ? AND log = ?"
        return self.db.query(query, self.site, log)[0][0]

    def last_batch(self) -> int:
        return self.db.query("SELECT coalesce(max(batch), 0) FROM archive_sites WHERE site = ?", self.site)[0][0]

    def revisions(self, channels: Rows, first: _Each, last: _Each, dtype: np.dtype = REVISION) -> Rows:
        """Every revision in each of these spans, in any order."""
        return self._each(", ".join(dtype.names or ()), "", channels, first, last, dtype)

    def leading(
        self, channels: Rows, first: _Each, last: int, most: _Each, dtype: np.dtype = REVISION
    ) -> tuple[Rows, NDArray[np.int64]]:
        """The first `most` revisions in each span, and any others of the same time as the last of those.

        Also returns the time up to which each span has been read. No channel may be given twice.
        """
        rows = self._each(", ".join(dtype.names or ()), "ORDER BY time LIMIT :most", channels, first, last, dtype, most)
        span = places_in(channels["channel"], rows["channel"])
        cut = np.bincount(span, minlength=len(channels)) >= most
        reached = np.full(len(channels), NEVER)
        np.maximum.at(reached, span, rows["time"])
        edges = self.revisions(channels[cut], reached[cut], reached[cut], dtype)
        reached[~cut] = last
        inner = rows.compress(~cut[span] | (rows["time"] < reached[span]))
        return np.concatenate([inner, edges], dtype=dtype), reached

    def count(self, channels: Rows) -> int:
        return int(self._each("count(*)", "", channels, NEVER, FOREVER, np.dtype([("count", "i8")]))["count"].sum())

    def earliest(self, channels: Rows) -> NDArray[np.int64]:
        """The time of each single channel's first reading, or FOREVER."""
        return self._edge("ASC", channels, FOREVER)

    def latest(self, channels: Rows) -> NDArray[np.int64]:
        """The time of each single channel's last reading, or NEVER."""
        return self._edge("DESC", channels, NEVER)

    def _edge(self, order: str, channels: Rows, default: int) -> NDArray[np.int64]:
        dtype = np.dtype([("channel", "i4"), ("time", "i8")])
        found = self._each("channel, time", f"ORDER BY time {order} LIMIT 1", channels, NEVER, FOREVER, dtype)
        times = np.full(len(channels), default, np.int64)
        times[places_in(channels["channel"], found["channel"])] = found["time"]
        return times

    def _each(
        self,
        columns: str,
        ending: str,
        channels: Rows,
        first: _Each,
        last: _Each,
        dtype: np.dtype,
        most: _Each | None = None,
    ) -> Rows:
        given = {
            "bottom": channels["channel"],
            "top": channels["last_channel"],
            # Without the channel's own bounds, a retired one would be sought among all that its group has had since.
            "start": np.maximum(channels["since"], first),
            "stop": np.minimum(channels["until"], last),
        }
        if most is not None:
            given["most"] = np.broadcast_to(most, len(channels))
        possible = given["start"] <= given["stop"]
        if not possible.any():
            return np.empty(0, dtype)
        query = f"""SELECT {columns} FROM archive_revisions WHERE site = {self.site}
            AND channel_group = :bottom / {GROUP} AND time BETWEEN :start AND :stop AND channel BETWEEN :bottom AND :top
            {ending}"""
        return self.db.query_each(query, {name: column[possible] for name, column in given.items()}, dtype)


def places_in(listed: NDArray[np.int32], numbers: NDArray[np.int32]) -> NDArray[np.intp]:
    """Where in `listed` each of the numbers is, or else the nearest below it."""
    order = np.argsort(listed)
    return order[np.searchsorted(listed, numbers, "right", sorter=order) - 1]
