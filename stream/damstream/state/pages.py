"""An array of records that is stored as pages, plus a journal of the cells changed since those pages were written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import cramjam
import numpy as np
from numpy.typing import NDArray

from dammodels.data import Indices
from damstream.state.fields import Records, opaque

PAGE = 256  # cells
# Bounds the work of a restart. Much lower, and rewriting the pages would show in the latency of a busy site.
MAX_JOURNAL = 4096
_MOST_DIRTY = 3  # pages a channel. They must stay in memory, and a long history would leave them all dirty

Cells = NDArray[np.int32]  # each is `channel * width + column`
Convert = Callable[[Records, Records], None]  # fills in the second from the first


class Changes(NamedTuple):
    """What a store must do to a site's map of entries. No key is in both."""

    put: dict[str, bytes]
    delete: list[str]


class PagedArray(ABC):
    """`width` records for each channel. Subclasses say where they are in memory, and which have changed."""

    def __init__(self, prefix: str, dtype: np.dtype, channels: int, width: int) -> None:
        self.dtype, self.width = dtype, width
        self._prefix, self._channels, self._size = prefix, channels, channels * width
        self._opaque = opaque(np.empty(0, dtype)).dtype
        self._entry = np.dtype([("cell", "i4"), ("record", self._opaque)])  # of the journal
        self._stored = np.zeros(-(-self._size // PAGE), bool)
        self._dirty = np.zeros_like(self._stored)  # the stored page, if any, lacks changes
        self._rewrite = False  # the dirty pages have changes that are in no journal
        self._journal_length = self._journal_bytes = 0

    @abstractmethod
    def copy(self, name: str, dtype: np.dtype, channels: int, moved_to: Indices, convert: Convert) -> Self:
        """A copy with channel `c` at `moved_to[c]`, none of it stored yet."""

    @abstractmethod
    def _changed_cells(self) -> Cells:
        """Those changed since the last call, in order."""

    @abstractmethod
    def _get(self, cells: Cells) -> Records:
        """Their records, as opaque bytes."""

    @abstractmethod
    def _load_cells(self, cells: Cells, records: Records) -> None:
        """Set them to opaque records that the store has, and so without counting them as changed."""

    @abstractmethod
    def _load_page(self, page: int, records: Records) -> None: ...

    @abstractmethod
    def _page(self, page: int) -> Records: ...

    def write(self, changes: Changes) -> bool:
        """Add what has changed: one journal entry, or the pages once the journal has outgrown them (then, True)."""
        cells = self._changed_cells()
        if not (len(cells) or self._rewrite):
            return False
        self._dirty[cells // PAGE] = True
        self._journal_bytes += len(cells) * self._entry.itemsize
        dirty = int(np.count_nonzero(self._dirty))
        outgrown = self._journal_bytes >= min(dirty * PAGE, self._size) * self.dtype.itemsize
        if not (
            self._rewrite or outgrown or self._journal_length >= MAX_JOURNAL or dirty > _MOST_DIRTY * self._channels
        ):
            entry = np.empty(len(cells), self._entry)
            entry["cell"], entry["record"] = cells, self._get(cells)
            changes.put[journal_key(self._prefix, self._journal_length)] = pack(entry)
            self._journal_length += 1
            return False
        for page in np.flatnonzero(self._dirty).tolist():
            changes.put[page_key(self._prefix, page)] = pack(self._page(page))
        changes.delete.extend(self._journal_keys())
        self._stored |= self._dirty
        self._dirty[:] = self._rewrite = False
        self._journal_length = self._journal_bytes = 0
        return True

    def load_page(self, page: int, data: bytes) -> None:
        self._load_page(page, self._unpack_page(page, data))
        self._stored[page] = True

    def load_journal_entry(self, data: bytes) -> None:
        """To be called in the journal's order, after all pages are loaded."""
        entry = unpack(data, self._entry)
        cells = np.ascontiguousarray(entry["cell"])
        if not 0 <= cells.min() <= cells.max() < self._size:
            raise ValueError("it names a cell outside its table")
        self._load_cells(cells, entry["record"])
        self._dirty[cells // PAGE] = True
        self._journal_length += 1
        self._journal_bytes += entry.nbytes

    def count_stored(self) -> int:
        return int(np.count_nonzero(self._stored)) + self._journal_length

    def stored_keys(self) -> Iterator[str]:
        yield from (page_key(self._prefix, page) for page in np.flatnonzero(self._stored).tolist())
        yield from self._journal_keys()

    def _journal_keys(self) -> Iterator[str]:
        return (journal_key(self._prefix, number) for number in range(self._journal_length))

    def _unpack_page(self, page: int, data: bytes) -> Records:
        records = unpack(data, self._opaque)
        if page < 0 or len(records) != min(PAGE, self._size - page * PAGE):
            raise ValueError(f"{len(records)} records do not fit the layout")
        return records


def page_key(prefix: str, page: int) -> str:
    return f"{prefix}{page}"


def journal_key(prefix: str, number: int) -> str:
    return f"{prefix}journal/{number}"


def pack(records: Records) -> bytes:
    """Taken byte by byte across the records, slowly changing times and values shrink to less than half.

    That costs a tenth of what Redis would spend on taking in the bytes saved.
    """
    return bytes(cramjam.lz4.compress_block(records.view(np.uint8).reshape(len(records), -1).T.tobytes()))


def unpack(data: bytes, dtype: np.dtype) -> Records:
    columns = np.frombuffer(bytes(cramjam.lz4.decompress_block(data)), np.uint8).reshape(dtype.itemsize, -1)
    return columns.T.ravel().view(dtype)
