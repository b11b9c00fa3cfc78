"""A site's readings, and their replay."""

import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import polars as pl

from damstream.clock import duration
from damstream.errors import writing_to
from damstream.formulas.record import with_derived
from damstream.intake.files import FileReadings
from damstream.library.frames import FrameBuilder
from damstream.library.inputs import FileOrFrame, InputWarning, read_sources
from damstream.library.model import FittedModel
from damstream.replay import Replay, records_of
from damstream.replay.events import read_events
from damstream.replay.frames import Gathered
from damstream.types.readings import Status
from damstream.types.records import Rejection
from damstream.types.results import RESULTS
from damstream.types.site import Site
from damstream.views.report import write_report
from damstream.writers.frames import times


@dataclass(frozen=True, repr=False, eq=False)
class ReplayResults:
    """The results of a replay. Each frame has the columns and rows of the command's CSV file of that name."""

    forecasts: pl.DataFrame
    outlook: pl.DataFrame
    alarms: pl.DataFrame
    regions: pl.DataFrame
    rejected: pl.DataFrame
    audit: pl.DataFrame
    _replay: Replay

    def __repr__(self) -> str:
        return f"<ReplayResults: {', '.join(f'{len(getattr(self, name)):,} {name}' for name in RESULTS)}>"

    def write_report(self, path: str | PathLike[str]) -> None:
        """Write the HTML report, as the command does."""
        with writing_to(Path(path)):
            write_report(Path(path), self._replay.engine, self._replay.alarms, self._replay.audit)


class Dataset:
    """What `read` understood of a site's files and frames, and what it left out."""

    def __init__(self, site: Site, found: FileReadings) -> None:
        self.site, self._found = site, found

    def __repr__(self) -> str:
        counts = self._found.counts
        return f"<Dataset of {self.site.id}: {counts['accepted']:,} readings, {counts['rejected']:,} rejected>"

    @property
    def readings(self) -> pl.DataFrame:
        """`time, point, value, status`, calibrated and in time order. The loads and derived points are among them."""
        readings = with_derived(self.site, self._found.readings)
        columns = {
            "time": times(readings.time),
            "point": pl.Series([channel.id for channel in self.site.channels]).gather(readings.channel),
            "value": pl.Series(readings.value, nan_to_null=True),
            "status": pl.Series([status.name.lower() for status in Status]).gather(readings.status),
        }
        return pl.DataFrame(columns)

    @property
    def rejected(self) -> pl.DataFrame:
        """Each reading that was turned away, with its `reason`, its `source` and a `message` that gives the fix."""
        return FrameBuilder(Rejection).add(self._found.rejected).frame()

    @property
    def notes(self) -> list[str]:
        """What else a person should know, such as the columns that feed no point."""
        return list(self._found.notes)

    def fit(self) -> FittedModel:
        """Draw the regions and fit every point on all of the readings, as `damstream predict` does."""
        return FittedModel(self.site, self._found.readings)

    def replay(self, *, accept_after: str | None = None, events: str | PathLike[str] | None = None) -> ReplayResults:
        """Run the readings through the engine as if live, as `damstream replay` does with the same two options."""
        span = None if accept_after is None else duration(str(accept_after))
        actions = [] if events is None else read_events(self.site, Path(events))
        replay = Replay(
            self.site, self._found.readings, events=actions, rejected=self._found.rejected, accept_after=span
        )
        builders = {name: FrameBuilder(kind) for name, kind in RESULTS.items()}
        builders["rejected"].add(self._found.rejected)
        gathered = Gathered()
        for output in replay:
            gathered.add(output)
            for name, records in records_of(output):
                builders[name].add(records)
        if replay.refusals:
            warnings.warn("\n".join(replay.refusals), InputWarning, stacklevel=2)
        frames = {name: builder.frame() for name, builder in builders.items()} | dict(gathered.frames())
        return ReplayResults(**frames, _replay=replay)


def read(site: Site, *sources: FileOrFrame) -> Dataset:
    """Read files, and pandas or polars frames, long or wide. Whatever is left out gives an `InputWarning`.

    Times without a zone are in the site's. Input that cannot be read at all raises `InputError`.
    """
    return Dataset(site, read_sources(site, sources, None))
