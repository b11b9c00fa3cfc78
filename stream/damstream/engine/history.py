"""The windows, in the form that the models are fitted on."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Loads, Moments, Panel
from damstream.clock import DAY, NEVER
from damstream.engine.batches import distinct
from damstream.engine.rings import DAY_ZERO, DAYS, TICK, UNFOLDED, UNUSABLE
from damstream.engine.windows import LoadColumns, Windows
from damstream.state import Records, State
from damstream.state.wide_table import Memory, peek
from damstream.types.readings import Readings
from damstream.types.site import Site

Spans = Sequence[tuple[int, int]]
# A `Panel`'s `start`, and each row's key, value and count of readings. A key is twice the time, plus 1 for the mean of
# a day, whose loads are the day's means too.
_Rows = tuple[Indices, Indices, Floats, Indices]


class History(NamedTuple):
    """What the models are fitted on. Points are in the order of `Site.points`."""

    loads: Loads
    daily: Panel
    recent: Panel
    swing: Floats


def load_channels(site: Site, retired: Collection[str] = ()) -> dict[str, str]:
    return {load.role: load.id for load in site.loads if load.id not in retired}


def gather(
    site: Site, windows: Windows, first: int, last: int, excluded: Mapping[str, Spans], retired: Collection[str] = ()
) -> History:
    """The usable readings from time `first` to `last`, but for each point's `excluded` spans."""
    columns = LoadColumns.of(load_channels(site, retired), list(site.index))
    loads = windows.loads(columns, first, last)
    channels = np.arange(len(site.loads), len(site.channels))
    spans = [excluded.get(point.id, ()) for point in site.points]
    left_out = np.cumsum([0, *map(len, spans)]), np.array([*chain(*spans)], np.int64).reshape(-1, 2)
    heads, raw, summaries = windows.of_points(channels)
    daily = _daily_rows(summaries, channels, loads.start, last // DAY, *left_out)
    recent = _recent_rows(heads, raw, channels, loads.start * DAY, *left_out)

    def panel(start: Indices, keys: Indices, values: Floats, counts: Indices) -> Panel:
        unique, moment = distinct(keys)
        moments = _with_daily_means(windows.moments(columns, unique // 2), unique % 2 == 1, loads)
        return Panel(moments, start, moment, values, counts)

    swing = windows.swing()[len(site.loads) : len(site.channels)]
    return History(loads, panel(*daily), panel(*recent), swing)


def history_of(site: Site, readings: Readings) -> History:
    """What the windows would hold after these readings, with none of them screened out."""
    windows = Windows(site, State(list(site.index)))
    entries = windows.entries(readings.in_time_order())[0]
    windows.admit(entries, NEVER)
    windows.fold(entries)
    return gather(site, windows, int(readings.time.min()), int(readings.time.max()), {})


def outside(times: Indices, spans: Spans) -> NDArray[np.bool_]:
    outside = np.ones(len(times), bool)
    for start, end in spans:
        outside &= (times < start) | (times > end)
    return outside


@compiled()
def _daily_rows(daily: Memory, channels: Indices, first: int, last: int, first_span: Indices, spans: Indices) -> _Rows:
    """The days from `first` to `last`. Point `p` leaves out `spans[first_span[p]:first_span[p + 1]]`."""
    most, row = len(channels) * (last - first + 1), 0
    start, keys = np.zeros(len(channels) + 1, np.int64), np.empty(most, np.int64)
    values, counts = np.empty(most), np.empty(most, np.int64)
    for p, channel in enumerate(channels):
        for day in range(first, last + 1):
            summary = peek(daily, channel, day % DAYS)
            if summary.used > 0 and summary.day == day - DAY_ZERO:
                is_mean = summary.seen > 1
                time = day * DAY + (DAY // 2 if is_mean else summary.last * TICK)
                reach = DAY // 2 if is_mean else 0  # a span that covers any part of a day spoils that day's mean
                if not _meets(spans, first_span[p], first_span[p + 1], time - reach, time + reach):
                    keys[row], values[row], counts[row] = 2 * time + is_mean, summary.value, summary.used
                    row += 1
        start[p + 1] = row
    return start, keys[:row], values[:row], counts[:row]


@compiled()
def _recent_rows(
    heads: Records, raw: Memory, channels: Indices, since: int, first_span: Indices, spans: Indices
) -> _Rows:
    """The same of the raw readings from the time `since`."""
    most = row = 0
    for channel in channels:
        most += heads[channel].size
    start, keys, values = np.zeros(len(channels) + 1, np.int64), np.empty(most, np.int64), np.empty(most)
    for p, channel in enumerate(channels):
        head = heads[channel]
        for serial in range(max(head.count - head.size, 0), head.count):
            reading = peek(raw, channel, serial % head.size)
            usable = not np.isnan(reading.value) and not reading.flags & (UNUSABLE | UNFOLDED) and reading.time >= since
            if usable and not _meets(spans, first_span[p], first_span[p + 1], reading.time, reading.time):
                keys[row], values[row] = 2 * reading.time, reading.value
                row += 1
        start[p + 1] = row
    return start, keys[:row], values[:row], np.ones(row, np.int64)


@compiled(inline="always")
def _meets(spans: Indices, first: int, last: int, start: int, end: int) -> bool:
    """Whether the time from `start` to `end` meets any of `spans[first:last]`."""
    meets = False
    for n in range(first, last):
        meets |= end >= spans[n, 0] and start <= spans[n, 1]
    return meets


def _with_daily_means(moments: Moments, chosen: NDArray[np.bool_], loads: Loads) -> Moments:
    means = loads.daily[np.floor(moments.time).astype(np.int64) - loads.start]
    known = chosen[:, None] & ~np.isnan(means)
    return Moments(moments.time, np.where(known, means, moments.value), np.where(known, 0.0, moments.age))
