"""A site's whole record as its engine sees it: the archive, and the revisions that are not in it yet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Indices
from damstream.clock import FOREVER
from damstream.engine.rings import Channels
from damstream.state.fields import opaque
from damstream.types.revisions import REVISION, ArchiveReader, Revisions, Rows

ALL = 2**40  # readings


def in_force(rows: Rows) -> Rows:
    """The highest revision of each reading, by channel and time. Of equal revisions, the last."""
    rows = rows.take(np.lexsort((rows["revision"], rows["time"], rows["channel"])))
    last = np.ones(len(rows), bool)
    last[:-1] = (rows["channel"][1:] != rows["channel"][:-1]) | (rows["time"][1:] != rows["time"][:-1])
    return rows.compress(last)


@compiled()
def count_up_to(rows: Rows, channel: Indices, time: Indices) -> Indices:
    """For each place, how many of `rows`, which are by channel and time, are at or before it."""
    counts = np.empty(len(time), np.int64)
    for i in range(len(time)):
        low, high = 0, len(rows)
        while low < high:
            middle = (low + high) // 2
            if (rows[middle].channel, rows[middle].time) <= (channel[i], time[i]):
                low = middle + 1
            else:
                high = middle
        counts[i] = low
    return counts


class MemoryArchive:
    """An `ArchiveReader` over revisions held in memory."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._rows = np.empty(0, REVISION)  # in force
        self._added: list[Revisions] = []  # since those were sorted

    def add(self, *added: Revisions) -> None:
        self._added += added

    def rename(self, new_ids: Mapping[str, str]) -> None:
        self._sort()
        self._numbers = {new_ids.get(id, id): number for id, number in self._numbers.items()}

    def find(self, channels: Sequence[str], channel: Channels, time: Indices) -> Rows:
        own = self._own_numbers(channels, channel)
        return self._between(channel, count_up_to(self._rows, own, time - 1), count_up_to(self._rows, own, time))

    def after(self, channels: Sequence[str], channel: Channels, time: Indices, most: int) -> Rows:
        order = np.argsort(channel)
        own = self._own_numbers(channels, channel[order])
        start, end = count_up_to(self._rows, own, time[order]), count_up_to(self._rows, own, np.full(len(own), FOREVER))
        return self._between(channel[order], start, np.minimum(end, start + most))

    def _between(self, channel: Channels, start: Indices, end: Indices) -> Rows:
        sizes = end - start
        rows = self._rows.take(np.repeat(end - sizes.cumsum(), sizes) + np.arange(sizes.sum()))
        rows["channel"] = np.repeat(channel, sizes)
        return rows

    def _own_numbers(self, channels: Sequence[str], channel: Channels) -> Indices:
        self._sort()
        distinct, inverse = np.unique(channel, return_inverse=True)
        return np.array([self._numbers.get(channels[each], -1) for each in distinct.tolist()], np.int64)[inverse]

    def _sort(self) -> None:
        if not self._added:
            return
        parts, start = [self._rows, *(each.rows for each in self._added)], len(self._rows)
        rows = np.concatenate([opaque(part) for part in parts]).view(REVISION)
        channels, numbers = None, np.empty(0, np.int32)
        for added in self._added:
            if added.channels is not channels:
                channels = added.channels
                numbers = np.array([self._numbers.setdefault(id, len(self._numbers)) for id in channels], np.int32)
            rows["channel"][start : start + len(added.rows)] = numbers[added.rows["channel"]]
            start += len(added.rows)
        self._rows, self._added = in_force(rows), []


class Archived:
    """`whole` says that no reading is missing from it. If one may be, nothing can be rewound."""

    def __init__(self, channels: Sequence[str], reader: ArchiveReader | None, *, new: bool) -> None:
        self.channels, self._reader, self.whole = channels, reader, new or reader is not None
        self._unwritten: list[Revisions] = []
        self._index = MemoryArchive()
        self._renames: dict[str, str] = {}

    def add(self, rows: Rows, now: int, source: str, note: str | None = None) -> None:
        if len(rows):
            self._unwritten.append(Revisions(self.channels, rows, now, source, note))
            self._index.add(self._unwritten[-1])

    def add_notes(self, rows: Rows, notes: NDArray[np.object_], now: int, source: str) -> None:
        """For rows that have been added. They go first, since a revision's first copy gives its source and note."""
        places = defaultdict(list)
        for row in np.flatnonzero(notes).tolist():
            places[notes[row]].append(row)
        self._unwritten[:0] = [Revisions(self.channels, rows[each], now, source, note) for note, each in places.items()]

    def take(self) -> list[Revisions]:
        taken, self._unwritten, self._index = self._unwritten, [], MemoryArchive()
        self.whole &= self._reader is not None
        return taken

    def rename(self, new_ids: Mapping[str, str]) -> None:
        self._index.rename(new_ids)
        self._unwritten = [
            each._replace(channels=[new_ids.get(id, id) for id in each.channels]) for each in self._unwritten
        ]
        further = {old: new for old, new in new_ids.items() if old not in self._renames.values()}
        self._renames = {old: new_ids.get(new, new) for old, new in self._renames.items()} | further

    def take_renames(self) -> dict[str, str]:
        taken, self._renames = self._renames, {}
        return taken

    def find(self, channel: Channels, time: Indices) -> Rows:
        """The revisions in force at these distinct places, by channel and time."""
        found = [self._index.find(self.channels, channel, time)]
        if self._reader and len(time):
            found.insert(0, self._reader.find(self._stored_ids(), channel, time))
        return in_force(np.concatenate(found))

    def after(self, channel: Channels, time: Indices, most: int = ALL) -> Rows:
        """As `ArchiveReader.after`, but there may be more rows. Only each channel's first `most` have no gaps."""
        unwritten = self._index.after(self.channels, channel, time, most)
        if not self._reader or not len(time):
            return unwritten
        written = self._reader.after(self._stored_ids(), channel, time, most)
        return in_force(np.concatenate([written, unwritten])) if len(unwritten) else written

    @property
    def reader(self) -> ArchiveReader | None:
        """For another thread to read by, if it has all that there is."""
        return None if self._unwritten or self._renames else self._reader

    def _stored_ids(self) -> Sequence[str]:
        old_ids = {new: old for old, new in self._renames.items()}
        return [old_ids.get(id, id) for id in self.channels] if old_ids else self.channels
