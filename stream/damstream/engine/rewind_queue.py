"""When marked channels are rewound, and what follows from that for the loads' points and for the model.

A small rewind is done at once. For a large one the host reads the archive beside scoring, with a `RewindJob`.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Indices
from damstream.alarms.rejudging import REACH
from damstream.clock import FOREVER, MINUTE, NEVER
from damstream.engine.archived import ALL
from damstream.engine.derivation import Derivation
from damstream.engine.marks import CHANGED, MODEL, OWN, RECALIBRATED, VOIDED
from damstream.engine.misfit import misfits
from damstream.engine.output import Output
from damstream.engine.pipeline import Pipeline
from damstream.engine.recalibration import Recalibration
from damstream.engine.rewind import JUDGED_AGAIN, Rewind, Starts, find_starts
from damstream.state import Records
from damstream.types.readings import Status
from damstream.types.revisions import ArchiveReader, Rows

# In readings. Each costs about two microseconds, nearly all of it in reading the archive.
_SMALL, _JOB = 20_000, 200_000
_REWORKED = 4096  # rows at a time: they hold the next batch up for some tens of milliseconds
_FROM_THE_START = 500  # what a channel costs besides, if it has to go by itself
_INTERRUPTIONS = 8  # of one moment's readings, so that a shuffled file is not rewound at every other one

_ALTERED = CHANGED | VOIDED | RECALIBRATED  # readings that a model was fitted on may be gone
_BETWEEN_REFITS = 10 * MINUTE  # or a trickle of corrections would keep a core busy


class RewindJob:
    """Reads the archive for a large rewind. `run` may be called in any thread."""

    def __init__(self, reader: ArchiveReader | None, ids: list[str], starts: Starts, serials: np.ndarray) -> None:
        self._reader, self.ids = reader, ids
        self.channels, self.after, self.serials = starts.channels, starts.after, serials
        self.rows: Rows | None = None

    def run(self) -> None:
        if self._reader and len(self.channels):
            self.rows = self._reader.after(self.ids, self.channels.astype(np.int32), self.after, ALL)


class RewindQueue:
    def __init__(self, pipeline: Pipeline, derivation: Derivation | None) -> None:
        self._pipeline, self._marks, self._status = pipeline, pipeline.marks, pipeline.status
        self.recalibration, self._derivation = Recalibration(pipeline), derivation

    @property
    def pending(self) -> int:
        """How many channels are still to be rewound."""
        reworked = self._reworked
        return len({*self._marks.channels.tolist(), *reworked}) if reworked else self._marks.pending

    @property
    def _reworked(self) -> list[int]:
        """The channels whose values are being worked out again."""
        return [*self.recalibration.channels, *(self._derivation.pending if self._derivation else ())]

    def rework(self, now: int, out: Output, most: int = _REWORKED) -> None:
        """Work about `most` readings out again, from raw values and then by formulas."""
        self.recalibration.advance(now, out, most)
        if self._derivation:
            self._derivation.advance(now, out, max(most, _SMALL), afresh=not self.recalibration.channels)

    def until_needed(self, entries: Records, now: int, out: Output) -> int:
        """Do the rewind that the first entry should follow, if any. Returns how many come before the next such."""
        heads, why = self._pipeline.windows.heads, self._marks.rows["why"] & OWN != 0
        if count := _until_marked(heads["read_at"].copy(), why, entries):
            return count
        moment, times = self._status.interrupted
        times = times + 1 if moment == now else 1
        if times > _INTERRUPTIONS:
            return len(entries)
        self._status.interrupted = now, times
        self.run_small(now, out)
        return max(_until_marked(heads["read_at"].copy(), self._marks.rows["why"] & OWN != 0, entries), 1)

    def next_tick(self) -> int:
        status, limits = self._status, self._pipeline.limits
        due = min(status.rewind_at, status.next_refit_request if status.refit_wanted else FOREVER)
        return min(due, limits.waits.next_deadline) if limits else due

    def run_small(self, now: int, out: Output) -> None:
        self._request_refit(now)
        if self._pipeline.limits:
            self._pipeline.limits.waits.expire(now)
        if self._status.rewind_at == FOREVER:
            return
        self.rework(now, out, _SMALL // 2)
        while len(channels := self._ready(now, small=True)):
            starts = self._cheapest(channels, _SMALL)
            if len(starts.channels):
                self._rewind(starts, None, now, out)
                if self._derivation:
                    self._derivation.advance(now, out, afresh=False)
            if len(starts.channels) < len(channels):
                break
        self._status.rewind_at = FOREVER

    def is_due(self, now: int) -> bool:
        return bool(self._reworked or (self._marks.pending and len(self._ready(now))))

    def plan(self, now: int) -> RewindJob:
        starts, pipeline = self._cheapest(self._ready(now), _JOB, at_least=1), self._pipeline
        return RewindJob(
            pipeline.archived.reader, pipeline.state.channels, starts, self._marks.rows["serial"][starts.channels]
        )

    def finish(self, job: RewindJob, now: int, out: Output) -> None:
        if not len(job.channels):
            self.rework(now, out)
        elif job.ids == self._pipeline.state.channels:
            unchanged = self._marks.rows["serial"][job.channels] == job.serials
            # One that is marked again and again must not wait for ever, so it is read here.
            chosen = (unchanged | self._marks.overdue(job.channels, now)) & np.isin(job.channels, self._ready(now))
            if chosen.any():
                starts = find_starts(self._pipeline, job.channels[chosen])
                read = unchanged[chosen] & (job.after[chosen] == starts.after)
                rows = None if job.rows is None else job.rows[np.isin(job.rows["channel"], starts.channels[read])]
                self._rewind(starts, rows, now, out)

    def settle(self, now: int, out: Output) -> None:
        if self._pipeline.limits:
            self._pipeline.limits.waits.expire(now, every=True)
        self.rework(now, out, ALL)
        while self._marks.pending:
            self._rewind(self._cheapest(self._ready(None), _JOB, at_least=1), None, now, out)
            self.rework(now, out, ALL)
        self._status.rewind_at = FOREVER

    def take_up_model(self, answered: int, now: int) -> None:
        """Have the points whose models were outdated judged by the new one, which answers that refit request."""
        awaited = self._marks.rows["outdated"]
        if not self.pending and (awaited <= answered).all():
            self._marks.model_in_doubt = False
        if len(channels := np.flatnonzero((awaited > 0) & (awaited <= answered))):
            awaited[channels] = 0
            self._marks.add(channels, NEVER, FOREVER, MODEL, now)

    def outdate_all(self) -> None:
        self._outdate(list(range(self._pipeline.loads, len(self._pipeline.site.channels))))

    def _request_refit(self, now: int) -> None:
        status = self._status
        if status.refit_wanted and now >= status.next_refit_request:
            self._pipeline.alarms.request_refit()
            status.refit_wanted, status.next_refit_request = False, now + _BETWEEN_REFITS

    def _ready(self, now: int | None, *, small: bool = False) -> Indices:
        """The channels to rewind next: loads come before points. With no `now`, none waits for more readings."""
        marks, loads = self._marks, self._pipeline.loads
        recalibrating = [*self.recalibration.channels, *(self._derivation.afresh if self._derivation else ())]
        channels = marks.channels
        loads_first = (channels < loads).any() or any(channel < loads for channel in recalibrating)
        channels = channels[~np.isin(channels, recalibrating)]
        if now is None:
            return channels[channels < loads] if loads_first else channels
        waits = marks.arriving(channels, now)
        if small:  # the first part of a back-fill gives no false alarm, and costs little
            waits &= marks.rows["why"][channels] & _ALTERED != 0
        channels = channels[~waits]
        if (channels < loads).any():
            return channels[channels < loads]
        return channels[marks.overdue(channels, now)] if loads_first else channels

    def _cheapest(self, channels: Indices, readings: int, at_least: int = 0) -> Starts:
        starts = find_starts(self._pipeline, channels)
        cost = starts.size + _FROM_THE_START * (starts.after == NEVER)
        order = np.argsort(cost, kind="stable")
        return starts.take(np.sort(order[: max(np.searchsorted(cost[order].cumsum(), readings, "right"), at_least)]))

    def _rewind(self, starts: Starts, read: Rows | None, now: int, out: Output) -> None:
        """`read` is what a job has read for some of the channels."""
        pipeline, channels = self._pipeline, starts.channels
        marks = self._marks.rows[channels]
        rows = self._rows(starts, read)
        self._extend_times(rows)
        found = misfits(pipeline, channels[starts.after == NEVER], channels, rows)
        self._outdate(found.outdated)
        pipeline.score(pipeline.join.take(channels), now, out)
        Rewind(pipeline, starts, rows, found, now).run()
        self._marks.remove(channels)
        if self._derivation:
            self._derivation.rewound(channels, marks, now)
        for channel in channels[marks["why"] & RECALIBRATED != 0].tolist():
            pipeline.alarms.recalibrated(channel, now)
        if (marks["why"] & VOIDED).any():
            self._shorten_times(now)

        version = pipeline.scorer.version
        if version and ((marks["why"] & _ALTERED != 0) & (marks["start"] <= version.time)).any():
            self._status.refit_wanted = True
            self._request_refit(now)
        if version and channels[0] < pipeline.loads:
            pipeline.scorer.forget_loads()
            if ((marks["why"] & RECALIBRATED != 0) & (marks["start"] < version.time - REACH)).any():
                self.outdate_all()
            elif (end := int(marks["end"].max())) >= version.time - JUDGED_AGAIN:
                latest = (marks["end"] >= pipeline.windows.heads["time"][channels]).any()  # then it holds until now
                pipeline.mark_points(int(marks["start"].min()), FOREVER if latest else end, now)
            else:  # only the longest lags still hold a trace of it
                pipeline.mark_points(version.time, version.time, now)

    def _rows(self, starts: Starts, read: Rows | None) -> Rows:
        channels, archived = starts.channels.astype(np.int32), self._pipeline.archived
        if read is None:
            return archived.after(channels, starts.after)
        # Readings that have come in order since then may be earlier than a void.
        read, latest = read[read["status"] != Status.VOID], np.full(len(archived.channels), NEVER)
        np.maximum.at(latest, read["channel"], read["time"])
        rows = np.concatenate([read, archived.after(channels, np.maximum(starts.after, latest[channels]))])
        return rows[np.argsort(rows["channel"], kind="stable")]

    def _extend_times(self, rows: Rows) -> None:
        """A state that has been rebuilt or restored has not seen these readings."""
        status, rows = self._status, rows[["channel", "time"]][rows["status"] <= Status.DRY]
        if len(rows):
            first, last = int(rows["time"].min()), int(rows["time"].max())
            if first < status.first or last > status.watermark:
                status.first, status.watermark = min(status.first, first), max(status.watermark, last)
                self._pipeline.scorer.forget_loads()
            if rows["channel"][0] >= self._pipeline.loads:
                status.first_point, status.scored = min(status.first_point, first), max(status.scored, last)

    def _shorten_times(self, now: int) -> None:
        """A voided reading may have been dated years too early or too late."""
        pipeline, status = self._pipeline, self._status
        heads = pipeline.windows.heads[: len(pipeline.site.channels)]
        first = np.where(heads["count"] > 0, heads["first"], FOREVER)
        if first.min() > status.first:  # the lags began with it
            pipeline.mark_points(status.first, status.first, now)
        status.first, status.first_point = int(first.min()), int(first[pipeline.loads :].min(initial=FOREVER))
        status.watermark = int(heads["time"].max())
        status.refreshed, status.scored = min(status.refreshed, status.watermark), min(status.scored, status.watermark)
        pipeline.join.go_back(heads, status.watermark)
        pipeline.scorer.forget_loads()

    def _outdate(self, channels: list[int]) -> None:
        """Forecast and judge these points no more until a model has been fitted afresh."""
        if channels:
            self._status.site_requests += 1
            self._marks.model_in_doubt = True
            self._marks.rows["outdated"][channels] = self._status.site_requests
            self._pipeline.scorer = self._pipeline.scorer_of(self._pipeline.scorer.version)


@compiled()
def _until_marked(read_at: Indices, marked: np.ndarray, entries: Records) -> int:
    """How many entries come before the first that is in order on a channel that is marked by then."""
    for i, entry in enumerate(entries):
        if entry.time <= read_at[entry.channel]:
            marked[entry.channel] = True
        elif marked[entry.channel]:
            return i
        else:
            read_at[entry.channel] = entry.time
    return len(entries)
