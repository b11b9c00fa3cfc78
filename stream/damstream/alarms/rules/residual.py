"""A point has left what its loads explain, and stays away.

Residuals are correlated over months, so their size alone is weak evidence. What marks a step is that it is sudden,
which the one-step forecast shows sharply, that it is large beside the band, and that it lasts.
"""

import math

import numpy as np

from dammodels.compiled import compiled
from damstream.alarms.departure import DepartureRule
from damstream.alarms.fields import Fields, Float32, Int8, Time, UInt8
from damstream.alarms.fit_restrictions import FitRestrictions
from damstream.alarms.judged_points import ModelChange
from damstream.alarms.judging import Judged, ScoredReading
from damstream.alarms.rule import Onset, Sentence
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, when
from damstream.clock import DAY, HOUR
from damstream.types.flags import IN_ALARM

# In standard deviations of the residual, but for SUDDEN, which is in those of the one-step forecast.
SUDDEN = 2.5
JUMP = 2.5  # a sudden departure counts from this size,
OUTSIDE = 4.0  # and a gradual one from this
LARGE = 6.0
GROSS = 10.0
STAYS = 2 / 3  # a departure lasts while it keeps this share of its size

# To be raised or to end, it takes both readings and time: readings minutes apart are not independent evidence.
READINGS = 3
TIME = 6 * HOUR
LARGE_TIME = HOUR
GRADUAL_TIME = 21 * DAY

STEP, CREEP, WILD = range(3)


class ResidualState(Fields):
    level: Int8
    readings: UInt8  # in the departure so far, which may not have an alarm yet; 0 if there is none
    since: Time
    onset: UInt8  # STEP, CREEP or WILD
    size: Float32  # signed
    normal: Float32  # the residual over the last day before it
    calm: UInt8  # readings in a row that are back
    away_at: Time


@compiled(error_model="numpy")
def step(state: ResidualState, settings: ChannelSettings, point: Judged, reading: ScoredReading) -> bool:
    before = state.level
    if reading.usable:
        _judge(state, point, reading)
        if state.level:
            reading.flags |= IN_ALARM
    elif reading.wild and reading.value != point.value and not state.readings:  # if the same, it is stuck
        # Should the next reading bear this one out, the departure began here.
        state.readings, state.since, state.onset = 1, reading.time, WILD
        state.size = reading.value - reading.expected - point.shift - state.normal
    point.departing = state.readings > 0
    return state.level != before


@compiled(error_model="numpy")
def _judge(state: ResidualState, point: Judged, reading: ScoredReading) -> None:
    time, sd, away = reading.time, point.sd, point.residual - state.normal
    # After a long gap the one-step forecast has forgotten everything, but the loads still say as much as ever.
    surprise = (reading.value - reading.predicted) / min(reading.step_sd, sd)
    # A slip in the reservoir level moves every residual at once, but no reading.
    gross = abs(away) > GROSS * sd and reading.moved / away > 0.5
    if state.level and not (gross and away * state.size < 0):
        _follow_alarm(state, time, away, sd)
    elif state.readings and _goes_on(state, away, sd):
        state.readings = min(state.readings + 1, READINGS)
        state.size += (away - state.size) / state.readings
        if gross or _has_lasted(state, time, sd):
            _raise(state, time, 1 + gross)
    elif gross or (abs(away) > JUMP * sd and surprise * np.sign(away) > _sudden(reading.days)):
        state.readings, state.since, state.onset, state.size = 1, time, STEP, away
        if gross:
            _raise(state, time, max(abs(state.level), 1))
    elif abs(point.residual) > OUTSIDE * sd and not point.drifting:  # a drifting point has its alarm already
        state.readings, state.since, state.onset, state.size, state.normal = 1, time, CREEP, point.residual, 0.0
    else:
        state.readings = 0
        # Kept close to the model, or the return from an outlier would be a step.
        reach = np.inf if point.drifting else sd / 2
        state.normal = min(max(state.normal + away * min(reading.days, 1.0), -reach), reach)


@compiled()
def _sudden(days: float) -> float:
    """The threshold of a step, in standard deviations, for readings `days` apart.

    It is higher for frequent readings, so that noise passes it no more often in a day.
    """
    return math.sqrt(SUDDEN**2 - 2 * math.log(min(max(days, 1e-6), 1.0)))


@compiled(error_model="numpy")
def _goes_on(state: ResidualState, away: float, sd: float) -> bool:
    least = 0.0 if state.onset == WILD else STAYS * sd * (OUTSIDE if state.onset == CREEP else JUMP)
    return away / state.size > STAYS and abs(away) > least


@compiled()
def _has_lasted(state: ResidualState, time: int, sd: float) -> bool:
    if state.onset == WILD:  # its `suspect` alarm has just ended, and must leave no gap
        return True
    if abs(state.size) > LARGE * sd:
        return time - state.since >= LARGE_TIME
    return state.readings == READINGS and time - state.since >= (GRADUAL_TIME if state.onset == CREEP else TIME)


@compiled()
def _raise(state: ResidualState, time: int, level: int) -> None:
    state.level, state.calm, state.away_at = level if state.size > 0 else -level, 0, time


@compiled()
def _follow_alarm(state: ResidualState, time: int, away: float, sd: float) -> None:
    side = 1 if state.size > 0 else -1
    if side * away > min(STAYS * abs(state.size), LARGE * sd / 2):
        state.readings = min(state.readings + 1, READINGS)
        _raise(state, time, 2 if side * away > GROSS * sd else abs(state.level))
        return
    state.calm = min(state.calm + 1, READINGS)
    if state.readings == 1 or (state.calm == READINGS and time - state.away_at >= TIME):
        state.level = state.readings = 0


class Residual(DepartureRule):
    name = kind = "residual"
    advice = "Read it again and look at its neighbours. Record a new instrument, or accept it once you know the cause."
    order = 70
    State, step = ResidualState, staticmethod(step)

    def describe(self, channel: int, level: int, since: int, reading: ScoredReading) -> Sentence:
        expected, sd = reading.expected + self.shared["shift"].item(channel), reading.sd
        reads, began = self.reads(channel, reading.value, expected, sd), when(since, self.site)
        if not level:
            lone = self.rows["away_at"][channel] == since
            what = f"one wild reading on {began}: check the instrument" if lone else f"the departure that began {began}"
            return Sentence(f"{reads}, and is back after {what}", expected)
        band, side = amount(1.96 * sd, self.site.channels[channel], sd), "high" if level > 0 else "low"
        lasting = f"since {began}" if reading.time > since else f"in one reading so far, on {began}"
        return Sentence(f"{reads} (±{band}), {side} {lasting}", expected)

    def onset(self, channel: int) -> Onset | None:
        onset, row = super().onset(channel), self.rows[channel]
        return onset._replace(step=int(row["since"])) if onset and row["onset"] != CREEP else onset

    def restrict(self, fit: FitRestrictions) -> None:
        """A departure that may yet become an alarm must not be learned meanwhile."""
        super().restrict(fit)
        for channel in np.flatnonzero(self.rows["readings"][: len(self.site.channels)]).tolist():
            fit.exclude_from(self.site.channels[channel].id, self.rows["since"].item(channel))

    def adopt(self, change: ModelChange) -> None:
        normal = self.rows["normal"]
        normal[change.channel] += change.residual_change
        normal[change.channel[change.unjudged]] = change.residual[change.unjudged]
