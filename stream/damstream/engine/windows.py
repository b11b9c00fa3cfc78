"""Each channel's rolling windows: its recent raw readings, and a summary of each day for about ten years."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dammodels.data import Indices, Loads, Moments
from damstream.clock import DAY, NEVER
from damstream.engine import rings
from damstream.engine.rings import DAYS, Array
from damstream.state import State
from damstream.state.table import PAGE, pages_of
from damstream.types.readings import Readings, Status
from damstream.types.site import Site

RECORD = np.dtype([("time", "i8"), ("value", "f8"), ("expected", "f8"), ("sd", "f8"), ("flags", "u2")])
LATEST = np.dtype([*RECORD.descr, ("score", "f8"), ("arrived", "i8")])


class LoadColumns(NamedTuple):
    """Where a model's loads are kept."""

    roles: tuple[str, ...]
    channels: Indices
    summed: Array
    pages: Indices  # of the daily window

    @classmethod
    def of(cls, channel_by_role: dict[str, str], channels: Sequence[str]) -> "LoadColumns":
        found = np.array([channels.index(channel) for channel in channel_by_role.values()], np.int64)
        summed = np.array([role == "rainfall" for role in channel_by_role], bool)
        return cls(tuple(channel_by_role), found, summed, pages_of(found, DAYS))


class Windows:
    def __init__(self, site: Site, state: State) -> None:
        self._heads = state.table("heads", rings.HEAD)
        self._raw = state.table("raw", rings.RAW, rings.LOAD_READINGS)
        self._daily = state.table("daily", rings.DAILY, DAYS)
        self._arrays = self._heads.rows, self._raw.rows, self._daily.rows
        new = np.flatnonzero(self._heads.rows["size"] == 0)
        self._heads.rows["size"][new] = np.where(new < len(site.loads), rings.LOAD_READINGS, rings.POINT_READINGS)
        self._heads.rows["time"][new] = NEVER
        self._load_pages = pages_of(np.arange(len(site.loads)), DAYS)
        self._raw.need(pages_of(np.arange(len(state.channels)), self._raw.width))
        self._daily.need(self._pages_in_use())

    def admit(self, readings: Readings, now: int) -> tuple[Array, Array]:
        """Store readings. Returns an entry for each, and whether it is new, a duplicate or too old to tell."""
        if self._daily.may_shed:
            self._daily.shed(but=self._pages_in_use())
        days = rings.daily_cells(readings.channel, readings.time)
        self._daily.need(days // PAGE)
        entries, verdicts, cells, shifted = rings.admit(*self._arrays, *readings, now)
        self._raw.touch(cells)
        if len(shifted):
            for channel in np.unique(shifted):
                head = self._heads.rows[channel]
                self._raw.touch(channel * self._raw.width + np.arange(min(head["count"], head["size"])))
        self._daily.touch(days)
        return entries, verdicts

    @staticmethod
    def stored(readings: Readings) -> Array:
        """Which readings have a place in the windows: "not read" has none."""
        return readings.status != Status.NOT_READ.value

    def fold(self, entries: Array, expected: Array | None = None, sd: Array | None = None) -> None:
        """Finish storing admitted entries, now that their flags and forecasts are known."""
        if expected is None or sd is None:
            expected = sd = np.full(len(entries), np.nan)
        days = rings.daily_cells(entries["channel"], entries["time"])
        self._daily.need(days // PAGE)
        self._raw.touch(rings.fold(*self._arrays, entries, expected, sd))
        self._daily.touch(days)

    def moments(self, loads: LoadColumns, times: Array) -> Moments:
        self._daily.need(loads.pages)
        return Moments(times / DAY, *rings.loads_at(*self._arrays, loads.channels, loads.summed, times))

    def loads(self, loads: LoadColumns, first: int, last: int) -> Loads:
        """The loads on the days from time `first`, or as far back as the window goes, to time `last`."""
        start = min(max(first // DAY, last // DAY - DAYS + 1), last // DAY)
        self._daily.need(loads.pages)
        daily = rings.loads_by_day(self._daily.rows, loads.channels, loads.summed, start, last // DAY)
        return Loads(loads.roles, start, daily)

    def raw(self, channel: int) -> Array:
        """The raw readings held, oldest first."""
        return self.recent(np.array([channel]), self._heads.rows["size"][channel])[1]

    def recent(self, channels: Array, most: int) -> tuple[Array, Array]:
        """Each channel's latest raw readings, oldest first, and the channel of each. `most` must fit their rings."""
        heads = self._heads.rows[channels]
        serials = heads["count"][:, None] + np.arange(-most, 0)
        cells = (channels[:, None] * self._raw.width + serials % heads["size"][:, None])[serials >= 0]
        return cells // self._raw.width, self._raw.rows.take(cells)

    def days(self, channel: int) -> tuple[Array, Array]:
        """The daily summaries, oldest first, and the time of each: its one reading's, or else noon."""
        self._daily.need(pages_of(channel, DAYS))
        ring = self._daily.rows[channel]
        held = np.flatnonzero(ring["seen"])
        summaries = ring.take(held[np.argsort(ring["day"][held])])
        within = np.where(summaries["seen"] == 1, summaries["last"].astype(np.int64) * rings.TICK, DAY // 2)
        return summaries, (summaries["day"].astype(np.int64) + rings.DAY_ZERO) * DAY + within

    def swing(self) -> Array:
        """The standard deviation of each channel's readings about their day's mean."""
        heads = self._heads.rows
        return np.sqrt(heads["m2"].astype(np.float64) / np.maximum(heads["dof"], 1))

    def latest(self) -> Array:
        heads = self._heads.rows
        latest = _as_issued(heads, heads["time"], LATEST)
        latest["score"], latest["arrived"] = heads["residual"] / np.maximum(heads["sd"], 1e-30), heads["arrived"]
        for field in ("value", "expected", "sd", "score"):
            latest[field][heads["count"] == 0] = np.nan
        return latest

    def record(self, channel: int, summed: bool = False) -> Array:
        """All that is held of a channel: raw readings as far back as they fill whole days, and summaries before."""
        raw, (summaries, times) = self.raw(channel), self.days(channel)
        if summed:
            summaries["value"] *= np.maximum(summaries["used"], 1)
        if len(raw) < self._heads.rows[channel]["count"] and raw["time"][0] // DAY < raw["time"][-1] // DAY:
            raw = raw[raw["time"] // DAY > raw["time"][0] // DAY]
        before = times // DAY < (raw["time"][0] // DAY if len(raw) else np.inf)
        return np.concatenate([_as_issued(summaries[before], times[before]), _as_issued(raw, raw["time"])])

    def _pages_in_use(self) -> Array:
        """Of the daily window: all of the loads', and each channel's latest. Only fits and readers want the rest."""
        times = self._heads.rows["time"]
        return np.append(self._load_pages, rings.daily_cells(np.arange(len(times), dtype=np.int32), times) // PAGE)


def _as_issued(cells: Array, times: Array, dtype: np.dtype = RECORD) -> Array:
    record = np.zeros(len(cells), dtype)
    record["time"], record["value"], record["sd"] = times, cells["value"], cells["sd"]
    record["expected"], record["flags"] = cells["value"] - cells["residual"], cells["flags"] & (rings.UNFOLDED - 1)
    return record
