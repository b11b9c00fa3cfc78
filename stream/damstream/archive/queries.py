"""The queries on one site's rows. A channel is its number in the archive, and a span includes both of its ends."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from damstream.archive.database import Column, Connection
from damstream.archive.schema import KEYS, rows_of
from damstream.clock import FOREVER, NEVER
from damstream.types.revisions import REVISION, Rows

_CHANNEL_TIME = np.dtype([("channel", "i4"), ("time", "i8")])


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


class SiteQueries:
    def __init__(self, db: Connection, site: int) -> None:
        self.db, self.site = db, site

    def channel_numbers(self) -> dict[str, int]:
        return dict(self.db.query("SELECT id, channel FROM archive_channels WHERE site = ?", self.site))

    def numbers_of(self, ids: Sequence[str]) -> NDArray[np.int32]:
        """The number of each of these channels, or -1, which no row has."""
        query = f"SELECT :place, channel FROM archive_channels WHERE site = {self.site} AND id = :wanted"
        given: dict[str, Column | list[str]] = {"place": np.arange(len(ids)), "wanted": list(map(storable, ids))}
        found = self.db.query_each(query, given, np.dtype([("place", "i8"), ("channel", "i4")]))
        numbers = np.full(len(ids), -1, np.int32)
        numbers[found["place"]] = found["channel"]
        return numbers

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

    def revisions(self, channel: ArrayLike, first: ArrayLike, last: ArrayLike, dtype: np.dtype = REVISION) -> Rows:
        """Every revision in each of these spans, in any order."""
        return self._each(f"SELECT {', '.join(dtype.names or ())} {{rows}}", channel, first, last, dtype)

    def count(self, channel: ArrayLike, first: ArrayLike, last: ArrayLike) -> int:
        """The number of revisions in all of these spans."""
        return int(self._each("SELECT count(*) {rows}", channel, first, last, np.dtype([("n", "i8")]))["n"].sum())

    def holds(self, table: str, rows: Rows) -> NDArray[np.bool_]:
        """Whether the table has a row with each one's channel, time and revision."""
        query = f"""SELECT :place FROM {table}
            WHERE {rows_of(table, self.site, ":number")} AND time = :at AND revision = :nth"""
        places = np.arange(len(rows))
        given = {"place": places, "number": rows["channel"], "at": rows["time"], "nth": rows["revision"]}
        return np.isin(places, self.db.query_each(query, given, np.dtype([("place", "i8")]))["place"])

    def horizon(self, channel: NDArray[np.int32], first: ArrayLike, last: int, readings: int) -> NDArray[np.int64]:
        """For each distinct channel, a time by which it has that many readings or up to double, or else `last`."""
        select = f"SELECT DISTINCT channel, time {{rows}} ORDER BY time LIMIT 1 OFFSET {readings - 1:d}"
        return _reduced(np.minimum, last, channel, self._each(select, channel, first, last, _CHANNEL_TIME))

    def earliest(self, channel: NDArray[np.int32]) -> NDArray[np.int64]:
        """The time of each distinct channel's first reading, or FOREVER."""
        return self.horizon(channel, NEVER, FOREVER, 1)

    def latest(self, channel: NDArray[np.int32]) -> NDArray[np.int64]:
        """The time of each distinct channel's last reading, or NEVER."""
        select = "SELECT channel, time {rows} ORDER BY time DESC LIMIT 1"
        return _reduced(np.maximum, NEVER, channel, self._each(select, channel, NEVER, FOREVER, _CHANNEL_TIME))

    def _each(self, select: str, channel: ArrayLike, first: ArrayLike, last: ArrayLike, dtype: np.dtype) -> Rows:
        """Run a SELECT on both tables for each span. Its FROM and WHERE go in the place of `{rows}`."""
        selects = [
            select.format(rows=f"FROM {t} WHERE {rows_of(t, self.site, ':number')} AND time BETWEEN :low AND :high")
            for t in KEYS
        ]
        query = " UNION ALL ".join(f"SELECT * FROM ({each}) AS part" for each in selects)
        number, low, high = np.broadcast_arrays(np.atleast_1d(channel), first, last)
        return self.db.query_each(query, {"number": number, "low": low, "high": high}, dtype)


def places_in(channel: NDArray[np.int32], numbers: NDArray[np.int32]) -> NDArray[np.intp]:
    """Where in `channel` each of the numbers is."""
    order = np.argsort(channel)
    return order[np.searchsorted(channel, numbers, sorter=order)]


def _reduced(choose: np.ufunc, default: int, channel: NDArray[np.int32], found: Rows) -> NDArray[np.int64]:
    times = np.full(len(channel), default, np.int64)
    choose.at(times, places_in(channel, found["channel"]), found["time"])
    return times
