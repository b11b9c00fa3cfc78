"""A table with one record for each channel."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Indices
from damstream.state.fields import Records
from damstream.state.pages import PAGE, Cells, Convert, PagedArray


@compiled()
def _differing(now: NDArray[np.uint8], before: NDArray[np.uint8]) -> Cells:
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


class Table(PagedArray):
    """Change `rows` in any way. What has changed is found by comparing them with a copy of what was last written."""

    def __init__(self, name: str, dtype: np.dtype, channels: int) -> None:
        super().__init__(f"table/{name}/", dtype, channels, 1)
        self._now, self._written = np.zeros((2, channels, dtype.itemsize), np.uint8)
        self._records = self._now.ravel().view(self._opaque)
        self.rows: Records = self._records.view(dtype)

    def copy(self, name: str, dtype: np.dtype, channels: int, moved_to: Indices, convert: Convert) -> Self:
        table, records = type(self)(name, dtype, channels), np.zeros(len(self.rows), dtype)
        convert(self.rows, records)
        table.rows[moved_to] = records
        return table

    def _changed_cells(self) -> Cells:
        return _differing(self._now, self._written)

    def _get(self, cells: Cells) -> Records:
        return self._records.take(cells)

    def _load_cells(self, cells: Cells, records: Records) -> None:
        self._records[cells] = records
        self._written[cells] = self._now[cells]

    def _load_page(self, page: int, records: Records) -> None:
        self._load_cells(page * PAGE + np.arange(len(records), dtype=np.int32), records)

    def _page(self, page: int) -> Records:
        return self._records[page * PAGE : (page + 1) * PAGE]
