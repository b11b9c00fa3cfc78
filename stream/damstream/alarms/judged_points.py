"""Keeps each point's residuals comparable across refits, accepted changes and new instruments."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.alarms.fields import Rows
from damstream.alarms.judging import SETTLING_READINGS, Floats, Scored
from damstream.clock import DAY, NEVER, YEAR
from damstream.state import State
from damstream.types.flags import OUT_OF_SERVICE, WILD

YOUTH = 1.5  # the least that a young model's band is widened by
_UNASKED = 2**32 - 1  # in place of a refit request that is still to be made


class ModelChange(NamedTuple):
    """What a new model version does to each point that it covers, at that point's latest reading."""

    channel: NDArray[np.int32]
    residual_change: Floats  # in `Judged.residual`
    baseline_change: Floats  # the old baseline less the new
    unjudged: NDArray[np.bool_]  # that reading came as history, or before the first model
    residual: Floats  # under the new version


class JudgedPoints:
    """Adjusts what the model rules remember of each point. `rows` has a `Judged` for each channel."""

    def __init__(self, rows: Rows, state: State) -> None:
        self.rows, self._state = rows, state
        self.refit_requests = state.get("alarms/refit_requests", int) or 0

    def adopt(
        self, before: Scored, after: Scored, spread: Floats, first_read: NDArray[np.int64], answers: int, fitted: int
    ) -> ModelChange:
        """Change to a new model version, which may hide no part of a departure. See `SiteAlarms.adopt`."""
        last = np.flatnonzero(np.diff(after.channel, append=-1))  # each point's latest reading
        last = last[np.isfinite(after.expected[last])]
        channels, time = after.channel[last], after.time[last]
        rows = self.rows[channels]
        waiting = rows["awaits"] > answers
        held = waiting | rows["departing"]
        shift = rows["shift"] + np.nan_to_num(before.expected - after.expected)[last]  # leaves the residual as it was
        rows["shift"] = np.where(held, shift, 0)
        rows["awaits"] *= waiting
        quiet = ~(rows["departing"] | rows["drifting"])
        rows["spread"][quiet] = spread[channels[quiet]]
        seen = np.maximum(time, fitted) - first_read[channels]  # in a rewind, `time` is before the model's
        rows["youth"][quiet] = np.maximum(YEAR / np.maximum(seen, DAY), YOUTH)[quiet]
        unjudged = (time > rows["time"]) & (after.flags[last] & (WILD | OUT_OF_SERVICE) == 0) & ~held
        rows["time"][unjudged], rows["value"][unjudged] = time[unjudged], after.value[last[unjudged]]
        rows["first"] = np.where(rows["first"] == 0, time, rows["first"])
        self.rows[channels] = rows
        baseline_change = np.nan_to_num(before.baseline - after.baseline)[last]
        residual = (after.value - after.expected)[last]
        return ModelChange(channels, shift - rows["shift"], baseline_change, unjudged, residual)

    def accept(self, channel: int) -> None:
        """Judge the point from where it now stands, until a refit knows of the change."""
        row = self.rows[channel]
        row["shift"] += row["residual"]
        self.forget(channel)
        self.request_refit(channel)

    def rezero(self, channel: int, watermark: int) -> None:
        """Take the next reading as the point's new zero."""
        self.forget(channel, watermark)
        row = self.rows[channel]
        row["settling"], row["awaits"] = SETTLING_READINGS, _UNASKED

    def forget(self, channel: int, until: int = NEVER) -> None:
        """Drop the point's residual. Readings up to `until` that still wait for their loads will not be judged."""
        row = self.rows[channel]
        row["residual"], row["departing"], row["drifting"] = 0, False, False
        row["time"] = max(row["time"], until)

    def request_refit(self, channel: int) -> None:
        """Ask for a model that knows of the point's change."""
        self.set_refit_requests(self.refit_requests + 1)
        self.rows["awaits"][channel] = self.refit_requests

    def set_refit_requests(self, count: int) -> None:
        self.refit_requests = count
        self._state.put("alarms/refit_requests", count)

    def carry_on(self, channels: NDArray[np.intp], before: Rows) -> None:
        """After a rewind has taken these points' actions again, await the refits that were awaited `before` it."""
        self.rows["first"][channels] = np.where(before["first"], before["first"], self.rows["first"][channels])
        for channel, awaited in zip(channels.tolist(), before["awaits"].tolist(), strict=True):
            if self.rows["awaits"][channel] in (0, _UNASKED):
                continue
            if awaited in (0, _UNASKED):
                self.request_refit(channel)
            else:
                self.rows["awaits"][channel] = awaited
