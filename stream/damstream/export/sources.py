"""Where an export's rows come from. `client.readings` has the source for a running service."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from damstream.archive import SiteArchive, open_archive
from damstream.archive.frames import pages
from damstream.archive.sqlite import FILE
from damstream.calibration.formula import uncorrected
from damstream.clock import NEVER
from damstream.errors import InputError, NoArchive
from damstream.export.selection import Contents, Selection
from damstream.export.table import PAGE_ROWS, Places, exported, frames_of
from damstream.types.flags import UNCORRECTED
from damstream.types.readings import Readings
from damstream.types.revisions import REVISION, Rows
from damstream.types.site import Site


class ExportSource(NamedTuple):
    contents: Contents
    # In the order of time, point and revision. There is at least one frame, which may be empty.
    frames: Callable[[Selection], Iterator[pl.DataFrame]]


@contextmanager
def open_address(address: str, site: str) -> Iterator[ExportSource]:
    """The workers' archive."""
    with open_archive(address, create=False) as archive:
        if site not in (sites := archive.sites()):
            raise InputError(f"{archive.name} has no site {site!r}; its sites are: {', '.join(sites) or 'none'}")
        yield _from_archive(archive.site(site))


@contextmanager
def open_folder(folder: Path, site: str) -> Iterator[ExportSource]:
    """The data folder of `serve`. A site that release 0.1.0 left there has no archive until a newer one loads it."""
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(open_archive(folder / FILE, create=False)).site(site)
        except NoArchive:
            archive = None
        yield _from_archive(archive) if archive and archive.last_batch() else _from_windows(folder, site, stack)


def _from_archive(archive: SiteArchive) -> ExportSource:
    def frames(selection: Selection) -> Iterator[pl.DataFrame]:
        points, start, end, revisions = selection
        for frame in pages(archive, points, start, end, revisions=revisions, limit=PAGE_ROWS):
            yield exported(frame, revisions=revisions)

    site = msgspec.json.decode(archive.entries()["doc/site"], type=Site)
    return ExportSource(Contents.of_archive(site, archive), frames)


def from_readings(site: Site, readings: Readings) -> ExportSource:
    """Readings that no service has seen, and that so have no forecast."""

    def frames(selection: Selection) -> Iterator[pl.DataFrame]:
        ids = sorted(site.index.keys() & set(selection.points or site.index))
        place = np.full(len(site.index), -1)
        place[[site.index[id] for id in ids]] = np.arange(len(ids))
        wanted = np.flatnonzero((place[readings.channel] >= 0) & selection.includes(readings.time))

        def rows_at(which: Places) -> Rows:
            rows = np.zeros(len(which), REVISION)
            for name, column in zip(Readings._fields, readings.take(wanted[which]).numbers, strict=False):
                rows[name] = place[column] if name == "channel" else column
            rows["flags"][uncorrected(site, readings.take(wanted[which]))] = UNCORRECTED
            rows["expected"] = rows["sd"] = rows["predicted"] = np.nan
            return rows

        order = np.lexsort((place[readings.channel[wanted]], readings.time[wanted]))
        notes = None if readings.note is None else readings.note[wanted]
        return frames_of(ids, order, rows_at, notes, revisions=selection.revisions)

    return ExportSource(Contents.of(site, latest=int(readings.time.max(initial=NEVER))), frames)


def _from_windows(folder: Path, site: str, stack: ExitStack) -> ExportSource:
    from damstream.store import open_store
    from damstream.views.stored import stored_engine

    store = stack.enter_context(open_store(folder))
    bare = stored_engine(store, site)

    def frames(selection: Selection) -> Iterator[pl.DataFrame]:
        ids = sorted(set(bare.stored_channels) & set(selection.points or bare.stored_channels))
        rows = stored_engine(store, site, ids).archived(ids)
        wanted = np.flatnonzero(selection.includes(rows["time"]))
        order = wanted[np.lexsort((rows["channel"][wanted], rows["time"][wanted]))]
        return frames_of(ids, order, rows.take, revisions=selection.revisions)

    return ExportSource(Contents.of(bare.site, bare.stored_channels, bare.status.watermark), frames)
