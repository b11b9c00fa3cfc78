"""What a set of files holds and how each is laid out, guessed without a site file."""

import glob
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import structs

from damstream.errors import InputError
from damstream.intake.cells import distinct, mostly, read_values, sample
from damstream.intake.charset import contents
from damstream.intake.column_roles import ColumnRoles, find_roles, usual_names
from damstream.intake.formats import Payloads, open_file
from damstream.intake.layout import plain_tables
from damstream.intake.sheets import NoTable, Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.stated_units import StatedUnits
from damstream.intake.time_columns import CLOCK, holds_dates, read_times
from damstream.intake.timestamps import UNREADABLE, Times
from damstream.intake.unaccounted import check_no_clock_among_points
from damstream.intake.unpivot import find_labels, read_cells
from damstream.intake.values import Notation, read_value, status_words
from damstream.intake.zones import apply_stated_zone
from damstream.site.draft import Found
from damstream.types.readings import Status
from damstream.types.site import FileSettings, Layout, layout_of

_DRY = {"seco", "seca", "sec", "secco", "asciutto", "trocken"}
_SAMPLE = 200  # cells
_FEW = 6  # a column of statuses has no more distinct words than this
_INSTRUMENT = re.compile(r"(?!part|log|day|week|file|data|rev|copy|sheet)[a-z]{1,5}[-_ ]?\d{1,3}[a-z]?", re.I)
_WHAT_IS_MEASURED = re.compile(r"sensor|param|variable|measurand|quantity|metric")
_DATE_IN_NAME = re.compile(r"(?<![^\W_])(?:19|20)\d\d(?:[-_.T ]?\d\d){0,5}(?![^\W_])")


class Inventory(NamedTuple):
    channels: list[Found]  # each that was ever read, in order of appearance
    settings: FileSettings
    layouts: list[Layout]


class _Table(NamedTuple):
    path: Path
    sheet: Sheet
    roles: ColumnRoles

    @property
    def source(self) -> str:
        """What stays the same from one of an instrument's files to the next."""
        title = self.sheet.title
        return self.sheet.device or _DATE_IN_NAME.sub("", title).strip("-_. ") or self.sheet.serial or title

    def layout(self) -> Layout:
        """One that covers it and, if its name has a date, the files that will follow it."""
        is_dated = _DATE_IN_NAME.sub("", self.path.stem).strip("-_. ")
        file = _DATE_IN_NAME.sub("*", glob.escape(self.path.name)) if is_dated else glob.escape(self.path.name)
        return Layout(file=file, sheet=glob.escape(self.sheet.tab) if self.sheet.title != self.path.stem else "")


class _Series(NamedTuple):
    """One name's readings in one table."""

    table: _Table
    owner: str
    name: str  # empty for a column of values that goes by its table's name
    unit: str
    time: Times
    value: np.ndarray


def list_channels(paths: Sequence[Path], settings: FileSettings, timezone: str) -> Inventory:
    """`settings` come back with the names of any unusual columns, and what all the files agree on."""
    sheets, channels = [], []
    for path in paths:
        layout, usual = partial(layout_of, settings, (), str(path)), usual_names(settings)
        found = open_file(contents(path), str(path), layout, partial(_is_among, usual))
        if isinstance(found, Payloads):
            channels += [Found(name) for name in _named_in(found)]
            continue
        for sheet in (each for each in found if not each.hidden):
            for plain in plain_tables(sheet, layout(""), _looks_like_instrument(sheet)):
                try:
                    settings = _with_columns(plain, settings)
                    sheets.append((path, plain))
                except NoTable:
                    if len(found) == 1:
                        raise

    tables = [_Table(path, sheet, find_roles(sheet, settings)) for path, sheet in sheets]
    orders = _date_orders(tables, settings)
    if len(distinct_orders := set(orders) - {None}) == 1:
        settings = structs.replace(settings, date_order=distinct_orders.pop())
    series = [
        each
        for table, order in zip(tables, orders, strict=True)
        for each in _series(table, layout_of(structs.replace(settings, date_order=order), (), "", ""), timezone)
    ]
    found_in_tables, renamed = _channels(series)
    layouts = []
    for table, order in zip(tables, orders, strict=True):
        name = table.source if id(table) in renamed and table.source != table.sheet.title else None
        layout_here = structs.replace(table.layout(), name=name, date_order=None if settings.date_order else order)
        if layout_here != table.layout() and layout_here not in layouts:
            layouts.append(layout_here)
    by_id: dict[str, Found] = {}
    for channel in channels + found_in_tables:
        first = by_id.setdefault(fold(channel.id), channel)
        by_id[fold(channel.id)] = first._replace(unit=first.unit or channel.unit)
    return Inventory(list(by_id.values()), settings, layouts)


