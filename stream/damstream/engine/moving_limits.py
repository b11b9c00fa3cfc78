"""The bounds that formulas give: for each reading as it is screened, and again when their inputs change."""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Mask
from damstream.alarms import SiteAlarms
from damstream.alarms.breach import DEADBAND, SAME_SCAN, level_of
from damstream.alarms.fields import dtype_of
from damstream.alarms.rules.limit import Limit
from damstream.alarms.rules.moved_limit import MovedLimit
from damstream.alarms.rules.no_value import NoLimit
from damstream.alarms.settings import LimitInForce
from damstream.clock import DAY, FOREVER, NEVER
from damstream.engine.archived import Archived, count_up_to, in_force
from damstream.engine.formula_inputs import ALTERING, FormulaInputs
from damstream.engine.limit_waits import LimitWaits
from damstream.engine.marks import LOAD, Marks
from damstream.formulas.columns import FormulaColumns, spans
from damstream.state import Records, State
from damstream.types.flags import LATE
from damstream.types.readings import Readings, Status

_READING = np.dtype([("channel", "i4"), ("revision", "i4"), ("time", "i8"), ("value", "f8")])
_PROBABLY_SINCE = 40 * DAY  # where to look first for an input's last reading


class MovingLimits:
    """A *point* here is a channel with such a bound, even if it is a load."""

    def __init__(
        self, state: State, inputs: FormulaInputs, alarms: SiteAlarms, marks: Marks, archived: Archived, wait: int
    ) -> None:
        self.waits, self._may_wait = LimitWaits(state, marks, wait), False  # only readings that are arriving may
        self._inputs, self._alarms, self._marks, self._archived = inputs, alarms, marks, archived
        self._recent, channels = inputs.recent, len(inputs.recent)
        self._bounds = {name: FormulaColumns(each, channels) for name, each in inputs.formulas.bounds.items()}
        links = np.concatenate([[each.inputs, each.channel[each.owner]] for each in self._bounds.values()], axis=1)
        self._input, self._point = np.unique(links, axis=1).astype(np.int64)
        self.uses = np.bincount(self._input, minlength=channels) + 1  # of a reading of each channel
        self._points = np.unique(np.concatenate([each.channel for each in self._bounds.values()])).astype(np.int64)
        self._moves = np.isin(np.arange(channels), self._points)
        self._fixed = np.zeros(channels, dtype_of(LimitInForce))
        self._fixed["limit"] = alarms.limits
        self._latest = state.table("moving_limits", self._fixed.dtype).rows  # those of each point's latest reading
        read = self._points[self._latest["time"][self._points] != 0]
        alarms.set_limits(read, self._latest[read])
        self._record = np.empty(0, _READING)  # what `at` goes by: readings by channel and time

    def screen(self, readings: Readings, flags: np.ndarray, now: int) -> None:
        """After `follow` or `read_for` has seen these readings."""
        if not len(rows := np.flatnonzero(self._moves[readings.channel])):
            return self._alarms.screen(readings, flags, now)
        channel = readings.channel[rows].astype(np.int64)
        limits = self._at(channel, readings.time[rows])
        given = self._limits_meanwhile(readings.take(rows), flags[rows], limits, now) if self._may_wait else limits
        self._alarms.screen(readings, flags, now, (rows, given))
        latest = (flags[rows] & LATE == 0) & (readings.status[rows] != Status.NOT_READ)
        return self._keep(channel[latest], limits[latest])

    def _limits_meanwhile(self, readings: Readings, flags: np.ndarray, limits: Records, now: int) -> Records:
        """A latest reading waits if an earlier scan's input would change its alarm. Only fixed bounds apply to it."""
        points = readings.channel.astype(np.int64)
        if not (waits := self._lacks_input(points, limits)).any():
            return limits
        waits &= (readings.time == self._recent["time"][points]) & (flags & LATE == 0) & np.isfinite(readings.value)
        waits &= self._levels(points, limits, readings.value) != self._alarms.rule(Limit).levels[points]
        self.waits.begin(points[waits], readings.time[waits], now)
        given = limits.copy()
        given["limit"][waits], given["basis"]["unknown"][waits] = self._fixed["limit"][points[waits]], True
        return given

    def _lacks_input(self, points: Indices, limits: Records) -> Mask:
        """Whether the limits of these points' latest readings have an input that was last read before their scan."""
        gap = limits["time"] - self._recent["previous"][points]
        read_at = np.maximum(limits["basis"]["read_at"], self._recent["time"][limits["basis"]["input"]])
        return limits["time"] - read_at > np.minimum(gap // 2, SAME_SCAN)

    def read_for(self, rows: Records) -> None:
        """Read what a rewind needs for these readings."""
        self._may_wait = False
        if len(rows := rows[self._moves[rows["channel"]]]):
            self._record = self._archived_since(self._inputs_of(rows["channel"]), int(rows["time"].min()))

    def follow(self, entries: Records, now: int, history: bool) -> None:
        """See entries that are about to be taken in, and judge again the earlier readings that they bear on."""
        self._may_wait = bool(self.waits.wait) and self._archived.whole and not history
        value, counts = self._inputs.values(entries)
        counts = counts & ((self.uses > 1) | self._moves)[entries["channel"]]
        new = _readings(entries["channel"][counts], entries["time"][counts], value[counts], 1)
        channel, time = new["channel"].astype(np.int64), new["time"].copy()
        row, link = spans(self._input.searchsorted(channel), self.uses[channel] - 1)
        own = self._moves[channel]
        points = np.unique(np.append(channel[own], self._point[link]))
        inputs = self._inputs_of(points)
        self._record = in_force(np.concatenate([self._recent_of(np.union1d(points, inputs)), new]))
        if not len(points):
            return

        # The time from which readings are nearer to the new one of an input than to the one before it.
        before = self._near(channel, time - 1, 0)["time"]
        reach = np.full(len(self._recent), FOREVER)
        np.minimum.at(reach, self._point[link], np.maximum(time - SAME_SCAN, (before + time) // 2)[row])
        judged = np.flatnonzero(self._recent["time"] >= reach)
        earliest = int(np.append(time[own], self._recent["time"][judged]).min(initial=FOREVER))
        if len(lacking := inputs[self._recent["previous"][inputs] > earliest]):
            self._record = in_force(np.concatenate([self._record, self._archived_since(lacking, earliest)]))
        if len(judged):
            self._judge_again(judged, reach[judged], now)
        if not history:
            self._watch(
                np.append(channel[own], self._point[link]), np.append(time[own], time[row]), now, self._may_wait
            )

    def begin(self, now: int) -> None:
        """The site file has changed."""
        self._look_again(self._points, now)

    def rewound(self, channels: Indices, marks: Records, now: int) -> None:
        altered, start = marks["why"] & ALTERING != 0, np.full(len(self._recent), FOREVER)
        start[channels[altered]] = marks["start"][altered]
        reach = np.maximum(start[self._input] - SAME_SCAN, NEVER)
        if (judged := self._recent["time"][self._point] >= np.maximum(reach, NEVER + 1)).any():
            self._marks.add(self._point[judged], reach[judged], FOREVER, LOAD, now)
        self._look_again(np.union1d(channels[self._moves[channels]], self._point[np.isin(self._input, channels)]), now)

    def _look_again(self, points: Indices, now: int) -> None:
        unread = points[self._recent["time"][points] == NEVER]
        self._keep(unread, self._fixed[unread])
        for point in unread.tolist():
            self._alarms.rule(NoLimit).follow(point, None, now)
            self._alarms.rule(MovedLimit).follow(point, None, now)
        if len(points := points[self._recent["time"][points] > NEVER]):
            time = self._recent["time"][points]
            read = self._archived_since(self._inputs_of(points), int(time.min()))
            self._record = in_force(np.concatenate([self._recent_of(points), read]))
            self._keep(points, self._at(points, time))
            live = ~self._alarms.on_arrival["shared"]["in_history"][points]
            self._watch(points[live], time[live], now)

    def _judge_again(self, points: Indices, since: Indices, now: int) -> None:
        """A rewind is spared where only the latest reading is concerned, and is well inside its new bounds."""
        recent, limits = self._recent[points], self._at(points, self._recent["time"][points])
        near = (self._levels(points, limits, recent["value"], DEADBAND) != 0) | ~np.isfinite(recent["value"])
        doubtful = (near | (self._alarms.rule(Limit).levels[points] != 0)) & (limits != self._latest[points])
        self._keep(points, limits)
        lacking = self._lacks_input(points, limits)
        self.waits.end(points[~lacking], now)
        again = (doubtful & ~self.waits.has(points)) | (recent["previous"] >= since)
        if again.any() and self._archived.whole:
            self._marks.add(points[again], since[again], FOREVER, LOAD, now)

    def _watch(self, points: Indices, time: Indices, now: int, may_wait: bool = False) -> None:
        """At these times, tell whether each point's bounds have no value, or have moved past its latest reading."""
        newest = self._recent["time"].copy()
        np.maximum.at(newest, self._point, self._recent["time"][self._input])
        time = np.maximum(time, newest[points])
        read = self._near(points, time, 0)
        # Not if the point has never been read, or is read just afterwards.
        wanted = (read["time"] > NEVER) & (self._near(points, time + SAME_SCAN, 0)["time"] == read["time"])
        wanted |= read["time"] == time
        points, time, read = points[wanted], time[wanted], read[wanted]
        present, moved, no_limit = self._at(points, time, 0), self._alarms.rule(MovedLimit), self._alarms.rule(NoLimit)
        near = self._levels(points, present, read["value"], DEADBAND) * (read["time"] < time)
        concerned = [*moved.channels, *no_limit.channels, *points[(near != 0) | present["basis"]["unknown"]]]
        rows = np.flatnonzero(np.isin(points, concerned))
        if not len(rows := rows[np.lexsort((points[rows], time[rows]))]):
            return
        points, time, read, present, near = points[rows], time[rows], read[rows], present[rows], near[rows]
        own = self._at(points, read["time"])
        kept = self._latest["time"][points] == read["time"]
        own[kept] = self._latest[points[kept]]
        level, judged = (self._levels(points, limits, read["value"]) for limits in (present, own))
        first_scan = (own["basis"]["read_at"] == NEVER) & ~np.isin(points, no_limit.channels) & may_wait
        self.waits.begin(points[first_scan], read["time"][first_scan], now)
        unknown = own["basis"]["unknown"] & ~first_scan
        for row, (point, when) in enumerate(zip(points.tolist(), time.tolist(), strict=True)):
            no_limit.follow(point, no_limit.CAUSE if unknown[row] else None, when)
            if near[row] and abs(level[row]) > abs(judged[row]):
                moved.suspect(
                    point, int(level[row]), present[row], read["time"].item(row), read["value"].item(row), now
                )
            elif abs(near[row]) <= abs(judged[row]):
                moved.relieve(point, read["time"].item(row), when)

    def _levels(self, points: Indices, limits: Records, value: Floats, deadband: float = 0) -> Indices:
        margin = deadband * self._alarms.on_arrival["shared"]["usual_change"][points].astype(float)
        return _levels(limits["limit"].copy(), np.where(np.isfinite(value), value, np.nan), margin)

    def _keep(self, points: Indices, limits: Records) -> None:
        self._latest[points] = limits
        self._alarms.set_limits(points, limits)

    def _at(self, points: Indices, time: Indices, ahead: int = SAME_SCAN) -> Records:
        """Each point's limits at its time, by the readings in `_record`."""
        limits = self._fixed.take(points)
        limits["time"], basis, oldest = time, limits["basis"], time.copy()
        for name, formulas in self._bounds.items():
            rows = np.flatnonzero(formulas.number[points] >= 0)
            index, slot = formulas.slots(formula := formulas.number[points[rows]])
            read = self._near(formulas.inputs[slot].astype(np.int64), time[rows[index]], ahead)
            limits["limit"][name][rows] = bound = formulas.evaluate(formula, read["value"])[0]
            basis["unknown"][rows] |= np.isnan(bound)
            np.minimum.at(oldest, rows[index], read["time"])
            is_oldest = read["time"] == oldest[rows[index]]
            basis["input"][rows[index[is_oldest]]] = formulas.inputs[slot[is_oldest]]
        basis["read_at"], basis["old"] = oldest, (oldest < time - SAME_SCAN) & (oldest > NEVER)
        return limits

    def _near(self, channel: Indices, time: Indices, ahead: int) -> Records:
        """Each channel's last reading by that time, or its next if that is nearer and at most `ahead` later."""
        return _near(self._record, count_up_to(self._record, channel, time), channel, time, ahead)

    def _inputs_of(self, points: Indices) -> Indices:
        return np.unique(self._input[np.isin(self._point, points)])

    def _recent_of(self, channels: Indices) -> Records:
        recent = self._recent.take(channels)
        times, values = (
            np.append(recent["previous"], recent["time"]),
            np.append(recent["previous_value"], recent["value"]),
        )
        return _readings(np.tile(channels, 2), times, values, 0)

    def _archived_since(self, channels: Indices, time: int) -> Records:
        """These channels' readings from their last before `time`."""
        since = np.maximum(self._inputs.time_before(channels, np.full(len(channels), time), 1), time - _PROBABLY_SINCE)
        found = self._inputs.columns(self._archived.after(channels.astype(np.int32), since - 1))[1]
        read: Mask = np.isin(channels, found[0][found[1] <= time])
        older = self._archived.after(channels[~read].astype(np.int32), np.full(np.count_nonzero(~read), NEVER))
        return in_force(np.concatenate([_readings(*found, 0), _readings(*self._inputs.columns(older)[1], 0)]))


def _readings(channel: np.ndarray, time: Indices, value: Floats, revision: int) -> Records:
    rows = np.empty(len(time), _READING)
    rows["channel"], rows["time"], rows["value"], rows["revision"] = channel, time, value, revision
    return rows


@compiled()
def _near(record: Records, up_to: Indices, channel: Indices, time: Indices, ahead: int) -> Records:
    found = np.zeros(len(time), record.dtype)
    for i, n in enumerate(up_to):
        found[i].time, found[i].value = NEVER, np.nan
        if n and record[n - 1].channel == channel[i]:
            found[i] = record[n - 1]
        follows = n < len(record) and record[n].channel == channel[i]
        if follows and record[n].time - time[i] <= min(ahead, time[i] - found[i].time - 1):
            found[i] = record[n]
    return found


@compiled()
def _levels(limits: Records, value: Floats, margin: Floats) -> Indices:
    """The worst level of a breach within `margin` of each value."""
    levels = np.empty(len(value), np.int64)
    for i in range(len(value)):
        high, low = level_of(limits[i], value[i] + margin[i]), level_of(limits[i], value[i] - margin[i])
        levels[i] = high if abs(high) >= abs(low) else low
    return levels
