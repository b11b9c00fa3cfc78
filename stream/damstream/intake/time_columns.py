"""A table's times, whether they are in one column or in several: a date and a time of day, or year, month and day."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from damstream.clock import DAY, HOUR, MINUTE, SECOND
from damstream.errors import InputError
from damstream.intake.cells import as_strings, distinct, each_cell, mostly, sample
from damstream.intake.header import TIME_WORD
from damstream.intake.sheets import NoTable, Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.timestamps import ABSENT, UNREADABLE, Times, date_order, either_way, is_date, stamp
from damstream.types.listing import listing
from damstream.types.site import SETTING, FileSettings

TimeColumns = dict[str, int]  # by part: "date" or those of `_PARTS`, then "clock", "half" and "zone"

# Usual names, the surest first. The site file's come before them.
DATE_NAMES = ("timestamp", "datetime", "date time", "date/time", "time", "date", "data", "datum", "fecha", "ts", "day")
_PARTS = {
    "year": r"#?(year|yyyy|yy|yr)|ano|anno|annee|jahr|年",
    "month": r"month|mm|mon?|mese?|mois|monat|月",
    "day": r"day|dd|dy|dia|giorno|jour|tag|日|day of year|doy|julian day",
    "clock": r"time|time of day|tm|(uhr)?zeit|hh:?mm(ss)?|hour.?minute|时间"
    r"|(?P<hour>hour( ending| beginning)?|hh|hr|h?ora|heure|stunde|uur|时)",
    "minute": r"min(ute|uto)?|m[imn]|分",
    "second": r"sec(ond)?|ss|秒",
}
_QUALIFIER = r"(of )?(read(ing)?|obs(ervation)?|sample|measure(d|ment)|log|local)"  # as in "Reading time"
_ZONE = r"tz( .*)?|.*time ?zone.*|.*(utc|gmt) offset|zeitzone|fuseau.*|fuso.*"
_ZONE_CELL = r"(UTC|GMT)([+-][\d:]+)?|[+-]\d\d:[03]0|([ECMP]|AK|A[ECW]|NZ)[SD]T|[CE]ES?T|MES?Z|(America|Europe)/\w+"
_OTHER_DATE = re.compile(r"instal|commission|calibrat|construct")  # in a list of instruments
_NO_MEASUREMENT = re.compile(r"[^.,]*([.,](0+|50?|75))?")  # TZ is also a name for a displacement
CLOCK = re.compile(
    r"((1899-12-3.|190[04]-01-0[12]) )?\d\d?([:h]\d\d(:\d\d([.,]\d+)?)?\s*([ap]\.?m\.?)?|\s*[ap]m)"
    r"(z|[+-][\d:]+| ?utc)?",
    re.I,
)
_SMALL = re.compile(r"\d{1,6}([.,]\d+)?")
_WHOLE = re.compile(r"\d+(\.0+)?")
_SERIAL_DAYS = (18_264, 73_051)  # 1950 to 2100 as a spreadsheet counts; as epoch seconds, all within one day of 1970


def holds_dates(column: pl.Series) -> bool:
    return mostly(column, lambda cell: is_date(cell) and not CLOCK.fullmatch(cell))


def find_time_columns(sheet: Sheet, free: dict[int, str], settings: FileSettings) -> TimeColumns:
    """`free` has the folded name, without its brackets, of each column that may be one."""
    found: TimeColumns = {}

    def holding(test: Callable[[str], object], name: str = ".*") -> list[int]:
        named = (each for each in free if each not in found.values() and re.fullmatch(name, free[each]))
        return [each for each in named if mostly(sheet.columns[each], test)]

    def take(part: str, columns: list[int]) -> None:
        if columns:
            found.setdefault(part, columns[0])

    given = [
        each for name in map(fold, settings.time) for each in free if name in (free[each], fold(sheet.names[each]))
    ]
    named = given + [each for name in (*DATE_NAMES, "yyyymmdd") for each in free if name == free[each]]
    if len(given) > 2 and {*given} <= {*holding(_SMALL.fullmatch)}:
        return dict(zip(_PARTS, given, strict=False))
    # Beside a date, 08.30.00 under "Time" is a time of day.
    is_short = {
        each: free[each] == "time" and mostly(sheet.columns[each], lambda cell: len(cell) < 9) for each in named
    }
    take("date", sorted((each for each in named if mostly(sheet.columns[each], may_be_date)), key=is_short.__getitem__))
    if not found:
        dated = [each for each in free if holds_dates(sheet.columns[each]) and not _OTHER_DATE.search(free[each])]
        take("date", sorted(dated, key=lambda each: not TIME_WORD.match(free[each])))
    if not found and all(holding(_WHOLE.fullmatch, _PARTS[part]) for part in ("year", "day")):
        for part in ("year", "month", "day"):
            take(part, holding(bool, _PARTS[part]))
        is_of_year = (
            re.search("year|julian|doy", free[found["day"]]) or (_whole(sheet.columns[found["day"]]) > 31).any()
        )
        if "month" not in found and not is_of_year:
            named, found = [], {}
    if not found:
        take("date", [each for each in named if each not in holding(CLOCK.fullmatch)])
    if not found:
        raise NoTable(
            f"{sheet.place}: no column of times among {listing(map(repr, sheet.names))}; "
            f'call it "time", or name it with time = "..." {SETTING}'
        )

    clock = rf"({_QUALIFIER} )?({_PARTS['clock']})( ({_QUALIFIER}|utc|gmt|[a-z]{{1,3}}t).*)?"
    clocks = holding(CLOCK.fullmatch, r"(?!.*(max|min|peak|dura)).*")
    clocks = [each for each in clocks if 2 * sheet.columns[each].count() >= sheet.columns[min(found.values())].count()]
    take("clock", [each for each in given if each in holding(CLOCK.fullmatch)] + holding(CLOCK.fullmatch, clock))
    if gives_only_days(sheet, found):
        numbers = [each for each in given if each in holding(_SMALL.fullmatch)] + holding(
            lambda cell: not is_date(cell) or len(cell) < 9, clock
        )
        numbers = [each for each in numbers if split_unit(fold(sheet.names[each]))[1] not in ("s", "sec", "min")]
        in_parts = "year" in found or holding(_WHOLE.fullmatch, _PARTS["minute"])
        take("clock", [each for each in numbers if free[each] != "hr" or in_parts])  # HR is also humidity
        if len(clocks) > 1 and "clock" not in found:
            raise InputError(
                f"{sheet.place}: {listing(repr(sheet.names[each]) for each in clocks)} all hold times of day; "
                f'name the date and the right one with time = ["...", "..."] {SETTING}'
            )
        take("clock", clocks)
    first = sheet.names[found["clock"]] if "clock" in found else ""
    if first and (twin := [n for n in holding(bool) if re.fullmatch(re.escape(first) + r"[\W_]?\d*", sheet.names[n])]):
        raise InputError(
            f"{sheet.place}: column {twin[0] + 1}, {sheet.names[twin[0]]!r}, is a second time of day; "
            f"give each a column of dates before it, or rename it and list it under `ignore` {SETTING}"
        )
    for before, part in (("clock", "minute"), ("minute", "second")):
        if before in found and mostly(sheet.columns[found[before]], _WHOLE.fullmatch):
            take(part, [each for each in holding(_WHOLE.fullmatch, _PARTS[part]) if abs(each - found[before]) == 1])
    if "clock" in found:
        take("half", holding(lambda cell: cell.upper() in ("AM", "PM")))
    take("zone", holding(_NO_MEASUREMENT.fullmatch, "|".join([_ZONE, *map(re.escape, map(fold, settings.zone))])))
    take("zone", [each for each in holding(re.compile(_ZONE_CELL).fullmatch) if _is_zone(sheet, each, free[each])])
    return found


def _is_zone(sheet: Sheet, number: int, name: str) -> bool:
    """EST alone may also be "estimated", or the east bank."""
    cells = set(sample(sheet.columns[number]))
    return all(re.fullmatch(_ZONE_CELL, cell) for cell in cells) and (cells != {"EST"} or name in ("", "zone"))


def may_be_date(cell: str) -> bool:
    if _SMALL.fullmatch(cell):
        return _SERIAL_DAYS[0] <= float(cell.replace(",", ".")) <= _SERIAL_DAYS[1]
    return either_way(cell) > UNREADABLE and not CLOCK.fullmatch(cell)


def gives_only_days(sheet: Sheet, columns: TimeColumns) -> bool:
    dates = sample(sheet.columns[columns["date"]]) if "date" in columns else []
    return "clock" not in columns and all(map(_is_midnight, dates))


def _is_midnight(cell: str) -> bool:
    if _SMALL.fullmatch(cell):
        return float(cell.replace(",", ".")).is_integer()
    return (found := either_way(cell)) <= UNREADABLE or (found >> 1) % DAY == 0


def read_times(sheet: Sheet, columns: TimeColumns, settings: FileSettings) -> tuple[Times, str | None]:
    """Each row's stamp, and the order of the dates if they show one."""
    order = None
    if "date" not in columns:
        found = _from_parts({part: sheet.columns[each] for part, each in columns.items()})
    elif isinstance((column := sheet.columns[columns["date"]]).dtype, pl.Datetime | pl.Date):
        local = getattr(column.dtype, "time_zone", None) is None
        found = (column.dt.epoch("us") * 2 + local).fill_null(ABSENT).to_numpy()
    else:
        runs = as_strings(column).fill_null("").rle().struct
        found, order = _stamps(runs["value"].str.strip_chars(), sheet, settings.date_order)
        found = np.repeat(found, runs["len"].to_numpy().astype(np.intp))
    return (_with_clock(found, _times_of_day(sheet, columns, settings)) if "clock" in columns else found), order


