"""From a sheet to plain tables, each with one row of names, one column of times, and only readings in its rows."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from damstream.errors import InputError
from damstream.intake.cells import as_strings, holds_numbers, mostly
from damstream.intake.column_roles import usual_names
from damstream.intake.header import TIME_WORD, Recognise
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.time_columns import CLOCK, holds_dates, may_be_date
from damstream.intake.timestamps import is_date
from damstream.intake.values import Notation, read_value, status_words
from damstream.types.site import SETTING, Layout

_UNIT_ROWS = 3  # how many rows of units and the like may follow a header


def plain_tables(sheet: Sheet, layout: Layout, is_instrument: Recognise) -> Iterator[Sheet]:
    """`is_instrument` says whether a name is that of a channel or a device."""
    if any(map(is_date, sheet.names)):
        yield _dates_down(sheet, layout)
        return
    sheet = _with_header_rows(sheet, layout, is_instrument)
    for start, end in pairwise(_blocks(sheet, layout, is_instrument)):
        part = slice(start, end)
        yield sheet._replace(
            names=sheet.names[part],
            columns=sheet.columns[part] + sheet.columns[len(sheet.names) :],
            groups=sheet.groups[part],
            under=[row[part] for row in sheet.under],
            over=sheet.over[part],
        )


def _dates_down(sheet: Sheet, layout: Layout) -> Sheet:
    """A long table from one that has a row for each point and a column for each date."""
    dates = [number for number, name in enumerate(sheet.names) if is_date(name)]
    headers, clocks = sheet.names, [cell or "" for column in sheet.columns for cell in as_strings(column.head(1))]
    if clocks and CLOCK.fullmatch(clocks[dates[0]].strip()):  # the time of day is under each date
        headers = [
            f"{name.removesuffix(' 00:00:00')} {clock.removeprefix('1899-12-31 ')}"
            for name, clock in zip(headers, clocks, strict=False)
        ]
        sheet = sheet._replace(columns=[column[1:] for column in sheet.columns], first_line=sheet.first_line + 1)
    names, height = sheet.names[: dates[0]], len(sheet.columns[0])
    if not usual_names(layout) & {*map(fold, names)} - {"date", "time"}:
        names = ["point", *names[1:]]
    # A date that is mistyped is kept, to be rejected. A column such as "Mean" is not.
    dates = [number for number in range(dates[0], len(sheet.names)) if re.search(r"\d", sheet.names[number])]
    row, date = np.divmod(np.arange(height * len(dates)), len(dates))
    values = pl.concat([as_strings(sheet.columns[number]) for number in dates]).gather(date * height + row)
    times = pl.Series([headers[number] for number in dates]).gather(date)
    others = [column.gather(row) for column in sheet.columns[: len(names)] + sheet.columns[len(sheet.names) :]]
    return sheet._replace(
        names=["timestamp", "value", *names], columns=[times, values, *others], rows_a_line=len(dates)
    )


def _with_header_rows(sheet: Sheet, layout: Layout, is_instrument: Recognise) -> Sheet:
    """Take the rest of the header from the top of the columns. Of two rows of names, the upper gives `groups`."""
    width, words, under = len(sheet.names), status_words(layout), []
    top = [as_strings(column.head(_UNIT_ROWS)).to_list() for column in sheet.columns[:width]]
    for row in ([(cell or "").strip() for cell in cells] for cells in zip(*top, strict=True)):
        if any(is_date(cell) or not read_value(cell, words, Notation(grouped=True)).reason for cell in row):
            break
        under.append(row)
    names, groups = sheet.names, list[str]()
    over = [*(sheet.titles[-1] if sheet.titles else []), *[""] * width][:width]
    columns, first_line = [column[len(under) :] for column in sheet.columns], sheet.first_line + len(under)
    merged = _filled_out(names)
    sizes = Counter(merged)
    if under and any(low and name and sizes[name] > 1 for name, low in zip(merged[1:], under[0][1:], strict=True)):
        groups = [name * (sizes[name] > 1) for name in merged]
        names = [
            low if low and (group or not name) else name
            for name, low, group in zip(names, under[0], groups, strict=True)
        ]
    elif any(over[1:]) and (len({*filter(None, names)}) < sum(map(bool, names)) or any(map(is_instrument, over))):
        groups = _filled_out(over)
    return sheet._replace(names=names, columns=columns, first_line=first_line, groups=groups, under=under, over=over)


def _filled_out(row: list[str]) -> list[str]:
    """A merged cell has its text only on the left."""
    filled: Iterator[str] = accumulate(row, lambda left, cell: cell or left)
    return list(filled)


def _blocks(sheet: Sheet, layout: Layout, is_instrument: Recognise) -> list[int]:
    """Where to cut a sheet that has a column of dates for each instrument."""
    width, ignored = len(sheet.names), {*map(fold, layout.ignore)}
    kept = [] if sheet.device else [number for number in range(width) if fold(sheet.names[number]) not in ignored]
    timed = [
        each for each in kept if TIME_WORD.search(name := fold(sheet.names[each])) or name in map(fold, layout.time)
    ]
    dates = [
        each
        for each in kept
        if not is_instrument(sheet.names[each])
        and (mostly(sheet.columns[each], may_be_date) if each in timed else holds_dates(sheet.columns[each]))
    ]
    if len(dates) < 2:
        return [0, width]

    def has_values(start: int, end: int) -> bool:
        return any(is_instrument(sheet.names[each]) or holds_numbers(sheet.columns[each]) for each in range(start, end))

    def kind(number: int) -> str:
        """The name without what tells one instrument's dates from another's, as in "Date PZ2" and "Date.1"."""
        name = split_unit(fold(sheet.names[number]))[0]
        for beside in sheet.names[max(number - 1, 0) : number] + sheet.names[number + 1 : number + 2]:
            name = name.replace(split_unit(fold(beside))[0], "")
        return "" if name in map(fold, layout.time) else re.sub(r"[\W\d]", "", name)

    starts = [each for before, each in pairwise(dates) if has_values(before + 1, each)]
    if not has_values(dates[-1] + 1, width):
        if has_values(0, dates[0]) and starts and all(kind(each) == kind(dates[0]) for each in starts):
            return [0, *(each + 1 for each in [dates[0], *starts[:-1]]), width]  # each date follows its values
        starts = [each for each in starts if has_values(each + 1, width)]
    for number in starts:
        if kind(number) not in ("", kind(dates[0])):
            first, second = sheet.names[dates[0]], sheet.names[number]
            raise InputError(
                f"{sheet.place}: both {first!r} and {second!r} hold dates; if the columns after {second!r} go by it, "
                f'set time = ["{first}", "{second}"], and otherwise ignore = "{second}", {SETTING}'
            )
    return [0, *starts, width]
