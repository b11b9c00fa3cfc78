"""A site's fitted model, with frames for answers."""

import warnings
from datetime import date
from numbers import Real

import numpy as np
import polars as pl

from damstream.clock import FOREVER
from damstream.errors import InputError
from damstream.formulas.resolving import without_formulas
from damstream.intake.spelling import did_you_mean
from damstream.library.inputs import FileOrFrame, InputWarning, read_sources
from damstream.predict import Predictor
from damstream.types.listing import listing
from damstream.types.readings import Readings, Status
from damstream.types.revisions import BAND
from damstream.types.site import Site
from damstream.writers.frames import times


class FittedModel:
    """Every point's model, from `Dataset.fit`. A point with too few readings has none, and its numbers are null."""

    def __init__(self, site: Site, record: Readings) -> None:
        self.site, self._predictor = site, Predictor(site, record)
        self._record = record = self._predictor.record
        self._forecaster = self._predictor.forecaster
        measured = np.unique(record.channel[record.status == Status.MEASURED])
        if unread := [load.id for channel, load in enumerate(site.loads) if channel not in measured]:
            message = f"The record has no reading of {listing(unread)}. The model leaves that out, whatever a plan says"
            warnings.warn(message, InputWarning, stacklevel=3)

    def __repr__(self) -> str:
        return f"<FittedModel of {self.site.id}: {self._forecaster.fitted.sum():,} of {len(self.site.points):,} points>"

    @property
    def points(self) -> pl.DataFrame:
        """A row a point: its region, its trend a year with the 95% interval, and its errors on held-out readings."""
        model, half = self._forecaster, BAND * self._forecaster.trend_sd
        columns = {
            "point": [point.id for point in self.site.points],
            "unit": [point.unit for point in self.site.points],
            "region": self._predictor.regions,
            "trend": model.trend,
            "trend_lower": model.trend - half,
            "trend_upper": model.trend + half,
            "rmse": model.rmse,
            "hst_rmse": model.hst_rmse,
        }
        return pl.DataFrame(columns, nan_to_null=True)

    def predict(self, loads: FileOrFrame) -> pl.DataFrame:
        """`time, point, expected, lower, upper, flags` at each time in `loads`, which continue the record's loads."""
        return self._predictor.predict(read_sources(without_formulas(self.site), [loads], FOREVER).readings).frame()

    def what_if(self, level: float, *, after: str | None = None, at: str | date | None = None) -> pl.DataFrame:
        """The same columns for one time, by which the reservoir has moved steadily to `level`.

        That time is a span `after` the record's last reading, such as "7d", or else `at` a date or time.
        """
        if not isinstance(level, Real):
            raise InputError(f"the level must be a number, not a {type(level).__name__}")
        if (after is None) == (at is None):
            raise InputError('give one of `after` and `at`, as in what_if(236, after="7d")')
        return self._predictor.what_if(level, self._predictor.time_of(after, at)).frame()

    def parts(self, point: str, loads: "FileOrFrame | None" = None) -> pl.DataFrame:
        """A point's `expected` value, and the `hydrostatic`, `thermal`, `rain` and `irreversible` parts that sum to it.

        There is a row for each of the point's readings, with its `value`; or, given `loads`, for each of their times.
        """
        ids = [each.id for each in self.site.points]
        if point not in ids:
            raise InputError(f"the site {self.site.id!r} has no point {point!r}{did_you_mean(point, ids)}")
        if loads is None:
            record = self._record
            own = record.take((record.channel == self.site.index[point]) & (record.status == Status.MEASURED))
            if not own.size:
                raise InputError(f"{point} has no readings")
            planned, time, read = Readings.of([], [], []), own.time, {"value": own.value}
        else:
            planned = read_sources(without_formulas(self.site), [loads], FOREVER).readings
            time, read = np.unique(planned.time), {}
        parts = self._predictor.parts(ids.index(point), planned, time)
        return pl.DataFrame({"time": times(time), **read, "expected": sum(parts.values()), **parts}, nan_to_null=True)
