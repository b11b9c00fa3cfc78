"""One table, long or wide, as a list of cells: each a label, a time and a value."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from damstream.errors import InputError
from damstream.intake.cells import Values, as_strings, distinct, read_values, row_text
from damstream.intake.column_roles import ColumnRoles
from damstream.intake.header import Recognise
from damstream.intake.rejections import Reason
from damstream.intake.remarks import apply_remarks
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold
from damstream.intake.time_columns import read_times
from damstream.intake.timestamps import UNREADABLE, Times
from damstream.intake.values import status_words
from damstream.types.site import SETTING, FileSettings


class Label(NamedTuple):
    """What a table says of whose a value is."""

    column: int
    owner: str  # from a column of devices, or from the upper row of the header
    name: str  # from a column of points, or from the header
    unit: str = ""  # from a column of units
    for_all: bool = False  # that column may be meant for only some of the values in its row
    has_values: bool = True

    @property
    def text(self) -> str:
        return f"{self.owner}/{self.name}" if self.owner else self.name or f"column {self.column + 1}"


class Cells(NamedTuple):
    """The cells that are not empty, column by column."""

    label: NDArray[np.intp]
    row: NDArray[np.intp]
    stamp: Times  # of each row of the table
    values: Values
    empty: int
    unknown_statuses: list[str]  # words of a status column that have no meaning yet
    notes: NDArray[np.object_] | None


def find_labels(sheet: Sheet, roles: ColumnRoles) -> tuple[list[Label], dict[int, NDArray[np.intp]]]:
    """The labels of all cells that may be values, and for each of their columns, every row's place among them."""
    height, labels, places = len(sheet.columns[0]), list[Label](), {}

    @cache
    def combinations(*columns: int | None) -> tuple[list[list[str]], NDArray[np.intp]]:
        """The distinct rows of these columns, and each row's place among them. None stands for an empty column."""
        found, which = [list[str]()], np.zeros(height, np.intp)
        for number in columns:
            if number is None:
                found = [[*row, ""] for row in found]
                continue
            cells, each = distinct(sheet.columns[number])
            pairs, which = np.arange(len(cells)), which * len(cells) + each
            if len(found) > 1:
                pairs, which = np.unique(which, return_inverse=True)
            found = [[*found[pair // len(cells)], cells[pair % len(cells)].strip()] for pair in pairs.tolist()]
        return found, which

    columns = [] if roles.value is None else [roles.value]
    columns = columns if roles.point is not None else sorted(columns + roles.others)
    for number in columns:
        # Several columns of units each follow their values, or are named after them.
        named = [each for each in roles.units if fold(sheet.names[each]).startswith(fold(sheet.names[number]) + " ")]
        lone = [each for each in roles.units if number == roles.value or " " not in fold(sheet.names[each])]
        lone = lone if len(roles.units) == 1 else []
        unit = next(iter(named + lone + [each for each in roles.units if each == number + 1]), None)
        for_all = bool(lone) and roles.point is None and number != roles.value and unit != number + 1
        found, which = combinations(roles.device, roles.point, unit)
        group, header = sheet.groups[number] if sheet.groups and roles.point is None else "", sheet.names[number]
        places[number] = which + len(labels)
        filled = [1] * len(found)
        if roles.device is not None:
            filled = np.bincount(which, sheet.columns[number].is_not_null().to_numpy(), len(found)).tolist()
        for (owner, point, stated), count in zip(found, filled, strict=True):
            name = header if roles.point is None else point
            labels.append(Label(number, owner or group, name, stated, for_all, count > 0))
    return labels, places


def read_cells(
    sheet: Sheet,
    roles: ColumnRoles,
    places: dict[int, NDArray[np.intp]],
    settings: FileSettings,
    is_instrument: Recognise,
) -> Cells:
    """`places` has the columns to read."""
    stamp, _ = read_times(sheet, roles.time, settings)
    height, words = len(stamp), status_words(settings)
    parts = [sheet.columns[number] for number in places]
    if len({part.dtype for part in parts}) > 1:
        parts = [as_strings(part) for part in parts]
    values = read_values(pl.concat(parts), words, settings.decimal, sheet.separator, sheet.place)
    row, label = np.tile(np.arange(height), len(places)), np.concatenate(list(places.values()))
    notes, unknown_statuses = apply_remarks(sheet, list(places), values, settings)

    empty = (values.reason == Reason.NO_VALUE) | _headings(sheet, roles, stamp, is_instrument)[row]
    if len(sheet.columns) > len(sheet.names):
        overlong = sheet.columns[-1].str.strip_chars().fill_null("").ne("").to_numpy()[row]
        values.reason[overlong], empty[overlong] = Reason.BAD_ROW, False
    if empty.any():
        label, row, values = label[~empty], row[~empty], Values(*(each[~empty] for each in values))
        notes = None if notes is None else notes[~empty]
    return Cells(label, row, stamp, values, int(empty.sum()), unknown_statuses, notes)


def _headings(sheet: Sheet, roles: ColumnRoles, stamp: Times, is_instrument: Recognise) -> NDArray[np.bool_]:
    """The rows that repeat the header, as where files were joined. Stops at the header of another table."""
    headings, rows = np.zeros(len(stamp), bool), np.flatnonzero(stamp <= UNREADABLE).tolist()
    if not rows or sheet.rows_a_line > 1:
        return headings
    own, header = [sheet.names, *sheet.under, sheet.over, *sheet.titles], [*map(fold, sheet.names)]
    known = {tuple(filter(None, map(fold, each))) for each in own}
    written = zip(*row_text(sheet.columns[: len(header)], rows), strict=True)
    texts = {row: [*map(fold, cells)] for row, cells in zip(rows, written, strict=True)}
    ends: dict[int, int] = {}  # of each run of rows without a time
    for row in reversed(rows):
        ends[row] = ends.get(row + 1, row)
    again = {row for row in rows if texts[row] == header}
    runs_with_header = {ends[row] for row in again}
    for row, cells in texts.items():
        filled = tuple(filter(None, cells))
        headings[row] = filled in known or filled[:2] == ("toa5", fold(sheet.device or ""))
        if not filled or headings[row]:
            continue
        is_words = len(filled) > 1 and all(any(map(str.isalpha, cell)) and not cell.endswith("nan") for cell in filled)
        names_ours = roles.point is None and any(is_instrument(cell.rpartition(":")[2].strip()) for cell in filled)
        follows_gap = roles.point is None and not any(texts.get(row - 1, "?"))
        heads_readings = is_words and (follows_gap or names_ours) and ends[row] == row < len(stamp) - 1
        names_time = is_words and header[min(roles.time.values())] in filled
        changes_header = row - 1 in again or (names_ours and ends[row] in runs_with_header)  # another unit or title
        if filled[0] == "toa5" or heads_readings or names_time or changes_header:
            raise InputError(
                f"{sheet.place}, line {sheet.first_line + row}: a second header with other columns or of another "
                "instrument; give each table a file or a sheet of its own, or to read only the last one, "
                f"set `header_line` {SETTING}"
            )
    return headings
