"""A table with thousands of records for each channel, of which only some pages are in memory. Windows are such tables.

It is too large to be compared with a copy, so it hands out no array to write to. Python code gets copies from `take`
and writes with `put`. Compiled loops get `memory`, and reach a record through `edit`, which notes it as changed.
"""

import mmap
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dammodels.compiled import compiled
from dammodels.data import Indices
from damstream.state.errors import decoding
from damstream.state.fields import Records
from damstream.state.pages import MAX_JOURNAL, PAGE, Cells, Changes, Convert, PagedArray, journal_key, page_key

BULK = "page/"  # starts the keys of these tables, which are nearly all of a site's bytes
_BITS = 64

Recall = Callable[[Sequence[str]], Sequence[bytes]]  # reads committed pages back from the store, by key
# The pages in memory, end to end, one in each slot; each page's slot, by channel; a bit for each record, set if edited.
# Slot 0 stays all zeros, and stands for every page that is not in memory.
Memory = tuple[Records, NDArray[np.int32], NDArray[np.uint64]]


class Cell(Protocol):
    """A record in compiled code. Its fields are its attributes, even `flags`, which in Python would be numpy's own."""

    def __getattr__(self, field: str) -> Any: ...
    def __setattr__(self, field: str, value: float) -> None: ...


@compiled(inline="always")
def _position(memory: Memory, channel: int, column: int) -> int:
    return memory[1][channel, column // PAGE] * PAGE + column % PAGE


@compiled(inline="always")
def peek(memory: Memory, channel: int, column: int) -> Cell:
    """A record to read, for functions that change nothing. Its page must have been asked for with `need`."""
    return memory[0][_position(memory, channel, column)]


@compiled(inline="always")
def edit(memory: Memory, channel: int, column: int) -> Cell:
    """A record that will be stored with the next commit. Its page must have been asked for with `open`."""
    position = _position(memory, channel, column)
    memory[2][position // _BITS] |= np.uint64(1) << np.uint64(position % _BITS)
    return memory[0][position]


@compiled()
def _take_edited(edited: NDArray[np.uint64], pages: NDArray[np.int32]) -> Cells:
    """The cells whose bits are set, which are cleared. `pages` gives the page in each slot."""
    cells, count = np.empty(np.count_nonzero(edited) * _BITS, np.int32), 0
    for word, bits in enumerate(edited):
        cell = pages[word * _BITS // PAGE] * PAGE + word * _BITS % PAGE
        while bits:
            cells[count] = cell
            count += 1 if bits & np.uint64(1) else 0
            bits, cell = bits >> np.uint64(1), cell + 1
        edited[word] = 0
    return cells[:count]


def pages_of(channels: ArrayLike, width: int) -> Indices:
    """The pages that hold these channels' records."""
    return np.add.outer(np.asarray(channels, np.int64) * (width // PAGE), np.arange(width // PAGE)).ravel()


def possible_keys(name: str, width: int, channels: list[int]) -> list[str]:
    """Every key that may hold some of these channels' records."""
    pages = [page_key(f"{BULK}{name}/", page) for page in pages_of(channels, width).tolist()]
    return pages + [journal_key(f"{BULK}{name}/", number) for number in range(MAX_JOURNAL)]


class WideTable(PagedArray):
    """A table with `width` records for each channel, held in pages.

    With `recall`, pages that the store has may be left there. Without, all that was loaded stays in memory.
    """

    def __init__(self, name: str, dtype: np.dtype, channels: int, width: int, recall: Recall | None, site: str) -> None:
        if width % PAGE:
            raise ValueError(f"the width of the table {name} must be a multiple of {PAGE}")
        super().__init__(f"{BULK}{name}/", dtype, channels, width)
        self._recall, self._site = recall, site
        self._slots = np.zeros(len(self._stored), np.int32)  # by page
        self._pages = np.full(1, -1, np.int32)  # by slot
        self._pool, self._edited = np.zeros((1, PAGE), self._opaque), np.zeros((1, PAGE // _BITS), np.uint64)
        self._move(np.arange(1), 1)
        self.may_shed = False  # pages have been written since the last `shed`

    def need(self, pages: NDArray[np.integer]) -> None:
        """Bring these pages back from the store, to be read. `memory` may be replaced."""
        if self._recall and len(away := self._absent(pages, stored=True)):
            keys = [page_key(self._prefix, page) for page in away.tolist()]
            for page, key, data in zip(away.tolist(), keys, self._recall(keys), strict=True):
                with decoding(self._site, f"the entry {key}"):
                    self._hold(page, self._unpack_page(page, data))

    def open(self, pages: NDArray[np.integer]) -> None:
        """Make these pages ready to be edited. `memory` may be replaced."""
        if np.count_nonzero(self._slots.take(pages)) < len(pages):
            self.need(pages)
            self._allot(self._absent(pages, stored=False))

    def take(self, cells: NDArray[np.integer]) -> Records:
        """A copy of these cells' records."""
        self.need(cells // PAGE)
        return self._get(cells).view(self.dtype)

    def put(self, cells: NDArray[np.integer], records: Records) -> None:
        self._load_cells(cells, np.ascontiguousarray(records, self.dtype).view(self._opaque))
        words, bits = np.divmod(self._positions(cells), _BITS)
        np.bitwise_or.at(self._edited.ravel(), words, np.uint64(1) << bits.astype(np.uint64))

    def shed(self, but: NDArray[np.integer]) -> None:
        """Give up the memory of the pages that the store has as they are. The last `write` must be committed."""
        self.may_shed = False
        spare = self._stored & ~self._dirty
        spare[but] = False
        pages, edited = self._pages, self._edited[: len(self._pages)].any(axis=1)
        kept = np.flatnonzero((pages < 0) | edited | ~spare[pages])
        if self._recall and len(kept) < len(pages):
            self._move(kept, len(kept))

    def write(self, changes: Changes) -> bool:
        rewritten = super().write(changes)
        self.may_shed |= rewritten
        return rewritten

    def copy(self, name: str, dtype: np.dtype, channels: int, moved_to: Indices, convert: Convert) -> Self:
        table = type(self)(name, dtype, channels, self.width, self._recall, self._site)
        used = self._stored | self._dirty
        used[self._pages[self._edited[: len(self._pages)].any(axis=1)]] = True
        old = np.flatnonzero(used)
        channel, page = np.divmod(old, self.width // PAGE)
        new = moved_to[channel] * (self.width // PAGE) + page
        self.need(old)
        table.open(new)
        for source, target in zip(old.tolist(), new.tolist(), strict=True):
            convert(self._page(source).view(self.dtype), table._page(target).view(dtype))
        table._dirty[new] = table._rewrite = True
        return table

    def _changed_cells(self) -> Cells:
        cells = np.sort(_take_edited(self._edited[: len(self._pages)].ravel(), self._pages))
        if len(cells) and cells[0] < 0:
            raise RuntimeError(f"a page of {self._prefix} was edited without being opened")
        return cells

    def _get(self, cells: NDArray[np.integer]) -> Records:
        return self._pool.take(self._positions(cells))

    def _load_cells(self, cells: NDArray[np.integer], records: Records) -> None:
        self.open(cells // PAGE)
        self._pool.put(self._positions(cells), records)

    def _load_page(self, page: int, records: Records) -> None:
        if not self._recall:
            self._hold(page, records)

    def _hold(self, page: int, records: Records) -> None:
        if not self._slots[page]:  # Redis may give an entry twice
            self._allot(np.array([page]))
        self._pool[self._slots[page]] = records

    def _page(self, page: int) -> Records:
        return self._pool[self._slots[page]]

    def _positions(self, cells: NDArray[np.integer]) -> NDArray[np.integer]:
        return self._slots.take(cells // PAGE) * PAGE + cells % PAGE

    def _absent(self, pages: NDArray[np.integer], *, stored: bool) -> NDArray[np.integer]:
        """Of these pages, the distinct ones that are not in memory; if `stored`, only those that the store has."""
        absent = pages[self._slots.take(pages) == 0]
        absent = absent[self._stored[absent]] if stored else absent
        return np.unique(absent) if len(absent) else absent

    def _allot(self, pages: NDArray[np.integer]) -> None:
        """Give each of these pages a slot of zeros."""
        used = len(self._pages)
        if used + len(pages) > len(self._pool):
            self._move(np.arange(used), used + len(pages))
        self._pages = self._all_pages[: used + len(pages)]
        self._pages[used:], self._slots[pages] = pages, np.arange(used, used + len(pages))

    def _move(self, kept: Indices, slots: int) -> None:
        """Move the `kept` slots to new memory with room for twice so many `slots`."""
        room = min(2 * slots, len(self._slots) + 1)
        # A mapping takes memory only as it is written, and gives all of it back when dropped. The heap may do neither.
        mapping = mmap.mmap(-1, room * PAGE * self.dtype.itemsize, access=mmap.ACCESS_COPY)
        pool, edited = np.frombuffer(mapping, self._opaque).reshape(room, PAGE), np.zeros((room, PAGE // _BITS), "u8")
        self._all_pages = np.empty(room, np.int32)
        self._pool.take(kept, axis=0, out=pool[: len(kept)], mode="clip")  # in this mode there is no copy in between
        edited[: len(kept)], self._all_pages[: len(kept)] = self._edited[kept], self._pages[kept]
        self._pool, self._edited, self._pages = pool, edited, self._all_pages[: len(kept)]
        self._slots[:] = 0
        self._slots[self._pages[1:]] = np.arange(1, len(kept))
        slots_by_channel = self._slots.reshape(self._channels, self.width // PAGE)
        self.memory: Memory = pool.ravel().view(self.dtype), slots_by_channel, edited.ravel()
