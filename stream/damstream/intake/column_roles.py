"""Which of a table's columns hold the time, the point, the value and what else is said of a reading."""

import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from damstream.intake.cells import mostly, sample
from damstream.intake.sheets import NoTable, Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.time_columns import DATE_NAMES, TimeColumns, find_time_columns
from damstream.types.site import FileSettings

# Usual names, the surest first. The site file's come before them.
_POINT = ("point", "point id", "channel", "sensor", "sensor id", "instrument", "instrument id", "tag")
_VALUE = ("value", "reading")
_DEVICE = (
    r"(device|station|stn|logger|estacion|estacao|messstelle|pegel)( ?(id|code|name|no|nr|number))?"
    r"|site ?(code|no|number)",
    r"(location|well|borehole|gauge|piezometer)( ?(id|code|name|no|nr|number))?",
)
_DECIMAL = re.compile(r"-?\d+[.,]\d+")
_UNIT = re.compile(r"(.* )?(units?( ?(code|name|of measure(ment)?))?|uom|eu|unidade?|unite|einheit)|单位")


class ColumnRoles(NamedTuple):
    time: TimeColumns
    device: int | None  # whose each row is, where one table has several loggers or instruments
    point: int | None  # None in a wide table
    value: int | None
    status: list[int]
    site: int | None
    units: list[int]
    others: list[int]


def usual_names(settings: FileSettings) -> set[str]:
    given = settings.time + settings.point + settings.value + settings.status + settings.device
    return {*map(fold, given), *DATE_NAMES, *_POINT, *_VALUE, "year"}


def find_roles(
    sheet: Sheet, settings: FileSettings, is_channel: Callable[[str], object] = ().__contains__
) -> ColumnRoles:
    if not any(sheet.names):
        raise NoTable(f"{sheet.place}: there is no header; add a first row such as time,point,value")
    ignored, usual = {*map(fold, settings.ignore)}, usual_names(settings)
    free = {number: fold(name) for number, name in enumerate(sheet.names) if fold(name) not in ignored}

    def claim(*names: str) -> int | None:
        for name in map(fold, names):
            for number, header in free.items():
                if name in (header, split_unit(header)[0]):
                    del free[number]
                    return number
        return None

    bare = {number: split_unit(name)[0] for number, name in free.items()}
    time = find_time_columns(
        sheet, {n: name for n, name in bare.items() if name in usual or not is_channel(name)}, settings
    )
    free = {number: name for number, name in free.items() if number not in time.values()}
    value = claim(*settings.value, *_VALUE)
    point = claim(*(name for name in settings.point + _POINT if value is not None or not is_channel(name)))
    unfed = [
        each
        for each in free
        if not is_channel(sheet.names[each]) and not mostly(sheet.columns[each], _DECIMAL.fullmatch)
    ]
    device = claim(*settings.device, *(free[n] for name in _DEVICE for n in unfed if re.fullmatch(name, free[n])))
    if point is None and device is None:
        point = claim(*(sheet.names[each] for each in unfed if _names_points(sheet.columns[each], is_channel)))
    if value is None and point is not None:  # a row for each instrument, and a column for each thing that it measures
        device, point = point, None
    status = [] if value is None else [claim(name) for name in (*settings.status, "status")]
    site = None if point is None and is_channel("site") else claim("site")
    given = {*map(fold, settings.unit)}
    units = [each for each, name in free.items() if name in given or (_UNIT.fullmatch(name) and not is_channel(name))]
    others = [number for number in free if number not in units]
    return ColumnRoles(time, device, point, value, [each for each in status if each is not None], site, units, others)


def _names_points(column: pl.Series, is_channel: Callable[[str], object]) -> bool:
    known = [bool(not cell.isdigit() and is_channel(cell)) for cell in sample(column)]
    return 2 * sum(known) > len(known) and 2 * column.count() > len(column)
