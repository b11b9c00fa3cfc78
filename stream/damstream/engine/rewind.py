"""Working channels' windows, filters and alarms out again from the archive, as if their readings had come in order.

A rewind begins at the latest checkpoint before the change, or else at the channel's first reading. The rules that need
no model see every reading from there. Those that need one are given the model in use, which may not be the one that
judged the readings at first. So they go back no further than they must.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dammodels.data import Indices
from damstream.alarms.rejudging import REACH, Revised
from damstream.clock import DAY, FOREVER, NEVER, YEAR
from damstream.engine.checkpoints import Checkpoint
from damstream.engine.marks import FROM_THE_START, LOAD, MODEL, OWN, cause
from damstream.engine.misfit import Misfits
from damstream.engine.pipeline import Pipeline
from damstream.engine.rerun import Rerun
from damstream.state import Records
from damstream.types.flags import DAILY_MEAN, HISTORY, LATE
from damstream.types.readings import Status

JUDGED_AGAIN = YEAR  # before the model in use was fitted. An older change only bears on the next fit
NO_CHECKPOINT = -1


class Starts(NamedTuple):
    """Where some marked channels' rewinds begin."""

    channels: Indices
    checkpoint: Indices  # the number of the one that each is judged from
    after: Indices  # its readings later than this are read from the archive; NEVER unless its windows start there too
    size: Indices  # about how many those are
    checkpoints: dict[int, Checkpoint]  # those loaded so far, by number

    def take(self, rows: np.ndarray) -> "Starts":
        return Starts(self.channels[rows], self.checkpoint[rows], self.after[rows], self.size[rows], self.checkpoints)


def find_starts(pipeline: Pipeline, channels: Indices) -> Starts:
    marks, count = pipeline.marks.rows[channels], pipeline.windows.heads["count"][channels]
    chosen, after = np.full(len(channels), NO_CHECKPOINT), np.full(len(channels), NEVER)
    size, loaded = count + marks["count"], {}
    for number in reversed(pipeline.checkpoints.numbers):
        if not (wanting := (chosen == NO_CHECKPOINT) & (marks["start"] > NEVER)).any():
            break
        loaded[number] = pipeline.checkpoints.load(number)
        rows = loaded[number].rows[channels]
        read_at = rows["head"]["read_at"]
        fits = wanting & rows["valid"] & (read_at < marks["start"])
        for row in np.flatnonzero(fits & (rows["model"] != pipeline.scorer.model[channels])).tolist():
            # The model in use knows of a change that was accepted since, and would find fault with what came before.
            fits[row] = read_at[row] >= pipeline.alarms.past.of(pipeline.state.channels[channels[row]]).accepted
        chosen[fits] = number
        fits &= marks["why"] & FROM_THE_START == 0
        after[fits], size[fits] = read_at[fits], (size - rows["head"]["count"])[fits]
    return Starts(channels, chosen, after, size, loaded)


