"""Fit on a record, and give every point's expected value under loads of the caller's choice."""

from datetime import date, datetime
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dammodels.data import Floats, Indices, Loads, Moments
from dammodels.fit.inputs import FEWEST_ROWS
from dammodels.fit.site import Facts, fit
from dammodels.forecast.forecaster import Forecaster
from dammodels.hst import LEVEL
from damstream.clock import DAY, YEAR, duration, from_datetime, rfc3339
from damstream.engine.history import History, history_of
from damstream.engine.known_loads import KnownLoads
from damstream.errors import InputError
from damstream.formulas.record import with_derived
from damstream.refresh.regroup import regroup
from damstream.types.readings import Readings, Status
from damstream.types.revisions import BAND
from damstream.types.site import Site
from damstream.writers import frames

COLUMNS = ("time", "point", "expected", "lower", "upper", "flags")
# No model says anything of a time this far from its record, so such a time is a mistake.
MOST_YEARS = 50
MOST_VALUES = 20_000_000  # at once: about 2 GB of memory


class Prediction(NamedTuple):
    """The arrays are (times, points), with NaN for a point that has no model. The band is the 95% one."""

    time: NDArray[np.int64]
    points: tuple[str, ...]
    expected: Floats
    lower: Floats
    upper: Floats
    flags: NDArray[np.uint16]  # see `damstream.types.flags`

    def frame(self, which: slice = slice(None)) -> pl.DataFrame:
        """A row of `COLUMNS` for each of these times and each point."""
        time, point = np.indices(self.expected[which].shape).reshape(2, -1)
        numbers = (array[which].ravel() for array in (self.expected, self.lower, self.upper))
        places = frames.times(self.time[which][time]), pl.Series(self.points).gather(point)
        columns = *places, *numbers, frames.flag_names(self.flags[which].ravel())
        return pl.DataFrame(dict(zip(COLUMNS, columns, strict=True)), nan_to_null=True)


