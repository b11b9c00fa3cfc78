"""Compiled loops that sort out a batch of entries.

Each stands for a dozen calls of numpy, which for the few readings of a usual commit would cost more than scoring them.
"""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Mask
from damstream.clock import FOREVER, NEVER
from damstream.engine.rings import UNUSABLE, Channels
from damstream.state import Records
from damstream.types.flags import LATE
from damstream.types.readings import Status

Flags = NDArray[np.uint16]

_NOT_READ = int(Status.NOT_READ)


@compiled()
def any_flags(flags: Flags) -> int:
    """The flags that at least one has."""
    found = 0
    for each in flags:
        found |= each
    return found


@compiled()
def split(entries: Records, flags: Flags, loads: int, history: bool) -> tuple[Records, Records, Indices]:
    """Give the entries these flags. Returns those that get no forecast, those that do, and the rows of the second."""
    scorable = np.empty(len(entries), np.bool_)
    for i, entry in enumerate(entries):
        entry.flags, scorable[i] = flags[i], entry.status < _NOT_READ and entry.channel >= loads and not history
    count = np.count_nonzero(scorable)
    direct, scored = np.empty(len(entries) - count, entries.dtype), np.empty(count, entries.dtype)
    rows, n = np.empty(count, np.int64), 0
    for i in range(len(entries)):
        if scorable[i]:
            scored[n], rows[n] = entries[i], i
            n += 1
        else:
            direct[i - n] = entries[i]
    return direct, scored, rows


@compiled()
def span(entries: Records, loads: int) -> tuple[int, int, int, int]:
    """Of those that were read, the earliest and latest times; the earliest of a point; that of a load not LATE."""
    earliest, latest, of_point, of_load = FOREVER, NEVER, FOREVER, FOREVER
    for entry in entries:
        if entry.status < _NOT_READ:
            earliest, latest = min(earliest, entry.time), max(latest, entry.time)
            if entry.channel >= loads:
                of_point = min(of_point, entry.time)
            elif not entry.flags & LATE:
                of_load = min(of_load, entry.time)
    return earliest, latest, of_point, of_load


@compiled()
def for_scoring(entries: Records, row_of: Indices) -> tuple[Channels, Indices, Floats, Flags, Indices, Mask, int]:
    """The columns `channel`, `time`, `value` and `flags`; each entry's row in the model, and whether the filter is to
    follow it; and how many have no row."""
    size, lacking = len(entries), 0
    channel, time, value = np.empty(size, np.int32), np.empty(size, np.int64), np.empty(size)
    flags, row, track = np.empty(size, np.uint16), np.empty(size, np.int64), np.empty(size, np.bool_)
    for i, entry in enumerate(entries):
        channel[i], time[i], value[i], flags[i] = entry.channel, entry.time, entry.value, entry.flags
        row[i], track[i] = row_of[entry.channel], not entry.flags & (LATE | UNUSABLE) and not np.isnan(entry.value)
        lacking += row[i] < 0
    return channel, time, value, flags, row, track, lacking


def distinct(keys: Indices) -> tuple[Indices, Indices]:
    """As `np.unique(keys, return_inverse=True)`, but quick if they are in order, or a few over and over again."""
    candidates, candidate, ascending = _without_most_repeats(keys)
    if ascending:
        return candidates, candidate
    unique, inverse = np.unique(candidates, return_inverse=True)
    return unique, inverse[candidate]


@compiled()
def _without_most_repeats(keys: Indices) -> tuple[Indices, Indices, bool]:
    """Some of the keys, the index of each key among them, and whether they ascend. A hash table forgets a few."""
    size = 16_381 if len(keys) > 1000 else 127  # primes, so that evenly spaced keys do not meet
    table, kept, index = np.full(size, -1, np.int32), np.empty_like(keys), np.empty_like(keys)
    count, ascending = 0, True
    for i, key in enumerate(keys):
        if i and key == keys[i - 1]:
            index[i] = index[i - 1]
            continue
        slot = key % size
        if table[slot] < 0 or kept[table[slot]] != key:
            ascending = ascending and (not count or key > kept[count - 1])
            table[slot], kept[count] = count, key
            count += 1
        index[i] = table[slot]
    return kept[:count], index, ascending
