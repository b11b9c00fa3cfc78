"""The records that windows are made of, and the compiled loops that keep them."""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from damstream.clock import DAY, SECOND
from damstream.state import Records
from damstream.state.pages import PAGE
from damstream.state.wide_table import Cell, Memory, copy_record, edit, peek
from damstream.types.flags import CORRECTED, LATE, OUT_OF_SERVICE, WILD
from damstream.types.readings import Status

Channels = NDArray[np.int32]
Verdicts = NDArray[np.uint8]  # NEW, DUPLICATE or TOO_OLD

POINT_READINGS = 256  # nearly two days at ten minutes: enough to see a daily cycle
LOAD_READINGS = 4096  # four weeks at ten minutes, so that a backlog of points still finds its own loads
DAYS = 3584  # 9.8 years, in whole pages

_AS_ISSUED = [("value", "f8"), ("residual", "f4"), ("sd", "f4"), ("flags", "u2")]
RAW = np.dtype([("time", "i8"), *_AS_ISSUED, ("revision", "u2")])
# One day. `seen` counts its readings up to 255, of which `used` are in the means. The latest came at `last` TICKs.
DAILY = np.dtype([*_AS_ISSUED, ("day", "i2"), ("last", "u2"), ("used", "u2"), ("seen", "u1"), ("revision", "u1")])
# One channel: the size of its ring of raw readings, and the `count` ever put in it; its latest reading, and when that
# `arrived`; the sum of squares `m2` and the degrees of freedom of its readings about their day's mean.
HEAD = np.dtype(
    [("size", "i4"), ("count", "i8"), ("arrived", "i8"), ("time", "i8"), *_AS_ISSUED, ("m2", "f4"), ("dof", "f4")]
)
# A reading on its way through the engine. `replaced` is the value that a correction displaces. `slot` is where it was
# put in its ring, unless a late reading has moved it since.
_PLACE = [("channel", "i4"), ("slot", "u2"), ("time", "i8")]
ENTRY = np.dtype([*_PLACE, ("value", "f8"), ("replaced", "f8"), ("flags", "u2"), ("revision", "u2")])

NEW, DUPLICATE, TOO_OLD = 0, 1, 2
UNUSABLE = WILD | OUT_OF_SERVICE
UNFOLDED = 1 << 15  # in the ring, but not yet in its day's mean
DAY_ZERO = 10957  # 1 January 2000: sixteen bits then reach from 1910 to 2089
TICK = 2 * SECOND  # a day has fewer than 2**16 of these
_NOT_READ = int(Status.NOT_READ)


@compiled(inline="always")
def _search(raw: Memory, channel: int, head: Cell, time: int) -> int:
    """The serial number of the latest reading up to `time`; one below the oldest held if there is none."""
    low, high = max(0, head.count - head.size), head.count
    if high and head.time <= time:
        return high - 1
    while low < high:
        middle = (low + high) // 2
        if peek(raw, channel, middle % head.size).time <= time:
            low = middle + 1
        else:
            high = middle
    return low - 1


