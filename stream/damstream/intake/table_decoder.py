"""One plain table to a site's readings."""

import re
from collections.abc import Callable, Iterator
from math import nan
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from damstream.calibration.units import SAME, Conversion, stated_conversion
from damstream.clock import FOREVER
from damstream.errors import InputError
from damstream.intake.cells import asides, each_cell, row_text
from damstream.intake.channel_map import ChannelMap, RawReadings
from damstream.intake.column_feeds import ColumnFeeds
from damstream.intake.column_roles import ColumnRoles
from damstream.intake.exported import exported_tags, is_export
from damstream.intake.rejections import Reason, RejectedReading, RejectedRows, explain, reject
from damstream.intake.remarks import columns_about
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.stated_units import StatedUnits
from damstream.intake.tags import UNKNOWN
from damstream.intake.timestamps import UNREADABLE
from damstream.intake.unaccounted import check_units_aside, check_unused_columns
from damstream.intake.unpivot import Cells, Label, find_labels, read_cells
from damstream.intake.zones import apply_stated_zone
from damstream.types.listing import listing
from damstream.types.readings import Readings
from damstream.types.records import Rejection
from damstream.types.site import Layout, Site

_DIGIT = re.compile(r"\d")
_Units = list[tuple[str, Conversion | None]]  # of each label: the stated unit, and None if it cannot be converted
_NOTHING = Readings.of([], [], [])


class SheetReadings(NamedTuple):
    """What one file, or one sheet of a workbook, gave."""

    place: str
    notes: list[str]
    understood: bool = False  # it is empty, or names at least one of the site's channels
    readings: Readings = _NOTHING
    line: NDArray[np.intp] = np.zeros(0, np.intp)  # of each reading
    rejected: tuple[Rejection, ...] = ()
    empty: int = 0
    end_line: int = FOREVER  # after a table's last row. A row counts as one line, whatever it takes in the file
    table: tuple[str, str] = ("", "")  # a TOA5 table's station and name


