"""An array that is stored as pages, plus a journal of the cells changed since those pages were written."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import cramjam
import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream.state.fields import Records

PAGE = 256  # cells
BULK = "page/"
# Bounds the work of a restart. Much lower, and rewriting the pages would show in the latency of a busy site.
MAX_JOURNAL = 4096
_MOST_DIRTY = 3  # pages a channel. They must stay in memory, and a long history would leave them all dirty

Recall = Callable[[Sequence[str]], Sequence[bytes]]  # reads committed pages back from the store, by key
Convert = Callable[[Records, Records], None]  # fills in the second from the first


@compiled()
def _distinct(cells: NDArray[np.int32], dirty: NDArray[np.bool_]) -> int:
    """Move one of each of the sorted `cells` to the front, mark their pages, and return how many there are."""
    count = 0
    for cell in cells:
        if count == 0 or cell != cells[count - 1]:
            cells[count], dirty[cell // PAGE] = cell, True
            count += 1
    return count


@compiled()
def _differing(now: NDArray[np.uint8], before: NDArray[np.uint8]) -> NDArray[np.int32]:
    """The rows in which two matrices of bytes differ. They are copied into `before`."""
    rows, count = np.empty(len(now), np.int32), 0
    for row in range(len(now)):
        bits = np.uint8(0)
        for column in range(now.shape[1]):  # with no early exit, this is compiled to vector instructions
            bits = np.uint8(bits | (now[row, column] ^ before[row, column]))
        if bits:
            for column in range(now.shape[1]):
                before[row, column] = now[row, column]
            rows[count] = row
            count += 1
    return rows[:count]


def window_keys(name: str, width: int, channels: list[int]) -> list[str]:
    """Every key that may hold part of these channels' rows of a window."""
    pages = [f"{BULK}{name}/{page}" for page in pages_of(channels, width).tolist()]
    return pages + [f"{BULK}{name}/journal/{number}" for number in range(MAX_JOURNAL)]