def _is_among(names: set[str], cell: str) -> bool:
    return fold(split_unit(cell)[0]) in names


def _looks_like_instrument(sheet: Sheet) -> "partial[bool]":
    """Only for the row above the names: the names themselves are told by what their columns hold."""
    above = sheet.titles[-1] if sheet.titles and not any(map(_INSTRUMENT.fullmatch, sheet.names)) else []
    return partial(_is_among, {fold(cell) for cell in above if _INSTRUMENT.fullmatch(cell)})


def _named_in(found: Payloads) -> Iterator[str]:
    for payload in found.payloads:
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            document = json.loads(payload)
            for message in document if isinstance(document, list) else [document]:
                yield from map(str, [message["point"]] if "point" in message else message.get("values", ()))


def _date_orders(tables: list[_Table], settings: FileSettings) -> list[str | None]:
    """A table whose dates do not show their order takes that of the others with the same header, if they agree."""
    orders: list[str | None] = [None] * len(tables)
    by_header: dict[tuple[str, ...], set[str | None]] = defaultdict(set)
    for number, (_, sheet, roles) in enumerate(tables):
        with suppress(InputError):  # it is raised again when the table is read, unless another table settles it
            orders[number] = read_times(sheet, roles.time, settings)[1]
            by_header[tuple(sheet.names)] |= {orders[number]} - {None}
    shared = [by_header[tuple(table.sheet.names)] for table in tables]
    return [
        own or settings.date_order or (next(iter(others)) if len(others) == 1 else None)
        for own, others in zip(orders, shared, strict=True)
    ]


def _series(table: _Table, layout: Layout, timezone: str) -> Iterator[_Series]:
    _, sheet, roles = table
    labels, places = find_labels(sheet, roles)
    named = [each for each in places if sheet.names[each] or (sheet.groups and sheet.groups[each])]
    places = {each: places[each] for each in named if each == roles.value or _is_numeric(sheet.columns[each])}
    if not places:
        return
    cells, units = read_cells(sheet, roles, places, layout, ().__contains__), StatedUnits(sheet, layout)
    stamp, _ = apply_stated_zone(cells.stamp, sheet, roles.time, layout.timezone, timezone)
    read = np.flatnonzero(
        (np.isfinite(cells.values.number) | (cells.values.status == Status.DRY)) & (stamp[cells.row] > UNREADABLE)
    )
    read = read[np.argsort(cells.label[read], kind="stable")]
    for rows in np.split(read, np.flatnonzero(np.diff(cells.label[read])) + 1) if read.size else ():
        label = labels[cells.label[rows[0]]]
        name = label.name if roles.point is not None else split_unit(label.name)[0] * (label.column != roles.value)
        if name or roles.point is None:
            yield _Series(
                table, label.owner, name, units.of(label)[0], stamp[cells.row[rows]], cells.values.number[rows]
            )


def _channels(series: list[_Series]) -> tuple[list[Found], set[int]]:
    """A name that several instruments use is given once for each. Also the tables that go by their source's name."""
    by_name, columns = defaultdict(list), defaultdict(set)
    for each in series:
        by_name[fold(each.name)].append(each)
        columns[each.owner or each.table.source].add(fold(each.name))
    shared = {
        name: any(_are_apart(*pair) for pair in combinations(_one_each(same), 2)) for name, same in by_name.items()
    }
    channels, renamed = [], set()
    for each in series:
        table, device = each.table, each.owner or each.table.source
        is_anonymous = table.roles.point is None and not re.search(r"\d", each.name)
        is_one_instrument = bool(table.sheet.serial) or bool(_INSTRUMENT.fullmatch(each.owner))
        if each.name and not shared[fold(each.name)] and not (is_anonymous and is_one_instrument):
            channels.append(Found(each.name, each.unit))
            continue
        if not each.owner and not table.sheet.device:
            renamed.add(id(table))
        if not each.name:
            channels.append(Found(split_unit(device)[0], each.unit))
        else:
            only = len(columns[device]) == 1 and table.roles.point is None and not table.sheet.device
            channels.append(Found(device if only else f"{device} {each.name}", each.unit, device, each.name))
    return channels, renamed


