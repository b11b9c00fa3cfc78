"""What a set of files holds, found without a site file."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import structs

from damstream.errors import InputError
from damstream.intake.cells import as_strings, distinct, read_values
from damstream.intake.charset import contents
from damstream.intake.column_roles import ColumnRoles, find_roles, sample, split_unit, usual_names
from damstream.intake.formats import Payloads, open_file
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold
from damstream.intake.timestamps import UNREADABLE, stamp
from damstream.intake.unpivot import read_cells
from damstream.intake.values import Notation, read_value, status_words
from damstream.types.readings import Status
from damstream.types.site import FileSettings

_DRY = {"seco", "seca", "sec", "secco", "asciutto", "trocken"}
_UNIT_COLUMNS = {"unit", "units", "unidade", "unidad", "unite", "einheit"}
_SAMPLE = 200  # cells
_FEW = 6  # a column of statuses has no more distinct words than this


class Inventory(NamedTuple):
    units: dict[str, str]  # of each channel that was ever read, in order of appearance; empty if not known
    settings: FileSettings


def list_channels(paths: Sequence[Path], settings: FileSettings) -> Inventory:
    """`settings` come back with the names of any unusual columns added."""
    units: dict[str, str] = {}
    usual = usual_names(settings)
    for path in paths:
        found = open_file(contents(path), str(path), settings.encoding, lambda cell: fold(split_unit(cell)[0]) in usual)
        if isinstance(found, Payloads):
            units = dict.fromkeys(_named_in(found), "") | units
            continue
        for sheet in found:
            try:
                settings = _with_columns(sheet, settings)
                roles = find_roles(sheet, settings)
            except InputError:
                if len(found) == 1:
                    raise
            else:
                units |= {name: unit or units.get(name, "") for name, unit in _channels(sheet, roles, settings)}
    by_spelling = {fold(name): name for name in reversed(units)}
    return Inventory({name: unit for name, unit in units.items() if by_spelling[fold(name)] == name}, settings)


def _named_in(found: Payloads) -> Iterator[str]:
    for payload in found.payloads:
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            document = json.loads(payload)
            for message in document if isinstance(document, list) else [document]:
                yield from map(str, [message["point"]] if "point" in message else message.get("values", ()))


def _channels(sheet: Sheet, roles: ColumnRoles, settings: FileSettings) -> Iterator[tuple[str, str]]:
    columns = [number for number in roles.others if sheet.names[number] and _is_numeric(sheet.columns[number])]
    if roles.value is not None:
        columns = [roles.value]
    if not columns:
        return
    cells = read_cells(sheet, roles, columns, settings)
    read = np.isfinite(cells.values.number) | (cells.values.status == Status.DRY)
    unit_columns = [sheet.columns[each] for each in roles.others if fold(sheet.names[each]) in _UNIT_COLUMNS]
    units = {}
    if roles.point is not None and unit_columns:
        named, which = distinct(unit_columns[0])
        units = {name: named[each] for name, each in zip(cells.name, which[cells.row], strict=True) if named[each]}
    for number in np.unique(cells.name[read]).tolist():
        name = cells.names[number].strip()
        if roles.point is None:
            name, unit = split_unit(name)
            unit = unit or _unit_under_header(sheet, roles, columns[number])
            yield name if roles.value is None else sheet.title, unit
        elif name:
            yield name, units.get(number, "").strip()


def _unit_under_header(sheet: Sheet, roles: ColumnRoles, column: int) -> str:
    time, cell = (as_strings(sheet.columns[each][:1])[0] or "" for each in (roles.time, column))
    return cell.strip() if stamp(time, "day-first") <= UNREADABLE and read_value(cell, {}).reason else ""


def _is_numeric(column: pl.Series) -> bool:
    """Whether a column holds measurements. One with leading zeros, such as 001, holds ids."""
    cells = sample(column, _SAMPLE)
    numbers = sum(not read_value(cell, {}, Notation(grouped=True)).reason for cell in cells)
    return 5 * numbers > len(cells) and not any(re.match(r"0\d+$", cell) for cell in cells)  # the rest may be "dry"


def _with_columns(sheet: Sheet, settings: FileSettings) -> FileSettings:
    """Name the columns of a long table whose headers are not the usual ones, by what they hold."""
    roles = find_roles(sheet, settings, is_channel=lambda name: True)
    numeric = [number for number in roles.others if _is_numeric(sheet.columns[number])]
    worded = [number for number in roles.others if number not in numeric]
    # Whole numbers beside one column of decimals are counters and keys.
    measures = [each for each in numeric if re.search("[.,]", "".join(sample(sheet.columns[each], _SAMPLE)))] or numeric
    value = measures[0] if roles.value is None and len(measures) == 1 else roles.value
    point = _point_column(sheet, roles, worded) if roles.point is None else roles.point
    if point is None or value is None:
        return settings

    usual = usual_names(settings)
    names = {"point": sheet.names[point], "value": sheet.names[value]}
    found = [(key, name) for key, name in names.items() if fold(split_unit(name)[0]) not in usual]
    found += _statuses(sheet, value, [each for each in worded + roles.status if each != point], settings)
    for key, name in found:
        if name not in getattr(settings, key):
            settings = structs.replace(settings, **{key: (*getattr(settings, key), name)})
    return settings


def _point_column(sheet: Sheet, roles: ColumnRoles, worded: list[int]) -> int | None:
    """The column that names the points: filled in every row, and with digits in it unless the times repeat."""
    times = sheet.columns[roles.time]
    full = {each: distinct(sheet.columns[each])[0] for each in worded if sheet.columns[each].count() >= times.count()}
    numbered = [each for each, cells in full.items() if re.search(r"\d", "".join(cells))]
    likely = numbered or (list(full) if 2 * times.n_unique() <= len(times) else [])
    return max(likely, key=lambda each: len(full[each]), default=None)


def _statuses(sheet: Sheet, value: int, worded: list[int], settings: FileSettings) -> Iterator[tuple[str, str]]:
    """The settings for each column of statuses, which is known by a word that never stands beside a value."""
    values = read_values(sheet.columns[value], {}, settings.decimal, sheet.separator, sheet.place)
    known = status_words(settings)
    for number in worded:
        cells, which = distinct(sheet.columns[number])
        beside_value = {cells[each] for each in np.unique(which[np.isfinite(values.number)])}
        if len(cells) <= _FEW and any(cell.strip() and cell not in beside_value for cell in cells):
            yield "status", sheet.names[number]
            for cell in cells:
                if fold(cell) not in known:
                    yield "measured" if cell in beside_value else "dry" if fold(cell) in _DRY else "not_read", cell
