"""Each channel's rolling windows: its recent raw readings, and a summary of each day for about ten years."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices, Loads, Moments
from damstream.clock import DAY, NEVER
from damstream.engine import rings
from damstream.engine.rings import DAYS
from damstream.state import Records, State
from damstream.state.pages import PAGE
from damstream.state.wide_table import Memory, pages_of
from damstream.types.readings import Readings, Status
from damstream.types.site import Site

RECORD = np.dtype([("time", "i8"), ("value", "f8"), ("expected", "f8"), ("sd", "f8"), ("flags", "u2")])
LATEST = np.dtype([*RECORD.descr, ("score", "f8"), ("arrived", "i8")])


class LoadColumns(NamedTuple):
    """Where a model's loads are kept."""

    roles: tuple[str, ...]
    channels: Indices
    summed: NDArray[np.bool_]
    pages: Indices  # of the daily window

    @classmethod
    def of(cls, channel_by_role: dict[str, str], channels: Sequence[str]) -> "LoadColumns":
        found = np.array([channels.index(channel) for channel in channel_by_role.values()], np.int64)
        summed = np.array([role == "rainfall" for role in channel_by_role], bool)
        return cls(tuple(channel_by_role), found, summed, pages_of(found, DAYS))


class Windows:
    def __init__(self, site: Site, state: State) -> None:
        self._heads = state.table("heads", rings.HEAD).rows
        self._raw = state.wide_table("raw", rings.RAW, rings.LOAD_READINGS)
        self._daily = state.wide_table("daily", rings.DAILY, DAYS)
        sizes = self._heads["size"]
        new = np.flatnonzero(sizes == 0)
        sizes[new] = np.where(new < len(site.loads), rings.LOAD_READINGS, rings.POINT_READINGS)
        self._heads["time"][new] = NEVER
        self._load_pages = pages_of(np.arange(len(site.loads)), DAYS)
        self._raw.open(np.flatnonzero(np.arange(0, self._raw.width, PAGE) < sizes[:, None]))
        self._daily.need(self._pages_in_use())

    @property
    def _arrays(self) -> tuple[Records, Memory, Memory]:
        return self._heads, self._raw.memory, self._daily.memory

    def admit(self, readings: Readings, now: int) -> tuple[Records, rings.Verdicts]:
        """Store readings. Returns an entry for each, and whether it is new, a duplicate or too old to tell."""
        if self._daily.may_shed:
            self._daily.shed(but=self._pages_in_use())
        self._daily.open(rings.daily_pages(readings.channel, readings.time))
        return rings.admit(*self._arrays, readings.channel, readings.time, readings.value, readings.status, now)

    @staticmethod
    def stored(readings: Readings) -> NDArray[np.bool_]:
        """Which readings have a place in the windows: "not read" has none."""
        return readings.status != Status.NOT_READ.value

    def fold(self, entries: Records, expected: Floats | None = None, sd: Floats | None = None) -> None:
        """Finish storing admitted entries, now that their flags and forecasts are known."""
        if expected is None or sd is None:
            expected = sd = np.full(len(entries), np.nan)
        self._daily.open(rings.daily_pages(entries["channel"], entries["time"]))
        rings.fold(*self._arrays, entries, expected, sd)

    def moments(self, loads: LoadColumns, times: Indices) -> Moments:
        self._daily.need(loads.pages)
        return Moments(times / DAY, *rings.loads_at(*self._arrays, loads.channels, loads.summed, times))

    def loads(self, loads: LoadColumns, first: int, last: int) -> Loads:
        """The loads on the days from time `first`, or as far back as the window goes, to time `last`."""
        start = min(max(first // DAY, last // DAY - DAYS + 1), last // DAY)
        self._daily.need(loads.pages)
        daily = rings.loads_by_day(self._daily.memory, loads.channels, loads.summed, start, last // DAY)
        return Loads(loads.roles, start, daily)

    def raw(self, channel: int) -> Records:
        """The raw readings held, oldest first."""
        return self.recent(np.array([channel]), self._heads["size"][channel])[1]

    def recent(self, channels: Indices, most: int) -> tuple[Indices, Records]:
        """Each channel's `most` latest raw readings, oldest first, as channels and records. They must fit its ring."""
        heads = self._heads[channels]
        serials = heads["count"][:, None] + np.arange(-most, 0)
        cells = (channels[:, None] * self._raw.width + serials % heads["size"][:, None])[serials >= 0]
        return cells // self._raw.width, self._raw.take(cells)

    def days(self, channel: int) -> tuple[Records, Indices]:
        """The daily summaries, oldest first, and the time of each: its one reading's, or else noon."""
        ring = self._daily.take(channel * DAYS + np.arange(DAYS))
        held = np.flatnonzero(ring["seen"])
        summaries = ring.take(held[np.argsort(ring["day"][held])])
        within = np.where(summaries["seen"] == 1, summaries["last"].astype(np.int64) * rings.TICK, DAY // 2)
        return summaries, (summaries["day"].astype(np.int64) + rings.DAY_ZERO) * DAY + within

    def swing(self) -> Floats:
        """The standard deviation of each channel's readings about their day's mean."""
        heads = self._heads
        return np.sqrt(heads["m2"].astype(np.float64) / np.maximum(heads["dof"], 1))

    def latest(self) -> Records:
        heads = self._heads
        latest = _as_issued(heads, heads["time"], LATEST)
        latest["score"], latest["arrived"] = heads["residual"] / np.maximum(heads["sd"], 1e-30), heads["arrived"]
        for field in ("value", "expected", "sd", "score"):
            latest[field][heads["count"] == 0] = np.nan
        return latest

    def record(self, channel: int, summed: bool = False) -> Records:
        """All that is held of a channel: raw readings as far back as they fill whole days, and summaries before."""
        raw, (summaries, times) = self.raw(channel), self.days(channel)
        if summed:
            summaries["value"] *= np.maximum(summaries["used"], 1)
        if len(raw) < self._heads[channel]["count"] and raw["time"][0] // DAY < raw["time"][-1] // DAY:
            raw = raw[raw["time"] // DAY > raw["time"][0] // DAY]
        before = times // DAY < (raw["time"][0] // DAY if len(raw) else np.inf)
        return np.concatenate([_as_issued(summaries[before], times[before]), _as_issued(raw, raw["time"])])

    def _pages_in_use(self) -> Indices:
        """Of the daily window: all of the loads', and each channel's latest. Only fits and readers want the rest."""
        times = self._heads["time"]
        return np.append(self._load_pages, rings.daily_pages(np.arange(len(times), dtype=np.int32), times))


def _as_issued(cells: Records, times: Indices, dtype: np.dtype = RECORD) -> Records:
    record = np.zeros(len(cells), dtype)
    record["time"], record["value"], record["sd"] = times, cells["value"], cells["sd"]
    record["expected"], record["flags"] = cells["value"] - cells["residual"], cells["flags"] & (rings.UNFOLDED - 1)
    return record
