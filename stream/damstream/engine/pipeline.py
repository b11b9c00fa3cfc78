"""A reading's way through a site: admit, screen, join, score, judge, fold."""

import numpy as np

from dammodels.data import Indices
from damstream.alarms import Scored, SiteAlarms
from damstream.clock import DAY, FOREVER, NEVER, duration
from damstream.engine import accounting, batches, rings
from damstream.engine.archived import Archived
from damstream.engine.checkpoints import Checkpoints
from damstream.engine.formula_inputs import FormulaInputs
from damstream.engine.join import Join
from damstream.engine.marks import LOAD, Marks
from damstream.engine.moving_limits import MovingLimits
from damstream.engine.output import Output
from damstream.engine.progress import Progress
from damstream.engine.scorer import FILTER, Scorer
from damstream.engine.version import Version
from damstream.engine.windows import Windows
from damstream.state import Records, State
from damstream.state.fields import opaque
from damstream.types.flags import LATE
from damstream.types.readings import Readings
from damstream.types.site import Site

_SCORED_LATER = "engine"  # the source given with a forecast, which only fills in a row that has its own


class Pipeline:
    """A site's parts under one site file."""

    def __init__(self, site: Site, state: State, status: Progress, archived: Archived, version: Version | None) -> None:
        self.site, self.state, self.status, self.archived = site, state, status, archived
        archived.channels = state.channels
        self.loads = len(site.loads)
        self.windows, self.join = Windows(site, state), Join(site, state)
        self.filters = state.table("filters", FILTER).rows
        self.marks = Marks(state, status, len(site.channels))
        self.scorer = self.scorer_of(version)
        self.alarms = SiteAlarms(site, state)
        self.inputs = FormulaInputs(site, state, self.windows, self.marks, archived) if site.has_formulas else None
        self.limits = None
        if self.inputs and self.inputs.formulas.bounds:
            wait = duration(site.model.load_wait)
            self.limits = MovingLimits(state, self.inputs, self.alarms, self.marks, archived, wait)
        self.screen = (self.limits or self.alarms).screen
        self.snapshot_dtype = np.dtype(
            [
                ("valid", "?"),
                ("model", "i4"),  # that judged the channel; 0 if none
                ("actions", "i4"),  # how many of its logged actions it had had
                ("head", rings.HEAD),
                ("day", rings.DAILY),
                ("filter", FILTER),
                ("on_arrival", self.alarms.on_arrival.dtype),
                ("on_scoring", self.alarms.on_scoring.dtype),
            ]
        )
        self.checkpoints = Checkpoints(state, self.snapshot_dtype, len(site.channels))

    def scorer_of(self, version: Version | None) -> Scorer:
        answered = version.origin.site_requests if version else 0
        outdated = np.flatnonzero(self.marks.rows["outdated"] > answered)
        return Scorer(self.site, self.state.channels, self.windows, self.status, version, outdated)

    def take_in(
        self, readings: Readings, entries: Records, ready: Indices, now: int, source: str, history: bool, out: Output
    ) -> None:
        """`entries` are those of `readings`, and `ready` is what `Join.advance` gave for them."""
        late = self.windows.admit(entries, now, rewinds=self.archived.whole)
        flags = entries["flags"].copy()
        self.screen(readings, flags, now)
        direct, scorable, rows = batches.split(entries, flags, self.loads, history)
        accounting.count_taken(readings, flags, history, out)
        self._note_times(*batches.span(entries, self.loads), now)
        if len(direct):
            self.windows.fold(direct)
            self.archived.add(direct, now, source)
        if late:
            is_late = scorable["flags"] & LATE != 0
            self._take_late(entries[flags & LATE != 0], scorable[is_late], now, source, out)
            scorable, rows = scorable[~is_late], rows[~is_late]
        released, waiting = self.join.release(scorable, rows, ready, now)
        self.archived.add(waiting, now, source)
        self.score(released, now, out, source)

    def _take_late(self, late: Records, scorable: Records, now: int, source: str, out: Output) -> None:
        if self.archived.whole:
            self.marks.add_late(late, now)
            self.archived.add(scorable, now, source)
            self.join.hold(scorable, now)
        else:
            self.score(scorable, now, out, source)

    def _note_times(self, earliest: int, latest: int, of_point: int, of_load: int, now: int) -> None:
        status = self.status
        if earliest < status.watermark // DAY * DAY:
            self.scorer.forget_loads()
        status.first, status.first_point = min(status.first, earliest), min(status.first_point, of_point)
        status.watermark = max(status.watermark, latest)
        if of_load <= status.scored and self.archived.whole:
            # A load that is in order may yet be late for the points. Any other marks them once it has been rewound.
            self.mark_points(of_load, FOREVER, now)

    def mark_points(self, start: int, end: int, now: int) -> None:
        """A load has changed from `start` to `end`: mark the points that have been scored with it."""
        scored_at = self.windows.heads["scored_at"][self.loads : len(self.site.channels)]
        if len(points := self.loads + np.flatnonzero((scored_at >= start) & (scored_at > NEVER))):
            self.marks.add(points, start, end, LOAD, now)

    def score(self, entries: Records, now: int, out: Output, source: str = _SCORED_LATER) -> None:
        """Issue the forecasts of points' entries, judge them, and store them."""
        if not len(entries):
            return
        scored = self.forecast_and_judge(entries, now)
        self.windows.fold(entries)
        self.archived.add(entries, now, source)
        self.status.scored = max(self.status.scored, batches.span(entries, self.loads)[1])
        revision = entries["revision"].copy()
        if np.count_nonzero(dry := np.isnan(scored.value)):
            scored, revision = Scored._make(column[~dry] for column in scored), revision[~dry]
        if len(revision):
            out.forecasts.add(self.scorer.labels, scored, revision)
            accounting.count_scored(scored.flags, out)
            self.status.unfitted |= "unfitted" in out.counts

    def forecast_and_judge(self, entries: Records, now: int) -> Scored:
        """Fill in the entries' forecasts and flags."""
        scored = self.scorer.score(entries, self.filters)
        self.alarms.judge(scored, now)
        rings.keep_forecasts(entries, scored.expected, scored.sd, scored.predicted, scored.flags, self.scorer.model)
        return scored

    def snapshot(self, channels: Indices) -> Records:
        """All that these channels' next readings depend on, but for the alarms that stand."""
        rows = np.zeros(len(channels), self.snapshot_dtype)
        rows["valid"], rows["model"] = True, self.scorer.model[channels]
        rows["actions"], rows["day"] = self.alarms.action_log.counts[channels], self.windows.latest_days(channels)
        tables = self.filters, self.windows.heads, self.alarms.on_arrival, self.alarms.on_scoring
        for name, table in zip(("filter", "head", "on_arrival", "on_scoring"), tables, strict=True):
            opaque(rows[name])[:] = opaque(table)[channels]
        return rows

    def checkpoint(self, *, if_due: bool = False) -> None:
        watermark, readings = self.status.watermark, int(self.windows.heads["count"].sum())
        if not self.archived.whole or (if_due and not self.checkpoints.is_due(watermark, readings)):
            return
        rows = self.snapshot(np.arange(len(self.site.channels)))
        rows["valid"] = (self.marks.rows["why"] == 0) & (self.marks.rows["outdated"] == 0) & ~rows["head"]["held"]
        rows["valid"][self.join.waiting_channels()] = False
        model = self.scorer.version.number if self.scorer.version else 0
        self.checkpoints.add(watermark, model, readings, rows, self.alarms.channel_alarms())
