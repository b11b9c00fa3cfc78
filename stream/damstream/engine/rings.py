"""The records that windows are made of, and the compiled loops that keep them."""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from damstream.clock import DAY, NEVER, SECOND
from damstream.state import Records
from damstream.state.pages import PAGE
from damstream.state.wide_table import Cell, Memory, edit, peek
from damstream.types.flags import CORRECTED, DAILY_MEAN, LATE, OUT_OF_SERVICE, WILD
from damstream.types.readings import Status
from damstream.types.revisions import REVISION

Channels = NDArray[np.int32]

POINT_READINGS = 256  # nearly two days at ten minutes: enough to see a daily cycle
LOAD_READINGS = 4096  # four weeks at ten minutes, so that a backlog of points still finds its own loads
DAYS = 3584  # 9.8 years, in whole pages

_AS_ISSUED = [("value", "f8"), ("residual", "f4"), ("sd", "f4"), ("flags", "u2")]
# Release 0.1.0 set `revision` in these two, and it is read only to start such a site's archive.
RAW = np.dtype([("time", "i8"), *_AS_ISSUED, ("revision", "u2")])
# One day. `seen` counts its readings up to 255, of which `used` are in the means. The latest came at `last` TICKs.
DAILY = np.dtype([*_AS_ISSUED, ("day", "i2"), ("last", "u2"), ("used", "u2"), ("seen", "u1"), ("revision", "u1")])
# One channel: the size of its ring of raw readings, and the `count` ever put in it; its latest reading, and when that
# `arrived`; the sum of squares `m2` and the degrees of freedom of its readings about their day's mean.
_LATEST = [("size", "i4"), ("count", "i8"), ("arrived", "i8"), ("time", "i8"), *_AS_ISSUED, ("m2", "f4"), ("dof", "f4")]
# The times of its first reading, and of its latest that was scored, that is in force (even "not read"), and that is
# archived (even a void). While it is `held`, its windows await a rewind, and every reading is left to that.
TIMES = ["first", "scored_at", "read_at", "archived_at"]
HEAD = np.dtype([*_LATEST, *((name, "i8") for name in TIMES), ("held", "?")])
ENTRY = REVISION  # a reading on its way through the engine

UNUSABLE = WILD | OUT_OF_SERVICE
UNFOLDED = 1 << 15  # in the ring, but not yet in its day's mean
DAY_ZERO = 10957  # 1 January 2000: sixteen bits then reach from 1910 to 2089
TICK = 2 * SECOND  # a day has fewer than 2**16 of these
_NOT_READ = int(Status.NOT_READ)  # it and the statuses after it are in no window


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
def time_before(heads: Records, raw: Memory, channel: Indices, time: Indices, readings: int) -> Indices:
    """The time of each channel's reading in service that is this many before its `time`; NEVER if its ring has none."""
    found = np.full(len(time), NEVER)
    for i, c in enumerate(channel):
        head = heads[c]
        left = readings
        for serial in range(_search(raw, c, head, time[i] - 1), max(0, head.count - head.size) - 1, -1):
            reading = peek(raw, c, serial % head.size)
            left -= reading.flags & OUT_OF_SERVICE == 0
            if not left:
                found[i] = reading.time
                break
    return found


