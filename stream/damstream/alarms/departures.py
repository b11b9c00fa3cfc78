"""Alarms on the structure that come from the models: their sentences, and how they outlast a refit."""

import numpy as np
from numpy.typing import NDArray

from damstream.alarms import judging, residual
from damstream.alarms.judging import Scored
from damstream.alarms.ledger import Finding, Ledger
from damstream.alarms.model_range import ModelRange
from damstream.alarms.neighbours import DEPARTURES, Neighbours
from damstream.alarms.spans import Spans
from damstream.alarms.wording import amount, when
from damstream.clock import DAY, NEVER, YEAR
from damstream.state import State
from damstream.types.flags import OUT_OF_SERVICE, WILD
from damstream.types.site import Site

DEPARTING = 2.5  # standard deviations at which a neighbour agrees, though it has no alarm yet
PASSING = YEAR // 2  # a longer departure may be a lasting change that only some loads bring out
YOUTH = 1.5  # the least that a young model's band is widened by
_UNASKED = 2**32 - 1  # in place of a refit request that is still to be made


class Departures:
    def __init__(self, site: Site, state: State, ledger: Ledger, neighbours: Neighbours, spans: Spans) -> None:
        self._site, self._state, self._ledger, self._neighbours, self._spans = site, state, ledger, neighbours, spans
        self._table = state.table("departures", judging.ROW)
        self._rows = self._table.rows
        self.refit_requests: int = state.get("alarms/refit_requests", int) or 0
        self._range = ModelRange(site, state, ledger)

    def judge(self, scored: Scored) -> None:
        i, size = -1, len(scored.time)
        while (i := judging.judge(self._rows, self._range.back_at, i + 1, *scored)) < size:
            self._tell(scored, i)

    def starts(self) -> dict[str, int]:
        """When each point's standing departure began."""
        alarms = sorted(self._ledger.standing(*DEPARTURES), key=lambda alarm: -alarm.since)
        return {alarm.subject: alarm.since for alarm in alarms}

    def step_time(self, channel: int) -> int | None:
        """When the point stepped, if it has an alarm for a step rather than a creep."""
        state = self._rows["residual"][channel]
        return int(state["since"]) if state["level"] and state["onset"] != residual.CREEP else None

    def unconfirmed(self) -> dict[str, int]:
        """When each departure began that may yet become an alarm. A refit must not swallow it meanwhile."""
        state = self._rows["residual"][: len(self._site.channels)]
        return {self._site.channels[n].id: int(state["since"][n]) for n in np.flatnonzero(state["readings"])}

    def adopt(
        self, before: Scored, after: Scored, spread: NDArray[np.float64], first_read: NDArray[np.int64], answers: int
    ) -> None:
        """Carry each point's departure over to a new model version, which may hide no part of it."""
        last = np.flatnonzero(np.diff(after.channel, append=-1))  # each point's latest reading
        last = last[np.isfinite(after.expected[last])]
        channels = after.channel[last]
        rows = self._rows[channels]
        state, waiting = rows["residual"], rows["awaits"] > answers
        # These shifts would leave each point's residuals just as they were.
        shift = rows["shift"] + np.nan_to_num(before.expected - after.expected)[last]
        baseline_shift = rows["baseline_shift"] + np.nan_to_num(before.baseline - after.baseline)[last]
        departing = state["readings"] > 0
        rows["shift"] = np.where(waiting | departing, shift, 0)
        rows["baseline_shift"] = np.where(rows["drift"]["level"] != 0, baseline_shift, 0)
        state["normal"] += shift - rows["shift"]
        rows["awaits"] *= waiting
        quiet = ~departing & (rows["drift"]["level"] == 0)
        rows["spread"][quiet] = spread[channels[quiet]]
        rows["youth"][quiet] = np.maximum(YEAR / np.maximum(after.time[last] - first_read[channels], DAY), YOUTH)[quiet]

        # What came as history, or before the first model, was not judged: go on from its last reading.
        unseen = (after.time[last] > rows["time"]) & (after.flags[last] & (WILD | OUT_OF_SERVICE) == 0)
        unseen &= ~(waiting | departing)
        rows["time"][unseen], rows["value"][unseen] = after.time[last[unseen]], after.value[last[unseen]]
        state["normal"][unseen] = (after.value - after.expected)[last[unseen]]
        self._rows[channels] = rows

    def accept(self, channel: int) -> None:
        """Judge the point from where it now stands, until a refit knows of the change."""
        row = self._rows[channel]
        row["shift"] += row["off"]
        self.forget(channel)
        row["awaits"] = self._request_refit()

    def renew(self, channel: int, watermark: int) -> None:
        """Take the next reading as the point's new zero."""
        self.forget(channel, watermark)
        row = self._rows[channel]
        row["settling"], row["awaits"] = judging.SETTLING_READINGS, _UNASKED

    def forget(self, channel: int, until: int = NEVER) -> None:
        """Drop the point's departure. Readings up to `until` that still wait for their loads will not be judged."""
        row = self._rows[channel]
        row["residual"], row["drift"], row["off"] = 0, 0, 0
        row["time"] = max(row["time"], until)

    def end(self, point: str, finding: Finding, watermark: int) -> None:
        """End a point's departure for another reason than its readings."""
        if (since := self.starts().get(point)) is not None:
            self._spans.exclude(point, since, watermark)
        for rule in DEPARTURES:
            self._ledger.clear(rule, point, finding)
        self._neighbours.returned(point, finding.time)

    def _request_refit(self) -> int:
        self.refit_requests += 1
        self._state.put("alarms/refit_requests", self.refit_requests)
        return self.refit_requests

    def _tell(self, scored: Scored, i: int) -> None:
        channel, time = int(scored.channel[i]), int(scored.time[i])
        point, row = self._site.channels[channel].id, self._rows[channel]
        self._range.review(self._rows, time)
        if row["awaits"] == _UNASKED and not row["settling"]:
            row["awaits"] = self._request_refit()
        for rule in DEPARTURES:
            level, alarm = int(row[rule]["level"]), self._ledger.get(rule, point)
            if level == (alarm.level if alarm else 0):
                continue
            since = alarm.since if alarm else int(row[rule]["since"])
            finding = self._finding(rule, level, since, scored, i)
            if level:
                self._ledger.report(rule, point, level, since, finding)
                self._neighbours.departed(channel, time)
                continue
            self._ledger.clear(rule, point, finding)
            # A passing warning is the edge of normal behaviour. Fits that never saw such edges would
            # narrow their bands, raise more alarms, leave out more, and narrow again.
            if alarm and (abs(alarm.level) == 2 or time - alarm.raised > PASSING):
                self._spans.exclude(point, since, time - 1)
            if not (row["residual"]["level"] or row["drift"]["level"]):
                self._neighbours.returned(point, time)

    def _finding(self, rule: str, level: int, since: int, scored: Scored, i: int) -> Finding:
        channel, time, value = int(scored.channel[i]), int(scored.time[i]), float(scored.value[i])
        point, row = self._site.channels[channel], self._rows[channel]
        if rule == "residual":
            expected, sd = scored.expected[i] + row["shift"], scored.sd[i]
        else:
            expected, sd = scored.baseline[i] + row["baseline_shift"], scored.baseline_sd[i]
        read = f"{point.id} reads {amount(value, point, sd)} where {amount(expected, point, sd)} was expected"
        began = when(since, self._site)
        if not level:
            lone = rule == "residual" and row["residual"]["away_at"] == since
            after = (
                f"one wild reading on {began}: check the instrument" if lone else f"the departure that began {began}"
            )
            message = f"{read}, and is back after {after}."
        elif rule == "residual":
            side = "high" if level > 0 else "low"
            lasting = f"since {began}" if time > since else f"in one reading so far, on {began}"
            message = f"{read} (±{amount(1.96 * sd, point, sd)}), {side} {lasting}{self._agreement(channel)}."
        else:
            way = "up" if level > 0 else "down"
            message = f"{read} from its earlier behaviour, creeping {way} since {began}{self._agreement(channel)}."
        return Finding(time, message, value, expected, self._neighbours.region(channel))

    def _agreement(self, channel: int) -> str:
        rows = self._rows
        departing = (rows["residual"]["readings"] > 0) | (rows["drift"]["level"] != 0)
        return self._neighbours.agreement(channel, departing | (abs(rows["off"]) > DEPARTING * rows["sd"]))