def pages_of(channels: Any, width: int) -> NDArray[np.int64]:
    """The pages that hold these channels' rows of a window."""
    return np.add.outer(np.asarray(channels, np.int64) * (width // PAGE), np.arange(width // PAGE)).ravel()


def _pack(cells: NDArray[np.uint8]) -> bytes:
    """Taken byte by byte across the cells, slowly changing times and values shrink to less than half.

    That costs a tenth of what Redis would spend on taking in the bytes saved.
    """
    return bytes(cramjam.lz4.compress_block(cells.T.tobytes()))


def _unpack(data: bytes, size: int) -> NDArray[np.uint8]:
    """A row of `size` bytes for each cell."""
    return np.frombuffer(bytes(cramjam.lz4.decompress_block(data)), np.uint8).reshape(size, -1).T


class Changes(NamedTuple):
    """What a store must do to a site's map of entries. No key is in both."""

    put: dict[str, bytes]
    delete: list[str]


class Table:
    """`rows` has one record for each channel or, for a window, one row of `width` records.

    With `recall`, a window's stored pages may be away from memory: say which you `need` before using them.
    """

    def __init__(self, name: str, dtype: np.dtype, channels: int, width: int = 1, recall: Recall | None = None) -> None:
        self.name, self.dtype, self.width = name, dtype, width
        self._recall = recall if width > 1 else None
        self._prefix = f"{BULK if width > 1 else 'table/'}{name}/"
        self._pages = max(1, -(-channels * width // PAGE))
        # Unlike numpy's own allocation, this takes memory only for the parts that are written.
        self._memory = mmap.mmap(-1, self._pages * PAGE * dtype.itemsize, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):  # huge pages, where there are any, would undo that
            self._memory.madvise(mmap.MADV_NOHUGEPAGE)
        self._bytes = np.frombuffer(self._memory, np.uint8).reshape(self._pages, PAGE, dtype.itemsize)
        self._entry = np.dtype([("cell", "i4"), ("record", f"V{dtype.itemsize}")])  # of the journal
        self._cells = np.frombuffer(self._memory, f"V{dtype.itemsize}")
        rows = np.frombuffer(self._memory, dtype, channels * width)
        self.rows: NDArray[Any] = rows.reshape(channels, width) if width > 1 else rows
        self._touched: list[NDArray[np.int32]] = []
        self._now = self._bytes.reshape(-1, dtype.itemsize)[: channels if width == 1 else 0]
        self._written = np.zeros_like(self._now)
        self._stored = np.zeros(self._pages, bool)
        self._dirty = np.zeros(self._pages, bool)
        self._away = np.zeros(self._pages, bool)
        self.may_shed = False  # pages have been written since the last `shed`
        self._journal_length = self._journal_bytes = 0

    def touch(self, cells: Any) -> None:
        """Note a window's cells as changed, by their index in the flattened `rows`."""
        self._touched.append(np.array(cells, np.int32, ndmin=1))

    def need(self, pages: NDArray[np.integer]) -> None:
        if self._recall and (away := self._away.take(pages)).any():
            missing = np.unique(pages[away]).tolist()
            for page, data in zip(missing, self._recall([f"{self._prefix}{page}" for page in missing]), strict=True):
                self._fill(page, data)

    def shed(self, but: NDArray[np.integer]) -> None:
        """Give up the memory of the pages that the store has as they are. The last `write` must be committed."""
        self.may_shed = False
        if not self._recall:
            return
        spare = self._stored & ~self._dirty
        for pages in (but, *(cells // PAGE for cells in self._touched)):
            spare[pages] = False
        self._away |= spare
        size = PAGE * self.dtype.itemsize
        for start, end in (np.flatnonzero(np.diff(self._away, prepend=False, append=False)) * size).reshape(-1, 2):
            start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
            if start < end:
                self._memory.madvise(mmap.MADV_DONTNEED, start, end - start)

    def write(self, changes: Changes) -> bool:
        """Add what has changed: one journal entry, or the pages once the journal has outgrown them (then, True)."""
        if self.width == 1 and len(changed := _differing(self._now, self._written)):
            self._touched.append(changed)
        if not self._touched:
            return False
        cells = np.concatenate(self._touched)
        self._touched.clear()
        cells.sort()
        cells = cells[: _distinct(cells, self._dirty)]
        if not len(cells):
            return False
        self._journal_bytes += len(cells) * self._entry.itemsize
        dirty = int(np.count_nonzero(self._dirty))
        outgrown = self._journal_bytes >= min(dirty * PAGE, self.rows.size) * self.dtype.itemsize
        if not outgrown and self._journal_length < MAX_JOURNAL and dirty <= _MOST_DIRTY * len(self.rows):
            entry = np.empty(len(cells), self._entry)
            entry["cell"], entry["record"] = cells, self._cells.take(cells)
            changes.put[self._journal_key(self._journal_length)] = _pack(entry.view(np.uint8).reshape(len(cells), -1))
            self._journal_length += 1
            return False
        for page in self._dirty.nonzero()[0].tolist():
            changes.put[f"{self._prefix}{page}"] = _pack(self._bytes[page, : self.rows.size - page * PAGE])
        changes.delete.extend(map(self._journal_key, range(self._journal_length)))
        self._stored |= self._dirty
        self._dirty[:], self.may_shed = False, True
        self._journal_length = self._journal_bytes = 0
        return True

    def load_page(self, page: int, data: bytes) -> None:
        self._stored[page] = self._away[page] = True
        if not self._recall:
            self._fill(page, data)

    def load_journal_entry(self, data: bytes) -> None:
        """To be called in the journal's order, after all pages are loaded."""
        entry = _unpack(data, self._entry.itemsize).ravel().view(self._entry)
        self.need(entry["cell"] // PAGE)
        self._cells[entry["cell"]] = entry["record"]
        self._dirty[entry["cell"] // PAGE] = True
        if self.width == 1:
            self._written[entry["cell"]] = self._now[entry["cell"]]
        self._journal_length += 1
        self._journal_bytes += entry.nbytes

    def stored_keys(self) -> Iterator[str]:
        yield from (f"{self._prefix}{page}" for page in np.flatnonzero(self._stored))
        yield from map(self._journal_key, range(self._journal_length))

    def all_rows(self) -> Records:
        self.need(np.arange(self._pages))
        return self.rows

    def copy(self, name: str, dtype: np.dtype, channels: int, moved_to: NDArray[np.int64], convert: Convert) -> "Table":
        """A copy with this table's channel `c` at `moved_to[c]`, none of it stored yet."""
        table = Table(name, dtype, channels, self.width, self._recall)
        rows = self.all_rows().ravel()
        used = self._stored | self._dirty | (self.width == 1)
        for cells in self._touched:
            used[cells // PAGE] = True
        old = (np.flatnonzero(used)[:, None] * PAGE + np.arange(PAGE)).ravel()
        old = old[old < self.rows.size]
        new = moved_to[old // self.width] * self.width + old % self.width
        records = np.zeros(len(old), dtype)
        convert(rows[old], records)
        table.rows.ravel()[new] = records
        if self.width > 1:
            table.touch(new)
        return table

    def _fill(self, page: int, data: bytes) -> None:
        cells = _unpack(data, self.dtype.itemsize)
        self._bytes[page, : len(cells)], self._away[page] = cells, False
        if self.width == 1:
            self._written[page * PAGE : page * PAGE + len(cells)] = cells

    def _journal_key(self, number: int) -> str:
        return f"{self._prefix}journal/{number}"