class Predictor:
    """A site's model of a whole record. It is fitted once, when first needed, so wrong input is refused at once."""

    def __init__(self, site: Site, record: Readings) -> None:
        self._given, record = record, with_derived(site, record)
        history = history_of(site, record) if record.size else None
        if history is None or np.diff(history.daily.start).max(initial=0) < FEWEST_ROWS:
            raise InputError(f"the record is too short to fit: no point has readings on {FEWEST_ROWS} days")
        self._site, self.record, self._history = site, record, history

    @cached_property
    def regions(self) -> Indices:
        return regroup(self._site, self._history, None, full=True).label

    @cached_property
    def forecaster(self) -> Forecaster:
        return fitted(self._site, self._history, self.regions)

    def predict(self, loads: Readings, times: Indices | None = None) -> Prediction:
        """Predict at `times`, by default every time in `loads`.

        The loads continue the record's own, and replace them where both have a reading for the same time.
        """
        times, points = np.unique(loads.time if times is None else times), self._site.points
        if len(times) * len(points) > MOST_VALUES:
            raise InputError(
                f"{len(times):,} times for {len(points):,} points are more than {MOST_VALUES:,} values; "
                "give fewer times at once"
            )
        daily, moments = self._loads_at(loads, times)
        scores = self.forecaster.expect(self.forecaster.lags(daily), moments)
        expected, half, ids = scores.expected, BAND * scores.sd, tuple(point.id for point in points)
        return Prediction(times, ids, expected, expected - half, expected + half, scores.flags)

    def parts(self, point: int, loads: Readings, times: Indices) -> dict[str, Floats]:
        """The parts of one point's expected value at ascending `times`. See `Forecaster.parts`."""
        daily, moments = self._loads_at(loads, times)
        return self.forecaster.parts(self.forecaster.lags(daily), moments, point)

    def what_if(self, level: float, time: int) -> Prediction:
        """Predict at `time`, the reservoir having moved steadily from its last reading to `level`.

        The other loads are taken as normal for the season, and the band allows for their being otherwise.
        """
        site, record, roles = self._site, self.record, [load.role for load in self._site.loads]
        if LEVEL not in roles:
            raise InputError(f"the site {site.id!r} has no reservoir level; name its channel as {LEVEL} under [loads]")
        if not np.isfinite(level):
            raise InputError(f"the level {level} is not a finite number")
        channel = roles.index(LEVEL)
        read = record.take((record.channel == channel) & (record.status == Status.MEASURED)).in_time_order()
        if not read.size:
            raise InputError(f"the record has no reading of the reservoir level, {site.loads[channel].id}")
        last = int(read.time[-1])
        if not last < time <= last + MOST_YEARS * YEAR:
            raise InputError(
                f"the time must be in the {MOST_YEARS} years after the last level reading, {rfc3339(last)}"
            )
        times = np.arange(time, last, -DAY)[::-1]
        course = np.interp(times, (last, time), (read.value[-1], level))
        return self.predict(Readings.of(np.full(len(times), channel), times, course), np.array([time]))

    def time_of(self, after: str | None, at: str | date | None) -> int:
        """A span `after` the record's last reading, or else the time `at`. One without a zone is in the site's."""
        if after is not None:
            return int(self.record.time.max()) + duration(str(after))
        try:
            moment = datetime.fromisoformat(str(at))
        except ValueError:
            raise InputError(f"{at!r} is not a time; write it as 2025-03-01 or 2025-03-01T08:00Z") from None
        return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self._site.timezone)))

    def _loads_at(self, loads: Readings, times: Indices) -> tuple[Loads, Moments]:
        if not len(times):
            raise InputError("there is no time to predict at: the loads have no readings")
        last, asked = int(self._history.daily.time.max() * DAY), np.append(times, loads.time)
        if (far := asked[np.abs(asked - last) > MOST_YEARS * YEAR]).size:
            raise InputError(
                f"{rfc3339(far[0])} is more than {MOST_YEARS} years from the record's end, {rfc3339(last)}"
            )
        known = with_derived(self._site, Readings.join([self._given, loads]))
        return _joined(self._site, known, self._history.loads.start, times)


def predict(site: Site, record: Readings, loads: Readings, times: Indices | None = None) -> Prediction:
    """Fit on `record`, and give `Predictor.predict`."""
    return Predictor(site, record).predict(loads, times)


def what_if(site: Site, record: Readings, level: float, time: int) -> Prediction:
    """Fit on `record`, and give `Predictor.what_if`."""
    return Predictor(site, record).what_if(level, time)


def fitted(site: Site, history: History, regions: Indices | None = None) -> Forecaster:
    """The site's model of a whole history, with nothing left out. The regions are drawn unless they are given."""
    regions = regroup(site, history, None, full=True).label if regions is None else regions
    facts = Facts.plain([point.quantity for point in site.points], regions)._replace(
        resolution=np.array([point.resolution for point in site.points], float), swing=history.swing
    )
    return fit(
        history.loads, history.daily, history.recent, facts, structure=site.structure, pipeline=site.model.pipeline
    )


def _joined(site: Site, readings: Readings, start: int, times: Indices) -> tuple[Loads, Moments]:
    """The loads day by day, and as known at each time. Of two readings for one time, the later in `readings` counts."""
    start, series = min(start, int(times[0] // DAY)), []
    usable = (readings.status == Status.MEASURED) & (readings.time >= start * DAY) & (readings.time <= times[-1])
    for channel in range(len(site.loads)):
        own = readings.take(np.flatnonzero(usable & (readings.channel == channel))[::-1])
        time, latest_given = np.unique(own.time, return_index=True)
        series.append((time, own.value[latest_given]))
    known = KnownLoads([load.role for load in site.loads], series)
    return known.daily(start, int(times[-1] // DAY)), known.at(times)
