"""Parsing whole columns of values. Polars parses the plain cells, and Python each distinct other one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from damstream.intake.header import TITLE_ROWS
from damstream.intake.rejections import Reason
from damstream.intake.sheets import Sheet
from damstream.intake.timestamps import UNREADABLE, Times
from damstream.intake.values import Notation, find_notation, read_value

_SAMPLE = 50_000  # cells that are enough to show how a file writes numbers


class Values(NamedTuple):
    number: NDArray[np.float64]
    status: NDArray[np.uint8]
    reason: NDArray[np.uint8]


def as_strings(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        return pl.Series([None if cell is None else str(cell) for cell in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)


def distinct(column: pl.Series) -> tuple[list[str], NDArray[np.intp]]:
    """A column's distinct cells in order of appearance, and each row's place among them."""
    column = as_strings(column).fill_null("")
    cells = column.unique(maintain_order=True)
    return cells.to_list(), column.cast(pl.Enum(cells)).to_physical().to_numpy().astype(np.intp)


def each_cell(column: pl.Series, read: Callable[[str], object], dtype: DTypeLike) -> NDArray:
    """`read` of every cell, called once for each distinct one."""
    cells, which = distinct(column)
    return np.array([read(cell) for cell in cells], dtype)[which]


def row_text(columns: list[pl.Series], rows: list[int]) -> list[list[str]]:
    """The given cells as they were written, for each column."""
    return [as_strings(column.gather(rows)).fill_null("").to_list() if rows else [] for column in columns]


def asides(sheet: Sheet, stamps: Times) -> list[str]:
    """What is written apart from a table and its titles: on a cover sheet, or in its last rows without a time."""
    rows = zip(*row_text(sheet.columns, np.flatnonzero(stamps <= UNREADABLE)[-TITLE_ROWS:].tolist()), strict=True)
    return [*sheet.cover, *(" ".join(filter(None, row)) for row in rows)]


def sample(column: pl.Series, size: int = 20) -> list[str]:
    """The first cells that are not empty."""
    return [cell for cell in map(str.strip, as_strings(column.drop_nulls().head(size))) if cell]


def mostly(column: pl.Series, test: Callable[[str], object]) -> bool:
    passed = [bool(test(cell)) for cell in sample(column)]
    return any(passed) and 2 * sum(passed) >= len(passed)


def holds_numbers(column: pl.Series) -> bool:
    return mostly(column, lambda cell: not read_value(cell, {}, Notation(grouped=True)).reason)


def read_values(column: pl.Series, words: dict[str, int], decimal: str | None, separator: str, where: str) -> Values:
    if column.dtype == pl.Float64 or column.dtype.is_integer():
        number, notation = column.cast(pl.Float64), Notation()
    else:
        column = as_strings(column)  # a 32-bit float too: 204.1 must not become 204.100006
        number = column.cast(pl.Float64, strict=False)
        has_commas = column.filter(number.is_null()).str.contains(",", literal=True).any()
        given = column.drop_nulls() if has_commas else column.clear()
        notation = find_notation(given.gather_every(len(given) // _SAMPLE + 1), decimal, separator, where)
        if notation.decimal == ",":
            with_comma = column.str.replace_many([".", ","], ["?", "."]).cast(pl.Float64, strict=False)
            # A workbook's true numbers have a point, whatever was typed into its other cells.
            number = with_comma if separator or notation.grouped else with_comma.fill_null(number)
            notation = notation if separator else Notation(",")
    blank = column.is_null().to_numpy()
    values = Values(number.to_numpy(writable=True), np.zeros(len(column), np.uint8), blank * np.uint8(Reason.NO_VALUE))
    rows = np.flatnonzero(number.is_null().to_numpy() & ~blank)
    if rows.size:
        read = each_cell(column.gather(rows), lambda cell: read_value(cell, words, notation), float)
        values.number[rows], values.status[rows], values.reason[rows] = read.T
    return values
