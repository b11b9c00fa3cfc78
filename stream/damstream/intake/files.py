"""Files to readings."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from damstream import clock
from damstream.calibration.doubts import running_totals
from damstream.errors import InputError
from damstream.intake.charset import contents
from damstream.intake.file_decoder import FileDecoder
from damstream.intake.logger_tables import LoggerTables
from damstream.intake.rejections import Reason, RejectedReading, RejectedRows, reject
from damstream.intake.table_decoder import SheetReadings
from damstream.types.readings import Readings, Status
from damstream.types.records import Rejection
from damstream.types.site import Site


class FileReadings(NamedTuple):
    readings: Readings  # calibrated, in time order, one for each channel and time
    rejected: list[Rejection]
    notes: list[str]  # what a person should know, such as the columns that were left out
    counts: Counter[str]  # cells: accepted, duplicate, empty, rejected


def read_files(
    site: Site, paths: Iterable[str | Path], *, now: int | None = None, forwarding: bool = False
) -> FileReadings:
    """Read files of any format, in any order. Times well after `now`, by default the present, are rejected.

    For `forwarding`, see `ChannelMap`.
    """
    return read_contents(
        site, ((str(path), contents(path)) for path in sorted(map(Path, paths))), now=now, forwarding=forwarding
    )


def read_contents(
    site: Site, files: Iterable[tuple[str, bytes]], *, now: int | None = None, forwarding: bool = False
) -> FileReadings:
    """As `read_files`, given each file's name and bytes."""
    decoder, now = FileDecoder(site, forwarding=forwarding), clock.wall() if now is None else now
    parts = [part for name, data in files for part in decoder.read(data, name, now)]
    if parts and not any(part.understood for part in parts):
        notes = "; ".join(note for part in parts[:3] for note in part.notes)
        raise InputError(f"found no readings of the site {site.id!r}: {notes}")
    found = combine(site, LoggerTables(site).without_summaries(parts))
    return found._replace(notes=[*found.notes, *running_totals(site, found.readings)])


def combine(site: Site, parts: list[SheetReadings], new_from: int | None = None) -> FileReadings:
    """Of several values for one channel and time, keep the last row of the part that starts last.

    `new_from` is for a watched file: only conflicts with a line from that number on are listed, and not too many.
    """
    parts = sorted(parts, key=_precedence)
    readings = Readings.join([part.readings for part in parts])
    order = _order(readings, len(site.channels))
    readings = readings.take(order)
    rejected = [rejection for part in parts for rejection in part.rejected]
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    counts = Counter(accepted=0, duplicate=0, empty=sum(part.empty for part in parts), rejected=0)

    repeated = (readings.time[1:] == readings.time[:-1]) & (readings.channel[1:] == readings.channel[:-1])
    # Only the service knows whether a raw value that is left to it counts, so it and the other value are both sent.
    left = (readings.status == Status.NOT_READ) & ~np.isnan(readings.raw)
    repeated &= ~(left[1:] | left[:-1]) | (readings.raw[1:] == readings.raw[:-1])
    if repeated.any():
        kept = np.flatnonzero(np.append(~repeated, True))
        dropped = np.flatnonzero(repeated)
        used = kept[np.searchsorted(kept, dropped)]
        same = readings.status[dropped] == readings.status[used]
        same &= np.isclose(readings.value[dropped], readings.value[used], 0, 0, equal_nan=True)
        counts["duplicate"] = int(same.sum())
        conflicts = list(_conflicts(site, parts, readings, order, dropped[~same], used[~same], new_from))
        rejected += conflicts
        if conflicts:
            notes.append(
                f"{(~same).sum()} readings have another value for the same time, such as {rejected[-1].message}"
            )
        readings = readings.take(kept)
    counts["accepted"], counts["rejected"] = readings.size, len(rejected)
    return FileReadings(readings, rejected, notes, counts)


def _precedence(part: SheetReadings) -> tuple[int, int]:
    """The part that starts later wins a conflict, since it is likely a newer export or a file of corrections."""
    time = part.readings.time
    return (int(time.min()), int(time.max())) if time.size else (0, 0)


def _order(readings: Readings, channels: int) -> np.ndarray:
    """By time and channel; among equals "not read" first, so that it never displaces a reading, then as given."""
    order = np.argsort(readings.time, kind="stable")
    time = readings.time[order]
    moment = np.cumsum(np.append(False, time[1:] != time[:-1]))[: len(time)]
    # One nearly sorted key is several times faster than a lexsort of three.
    is_read = (readings.status != Status.NOT_READ) | ~np.isnan(readings.raw)
    key = (moment * channels + readings.channel[order]) * 2 + is_read[order]
    return order[np.argsort(key, kind="stable")]


def _conflicts(
    site: Site,
    parts: list[SheetReadings],
    readings: Readings,
    order: np.ndarray,
    dropped: np.ndarray,
    used: np.ndarray,
    new_from: int | None,
) -> Iterator[Rejection]:
    part = np.repeat(np.arange(len(parts)), [each.readings.size for each in parts])[order]
    line = np.concatenate([each.line for each in parts])[order]

    def where(row: int) -> str:
        return f"{parts[part[row]].place}:{line[row]}"

    def shown(row: int) -> str:
        return Status(readings.status[row]).name.lower() if readings.status[row] else str(readings.value[row])

    unlisted: list[Rejection] = []
    if new_from is not None:
        reason, first_site = np.full(len(dropped), Reason.CONFLICT, np.uint8), np.zeros(len(dropped), np.int32)
        rows = RejectedRows(np.arange(len(dropped)), reason, first_site, *readings.take(dropped)[:3])
        rows, unlisted = rows.take(np.maximum(line[dropped], line[used]) >= new_from).shortened(site.id, parts[0].place)
        dropped, used = dropped[rows.row], used[rows.row]
    for unused, chosen in zip(dropped.tolist(), used.tolist(), strict=True):
        channel, time, value = (column[unused].item() for column in readings[:3])
        reading = RejectedReading.of(site, channel, time, value)
        name, time = reading.point, reading.time
        why = f"{name}: two values for {time}; {shown(chosen)} ({where(chosen)}) is used and {shown(unused)} is not"
        yield reject(site.id, Reason.CONFLICT, where(unused), f"{time},{name},{shown(unused)}", why, reading)
    yield from unlisted