class TableDecoder:
    def __init__(self, site: Site, *, limited: bool, forwarding: bool) -> None:
        self._site, self._limited = site, limited
        self._channel_map = ChannelMap([site], forwarding=forwarding)
        self.feeds = ColumnFeeds(site, self._channel_map)

    def read(self, sheet: Sheet, roles: ColumnRoles, layout: Layout, now: int, new_from: int) -> SheetReadings:
        labels, places = find_labels(sheet, roles)
        if is_export(sheet):
            tags = np.array(exported_tags(self._site, self._channel_map, [each.name for each in labels]), np.intp)
        else:
            tags = self.feeds.tags(sheet, roles, labels, layout)
        units = self._conversions(sheet, labels, tags, layout)
        if roles.point is None:
            _one_column_each(sheet, labels, tags, [how != SAME for _, how in units])
            fed = {label.column for label, tag in zip(labels, tags, strict=True) if tag}
            places = {number: place for number, place in places.items() if number in fed}
        used = {*places, *(number for number, _, _ in columns_about(sheet, list(places), layout))}
        unused = [each for each in sorted({*roles.others, *(label.column for label in labels)}) if each not in used]
        groups = sheet.groups or [""] * len(sheet.names)
        left = [Label(each, groups[each], sheet.names[each]).text for each in unused if sheet.columns[each].count()]
        notes = [f"{sheet.place}: columns that feed no point: {listing(left)}"] if left else []
        if not places:
            return SheetReadings(sheet.place, notes or [f"{sheet.place} has no readings"])

        cells = read_cells(sheet, roles, places, layout, self.feeds.is_instrument)
        present = np.flatnonzero(np.bincount(cells.label)).tolist()
        if unknown := dict.fromkeys(labels[each].text for each in present if not tags[each]):
            notes.append(f"{sheet.place}: names that feed no point: {listing(unknown)}")
        if cells.unknown_statuses:
            advice = "list each under `measured`, `dry`, `not_read` or `bad` in [files]"
            notes.append(
                f"{sheet.place}: statuses that are taken as measured: {listing(cells.unknown_statuses)}; {advice}"
            )
        if roles.site is not None:
            ours = each_cell(sheet.columns[roles.site], lambda cell: fold(cell) in ("", fold(self._site.id)), bool)
            cells.values.reason[~ours[cells.row]] = Reason.UNKNOWN_SITE
        converted = _convert(cells, labels, units, lambda note: notes.append(f"{sheet.place}: {note}"))
        stamp, zone = apply_stated_zone(cells.stamp, sheet, roles.time, layout.timezone, self._site.timezone)
        raw = RawReadings(tags[cells.label], stamp[cells.row], *cells.values, np.zeros(len(cells.row), np.intp))
        if unused:
            fed_cells = pl.DataFrame({"row": cells.row, "tag": raw.tag, "stamp": raw.stamp, "value": raw.value})
            check_unused_columns(
                sheet, roles, unused, fed_cells.filter((raw.stamp > UNREADABLE) & (raw.tag != UNKNOWN))
            )
        bare = {
            each.name: self.feeds.unit(tag) for each, tag, unit in zip(labels, tags, units, strict=True) if not unit[0]
        }
        check_units_aside(sheet.place, asides(sheet, stamp), {name: unit for name, unit in bare.items() if unit})
        mapped = self._channel_map.read(raw, now, guess_repeated_hour=True, timezone=zone, converted=converted)
        if cells.notes is not None:
            mapped = mapped._replace(readings=mapped.readings._replace(note=cells.notes[mapped.row]))
        if mapped.guessed:
            notes.append(f"{sheet.place}: {mapped.guessed} readings in an hour that came twice are put in the first")
        line = cells.row // sheet.rows_a_line + sheet.first_line
        wrong = mapped.rejected.take(line[mapped.rejected.row] >= new_from)
        if roles.point is None:  # as a column that feeds no point is only named, so is another station
            wrong = wrong.take(wrong.reason != Reason.UNKNOWN_POINT)
        wrong, unlisted = wrong.shortened(self._site.id, sheet.place) if self._limited else (wrong, [])
        rejected = (*self._rejections(sheet, roles, labels, [unit for unit, _ in units], cells, wrong), *unlisted)
        part = SheetReadings(sheet.place, notes, bool(tags.any() or not cells.row.size), mapped.readings)
        return part._replace(
            line=line[mapped.row],
            rejected=rejected,
            empty=cells.empty,
            end_line=sheet.first_line + len(stamp) // sheet.rows_a_line,
            table=(sheet.device, sheet.tab) if sheet.device else ("", ""),
        )

    def _conversions(self, sheet: Sheet, labels: list[Label], tags: NDArray, layout: Layout) -> _Units:
        """Also takes the tag from a column whose unit shows that it is something else."""
        found, wanted = [], list(map(self.feeds.unit, tags.tolist()))
        stated = StatedUnits(sheet, layout, set(wanted) - {""})
        for number, (label, unit) in enumerate(zip(labels, wanted, strict=True)):
            given, is_sure = stated.of(label) if unit else ("", False)
            how = stated_conversion(given, unit)
            if how is None and given == split_unit(label.name)[1] and not self.feeds.is_whole_name(label.name):
                tags[number] = UNKNOWN  # "PZ1 (Hz)" is not "PZ1 (m)"
            found.append((given, how if is_sure else how or SAME))
        return found

    def _rejections(
        self,
        sheet: Sheet,
        roles: ColumnRoles,
        labels: list[Label],
        units: list[str],
        cells: Cells,
        rejected: RejectedRows,
    ) -> Iterator[Rejection]:
        column_of = np.array([label.column for label in labels], np.intp)[cells.label[rejected.row]]
        for column in np.unique(column_of).tolist():
            found = rejected.take(column_of == column)
            rows = cells.row[found.row].tolist()
            written = row_text([sheet.columns[each] for each in (column, *roles.time.values())], rows)
            for (cell, code, _, channel, instant, number), row, value, *parts in zip(
                found.each(), rows, *written, strict=True
            ):
                name, time = labels[cells.label[cell]].text, " ".join(parts)
                value += f" {units[cells.label[cell]]}" * (code == Reason.WRONG_UNIT)
                source = f"{sheet.place}:{sheet.first_line + row // sheet.rows_a_line}"
                why = explain(Reason(code), name, time, value)
                # A row with no digit for a time is more likely a total or a limit than a reading.
                reading = RejectedReading.of(self._site, channel, instant, number if _DIGIT.search(parts[0]) else nan)
                yield reject(self._site.id, Reason(code), source, f"{time},{name},{value}", why, reading)


def _convert(cells: Cells, labels: list[Label], units: _Units, note: Callable[[str], None]) -> NDArray | None:
    """The values in their channels' units, or None if they are already. Rejects those that cannot be converted."""
    stated = dict.fromkeys(each for each in units if each[1] != SAME)
    converted = cells.values.number.copy()
    for given, how in stated:
        these = np.array([each == (given, how) for each in units])
        rows = these[cells.label]
        if how is None:
            cells.values.reason[rows & (cells.values.reason == 0) & ~np.isnan(converted)] = Reason.WRONG_UNIT
        elif rows.any():
            converted[rows] = how.apply(converted[rows])
            note(f"converted from {given}: {listing(dict.fromkeys(labels[n].text for n in np.flatnonzero(these)))}")
    return converted if stated else None


def _one_column_each(sheet: Sheet, labels: list[Label], tags: NDArray[np.intp], is_converted: list[bool]) -> None:
    """Of two columns for one channel, take the tag from that in another unit. Stop if that does not settle it."""
    first: dict[int, int] = {}
    for number in sorted(np.flatnonzero(tags).tolist(), key=is_converted.__getitem__):
        chosen = first.setdefault(tags[number], number)
        one, other = labels[chosen], labels[number]
        if one.column != other.column and is_converted[chosen] != is_converted[number]:
            tags[number] = UNKNOWN
        elif one.column != other.column and not sheet.columns[one.column].equals(sheet.columns[other.column]):
            raise InputError(
                f"{sheet.place}: columns {one.column + 1} and {other.column + 1}, {one.text!r} and {other.text!r}, "
                "feed the same point; give each a name of its own"
            )
