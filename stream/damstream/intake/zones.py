"""The time zone that a table states: in a column, in the header of its times, or in a title."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from damstream.clock import HOUR, MINUTE
from damstream.errors import InputError
from damstream.intake.cells import asides, distinct
from damstream.intake.header import TIME_WORD
from damstream.intake.sheets import Sheet
from damstream.intake.time_columns import TimeColumns
from damstream.intake.timestamps import UNREADABLE, Times
from damstream.types.site import SETTING

Zone = int | str  # an offset from UTC, or a name in the tz database

# Hours from UTC. None for those that several zones share: they are known only if the site's own zone uses them.
_ABBREVIATIONS = {
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
    **{"CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2, "BRT": -3, "WIB": 7},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "JST": 9, "KST": 9},
    **dict.fromkeys(["CST", "IST", "BST", "AST", "ADT", "NST", "NDT", "LST"]),
}
_OFFSET = r"(?P<sign>[+\-−])? ?(?P<hours>1[0-4]|0?\d)(?::?(?P<minutes>[0-5]\d)(?::00)?|(?P<part>\.\d+))?(?![\d:])"
_ZONE = re.compile(
    rf"""(?P<name>\b(?:Africa|America|Asia|Atlantic|Australia|Canada|Etc|Europe|Indian|Pacific|US)/[\w/+-]+)
    |(?P<utc>UTC|GMT|(?<![a-z])(?i:utc|gmt)(?![a-z])|(?<=[(\[])Z(?=[)\]])|\b(?i:zulu)\b)
     (?:(?:[ _](?i:offset)[^\d+\-−]{{0,12}}|\ ?(?=[+\-−]))(?P<by>\S?\ ?\d[\d:.]*))?
    |(?<![A-Za-z])(?P<short>{"|".join(_ABBREVIATIONS)})(?![A-Za-z])""",
    re.X,
)
# A time with its own zone, as in "Exported 2024-05-13 10:00 UTC", says nothing of the table's.
_WHEN_WRITTEN = re.compile(r"(?<![+\-−\d:])\d\d?:\d\d[\d:.]*( ?[AP]M)?( ?[+-][\d:]+)? ?\(?[A-Z]{1,4}\b([+-][\d:]+)?")
_REGION = r"\b(eastern|central|mountain|pacific|atlantic|alaska)\b"
_SPEAKS_OF_ZONE = re.compile(
    rf"time.?(zone|offset)|(standard|daylight|summer|winter|{_REGION}) time\b(?! series)"
    r"|zeitzone|fuseau|fuso hor|\btz\b",
    re.I,
)
_OTHER_ABBREVIATION = re.compile(r"[(\[]([A-Z]{1,3}T)[)\]]")
_WINDOWS_ZONE = re.compile(r"\((UTC|GMT)[^)]+\) *[A-Z]")  # it gives the standard offset, and may have summer time
_zone_names = cache(available_timezones)


class UnclearZone(InputError):
    """A table speaks of a zone, but it is not known which."""


def apply_stated_zone(
    stamps: Times, sheet: Sheet, columns: TimeColumns, setting: str | None, home: str
) -> tuple[Times, str | None]:
    """The stamps with any stated offset applied, and the zone of those that are still local if it is not `home`."""
    local = (stamps & 1 == 1) & (stamps > UNREADABLE)
    if not local.any():
        return stamps, None
    reader = _ZoneReader(sheet.place, setting, home)
    cells, which = distinct(sheet.columns[columns["zone"]]) if "zone" in columns else ([""], np.zeros(len(stamps), int))
    zones: dict[int, Zone] = {}
    for number in np.flatnonzero(np.bincount(which[local])).tolist():
        cell = cells[number].strip()
        zones[number] = reader.of_cell(cell) if cell else reader.of_table(sheet, columns, asides(sheet, stamps))
    if len(names := {zone for zone in zones.values() if isinstance(zone, str)}) > 1:
        raise InputError(f"{sheet.place}: its times are in {' and '.join(sorted(names))}; give each zone a file")
    shifts = np.zeros(len(cells), np.int64)
    for number, zone in zones.items():
        shifts[number] = 0 if isinstance(zone, str) else 2 * zone + 1
    return (stamps - local * shifts[which] if shifts.any() else stamps), next(iter(names - {home}), None)


class _ZoneReader:
    def __init__(self, place: str, setting: str | None, home: str) -> None:
        self._place, self._setting, self._zone = place, setting, setting or home
        seasons = [datetime(2025, month, 1, tzinfo=ZoneInfo(self._zone)) for month in (1, 7)]
        self._own = {each.tzname(): (each.utcoffset() or timedelta()) // timedelta(microseconds=1) for each in seasons}

    def of_cell(self, cell: str) -> Zone:
        offset = 0 if cell == "Z" else _offset(cell)
        return self._one(cell, self._zones(cell) or self._zones(cell.upper()) if offset is None else [offset])

    def of_table(self, sheet: Sheet, columns: TimeColumns, asides: list[str]) -> Zone:
        rows = [sheet.names, *sheet.under, sheet.over if sheet.groups else []]
        for text in (row[each] for row in rows if row for part, each in columns.items() if part != "zone"):
            zones = self._zones(text) or self._zones(re.sub(r"\best\.", "", text).upper())
            zones = zones or list(map(_offset, re.findall(r"[+\-−]\d\d:?\d\d\b", text)))
            if not zones and (other := _OTHER_ABBREVIATION.search(text)):
                zones = [self._abbreviation(other[1])]
            if zones or _SPEAKS_OF_ZONE.search(text) or re.search(_REGION, text, re.I):
                return self._one(text, zones or [self._in_words(text)])
        if self._setting:
            return self._setting
        titles = (" ".join(filter(None, row)) for row in sheet.titles)
        if stated := {title: zones for title in titles if (zones := self._in_line(title))}:
            return self._one("; ".join(stated), [zone for each in stated.values() for zone in each])
        # A name, a footer or a cover may speak of only some of the readings, so it is taken only if it changes nothing.
        own = set(self._own.values())
        for line in [sheet.title, *asides]:
            if any(zone != self._zone and {zone} != own for zone in self._in_line(line)):
                return self._one(line, [])
        return self._zone

    def _in_line(self, line: str) -> list[Zone | None]:
        """The zones that a line of prose gives for the readings."""
        text = _WHEN_WRITTEN.sub("", line[:1000])
        speaks = _SPEAKS_OF_ZONE.search(text) and "local time" not in text.lower()
        is_of_times = speaks or TIME_WORD.search(text.lower()) or re.search(r"UTC|GMT|[Zz]one|\([A-Z]+T\)", text)
        zones = self._zones(text) if is_of_times else []
        if _WINDOWS_ZONE.search(text):
            return [self._zone if zones == [min(self._own.values())] else None]
        if zones or not speaks:
            return zones
        return [self._in_words(text) or _offset(re.split("[:=] | (?=[+-])", text)[-1].strip())]

    def _in_words(self, text: str) -> str | None:
        """The site's zone, if that is the "Eastern" or the like of the text."""
        region = None if re.search("(?i)standard|daylight", text) else re.search(_REGION, text, re.I)
        return self._zone if region and f"{region[1][0].upper()}ST" in self._own else None

    def _one(self, text: str, zones: Iterable[Zone | None]) -> Zone:
        found = set(zones)
        if len(found) == 1 and (zone := found.pop()) is not None:
            return zone
        if self._setting:
            return self._setting
        raise UnclearZone(
            f"{self._place}: {text[:100]!r} does not settle the zone of its times; "
            f'set timezone = "..." {SETTING}, such as "America/Chicago", or "Etc/GMT+6" for UTC-6 all year'
        )

    def _zones(self, text: str) -> list[Zone | None]:
        def zone(match: re.Match[str]) -> Zone | None:
            if match["name"]:
                return match["name"] if match["name"] in _zone_names() else None
            return _offset((match["by"] or "0").rstrip(".")) if match["utc"] else self._abbreviation(match["short"])

        return list(map(zone, _ZONE.finditer(text)))

    def _abbreviation(self, name: str) -> int | None:
        own, hours = self._own | {"LST": min(self._own.values())}, _ABBREVIATIONS.get(name)
        return own.get(name, None if hours is None else round(hours * HOUR))


def _offset(text: str) -> int | None:
    if not (match := re.fullmatch(_OFFSET, text)):
        return None
    size = round(float(match["hours"] + (match["part"] or "")) * HOUR) + int(match["minutes"] or 0) * MINUTE
    return size if match["sign"] in (None, "+") else -size
