"""A point creeps away from its baseline: the model of a year ago, which was fitted before the creep began."""

import math

import numpy as np

from dammodels.compiled import compiled
from damstream.alarms.departure import DepartureRule
from damstream.alarms.fields import Fields, Float32, Int8, Time
from damstream.alarms.fit_restrictions import FitRestrictions
from damstream.alarms.judged_points import ModelChange
from damstream.alarms.judging import Judged, ScoredReading
from damstream.alarms.rule import Sentence
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import when
from damstream.types.flags import EXTRAPOLATED, IN_ALARM, OLD_LOAD, YOUNG

# The threshold, in standard deviations of the baseline's error, for a point that the loads do not explain at all. It
# rises with the fourth root of spread over error: the less a drift amounts to, the more certain it has to be.
THRESHOLD = 1.9
CRITICAL = 3.0  # times the threshold
STAYS = 0.8  # of the threshold
# The residual is averaged over time, not over readings; one reading has a bounded weight and reach.
DAYS = 15.0
LARGEST_WEIGHT = 2 / 3
CLIP = 3.0
# A baseline is no guide outside its range, without its loads or without a year behind it.
_NO_GUIDE = EXTRAPOLATED | OLD_LOAD | YOUNG


class DriftState(Fields):
    level: Int8
    since: Time
    mean: Float32  # of the residuals from the baseline
    threshold: Float32
    baseline_shift: Float32  # what refits have changed since the alarm was raised


@compiled(error_model="numpy")
def step(state: DriftState, settings: ChannelSettings, point: Judged, reading: ScoredReading) -> bool:
    if not reading.usable:
        return False
    before = state.level
    # A step is no drift, and neither is an accepted change that the baseline has yet to hear of.
    if not (point.departing or point.awaits or reading.flags & _NO_GUIDE or np.isnan(reading.baseline)):
        _judge(state, reading, point.spread)
    point.drifting = state.level != 0
    if state.level:
        reading.flags |= IN_ALARM
    return state.level != before


@compiled(error_model="numpy")
def _judge(state: DriftState, reading: ScoredReading, spread: float) -> None:
    residual, sd = reading.value - reading.baseline - state.baseline_shift, reading.baseline_sd
    state.mean += min(max(residual - state.mean, -CLIP * sd), CLIP * sd) * min(reading.days / DAYS, LARGEST_WEIGHT)
    side = 1 if state.mean > 0 else -1
    if state.level:  # its threshold is kept: a band that widens must not end it
        if side * state.level < 0 or abs(state.mean) < STAYS * state.threshold:
            state.level, state.since = 0, reading.time
        elif abs(state.mean) > CRITICAL * state.threshold:
            state.level = 2 * side
        return
    state.threshold = THRESHOLD * sd * math.sqrt(math.sqrt(max(spread / sd, 1.0)))
    if abs(state.mean) < state.threshold / 2 or not state.since:
        state.since = reading.time
    elif abs(state.mean) > state.threshold:
        state.level = side


class Drift(DepartureRule):
    name = kind = "drift"
    advice = "Read it again, and look at its trend and its neighbours. Accept it once you know the cause."
    order = 80
    State, step = DriftState, staticmethod(step)

    def describe(self, channel: int, level: int, since: int, reading: ScoredReading) -> Sentence:
        expected = reading.baseline + self.rows["baseline_shift"].item(channel)
        reads, began = self.reads(channel, reading.value, expected, reading.baseline_sd), when(since, self.site)
        if not level:
            return Sentence(f"{reads}, and is back after the departure that began {began}", expected)
        way = "up" if level > 0 else "down"
        return Sentence(f"{reads} from its earlier behaviour, creeping {way} since {began}", expected)

    def reset(self, channel: int) -> None:
        self.rows[["level", "since", "mean", "threshold"]][channel] = 0  # the shift holds until the next model

    def restrict(self, fit: FitRestrictions) -> None:
        super().restrict(fit)
        for alarm in self.ledger.standing(self):
            fit.keep_baseline(alarm.subject, alarm.raised)

    def adopt(self, change: ModelChange) -> None:
        shift = self.rows["baseline_shift"]
        drifting = self.levels[change.channel] != 0
        shift[change.channel] = np.where(drifting, shift[change.channel] + change.baseline_change, 0)