@compiled()
def daily_pages(entries: Records) -> Indices:
    pages = np.empty(len(entries), np.int64)
    for i, entry in enumerate(entries):
        pages[i] = (entry.channel * DAYS + entry.time // DAY % DAYS) // PAGE
    return pages


@compiled()
def new_entries(
    heads: Records,
    channel: Channels,
    time: Indices,
    value: Floats,
    status: NDArray[np.uint8],
    raw: Floats,
    temperature: Floats,
    flags: int,
) -> tuple[Records, NDArray[np.bool_], bool]:
    """An entry for each reading; whether the archive may have its time already; whether any may repeat another."""
    entries, known, repeats = np.zeros(len(time), ENTRY), np.empty(len(time), np.bool_), False
    for i in range(len(time)):
        entry = entries[i]
        entry.channel, entry.time, entry.value, entry.status = channel[i], time[i], value[i], status[i]
        entry.raw, entry.temperature, entry.flags = raw[i], temperature[i], flags
        entry.expected = entry.sd = entry.predicted = np.nan
        known[i] = time[i] <= heads[channel[i]].archived_at
    for i in range(len(time)):
        head = heads[channel[i]]
        repeats |= time[i] <= head.archived_at
        head.archived_at = max(head.archived_at, time[i])
    return entries, known, repeats


@compiled()
def admit(heads: Records, raw: Memory, daily: Memory, entries: Records, now: int, rewinds: bool) -> int:
    """Put the entries that come in order in their rings. Flag the others LATE, and return how many they are."""
    late = 0
    for entry in entries:
        c, t, v = entry.channel, entry.time, entry.value
        head = heads[c]
        head.archived_at = max(head.archived_at, t)
        if head.held or t <= head.read_at:
            # The next reading would be compared with a value that is known to be wrong.
            head.held |= rewinds and t >= head.time and entry.flags & CORRECTED != 0
            entry.flags, late = entry.flags | LATE, late + 1
            continue
        head.read_at = t
        if entry.status >= _NOT_READ:
            continue
        new = edit(raw, c, head.count % head.size)
        new.time, new.value, new.residual, new.sd, new.flags, new.revision = t, v, np.nan, np.nan, UNFOLDED, 0
        head.first, head.count, head.time, head.arrived = head.first if head.count else t, head.count + 1, t, now
        head.value, head.residual, head.sd, head.flags = v, np.nan, np.nan, 0

        summary, day = edit(daily, c, t // DAY % DAYS), t // DAY - DAY_ZERO
        if summary.seen == 0 or summary.day != day:
            summary.day, summary.seen, summary.used, summary.revision = day, 0, 0, 0
            summary.value, summary.residual, summary.sd, summary.flags = v, np.nan, np.nan, 0
        summary.seen = min(summary.seen + (2 if entry.flags & DAILY_MEAN else 1), 255)
        summary.last = t % DAY // TICK
    return late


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
def fold(heads: Records, raw: Memory, daily: Memory, entries: Records) -> None:
    """Record the flags and forecast of each entry that was put in its ring, and add it to its day."""
    for entry in entries:
        c, t, v, flags, sd = entry.channel, entry.time, entry.value, entry.flags, entry.sd
        if flags & LATE or entry.status >= _NOT_READ:
            continue
        head, residual = heads[c], v - entry.expected
        if entry.model:
            head.scored_at = max(head.scored_at, t)
        if t == head.time:
            head.value, head.residual, head.sd, head.flags = v, residual, sd, flags
        slot = _search(raw, c, head, t) % head.size
        if peek(raw, c, slot).time == t:
            reading = edit(raw, c, slot)
            reading.residual, reading.sd, reading.flags = residual, sd, flags

        summary = edit(daily, c, t // DAY % DAYS)
        if summary.day != t // DAY - DAY_ZERO:
            continue
        if not np.isnan(v) and not flags & UNUSABLE:
            _add_to_day(head, summary, v, residual, sd)
            summary.flags = flags if summary.used == 1 else summary.flags | flags
        elif summary.used == 0:  # kept from fits, never from people
            summary.value, summary.residual, summary.sd, summary.flags = v, residual, sd, flags


@compiled()
def keep_forecasts(
    entries: Records, expected: Floats, sd: Floats, predicted: Floats, flags: NDArray[np.uint16], model: Indices
) -> None:
    """`model` is by channel. A dry reading is judged, but with no value it has no forecast."""
    for i, entry in enumerate(entries):
        entry.model, entry.expected, entry.sd, entry.predicted = model[entry.channel], np.nan, np.nan, np.nan
        if not np.isnan(entry.value):
            entry.expected, entry.sd, entry.predicted, entry.flags = expected[i], sd[i], predicted[i], flags[i]


@compiled(inline="always")
def _usable(reading: Cell) -> bool:
    return not reading.flags & UNUSABLE and not np.isnan(reading.value)


@compiled(inline="always")
def _is_latest(raw: Memory, channel: int, head: Cell, serial: int, time: int) -> bool:
    """Whether `_search` would give this serial number, which is not below the oldest held."""
    return (
        serial + 1 < head.count
        and peek(raw, channel, serial % head.size).time <= time
        and peek(raw, channel, (serial + 1) % head.size).time > time
    )


@compiled()
def loads_at(
    heads: Records, raw: Memory, daily: Memory, channels: Indices, summed: NDArray[np.bool_], time: Indices
) -> tuple[Floats, Floats]:
    """Each load's latest usable value at each time, and its age in days. A `summed` load gives the day's total."""
    value, age = np.full((len(time), len(channels)), np.nan), np.full((len(time), len(channels)), np.inf)
    for j, c in enumerate(channels):
        head = heads[c]
        oldest, totalled, total = max(0, head.count - head.size), -1, 0.0
        found = head.count
        for i, t in enumerate(time):
            at = found = found + 1 if _is_latest(raw, c, head, found + 1, t) else _search(raw, c, head, t)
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
