"""The forward part of a rewind: a channel's readings and actions go through its windows and rules again."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dammodels.data import Indices
from damstream.alarms.ledger import Alarm
from damstream.alarms.rejudging import Rejudging
from damstream.clock import FOREVER, NEVER
from damstream.engine.checkpoints import Checkpoint
from damstream.engine.pipeline import Pipeline
from damstream.engine.scorer import warm_up_entries
from damstream.state import Records
from damstream.types.flags import CORRECTED, DAILY_MEAN, HISTORY, LATE, OUT_OF_SERVICE, WILD
from damstream.types.readings import Readings, Status


class Rerun:
    """Gives some channels their readings again, with what happened between them. Only one channel can have actions."""

    def __init__(self, pipeline: Pipeline, rejudging: Rejudging, channels: Indices, actions: int, now: int) -> None:
        self._pipeline, self._rejudging, self._channels, self._now = pipeline, rejudging, channels, now
        self._judging = False
        self.snapshots: list[tuple[Checkpoint, Records, list[Alarm]]] = []
        # Each follows the readings up to its time. Those of one time go by the number of actions before them.
        self._events: list[tuple[int, float, Callable[[], None]]] = []
        channel = int(channels[0])
        self._to_act = pipeline.alarms.action_log.counts[channel] - actions
        if self._to_act:
            for number, logged in list(enumerate(pipeline.alarms.action_log.of(channel)))[actions:]:
                self._events.append(
                    (logged.after, number + 0.5, partial(self._act, partial(rejudging.act, channel, logged)))
                )

    def at(self, time: int, event: Callable[[], None], *, actions: float) -> None:
        self._events.append((time, actions, event))

    def snapshot_at(self, checkpoint: Checkpoint) -> None:
        self.at(checkpoint.time, partial(self._snapshot, checkpoint), actions=np.inf)

    def run(self, rows: Records) -> None:
        done = NEVER
        if self._pipeline.limits:
            self._pipeline.limits.read_for(rows)
        for time, _, event in [*sorted(self._events, key=lambda event: event[:2]), (FOREVER, 0, None)]:
            if time > done:
                self._take_in(rows[(rows["time"] > done) & (rows["time"] <= time)])
                done = time
            if event:
                event()

    def start_judging(self, saved: Records, alarms: list[Alarm], exact: bool) -> None:
        """From a checkpoint's rows, or from empty ones. Under another model, as when that model is taken up."""
        pipeline, channels, scorer = self._pipeline, self._channels, self._pipeline.scorer
        self._judging = True
        self._rejudging.start_judging(saved["on_scoring"], alarms)
        pipeline.filters[channels] = saved["filter"] if exact else np.zeros(1, pipeline.filters.dtype)
        if not exact and scorer.version:
            entries = warm_up_entries(pipeline.windows, channels)
            after, unknown = scorer.score(entries, pipeline.filters), np.full(len(entries), np.nan)
            before = after._replace(expected=entries["expected"] if saved["model"][0] else unknown, baseline=unknown)
            answers = scorer.version.origin.alarm_requests
            pipeline.alarms.follow_model(scorer.spread, before, after, answers, scorer.version.time)

    def _act(self, act: Callable[[], None]) -> None:
        act()
        self._to_act -= 1

    def _snapshot(self, checkpoint: Checkpoint) -> None:
        rows = self._pipeline.snapshot(self._channels)
        rows["model"] *= self._judging
        rows["actions"] -= self._to_act
        self.snapshots.append((checkpoint, rows, self._pipeline.alarms.channel_alarms()))

    def _take_in(self, entries: Records) -> None:
        if not len(entries):
            return
        pipeline, issued = self._pipeline, entries["flags"].copy()
        # A reading that came in order knew whether its channel was in service, even before actions were logged.
        flags = issued & (HISTORY | DAILY_MEAN) | np.where(issued & LATE, 0, issued & OUT_OF_SERVICE)
        entries["flags"] = flags
        pipeline.windows.admit(entries, self._now)
        pipeline.screen(Readings.of(*(entries[name] for name in Readings._fields[:4])), flags, self._now)
        entries["flags"] = flags | issued & ~np.uint16(LATE | CORRECTED | WILD | OUT_OF_SERVICE)
        if self._judging:
            rows = np.flatnonzero((flags & HISTORY == 0) & (entries["status"] <= Status.DRY))
            judged = entries[rows]
            judged["flags"] = flags[rows]
            pipeline.forecast_and_judge(judged, self._now)
            entries[rows] = judged
        pipeline.windows.fold(entries)