class Rewind:
    """Rewinds channels, all loads or all points. `rows` are their readings from `Starts.after`, by channel and time."""

    def __init__(self, pipeline: Pipeline, starts: Starts, rows: Records, misfits: Misfits, now: int) -> None:
        self._pipeline, self._starts, self._rows, self._now = pipeline, starts, rows, now
        self._misfits = misfits
        self._checkpoints, self._changed = starts.checkpoints, set[int]()
        self._departures: dict[str, int] = {}  # the start of each point's earliest standing alarm of a model
        for alarm in pipeline.alarms.model_alarms():
            self._departures[alarm.subject] = min(alarm.since, self._departures.get(alarm.subject, FOREVER))

    def run(self) -> None:
        pipeline, starts, relieved = self._pipeline, self._starts, set()
        # Most marks come from one late scan. Those channels go together, with nothing to interrupt their readings.
        alone = np.ones(len(starts.channels), bool)
        for number in set(starts.checkpoint.tolist()) - {NO_CHECKPOINT}:
            saved = self._checkpoints[number].rows[starts.channels]
            together = (starts.checkpoint == number) & (starts.after == saved["head"]["read_at"])
            together &= saved["actions"] == pipeline.alarms.action_log.counts[starts.channels]
            together &= saved["model"] == pipeline.scorer.model[starts.channels]
            together &= pipeline.marks.rows["outdated"][starts.channels] == 0
            if together.any():
                rows = self._rows[np.isin(self._rows["channel"], starts.channels[together])]
                relieved |= self._rewind(starts.take(together), rows)
            alone &= ~together
        bounds = np.searchsorted(self._rows["channel"], [starts.channels, starts.channels + 1])
        for row in np.flatnonzero(alone).tolist():
            relieved |= self._rewind(starts.take(np.array([row])), self._rows[slice(*bounds[:, row])])
        for number in self._changed:
            pipeline.checkpoints.save(self._checkpoints[number])
        marks = pipeline.marks.rows[starts.channels]
        why = cause(int(np.bitwise_or.reduce(marks["why"])))
        watermark, start = pipeline.status.watermark, int(marks["start"].min())
        pipeline.alarms.end_rewind(starts.channels, relieved, start, why, watermark, self._now)

    def _rewind(self, starts: Starts, rows: Records) -> set[str]:
        """Rewind channels that share a start. Returns those that have lost an alarm."""
        pipeline, channels, number = self._pipeline, starts.channels, int(starts.checkpoint[0])
        heads, filters = pipeline.windows.heads[channels], pipeline.filters[channels]
        empty = np.zeros(len(channels), pipeline.snapshot_dtype)
        empty["head"] = pipeline.windows.empty_heads(channels)
        saved, alarms = empty, []
        if number != NO_CHECKPOINT:
            saved, alarms = self._checkpoints[number].rows[channels], self._checkpoints[number].alarms
        resumes = number != NO_CHECKPOINT and starts.after[0] == saved["head"]["read_at"][0]
        exact = number != NO_CHECKPOINT and saved["model"][0] == pipeline.scorer.model[channels[0]]
        latest = np.full(len(pipeline.state.channels), NEVER)
        np.maximum.at(latest, rows["channel"], rows["time"])
        rows = self._counted(rows)
        judged_from = self._judged_from(int(channels[0]), saved[0], exact, rows)

        rejudging = pipeline.alarms.begin_rewind(channels, self._now)
        start = saved if resumes else empty
        pipeline.windows.go_back(channels, start["head"], start["day"])
        rejudging.start_screening(start["on_arrival"], alarms if resumes else [])
        rejudging.start_judging(empty["on_scoring"], [])
        rerun = Rerun(pipeline, rejudging, channels, int(start["actions"][0]), self._now)
        if judged_from < FOREVER:
            judge = partial(rerun.start_judging, saved, alarms, exact)
            rerun.at(NEVER if resumes and exact else judged_from, judge, actions=int(saved["actions"][0]))
        for later in (each for each in pipeline.checkpoints.numbers if each > number):
            if later not in self._checkpoints:
                self._checkpoints[later] = pipeline.checkpoints.load(later)
            rerun.snapshot_at(self._checkpoints[later])
        rerun.run(rows)

        pipeline.windows.heads["arrived"][channels] = heads["arrived"]
        pipeline.windows.heads["archived_at"][channels] = np.maximum(latest[channels], starts.after)
        means = int(rows["time"][rows["flags"] & DAILY_MEAN != 0].max(initial=NEVER - DAY)) + DAY
        late, revised = rows[rows["flags"] & (LATE | HISTORY) == LATE], []
        bounds = np.searchsorted(late["channel"], [channels, channels + 1]).T.tolist()
        marks = pipeline.marks.rows[["start", "end", "why"]][channels].tolist()
        for channel, (first, last, why), head, own in zip(channels.tolist(), marks, heads, bounds, strict=True):
            new = late[slice(*own) if why & OWN else slice(0)]
            new = new[(new["time"] >= first) & (new["time"] <= last)]
            end, onset = FOREVER if last >= head["time"] else last, self._misfits.onsets.get(channel, first)
            moved = bool(why & LOAD and pipeline.limits and pipeline.site.channels[channel].limit.formulas)
            revised.append(Revised(first, end, onset, cause(why), new, judged_from, exact, means, moved))
        relieved, unchanged = rejudging.finish(revised, self._now)
        if judged_from == FOREVER:
            pipeline.filters[channels] = filters
        self._keep_snapshots(rerun, channels, unchanged)
        return relieved

    def _judged_from(self, channel: int, saved: np.void, exact: bool, rows: Records) -> int:
        """The time after which a point is judged again. FOREVER leaves the rules that need a model as they are."""
        pipeline, version = self._pipeline, self._pipeline.scorer.version
        judged, mark = pipeline.alarms.on_scoring["shared"][channel], pipeline.marks.rows[channel]
        if not (version and pipeline.scorer.model[channel]):
            return FOREVER
        if exact:
            return int(saved["head"]["read_at"])
        if judged["awaits"] and not mark["why"] & MODEL:  # only the rules know of the change that was accepted
            return FOREVER
        if saved["valid"]:
            return int(max(saved["head"]["read_at"], judged["first"] or NEVER))
        if not len(rows):
            return NEVER
        point, live = pipeline.state.channels[channel], np.flatnonzero(rows["flags"] & HISTORY == 0)
        history_end = rows["time"][max(live[0] - 1, 0) if len(live) else -1]
        earliest = NEVER if channel in self._misfits.departed else version.time - JUDGED_AGAIN
        start = max(min(mark["start"], version.time) - REACH, earliest, judged["first"] or NEVER)
        start = min(start, self._departures.get(point, FOREVER) - 1)
        return int(max(start, history_end, pipeline.alarms.past.of(point).accepted))

    def _keep_snapshots(self, rerun: Rerun, channels: Indices, unchanged: set[int]) -> None:
        """`unchanged` are the channels whose rules that need a model do not follow from these snapshots."""
        ids = {self._pipeline.state.channels[channel] for channel in channels.tolist()}
        stands_in = (
            np.isin(channels, list(unchanged)) & (self._pipeline.alarms.on_scoring["shared"]["first"] != 0)[channels]
        )
        for checkpoint, rows, alarms in rerun.snapshots:
            rows["valid"] = ~stands_in
            checkpoint.rows[channels] = rows
            checkpoint.alarms[:] = [alarm for alarm in checkpoint.alarms if alarm.subject not in ids] + alarms
            self._changed.add(checkpoint.number)

    def _counted(self, rows: Records) -> Records:
        """Less the voids. A daily mean becomes one, now that its day's own readings have been sent."""
        rows = rows[rows["status"] != Status.VOID]
        replaced = np.zeros(len(rows), bool)
        replaced[1:] = (rows["flags"][1:] & DAILY_MEAN != 0) & (rows["time"][1:] // DAY == rows["time"][:-1] // DAY)
        replaced[1:] &= rows["channel"][1:] == rows["channel"][:-1]
        voids = rows[replaced]
        voids["revision"], voids["status"] = voids["revision"] + 1, Status.VOID
        self._pipeline.archived.add(voids, self._now, "engine", "The readings of this day have been sent.")
        return rows[~replaced]
