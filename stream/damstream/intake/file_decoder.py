"""One file's bytes to a site's readings."""

import re
from collections.abc import Iterator
from functools import cached_property
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.clock import FOREVER
from damstream.errors import InputError
from damstream.intake.cells import each_cell
from damstream.intake.channel_map import ChannelMap, RawReadings
from damstream.intake.column_roles import ColumnRoles, find_roles, split_unit, usual_names
from damstream.intake.exported import exported_tags, in_force_only, is_export
from damstream.intake.formats import Payloads, open_file
from damstream.intake.messages import Decoder
from damstream.intake.rejections import Reason, RejectedReading, RejectedRows, explain, reject
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold
from damstream.intake.tags import UNKNOWN, on_device
from damstream.intake.unpivot import Cells, read_cells, row_text
from damstream.types.listing import listing
from damstream.types.readings import Readings
from damstream.types.records import Rejection
from damstream.types.site import Site

_DIGIT = re.compile(r"\d")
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


class FileDecoder:
    """Decodes the files of one site. `limited` is for a watched folder: see `Decoder`.

    For `forwarding`, see `ChannelMap`.
    """

    def __init__(self, site: Site, *, limited: bool = False, forwarding: bool = False) -> None:
        self._site, self._limited, self._forwarding = site, limited, forwarding
        self._channel_map = ChannelMap([site], forwarding=forwarding)
        self._tags = self._channel_map.tags[site.id]
        self._usual = usual_names(site.files)

    def read(self, data: bytes, name: str, now: int, skipped_lines: int = 0, new_from: int = 0) -> list[SheetReadings]:
        """`skipped_lines` were cut out of a long file, and count in line numbers.

        The lines before number `new_from` have been read before. They give no rejections, and no readings if they are
        messages, which need no context.
        """
        found = open_file(data, name, self._site.files.encoding, self._recognises)
        if isinstance(found, Payloads):
            lines = np.array(found.lines, np.intp) + skipped_lines
            first = int(np.searchsorted(lines, new_from)) if found.by_line else 0
            return [self._messages(found.payloads[first:], lines[first:], name, now)]
        parts = []
        for sheet in in_force_only(found):
            try:
                roles = find_roles(sheet, self._site.files, self._tags.__getitem__)
            except InputError as error:
                if len(found) == 1:
                    raise
                parts.append(SheetReadings(sheet.place, [f"left out {error}"]))  # a cover, notes or a chart
            else:
                parts.append(
                    self._sheet(sheet._replace(first_line=sheet.first_line + skipped_lines), roles, now, new_from)
                )
        return parts or [SheetReadings(name, [f"{name} is empty"])]

    def _recognises(self, cell: str) -> bool:
        name = split_unit(cell)[0]
        return fold(name) in self._usual or self._tags[cell] != UNKNOWN or self._tags[name] != UNKNOWN

    def _sheet(self, sheet: Sheet, roles: ColumnRoles, now: int, new_from: int) -> SheetReadings:
        if roles.point is None:
            found = {number: self._tag(sheet.names[number], sheet.device) for number in roles.others}
            if roles.value is not None:  # a table of one instrument is named after it
                found[roles.value] = self._tag(sheet.names[roles.value], None) or self._tags[sheet.title]
            columns = [number for number, tag in found.items() if tag != UNKNOWN]
            unused = [number for number in found if found[number] == UNKNOWN]
        else:
            columns, unused = [roles.value or 0], roles.others
        left = [sheet.names[each] or f"column {each + 1}" for each in unused if sheet.columns[each].count()]
        notes = [f"{sheet.place}: columns that feed no point: {listing(left)}"] if left else []
        if not columns:
            return SheetReadings(sheet.place, notes or [f"{sheet.place} has no readings"])

        cells = read_cells(sheet, roles, columns, self._site.files)
        if roles.point is None:
            tags = np.array([found[number] for number in columns])
        else:
            if is_export(sheet):
                tags = np.array(exported_tags(self._site, self._channel_map, cells.names), np.intp)
            else:
                tags = np.array([self._tags[name] for name in cells.names], np.intp)
            unknown = [cells.names[each] for each in np.flatnonzero(np.bincount(cells.name)) if not tags[each]]
            notes += [f"{sheet.place}: names that feed no point: {listing(unknown)}"] * bool(unknown)
        if cells.unknown_statuses:
            advice = "list each under `measured`, `dry` or `not_read` in [files]"
            notes.append(
                f"{sheet.place}: statuses that are taken as measured: {listing(cells.unknown_statuses)}; {advice}"
            )
        if roles.site is not None:
            ours = each_cell(sheet.columns[roles.site], lambda cell: fold(cell) in ("", fold(self._site.id)), bool)
            cells.values.reason[~ours[cells.row]] = Reason.UNKNOWN_SITE
        raw = RawReadings(tags[cells.name], cells.stamp, *cells.values, np.zeros(len(cells.row), np.intp))
        mapped = self._channel_map.read(raw, now, guess_repeated_hour=True)
        if mapped.guessed:
            notes.append(f"{sheet.place}: {mapped.guessed} readings in an hour that came twice are put in the first")
        wrong = mapped.rejected.take(cells.row[mapped.rejected.row] + sheet.first_line >= new_from)
        wrong, unlisted = wrong.shortened(self._site.id, sheet.place) if self._limited else (wrong, [])
        rejected = (*self._rejections(sheet, roles, columns, cells, wrong), *unlisted)
        line = cells.row[mapped.row] + sheet.first_line
        understood, end_line = bool(tags.any() or not cells.row.size), sheet.first_line + len(sheet.columns[0])
        return SheetReadings(sheet.place, notes, understood, mapped.readings, line, rejected, cells.empty, end_line)

    def _tag(self, header: str, device: str | None) -> int:
        """A header may end in a unit, which must then be the channel's: "PZ1 (Hz)" is not "PZ1 (m)"."""
        if tag := self._tags[on_device(device, header)] or self._tags[header]:
            return tag
        name, unit = split_unit(header)
        return self._tags[name] if self._units.get(fold(name), "") in ("", fold(unit)) else UNKNOWN

    @cached_property
    def _units(self) -> dict[str, str]:
        """By each id, present or earlier, of the channels whose raw values are in their own unit."""
        plain = [each for each in self._site.channels if not any(feed.calibration for feed in each.feeds)]
        return {fold(name): fold(channel.unit) for channel in plain for name in (channel.id, *channel.was)}

    def _rejections(
        self, sheet: Sheet, roles: ColumnRoles, columns: list[int], cells: Cells, rejected: RejectedRows
    ) -> Iterator[Rejection]:
        column_of = cells.name[rejected.row] * (roles.point is None)
        for column in np.unique(column_of).tolist():
            found = rejected.take(column_of == column)
            rows = cells.row[found.row].tolist()
            written = row_text(sheet, rows, [roles.time, columns[column]])
            for (cell, code, _, channel, instant, number), row, time, value in zip(
                found.each(), rows, *written, strict=True
            ):
                name, source = cells.names[cells.name[cell]], f"{sheet.place}:{sheet.first_line + row}"
                why = explain(Reason(code), name, time, value)
                # A row with no digit for a time is more likely a total or a limit than a reading.
                reading = RejectedReading.of(self._site, channel, instant, number if _DIGIT.search(time) else nan)
                yield reject(self._site.id, Reason(code), source, f"{time},{name},{value}", why, reading)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder({self._site.id: self._site}, limited=self._limited, forwarding=self._forwarding)

    def _messages(self, payloads: list[bytes], lines: NDArray[np.intp], name: str, now: int) -> SheetReadings:
        # When a line of a file was first received is not known, so SenML needs a time of its own here.
        decoded = self._decoder.decode(
            payloads, now, lambda index: f"{name}:{lines[index]}", received=lambda _: None, together=True
        )
        readings = Readings.join([batch.readings for batch in decoded.batches])
        rows = np.concatenate([np.zeros(0, np.intp), *(batch.message for batch in decoded.batches)])
        return SheetReadings(name, [], True, readings, lines[rows], tuple(decoded.rejected))