def _one_each(series: list[_Series]) -> list[_Series]:
    return list({(each.owner, each.table.source): each for each in series}.values())[:_SAMPLE]


def _are_apart(one: _Series, other: _Series) -> bool:
    """Whether two series of one name are those of different instruments."""
    if one.owner or other.owner:
        return bool(one.owner and other.owner) and one.owner != other.owner
    _, here, there = np.intersect1d(one.time, other.time, return_indices=True)
    if here.size and 2 * np.sum(one.value[here] == other.value[there]) > here.size:
        return False
    first, second = (each.table.sheet.device or each.table.sheet.serial for each in (one, other))
    if first and second:
        return first != second
    overlap = max(one.time.min(), other.time.min()) <= min(one.time.max(), other.time.max())
    named = all(_INSTRUMENT.fullmatch(each.table.source) for each in (one, other))
    return one.table.roles.point is None and not re.search(r"\d", one.name) and bool(overlap or named)


def _is_numeric(column: pl.Series) -> bool:
    """Whether a column holds measurements. One with leading zeros, such as 001, holds ids."""
    cells = sample(column, _SAMPLE)
    numbers = sum(not read_value(cell, {}, Notation(grouped=True)).reason for cell in cells)
    return 5 * numbers > len(cells) and not any(re.match(r"0\d+$", cell) for cell in cells)  # the rest may be "dry"


def _with_columns(sheet: Sheet, settings: FileSettings) -> FileSettings:
    """Name the columns of a long table whose headers are not the usual ones, by what they hold."""
    roles = find_roles(sheet, settings)
    check_no_clock_among_points(sheet, roles)
    but_devices = usual_names(structs.replace(settings, device=()))
    if roles.device is not None and fold(sheet.names[roles.device]) in but_devices:
        roles = roles._replace(point=roles.device)
    numeric = [number for number in roles.others if _is_numeric(sheet.columns[number])]
    timed = [n for n in roles.others if holds_dates(sheet.columns[n]) or mostly(sheet.columns[n], CLOCK.fullmatch)]
    worded = [number for number in roles.others if number not in numeric + timed]
    # Whole numbers beside one column of decimals are counters and keys.
    measures = [each for each in numeric if re.search("[.,]", "".join(sample(sheet.columns[each], _SAMPLE)))] or numeric
    value = measures[0] if roles.value is None and len(measures) == 1 else roles.value
    point = _point_column(sheet, roles, worded) if roles.point is None else roles.point
    usual = usual_names(settings)
    if point is None and roles.device is not None and roles.value is None and len(numeric) == 1:
        point = roles.device if _repeats(sheet.columns[roles.device]) else None
    if point is not None and value is None and roles.device is None and _repeats(sheet.columns[point]):
        return structs.replace(settings, device=tuple(dict.fromkeys([*settings.device, sheet.names[point]])))
    if point is None or value is None:
        return settings

    names = {"point": sheet.names[point], "value": sheet.names[value]}
    found = [(key, name) for key, name in names.items() if fold(split_unit(name)[0]) not in usual]
    found += _statuses(sheet, value, [each for each in worded + roles.status if each != point], settings)
    for key, name in found:
        if name not in getattr(settings, key):
            settings = structs.replace(settings, **{key: (*getattr(settings, key), name)})
    return settings


def _repeats(column: pl.Series) -> bool:
    """Whether a column has a few ids over and over, as one of instruments does and one of remarks does not."""
    cells = distinct(column)[0]
    return 1 < len(cells) <= len(column) / 2 and all(_INSTRUMENT.fullmatch(cell) for cell in cells if cell)


def _point_column(sheet: Sheet, roles: ColumnRoles, worded: list[int]) -> int | None:
    """The column that names the points: filled in every row, and with digits in it unless the times repeat."""
    times = pl.DataFrame({part: sheet.columns[each] for part, each in roles.time.items()})
    filled = min(map(pl.Series.count, times))
    full = {each: distinct(sheet.columns[each])[0] for each in worded if sheet.columns[each].count() >= filled}
    numbered = [each for each, cells in full.items() if re.search(r"\d", "".join(cells))]
    named = [each for each in full if roles.device is not None and _WHAT_IS_MEASURED.search(fold(sheet.names[each]))]
    likely = named or numbered or (list(full) if 2 * times.n_unique() <= len(times) else [])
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