def _whole(column: pl.Series) -> pl.Series:
    return as_strings(column).str.strip_chars().cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)


def _from_parts(parts: dict[str, pl.Series]) -> Times:
    year, day = _whole(parts["year"]), _whole(parts["day"]).cast(pl.String)
    year = year.zip_with(year > 99, (year + 31) % 100 + 1969).cast(pl.String)  # two digits are 1969 to 2068
    if "month" in parts:
        name = as_strings(parts["month"]).str.strip_chars().str.head(3)
        month = _whole(parts["month"]).cast(pl.String).fill_null(name)
        texts = year + " " + month + " " + day
        dates = texts.str.to_date("%Y %m %d", strict=False).fill_null(texts.str.to_date("%Y %b %d", strict=False))
    else:
        dates = (year + " " + day).str.to_date("%Y %j", strict=False)
    return (dates.dt.epoch("us") * 2 + 1).fill_null(UNREADABLE).to_numpy()


def _stamps(texts: pl.Series, sheet: Sheet, order: str | None) -> tuple[Times, str | None]:
    """A million times have few distinct dates and few distinct times of day, so the two are read apart."""
    serial = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if serial.count() and serial.is_between(*_SERIAL_DAYS).all():
        seconds = ((serial - sheet.serial_1970) * 86_400).round().cast(pl.Int64)
        texts = (seconds * SECOND).cast(pl.Datetime("us")).cast(pl.String).fill_null(texts)
    # Most dates take ten characters. A time of any other shape is read whole.
    apart = texts.str.contains(r"^[0-9./-]{10}[T ][0-9]{1,2}:")
    dates, date = distinct(texts.str.head(10).zip_with(apart, texts))
    order = date_order(dates, order, sheet.place)
    found, rows = np.array([stamp(each, order) for each in dates], np.int64)[date], apart.to_numpy()
    found[rows] = _with_clock(found[rows], each_cell(texts.filter(apart).str.slice(11), _time_of_day, np.int64))
    return found, order


