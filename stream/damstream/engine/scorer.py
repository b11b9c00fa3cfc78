"""One model version, applied to a site's channels."""

import numpy as np

from dammodels.data import Floats, Indices, Mask
from dammodels.design.basis import GrowingLags
from dammodels.design.lags import Lags
from dammodels.forecast.forecaster import STATE_WIDTH, Scores
from damstream.alarms import Scored
from damstream.clock import DAY
from damstream.engine import batches
from damstream.engine.output import Labels
from damstream.engine.progress import Progress
from damstream.engine.rings import DAYS, ENTRY, UNFOLDED
from damstream.engine.version import Version
from damstream.engine.windows import LoadColumns, Windows
from damstream.state import Records
from damstream.types import flags
from damstream.types.site import Site

FILTER = np.dtype([("state", "f8", (STATE_WIDTH,))])
_WARM_UP = 64  # readings a point: a new version's filter has settled by then
_LAGS_RENEWED = 128  # days: so often are the lags worked out from the start, which follows the window's oldest day


class Scorer:
    """With no version, or for a point that it lacks or is `outdated` for, a forecast is unknown and flagged."""

    def __init__(
        self,
        site: Site,
        channels: list[str],
        windows: Windows,
        status: Progress,
        version: Version | None,
        outdated: Indices,
    ) -> None:
        self.version, self._windows, self._status = version, windows, status
        self._growing: GrowingLags | None = None
        position = {channel: n for n, channel in enumerate(channels)}
        self.channels = np.array([position[point] for point in version.points] if version else [], np.int64)
        self._filter_rows = _as_slice(self.channels)
        self.row, self.regions = np.full(len(channels), -1), np.full(len(channels), -1)
        self.row[self.channels] = np.arange(len(self.channels))
        self.row[outdated] = -1
        # The version's rows that have no outlook: those of outdated points, and of those no longer in the site file.
        self.unused = np.flatnonzero((self.channels >= len(site.channels)) | (self.row[self.channels] < 0))
        self.model = np.zeros(len(channels), np.int64)  # the version's number for each channel that it forecasts
        self.spread = np.zeros(len(channels))
        if version:
            self._columns = LoadColumns.of(version.origin.loads, channels)
            self.regions[self.channels] = version.regions.label
            self.spread[self.channels] = version.forecaster.spread
            self.model[self.channels[version.forecaster.fitted]] = version.number
            self.model[outdated] = 0
        model = np.where(self.model > 0, self.model.astype(object), np.array(None))
        region = np.where(self.regions >= 0, self.regions.astype(object), np.array(None))
        self.labels = Labels(site.id, np.array(channels, object), region, model)

    def forget_loads(self) -> None:
        """To be called when a load of an earlier day has changed."""
        self._growing = None

    def score(self, entries: Records, filters: Records) -> Scored:
        """Forecast readings in order, moving `filters`, which has a row for each channel, along."""
        channel, time, value, marks, row, track, lacking = batches.for_scoring(entries, self.row)
        if len(row) and not lacking:
            scores = self._scores(time, row, value, track, filters)
            return Scored(channel, time, value, *scores[:6], marks | scores.flags)
        numbers, covered = np.full((6, len(row)), np.nan), row >= 0
        if covered.any():
            scores = self._scores(time[covered], row[covered], value[covered], track[covered], filters)
            numbers[:, covered] = scores[:6]
            marks[covered] |= scores.flags
        marks[~covered] |= flags.UNFITTED
        return Scored(channel, time, value, *numbers, marks)  # type: ignore[call-arg]

    def _scores(self, time: Indices, row: Indices, value: Floats, track: Mask, filters: Records) -> Scores:
        assert self.version
        (times, moment), state = batches.distinct(time), filters["state"][self._filter_rows]
        moments = self._windows.moments(self._columns, times)
        scores = self.version.forecaster.score(self._lags(), moments, moment, row, value, track, state)
        if not isinstance(self._filter_rows, slice):
            filters["state"][self._filter_rows] = state
        return scores

    def outlook(
        self, issued: int, horizons: Floats, plan: dict[str, Floats], filters: Records
    ) -> tuple[Floats, Floats]:
        """Expected values and their standard deviations, by the version's point and by horizon."""
        assert self.version
        planned = None
        if plan:
            days = issued // DAY + np.arange(int(horizons.max()) + 1)
            planned = np.full((len(days), len(self._columns.roles)), np.nan)
            for column, channel in enumerate(self.version.origin.loads.values()):
                if channel in plan:
                    planned[:, column] = _by_day(plan[channel], days, self._columns.summed[column])
        state = filters["state"][self._filter_rows]
        return self.version.forecaster.outlook(self._lags(), issued / DAY, horizons, planned, state)

    def _lags(self) -> Lags:
        """As of the start of the latest day. They depend on the windows alone, and not on how they were come by."""
        assert self.version
        today = self._status.watermark // DAY
        end = (today // _LAGS_RENEWED + 1) * _LAGS_RENEWED
        start, growing = min(max(self._status.first // DAY, end - DAYS), today), self._growing
        if not growing or (growing.lags.start, growing.end) != (start, end) or growing.day > today:
            growing = self._growing = GrowingLags(self.version.forecaster.basis, start, end)
        if growing.day < today:
            growing.extend(self._windows.loads(self._columns, growing.day * DAY, (today - 1) * DAY).daily)
        return growing.lags


def warm_up_entries(windows: Windows, channels: Indices) -> Records:
    """These points' latest scored readings, by channel and then time."""
    channel, raw = windows.recent(channels, _WARM_UP)
    entries = np.zeros(len(raw), ENTRY)
    entries["channel"], entries["time"], entries["value"] = channel, raw["time"], raw["value"]
    entries["flags"], entries["expected"] = raw["flags"], raw["value"] - raw["residual"]
    entries = entries.compress(~np.isnan(entries["value"]) & (entries["flags"] & UNFOLDED == 0))
    entries["flags"] &= flags.KEPT_FROM_FITS
    return entries


def _as_slice(indices: Indices) -> slice | Indices:
    """A slice if they follow one another, as a version's points do until the site file changes: it copies nothing."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices


def _by_day(plan: Floats, days: Indices, summed: bool) -> Floats:
    """A plan's (time, value) rows, day by day; NaN on days that it does not reach."""
    planned_days = plan[:, 0] // DAY
    if summed:
        values = np.array([plan[planned_days == day, 1].sum() for day in days])
    else:
        values = np.interp(days * DAY, plan[:, 0], plan[:, 1])
    return np.where((days >= planned_days[0]) & (days <= planned_days[-1]), values, np.nan)
