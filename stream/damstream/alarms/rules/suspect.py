"""A reading is further from the one before than the channel can have moved. It may still be real."""

import math

from dammodels.compiled import compiled
from damstream.alarms.breach import beyond, bounds_of, level_of
from damstream.alarms.fields import Fields, Int8
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import KNOWN, Profile, believe, cadences_since
from damstream.alarms.rule import ArrivalRule, Onset, Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, when
from damstream.types.commands import Accept, Action, Replace
from damstream.types.flags import WILD

JUMP = 3.0  # times the largest change so far
LOAD_JUMP = 0.04  # of the range read so far: a smaller slip in a load hardly moves a forecast


class SuspectState(Fields):
    level: Int8
    doubted: float  # the latest value that was not believed


@compiled()
def step(state: SuspectState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    before, value = state.level, reading.value
    if reading.dry and not (reading.late or reading.was_dry):
        state.level = 0
        if _is_jump(profile, settings.is_load, reading.time, reading.dry_level):  # and stays so while it is dry
            state.level, state.doubted = max(1, -level_of(settings.limit, reading.dry_level)), reading.dry_level
    if not reading.measured:
        return state.level != before
    jump = not settings.is_rain and _is_jump(profile, settings.is_load, reading.time, value)  # rain comes in bursts
    if reading.late:
        reading.flags |= WILD if jump else 0
        return False
    if jump and not (before != 0 and _bears_out(state, profile, settings.is_load, value)):
        reading.jump, reading.believed = True, False
        reading.absurd = settings.is_load and not before and _is_outside(profile, value, 0.5)
        # It may be the real thing, so it is as urgent as the limit that it breaches.
        state.level, state.doubted = max(1, abs(level_of(settings.limit, value))), value
        reading.flags |= WILD
    else:
        state.level = 0
    return state.level != before


@compiled()
def _is_outside(profile: Profile, value: float, ranges: float) -> bool:
    """Further outside everything read so far than this many times its whole range."""
    return max(value - profile.high, profile.low - value) > ranges * (profile.high - profile.low)


@compiled()
def _is_jump(profile: Profile, is_load: bool, time: int, value: float) -> bool:
    """Whether a reading is too far from the one before to be believed yet.

    The bar is low for a load, which moves every forecast. A point's jump is left to its model, unless it is huge.
    """
    jump = abs(value - profile.value)
    if profile.changes < KNOWN or not jump > JUMP * profile.largest_change * cadences_since(profile, time):
        return False
    return jump > LOAD_JUMP * (profile.high - profile.low) if is_load else _is_outside(profile, value, 1.0)


@compiled(error_model="numpy")
def _bears_out(state: SuspectState, profile: Profile, is_load: bool, value: float) -> bool:
    """Whether a jump follows the doubted one the same way."""
    # A dead gauge repeats its zero, so a load far outside its range is borne out only by going further.
    needed = 1.25 if is_load and _is_outside(profile, value, 0.5) else 0.5
    return (value - profile.value) / (state.doubted - profile.value) >= needed


class Suspect(ArrivalRule):
    name = kind = "suspect"
    advice = "Read it again, as it may be real."
    concerns, order, runs_first = "instrument", 60, True
    State, step = SuspectState, staticmethod(step)
    ended_by = (Accept, Replace)

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        reads, settings, value = self.reads(channel, reading), self.site.channels[channel], reading.value
        if reading.dry and not level:
            return Sentence(reads)
        if not level:
            alarm = self.ledger.get(self, settings.id)
            before = alarm.latest.expected if alarm and alarm.latest.expected is not None else value
            real = abs(value - self.rows["doubted"][channel]) < abs(value - before)
            verdict = "bears out the jump" if real else "is back to normal after the jump"
            return Sentence(f"{reads}, which {verdict} of {when(since, self.site)}")
        last = self.shared["value"].item(channel)
        limit = self.context.settings[channel]["limit"]
        breach = level_of(limit, self.rows["doubted"][channel])
        return Sentence(
            f"{reads} where about {amount(last, settings)} was expected, a jump on {when(since, self.site)} far larger "
            f"than any before{f' and {beyond(settings, bounds_of(limit), breach)}' if breach else ''}: "
            "read it again, as it may be real",
            last,
        )

    def onset(self, channel: int) -> Onset | None:
        alarm = self.ledger.get(self, self.site.channels[channel].id)
        if not alarm or math.isnan(self.shared["latest"][channel]):  # being dry gives the point no new offset
            return None
        return Onset(alarm.since, alarm.since, judged=False)

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        if isinstance(action, Accept) and self.levels[channel]:
            believe(self.shared[channel], self.shared["read_at"][channel], self.rows["doubted"][channel])
        super().act(action, channel, finding, watermark)
