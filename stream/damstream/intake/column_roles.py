"""Which of a sheet's columns hold the time, the point, the value and the status."""

import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from damstream.errors import InputError
from damstream.intake.cells import as_strings
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold
from damstream.intake.timestamps import is_date
from damstream.types.listing import listing
from damstream.types.site import FileSettings

# Usual names, the surest first. The site file's come before them.
_TIME = ("timestamp", "datetime", "date time", "date/time", "time", "date", "data", "datum", "fecha", "ts", "day")
_POINT = ("point", "point id", "channel", "sensor", "sensor id", "instrument", "instrument id", "tag")
_VALUE = ("value", "reading")
_CLOCK = re.compile(r"(1899-12-3[01] |1900-01-0[01] )?\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?(z|[+-][\d:]+)?", re.I)
_CLOCK_NAMES = {"time", "hour", "hora", "heure", "zeit", "uhrzeit", "ora", "time of day"}
_UNIT = re.compile(r"(.*\S)\s*[(\[]([^()\[\]]*[^\d,()\[\]][^()\[\]]*)[)\]]")


class ColumnRoles(NamedTuple):
    time: int
    clock: int | None  # the time of day, where it has a column of its own
    point: int | None  # None in a wide table
    value: int | None
    status: list[int]
    site: int | None
    others: list[int]


def usual_names(settings: FileSettings) -> set[str]:
    return {*map(fold, settings.time + settings.point + settings.value + settings.status), *_TIME, *_POINT, *_VALUE}


def split_unit(name: str) -> tuple[str, str]:
    """
    >>> split_unit("PZ1 (m)"), split_unit("VW(1)")
    (('PZ1', 'm'), ('VW(1)', ''))
    """
    match = _UNIT.fullmatch(" ".join(name.split())) if len(name) < 300 else None
    return (match[1], match[2].strip()) if match else (name, "")


def find_roles(
    sheet: Sheet, settings: FileSettings, is_channel: Callable[[str], object] = ().__contains__
) -> ColumnRoles:
    if not any(sheet.names):
        raise InputError(f"{sheet.place}: there is no header; add a first row such as time,point,value")
    free = {number: fold(name) for number, name in enumerate(sheet.names)}

    def claim(*names: str) -> int | None:
        for name in map(fold, names):
            for number, header in free.items():
                if name in (header, split_unit(header)[0]):
                    del free[number]
                    return number
        return None

    named = [
        number for number, name in free.items() if split_unit(name)[0] in _CLOCK_NAMES | {*map(fold, settings.time)}
    ]
    clock = next((number for number in named if _mostly(sheet.columns[number], _CLOCK.fullmatch)), None)
    if clock is not None:
        del free[clock]
    time = claim(*settings.time, *_TIME)
    if time is None:
        time = next((number for number in free if _mostly(sheet.columns[number], is_date)), None)
        if time is None:
            raise InputError(
                f"{sheet.place}: no column of times among {listing(map(repr, sheet.names))}; "
                'call it "time", or name it with time = "..." under [files] in the site file'
            )
        del free[time]
    value = claim(*settings.value, *_VALUE)
    point = claim(*(name for name in settings.point + _POINT if value is not None or not is_channel(name)))
    if point is not None and value is None:
        raise InputError(
            f"{sheet.place}: {sheet.names[point]!r} names the points, but no column of values is among "
            f'{listing(map(repr, sheet.names))}; name it with value = "..." under [files] in the site file'
        )
    status = [] if value is None else [claim(name) for name in (*settings.status, "status")]
    site = None if point is None and is_channel("site") else claim("site")
    return ColumnRoles(time, clock, point, value, [each for each in status if each is not None], site, list(free))


def sample(column: pl.Series, size: int = 20) -> list[str]:
    """The first cells that are not empty."""
    return [cell for cell in as_strings(column.drop_nulls().head(size)).str.strip_chars() if cell]


def _mostly(column: pl.Series, test: Callable[[str], object]) -> bool:
    passed = [bool(test(cell)) for cell in sample(column)]
    return any(passed) and 2 * sum(passed) >= len(passed) - 2  # two may be rows of units
