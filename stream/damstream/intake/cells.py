"""Parsing whole columns of times and values. Polars parses the plain cells, and Python each distinct other one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from damstream.clock import SECOND
from damstream.intake.rejections import Reason
from damstream.intake.timestamps import ABSENT, UNREADABLE, Times, date_order, stamp
from damstream.intake.values import Notation, find_notation, read_value
from damstream.types.readings import Status

_SERIAL_DAYS = (18_264, 73_051)  # 1950 to 2100 as a spreadsheet counts; as epoch seconds, all within one day of 1970
_SERIAL_1970 = 25_569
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


def read_times(column: pl.Series, clock: pl.Series | None, order: str | None, where: str) -> Times:
    if clock is not None:
        date = as_strings(column).str.strip_chars().str.replace(r"[T ]00:00:00(\.0+)?$", "")
        column = date + " " + as_strings(clock).fill_null("").str.replace(r"^\d{4}-\d\d-\d\d ", "")
    elif isinstance(column.dtype, pl.Datetime | pl.Date):
        local = getattr(column.dtype, "time_zone", None) is None
        return (column.dt.epoch("us") * 2 + local).fill_null(ABSENT).to_numpy()
    runs = as_strings(column).fill_null("").rle().struct
    return np.repeat(_stamps(runs["value"].str.strip_chars(), order, where), runs["len"].to_numpy().astype(np.intp))


def _stamps(texts: pl.Series, order: str | None, where: str) -> Times:
    """The stamps of a column of times.

    A million times have few distinct dates and few distinct times of day, so the two are read apart.
    """
    serial = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if serial.count() and serial.is_between(*_SERIAL_DAYS).all():
        seconds = ((serial - _SERIAL_1970) * 86_400).round().cast(pl.Int64)
        texts = (seconds * SECOND).cast(pl.Datetime("us")).cast(pl.String).fill_null(texts)
    # Most dates take ten characters. A time of any other shape is read whole.
    apart = texts.str.contains(r"^[0-9./-]{10}[T ][0-9]{1,2}:")
    dates, date = distinct(texts.str.head(10).zip_with(apart, texts))
    order = date_order(dates, order, where)
    found = np.array([stamp(each, order) for each in dates], np.int64)[date]
    rows = np.flatnonzero(apart.to_numpy())
    of_day = each_cell(texts.filter(apart).str.slice(11), lambda cell: stamp(f"1970-01-01 {cell}"), np.int64)
    unreadable = (found[rows] == UNREADABLE) | (of_day == UNREADABLE)
    found[rows] = np.where(unreadable, UNREADABLE, found[rows] - 1 + of_day)  # the time of day says whether it is local
    return found


def read_values(column: pl.Series, words: dict[str, Status], decimal: str | None, separator: str, where: str) -> Values:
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
