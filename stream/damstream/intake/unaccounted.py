"""Stopping where the part of a table that is not used would change what its readings mean."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from damstream.calibration.units import SAME, stated_conversion
from damstream.clock import DAY
from damstream.errors import InputError
from damstream.intake.cells import as_strings, distinct, sample
from damstream.intake.column_roles import ColumnRoles
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.stated_units import unit_in_title
from damstream.intake.time_columns import gives_only_days
from damstream.types.site import SETTING

# 8, 0812, 830, 08.30 or 8:30 hrs. A measurement may be 812 or 12.30 too, but is seldom always so round.
_TIME_OF_DAY = re.compile(r"1?\d|2[0-4]|0\d(\.?[0-5]\d)*|(1?\d|2[0-4])(\.?[0-5][05]){1,2}|\d\d?:\d\d.*")
_NAMED_FOR_TIME = re.compile(r"time|\btm\b|hour|clock|minute|second")
_NOT_A_CLOCK = re.compile(r"\d|year|month|day|week|rec|\b(no|nr|id|air)\b|#|temp|rain|batt|volt|count|max|dura")
_CLOCK_DOUBT = 'may be the time of day; name it and the date with time = ["...", "{}"]'
_STATE = re.compile(r"alarm|alert|stat[eu]|mode|weather|pump|gate|valve|^(on|off|open|normal|ok)$")
_FLOW_OR_LENGTH = re.compile(r"(?i:[a-z]+[3³]?/(s|min|h|d))|[cm]?m|ft|feet|in|cfs|gpm|lp[sm]")
_ID = re.compile(r"[A-Za-z]{1,5}[-_ ]?\d{1,4}")
_ENOUGH = 20_000  # readings, to show whether stations take turns
_APART = 10  # times further than one station's readings lie from each other


def check_unused_columns(sheet: Sheet, roles: ColumnRoles, unused: list[int], readings: pl.DataFrame) -> None:
    """`readings` has the row, tag, stamp and value of each cell that feeds a channel."""
    if readings.is_empty():
        return
    dates_only = "clock" not in roles.time and not ((readings["stamp"].to_numpy() >> 1) % DAY).any()
    times = readings.n_unique(["tag", "stamp"])
    many_share_a_time = 3 * times <= 2 * len(readings) and 3 * times <= 2 * readings.n_unique(["tag", "stamp", "value"])
    for number in unused:
        name, cells = sheet.names[number], sample(sheet.columns[number])
        is_full = bool(cells) and not sheet.columns[number].gather(readings["row"].head(_ENOUGH)).has_nulls()
        is_key = is_full and many_share_a_time and _tells_apart(sheet.columns[number], readings, dates_only)
        if dates_only and (is_key or _may_be_clock(sheet, roles, number)):
            doubt = _CLOCK_DOUBT.format(name) + f'; if it says whose a row is, set device = "{name}"' * is_key
        elif not is_full:
            continue
        elif is_key or _parts_stations(name, sheet.columns[number], cells, readings.head(_ENOUGH)):
            doubt = f'may say whose each row is; set device = "{name}" or point = "{name}"'
        elif set(cells) == {"EST"}:
            doubt = f'may be the zone of the times; set zone = "{name}"'
        elif all(map(_FLOW_OR_LENGTH.fullmatch, cells)) and number - 1 not in unused:
            doubt = f'may hold units; set unit = "{name}"'
        else:
            continue
        raise _unclear(sheet, name, doubt)


def check_no_clock_among_points(sheet: Sheet, roles: ColumnRoles) -> None:
    """For `init`, which would make a point of any column. Plain small numbers may well be one."""
    for number in roles.others if gives_only_days(sheet, roles.time) else ():
        name, cells = sheet.names[number], sample(sheet.columns[number])
        is_likely = _NAMED_FOR_TIME.search(fold(name)) or any(re.match(r"0\d|\d+:", cell) for cell in cells)
        if is_likely and _may_be_clock(sheet, roles, number):
            raise _unclear(sheet, name, _CLOCK_DOUBT.format(name))


def _unclear(sheet: Sheet, name: str, doubt: str) -> InputError:
    return InputError(f'{sheet.place}: the column {name!r} {doubt}, or else ignore = "{name}", {SETTING}')


def _tells_apart(column: pl.Series, readings: pl.DataFrame, dates_only: bool) -> bool:
    """Whether it differs wherever values of one time do. So would a number for each row, unless that is the hour."""
    texts, which = distinct(column)
    keyed = readings.with_columns(value=which[readings["row"].to_numpy()])
    kinds = [each.n_unique(["tag", "stamp", "value"]) for each in (keyed, readings)]
    return (dates_only or len(texts) < len(which)) and kinds[0] >= kinds[1]


def _may_be_clock(sheet: Sheet, roles: ColumnRoles, number: int) -> bool:
    name, cells = sheet.names[number], sample(sheet.columns[number])
    follows_date = number == max(each for part, each in roles.time.items() if part != "zone") + 1
    is_count = len(cells) > 2 and cells == [str(each) for each in range(1, len(cells) + 1)]
    if is_count or split_unit(name)[1] not in ("", "h") or _NOT_A_CLOCK.search(fold(name)):
        return False
    looks_so = all(map(str.isdigit if _NAMED_FOR_TIME.search(fold(name)) else _TIME_OF_DAY.fullmatch, cells))
    is_padded = any(re.fullmatch(r"0\d{3}", cell) for cell in cells) and not 1 == len(set(cells)) < len(cells)
    return looks_so and (follows_date or is_padded) and any(cell.strip("0.") for cell in cells)


def _parts_stations(name: str, column: pl.Series, cells: list[str], readings: pl.DataFrame) -> bool:
    """Whether it changes often, unlike a state, and holds ids or makes a channel's values jump each time."""
    if any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells) or any(map(_STATE.search, map(fold, [name, *cells]))):
        return False
    rows = readings.drop_nans().with_columns(key=as_strings(column).gather(readings.drop_nans()["row"]))
    rows, step = rows.sort("tag", "stamp"), pl.col("value").diff().abs()
    changes = (pl.col("key") != pl.col("key").shift()) & (pl.col("tag").diff() == 0)
    jumps, steps = (
        rows.select(each.drop_nulls()).to_numpy() for each in (step.filter(changes), step.over("tag", "key"))
    )
    takes_turns = jumps.size > 2 and 4 * jumps.size > len(rows) and 2 * steps.size >= len(rows)
    return takes_turns and (all(map(_ID.fullmatch, cells)) or bool(np.quantile(jumps, 0.25) > _APART * steps.mean()))


def check_units_aside(place: str, asides: Iterable[str], wanted: dict[str, str]) -> None:
    """Stop if a footer or a cover states another unit. `wanted` has those of the columns that state none, by name."""
    for line in asides:
        ways = {name: stated_conversion(given, unit) for name, unit in wanted.items() if (given := unit_in_title(line))}
        if SAME not in ways.values() and (name := next((each for each in ways if ways[each]), None)):
            raise InputError(
                f'{place}: {line[:100]!r} may give the unit of {name!r}; set units = {{ "{name}" = "..." }} {SETTING}'
            )
