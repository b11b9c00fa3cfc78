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
from damstream.state.fields import copy_fields
from damstream.state.pages import PAGE
from damstream.state.wide_table import Memory, pages_of
from damstream.types.readings import Readings
from damstream.types.site import Site

_AS_ISSUED = [("time", "i8"), ("value", "f8"), ("expected", "f8"), ("sd", "f8"), ("flags", "u2")]
LATEST = np.dtype([*_AS_ISSUED, ("score", "f8"), ("arrived", "i8")])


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
        self.heads = state.table("heads", rings.HEAD).rows
        self._raw = state.wide_table("raw", rings.RAW, rings.LOAD_READINGS)
        self._daily = state.wide_table("daily", rings.DAILY, DAYS)
        self._loads, sizes = len(site.loads), self.heads["size"]
        new = np.flatnonzero(sizes == 0)
        self.heads[new] = self.empty_heads(new)
        self._load_pages = pages_of(np.arange(len(site.loads)), DAYS)
        self._raw.open(np.flatnonzero(np.arange(0, self._raw.width, PAGE) < sizes[:, None]))
        self._daily.need(self._pages_in_use())

    @property
    def _arrays(self) -> tuple[Records, Memory, Memory]:
        return self.heads, self._raw.memory, self._daily.memory

    def entries(self, readings: Readings, flags: int = 0) -> tuple[Records, NDArray[np.bool_], bool]:
        """See `rings.new_entries`."""
        return rings.new_entries(self.heads, *readings[:6], flags)

    def admit(self, entries: Records, now: int, *, rewinds: bool = False) -> int:
        """Store the entries that come in order. Flag the others LATE, and return how many they are."""
        if self._daily.may_shed:
            self._daily.shed(but=self._pages_in_use())
        self._daily.open(rings.daily_pages(entries))
        return rings.admit(*self._arrays, entries, now, rewinds)

    def fold(self, entries: Records) -> None:
        """Finish storing admitted entries, now that their flags and forecasts are known."""
        self._daily.open(rings.daily_pages(entries))
        rings.fold(*self._arrays, entries)

    def time_before(self, channel: Indices, time: Indices, readings: int) -> Indices:
        """See `rings.time_before`."""
        return rings.time_before(self.heads, self._raw.memory, channel, time, readings)

    def latest_days(self, channels: Indices) -> Records:
        """The summary of each channel's latest day."""
        return self._daily.take(channels * DAYS + self.heads["time"][channels] // DAY % DAYS)

    def go_back(self, channels: Indices, heads: Records, days: Records) -> None:
        """Return to when the channels had these `heads` and `latest_days`. Every later reading must follow."""
        now, known = self.heads[channels], heads["count"] > 0
        # The slots that later readings took have lost what they held, so they are made older than any reading.
        taken = np.minimum(now["count"] - heads["count"], now["size"]) * known
        row, nth = _ranges(taken)
        blank = np.zeros(len(row), rings.RAW)
        blank["time"], blank["value"] = NEVER, np.nan
        self._raw.put(channels[row] * self._raw.width + (heads["count"][row] + nth) % now["size"][row], blank)
        latest = np.zeros(np.count_nonzero(known), rings.RAW)
        copy_fields(heads[known], latest)
        self._raw.put((channels * self._raw.width + (heads["count"] - 1) % now["size"])[known], latest)

        day = heads["time"] // DAY
        row, nth = _ranges(np.where(known, np.clip(now["time"] // DAY - day, 0, DAYS), DAYS))
        cells = channels[row] * DAYS + (day[row] + 1 + nth) % DAYS
        later = self._daily.take(cells)
        cells = cells[(later["seen"] > 0) & (later["day"].astype(np.int64) + rings.DAY_ZERO > day[row])]
        self._daily.put(cells, np.zeros(len(cells), rings.DAILY))
        self._daily.put((channels * DAYS + day % DAYS)[known], days[known])
        self.heads[channels] = heads

    def empty_heads(self, channels: Indices) -> Records:
        heads = np.zeros(len(channels), rings.HEAD)
        heads["size"] = np.where(channels < self._loads, rings.LOAD_READINGS, rings.POINT_READINGS)
        for name in ("time", *rings.TIMES):
            heads[name] = NEVER
        return heads

    def moments(self, loads: LoadColumns, times: Indices) -> Moments:
        self._daily.need(loads.pages)
        return Moments(times / DAY, *rings.loads_at(*self._arrays, loads.channels, loads.summed, times))

    def loads(self, loads: LoadColumns, first: int, last: int) -> Loads:
        """The loads on the days from time `first`, or as far back as the window goes, to time `last`."""
        start = min(max(first // DAY, last // DAY - DAYS + 1), last // DAY)
        self._daily.need(loads.pages)
        daily = rings.loads_by_day(self._daily.memory, loads.channels, loads.summed, start, last // DAY)
        return Loads(loads.roles, start, daily)

    def of_points(self, channels: Indices) -> tuple[Records, Memory, Memory]:
        """The heads and the raw and daily windows, for a compiled loop to read all that is held of these channels."""
        self._daily.need(pages_of(channels, DAYS))
        return self._arrays

    def raw(self, channel: int) -> Records:
        """The raw readings held, oldest first."""
        return self.recent(np.array([channel]), self.heads["size"][channel])[1]

    def recent(self, channels: Indices, most: int) -> tuple[Indices, Records]:
        """Each channel's `most` latest raw readings, oldest first, as channels and records. They must fit its ring."""
        heads = self.heads[channels]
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
        heads = self.heads
        return np.sqrt(heads["m2"].astype(np.float64) / np.maximum(heads["dof"], 1))

    def latest(self) -> Records:
        heads = self.heads
        latest = np.zeros(len(heads), LATEST)
        for field in ("time", "value", "sd", "arrived"):
            latest[field] = heads[field]
        latest["expected"], latest["flags"] = heads["value"] - heads["residual"], heads["flags"] & (rings.UNFOLDED - 1)
        latest["score"] = heads["residual"] / np.maximum(heads["sd"], 1e-30)
        for field in ("value", "expected", "sd", "score"):
            latest[field][heads["count"] == 0] = np.nan
        return latest

    def _pages_in_use(self) -> Indices:
        """Of the daily window: all of the loads', and each channel's latest. Only fits and readers want the rest."""
        times = self.heads["time"]
        return np.append(self._load_pages, (np.arange(len(times)) * DAYS + times // DAY % DAYS) // PAGE)


def _ranges(sizes: Indices) -> tuple[Indices, Indices]:
    """Each index as often as its size says, and a count from 0 beside its repeats."""
    index = np.repeat(np.arange(len(sizes)), sizes)
    return index, np.arange(len(index)) - (sizes.cumsum() - sizes)[index]