@compiled()
def daily_pages(channel: Channels, time: Indices) -> Indices:
    return (channel * DAYS + time // DAY % DAYS) // PAGE


@compiled()
def admit(
    heads: Records,
    raw: Memory,
    daily: Memory,
    channel: Channels,
    time: Indices,
    value: Floats,
    status: NDArray[np.uint8],
    now: int,
) -> tuple[Records, Verdicts]:
    """Put readings in their rings. Returns an entry and a verdict for each."""
    entries, verdicts = np.zeros(len(time), ENTRY), np.zeros(len(time), np.uint8)
    for i in range(len(time)):
        c, t, v = channel[i], time[i], value[i]
        head, entry = heads[c], entries[i]
        entry.channel, entry.time, entry.value, entry.replaced = c, t, v, np.nan
        late = head.count > 0 and t <= head.time
        entry.flags = LATE if late else 0
        if status[i] == _NOT_READ:
            continue
        at, oldest = _search(raw, c, head, t), max(0, head.count - head.size)
        summary, day, tick = edit(daily, c, t // DAY % DAYS), t // DAY - DAY_ZERO, t % DAY // TICK
        summarised = summary.seen > 0 and summary.day == day

        if late and at >= oldest and peek(raw, c, at % head.size).time == t:
            old = edit(raw, c, at % head.size)
            if old.value == v or (np.isnan(v) and np.isnan(old.value)):
                verdicts[i] = DUPLICATE
                continue
            entry.flags, entry.replaced, entry.revision = LATE | CORRECTED, old.value, old.revision + 1
            old.value, old.revision = v, entry.revision
        elif at >= oldest or head.count < head.size:
            for n in range(head.count, at + 1, -1):
                copy_record(raw, c, (n - 1) % head.size, n % head.size)
            entry.slot = (at + 1) % head.size
            new = edit(raw, c, entry.slot)
            new.time, new.value, new.residual, new.sd, new.flags, new.revision = t, v, np.nan, np.nan, UNFOLDED, 0
            head.count += 1
            if not late:
                head.time, head.arrived = t, now
                head.value, head.residual, head.sd, head.flags = v, np.nan, np.nan, 0
        elif summarised and summary.seen == 1 and summary.last == tick:
            if summary.value == v or (np.isnan(v) and np.isnan(summary.value)):
                verdicts[i] = DUPLICATE
                continue
            entry.flags, entry.replaced, entry.revision = LATE | CORRECTED, summary.value, summary.revision + 1
        elif summarised and summary.seen > 1 and tick <= summary.last:
            verdicts[i] = TOO_OLD
            continue

        if summarised:
            if not entry.flags & CORRECTED:
                summary.seen, summary.last = min(summary.seen + 1, 255), max(summary.last, tick)
            elif summary.seen == 1:
                summary.value, summary.revision = v, entry.revision
        elif summary.seen == 0 or summary.day < day:
            summary.day, summary.last, summary.seen, summary.used, summary.revision = day, tick, 1, 0, 0
            summary.value, summary.residual, summary.sd, summary.flags = v, np.nan, np.nan, 0
    return entries, verdicts


@compiled(inline="always")
def _add_to_day(head: Cell, summary: Cell, value: float, residual: float, sd: float) -> None:
    summary.used = min(summary.used + 1, 65535)
    if summary.used == 1:
        summary.value, summary.residual, summary.sd = value, residual, sd
        # The daily cycle changes with the season, so its variance forgets in about a month.
        head.m2, head.dof = head.m2 * 0.97, head.dof * 0.97
        return
    step = (value - summary.value) / summary.used
    square = step * step * summary.used * (summary.used - 1)
    if head.dof > 20 and head.m2 > 0:  # one gross error must not widen the band for months
        square = min(square, 25 * head.m2 / head.dof)
    head.m2, head.dof = head.m2 + square, head.dof + 1
    summary.value += step
    summary.residual += (residual - summary.residual) / summary.used
    summary.sd += (sd - summary.sd) / summary.used


@compiled()
def fold(heads: Records, raw: Memory, daily: Memory, entries: Records, expected: Floats, sd: Floats) -> None:
    """Record each entry's flags and forecast, and add it to its day."""
    for i in range(len(entries)):
        entry = entries[i]
        c, t, v, flags = entry.channel, entry.time, entry.value, entry.flags
        head, residual = heads[c], v - expected[i]
        if t == head.time:
            head.value, head.residual, head.sd, head.flags = v, residual, sd[i], flags
        slot = entry.slot if peek(raw, c, entry.slot).time == t else _search(raw, c, head, t) % head.size
        reading, replaces = edit(raw, c, slot), not np.isnan(entry.replaced)
        if reading.time == t:
            replaces = replaces and not reading.flags & (UNUSABLE | UNFOLDED)
            reading.residual, reading.sd, reading.flags = residual, sd[i], flags

        summary = edit(daily, c, t // DAY % DAYS)
        if summary.day != t // DAY - DAY_ZERO:
            continue
        if summary.seen == 1:
            summary.used = 0
        elif replaces and summary.used > 0:
            summary.used -= 1
            summary.value += (summary.value - entry.replaced) / max(summary.used, 1)
        if not np.isnan(v) and not flags & UNUSABLE:
            _add_to_day(head, summary, v, residual, sd[i])
            summary.flags = flags if summary.used == 1 else summary.flags | flags
        elif summary.used == 0:  # kept from fits, never from people
            summary.value, summary.residual, summary.sd, summary.flags = v, residual, sd[i], flags


@compiled(inline="always")
def _usable(reading: Cell) -> bool:
    return not reading.flags & UNUSABLE and not np.isnan(reading.value)


@compiled()
def loads_at(
    heads: Records, raw: Memory, daily: Memory, channels: Indices, summed: NDArray[np.bool_], time: Indices
) -> tuple[Floats, Floats]:
    """Each load's latest usable value at each time, and its age in days. A `summed` load gives the day's total."""
    value, age = np.full((len(time), len(channels)), np.nan), np.full((len(time), len(channels)), np.inf)
    for j, c in enumerate(channels):
        head = heads[c]
        oldest, totalled, total = max(0, head.count - head.size), -1, 0.0
        for i, t in enumerate(time):
            at = _search(raw, c, head, t)
            while at >= oldest and not _usable(peek(raw, c, at % head.size)):
                at -= 1
            if at >= oldest:
                latest = peek(raw, c, at % head.size)
                value[i, j], age[i, j] = latest.value, (t - latest.time) / DAY
                if summed[j] and at != totalled:
                    totalled, total = at, 0.0
                    while at >= oldest and peek(raw, c, at % head.size).time // DAY == latest.time // DAY:
                        if _usable(peek(raw, c, at % head.size)):
                            total += peek(raw, c, at % head.size).value
                        at -= 1
                if summed[j]:
                    value[i, j] = total if latest.time // DAY == t // DAY else 0.0
            elif oldest > 0:
                for day in range(t // DAY, t // DAY - DAYS, -1):
                    summary = peek(daily, c, day % DAYS)
                    if summary.used > 0 and summary.day == day - DAY_ZERO:
                        value[i, j] = summary.value * (summary.used * (day == t // DAY) if summed[j] else 1)
                        age[i, j] = max(0, t - day * DAY - summary.last * TICK) / DAY
                        break
    return value, age


@compiled()
def loads_by_day(daily: Memory, channels: Indices, summed: NDArray[np.bool_], first: int, last: int) -> Floats:
    """Each load's mean on each day from `first` to `last`, or its total if it is `summed`; NaN where it has none."""
    table = np.full((last - first + 1, len(channels)), np.nan)
    for j, c in enumerate(channels):
        for day in range(first, last + 1):
            summary = peek(daily, c, day % DAYS)
            if summary.used > 0 and summary.day == day - DAY_ZERO:
                table[day - first, j] = summary.value * (summary.used if summed[j] else 1)
    return table
