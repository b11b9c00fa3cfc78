"""One sheet, long or wide, as a list of cells: each a name, a time and a value."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from damstream.errors import InputError
from damstream.intake.cells import Values, as_strings, distinct, read_times, read_values
from damstream.intake.column_roles import ColumnRoles
from damstream.intake.rejections import Reason
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold
from damstream.intake.timestamps import UNREADABLE, Times
from damstream.intake.values import status_words
from damstream.types.site import FileSettings

_UNIT_ROWS = 3  # how many rows of units and the like may follow a header


class Cells(NamedTuple):
    """The cells that are not empty, column by column."""

    names: list[str]
    name: NDArray[np.intp]  # index into `names`
    row: NDArray[np.intp]
    stamp: Times
    values: Values
    empty: int
    unknown_statuses: list[str]  # words of a status column that have no meaning yet


def read_cells(sheet: Sheet, roles: ColumnRoles, columns: list[int], settings: FileSettings) -> Cells:
    """`columns` are those that hold values."""
    clock = None if roles.clock is None else sheet.columns[roles.clock]
    stamp = read_times(sheet.columns[roles.time], clock, settings.date_order, sheet.place)
    height, words = len(stamp), status_words(settings)
    parts = [sheet.columns[number] for number in columns]
    if len({part.dtype for part in parts}) > 1:
        parts = [as_strings(part) for part in parts]
    values = read_values(pl.concat(parts), words, settings.decimal, sheet.separator, sheet.place)
    row = np.tile(np.arange(height), len(columns))
    if roles.point is None:
        names, name = [sheet.names[number] for number in columns], np.repeat(np.arange(len(columns)), height)
    else:
        names, name = distinct(sheet.columns[roles.point])
    unknown_statuses = []
    for number in roles.status:
        cells, which = distinct(sheet.columns[number])
        unknown_statuses += [cell for cell in cells if fold(cell) not in words]
        status = np.array([words.get(fold(cell), 0) for cell in cells], np.uint8)[which[row]]
        values.status[status > 0], values.reason[status > 0] = status[status > 0], 0

    empty = (values.reason == Reason.NO_VALUE) | _headings(sheet, roles, stamp, values)[row]
    if len(sheet.columns) > len(sheet.names):
        overlong = sheet.columns[-1].str.strip_chars().fill_null("").ne("").to_numpy()[row]
        values.reason[overlong], empty[overlong] = Reason.BAD_ROW, False
    if empty.any():
        name, row, values = name[~empty], row[~empty], Values(*(each[~empty] for each in values))
    return Cells(names, name, row, stamp[row], values, int(empty.sum()), unknown_statuses)


def row_text(sheet: Sheet, rows: list[int], columns: list[int]) -> list[list[str]]:
    """The given cells as they were written, for each column."""
    return [as_strings(sheet.columns[number].gather(rows)).fill_null("").to_list() for number in columns]


def _headings(sheet: Sheet, roles: ColumnRoles, stamp: Times, values: Values) -> NDArray[np.bool_]:
    """Rows that hold no readings: units under the header, and the header again where files were joined."""
    timeless = stamp <= UNREADABLE
    if not timeless.any():
        return timeless
    wordy = timeless & np.isnan(values.number).reshape(-1, len(stamp)).all(axis=0)
    wordy &= (values.status == 0).reshape(-1, len(stamp)).all(axis=0)
    headings = wordy & (np.cumsum(~wordy) == 0) & (np.arange(len(stamp)) < _UNIT_ROWS)
    header = [fold(name) for name in sheet.names]
    rows = np.flatnonzero(wordy & (stamp == UNREADABLE)).tolist()
    for row, *cells in zip(rows, *row_text(sheet, rows, list(range(len(header)))), strict=True):
        again = [fold(cell) for cell in cells]
        if header[roles.time] in again and not headings[row]:
            if again != header:
                raise InputError(
                    f"{sheet.place}, line {sheet.first_line + row}: a second header with other columns; "
                    "give each table a file or a sheet of its own"
                )
            headings[row] = True
    return headings