def _time_of_day(cell: str) -> int:
    return stamp(f"1970-01-01 {cell}")


def _with_clock(date: Times, clock: Times) -> Times:
    """A date that has a time of day already must agree with `clock`."""
    own = (date >> 1) % DAY
    wrong = (clock <= UNREADABLE) | ((own != 0) & (own != clock >> 1))
    joined = 2 * ((date >> 1) - own + (clock >> 1)) + (date & clock & 1)
    return np.where(date <= UNREADABLE, date, np.where(wrong, UNREADABLE, joined))


def _times_of_day(sheet: Sheet, columns: TimeColumns, settings: FileSettings) -> Times:
    name, cells = sheet.names[columns["clock"]], as_strings(sheet.columns[columns["clock"]]).str.strip_chars()
    if mostly(cells, _SMALL.fullmatch):
        form = settings.clock or ("hours" if "minute" in columns else _clock_form(cells, name, sheet.place))
        for part in ("minute", "second"):
            cells += ":" + _whole(sheet.columns[columns[part]]).cast(pl.String).str.zfill(2) if part in columns else ""
        texts, which = distinct(cells)
        cells = pl.Series([_as_clock(text, form) for text in texts], dtype=pl.String).gather(which)
    # A workbook keeps 24:00 as the start of its second day. A program that puts every time in that day means 00:00.
    second_day = cells.str.contains(r"^(1900-01-01|1904-01-02) ").fill_null(False)
    if not sheet.separator and cells.filter(second_day).str.ends_with("00:00:00").all():
        cells = cells.clone().set(second_day, "24:00")
    cells = cells.str.replace(r"^\d{4}-\d\d-\d\d ", "").str.replace(r"(?i)^(\d\d?)\s*([ap]m)$", "$1:00 $2")
    if "half" in columns:
        cells += " " + as_strings(sheet.columns[columns["half"]]).fill_null("")
    return each_cell(cells, _time_of_day, np.int64)


def _clock_form(cells: pl.Series, name: str, where: str) -> str:
    numbers = {cell: float(cell.replace(",", ".")) for cell in distinct(cells)[0] if _SMALL.fullmatch(cell)}
    most, whole = max(numbers, key=numbers.__getitem__), all(map(float.is_integer, numbers.values()))
    digits = max(len(re.split("[.,]", cell)[0]) for cell in numbers)
    is_hour = (match := re.search(_PARTS["clock"], fold(name))) and match["hour"]
    if whole and (digits > 2 or "mm" in fold(name)):
        return "hhmmss" if digits > 4 or "mmss" in fold(name) else "hhmm"
    if whole and (is_hour or not numbers[most]):
        return "hours"
    if not whole and not is_hour and numbers[most] <= 1:
        return "days"
    raise InputError(
        f"{where}: the time of day {most!r} in {name!r} is ambiguous; "
        f'set clock = "hours", "hhmm", "hh.mm" or "days" {SETTING}'
    )


def _as_clock(cell: str, form: str) -> str:
    if not _SMALL.fullmatch(cell):
        return cell
    number = float(cell.replace(",", "."))
    if form in ("hours", "days"):
        time = round(number * (HOUR if form == "hours" else DAY) / SECOND) * SECOND
        return f"{time // HOUR}:{time % HOUR // MINUTE:02}:{time % MINUTE // SECOND:02}"
    digits = f"{round(number * {'hhmmss': 1, 'hhmm': 100, 'hh.mm': 10_000}[form]):06}"
    return f"{digits[:-4]}:{digits[-4:-2]}:{digits[-2:]}"
