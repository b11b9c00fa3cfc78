"""The records that windows are made of, and the compiled loops that keep them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream.clock import DAY, SECOND
from damstream.types.flags import CORRECTED, LATE, OUT_OF_SERVICE, WILD
from damstream.types.readings import Status

Array = NDArray[Any]

POINT_READINGS = 256  # nearly two days at ten minutes: enough to see a daily cycle
LOAD_READINGS = 4096  # four weeks at ten minutes, so that a backlog of points still finds its own loads
DAYS = 3584  # 9.8 years, in whole pages

_AS_ISSUED = [("value", "f8"), ("residual", "f4"), ("sd", "f4"), ("flags", "u2")]
RAW = np.dtype([("time", "i8"), *_AS_ISSUED, ("revision", "u2")])
# `seen` counts the day's readings up to 255, and `last` is the time of the latest; `used` of them are in the means.
DAILY = np.dtype([*_AS_ISSUED, ("day", "i2"), ("last", "u2"), ("used", "u2"), ("seen", "u1"), ("revision", "u1")])
# The ring's size and the readings ever put in it; the latest reading; sums for the variance within a day.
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
def _search(ring: Array, head: Any, time: int) -> int:
    """The serial number of the latest reading up to `time`; one below the oldest held if there is none."""
    low, high = max(0, head.count - head.size), head.count
    if high and head.time <= time:
        return high - 1
    while low < high:
        middle = (low + high) // 2
        if ring[middle % head.size].time <= time:
            low = middle + 1
        else:
            high = middle
    return low - 1


@compiled()
def daily_cells(channel: Array, time: Array) -> Array:
    return (channel * DAYS + time // DAY % DAYS).astype(np.int32)


@compiled()
def admit(
    heads: Array, raw: Array, daily: Array, channel: Array, time: Array, value: Array, status: Array, now: int
) -> tuple[Array, Array, Array, Array]:
    """Put readings in their rings. Returns their entries, their verdicts, and the raw cells and rings changed."""
    entries, verdicts = np.zeros(len(time), ENTRY), np.zeros(len(time), np.uint8)
    cells, shifted = np.empty(len(time), np.int32), np.empty(len(time), np.int32)
    cell_count = shifted_count = 0
    for i in range(len(time)):
        c, t, v = channel[i], time[i], value[i]
        head, ring, entry = heads[c], raw[c], entries[i]
        entry.channel, entry.time, entry.value, entry.replaced = c, t, v, np.nan
        late = head.count > 0 and t <= head.time
        entry.flags = LATE if late else 0
        if status[i] == _NOT_READ:
            continue
        at, oldest = _search(ring, head, t), max(0, head.count - head.size)
        summary, day, tick = daily[c, t // DAY % DAYS], t // DAY - DAY_ZERO, t % DAY // TICK
        summarised = summary.seen > 0 and summary.day == day

        if late and at >= oldest and ring[at % head.size].time == t:
            old = ring[at % head.size]
            if old.value == v or (np.isnan(v) and np.isnan(old.value)):
                verdicts[i] = DUPLICATE
                continue
            entry.flags, entry.replaced, entry.revision = LATE | CORRECTED, old.value, old.revision + 1
            old.value, old.revision = v, entry.revision
            cells[cell_count] = c * raw.shape[1] + at % head.size
            cell_count += 1
        elif at >= oldest or head.count < head.size:
            for n in range(head.count, at + 1, -1):
                ring[n % head.size] = ring[(n - 1) % head.size]
            entry.slot = (at + 1) % head.size
            new = ring[entry.slot]
            new.time, new.value, new.residual, new.sd, new.flags, new.revision = t, v, np.nan, np.nan, UNFOLDED, 0
            head.count += 1
            if late:
                shifted[shifted_count] = c
                shifted_count += 1
            else:
                head.time, head.arrived = t, now
                head.value, head.residual, head.sd, head.flags = v, np.nan, np.nan, 0
                cells[cell_count] = c * raw.shape[1] + entry.slot
                cell_count += 1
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
    return entries, verdicts, cells[:cell_count], shifted[:shifted_count]


@compiled(inline="always")
def _add_to_day(head: Any, summary: Any, value: float, residual: float, sd: float) -> None:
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
def fold(heads: Array, raw: Array, daily: Array, entries: Array, expected: Array, sd: Array) -> Array:
    """Record each entry's flags and forecast, and add it to its day. Returns the raw cells changed."""
    raw_cells = np.empty(len(entries), np.int32)
    for i in range(len(entries)):
        entry = entries[i]
        c, t, v, flags = entry.channel, entry.time, entry.value, entry.flags
        head, residual = heads[c], v - expected[i]
        if t == head.time:
            head.value, head.residual, head.sd, head.flags = v, residual, sd[i], flags
        slot = entry.slot if raw[c, entry.slot].time == t else _search(raw[c], head, t) % head.size
        reading, replaces = raw[c, slot], not np.isnan(entry.replaced)
        if reading.time == t:
            replaces = replaces and not reading.flags & (UNUSABLE | UNFOLDED)
            reading.residual, reading.sd, reading.flags = residual, sd[i], flags
        raw_cells[i] = c * raw.shape[1] + slot

        summary = daily[c, t // DAY % DAYS]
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
    return raw_cells


@compiled()
def loads_at(
    heads: Array, raw: Array, daily: Array, channels: Array, summed: Array, time: Array
) -> tuple[Array, Array]:
    """Each load's latest usable value at each time, and its age in days. A `summed` load gives the day's total."""
    value, age = np.full((len(time), len(channels)), np.nan), np.full((len(time), len(channels)), np.inf)
    for j, c in enumerate(channels):
        head, ring = heads[c], raw[c]
        oldest, totalled, total = max(0, head.count - head.size), -1, 0.0
        for i, t in enumerate(time):
            at = _search(ring, head, t)
            while at >= oldest and (ring[at % head.size].flags & UNUSABLE or np.isnan(ring[at % head.size].value)):
                at -= 1
            if at >= oldest:
                latest = ring[at % head.size]
                value[i, j], age[i, j] = latest.value, (t - latest.time) / DAY
                if summed[j] and at != totalled:
                    totalled, total = at, 0.0
                    while at >= oldest and ring[at % head.size].time // DAY == latest.time // DAY:
                        if not ring[at % head.size].flags & UNUSABLE and not np.isnan(ring[at % head.size].value):
                            total += ring[at % head.size].value
                        at -= 1
                if summed[j]:
                    value[i, j] = total if latest.time // DAY == t // DAY else 0.0
            elif oldest > 0:
                for day in range(t // DAY, t // DAY - DAYS, -1):
                    summary = daily[c, day % DAYS]
                    if summary.used > 0 and summary.day == day - DAY_ZERO:
                        value[i, j] = summary.value * (summary.used * (day == t // DAY) if summed[j] else 1)
                        age[i, j] = max(0, t - day * DAY - summary.last * TICK) / DAY
                        break
    return value, age


@compiled()
def loads_by_day(daily: Array, channels: Array, summed: Array, first: int, last: int) -> Array:
    table = np.full((last - first + 1, len(channels)), np.nan)
    for j, c in enumerate(channels):
        for day in range(first, last + 1):
            summary = daily[c, day % DAYS]
            if summary.used > 0 and summary.day == day - DAY_ZERO:
                table[day - first, j] = summary.value * (summary.used if summed[j] else 1)
    return table
