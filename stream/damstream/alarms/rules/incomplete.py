"""A channel reports, but too little to be judged: it is off its scale, has no thermometer, or is not read."""

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Int8, Time, UInt8
from damstream.alarms.profile import Profile
from damstream.alarms.rule import ArrivalRule, Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import when
from damstream.clock import DAY
from damstream.types.flags import UNCORRECTED

IN_A_ROW = 3  # readings with no temperature: a single dropout is no news, unless readings are days apart
UNREAD = 30 * DAY  # rounds are often skipped over a holiday, or for snow


class IncompleteState(Fields):
    level: Int8
    uncorrected: UInt8  # readings in a row, up to `IN_A_ROW`
    unread: UInt8  # the same
    unread_since: Time


@compiled()
def step(state: IncompleteState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    if reading.late or reading.history:
        return False
    before, limit = state.level, settings.limit
    if not (reading.measured or reading.dry or reading.side):  # this keeps a stale alarm away, so it must be told here
        state.unread_since = state.unread_since if state.unread else reading.time
        state.unread = min(state.unread + 1, IN_A_ROW)
        state.level = 1 if state.unread == IN_A_ROW and reading.time - state.unread_since >= UNREAD else before
        return state.level != before
    state.unread = 0
    state.uncorrected = min(state.uncorrected + 1, IN_A_ROW) if reading.flags & UNCORRECTED else 0
    lasting = state.uncorrected == IN_A_ROW or (state.uncorrected > 0 and not reading.first and reading.gap > 2 * DAY)
    if reading.side > 0:  # no model sees it either, so it is news unless the critical limit already speaks for it
        unchecked = not reading.value > limit.critical_high
    else:  # a trickle that is too small to measure is ordinary
        unchecked = reading.side < 0 and (reading.value > limit.critical_low or reading.value > limit.warning_low)
    state.level = 1 if unchecked or lasting or (before and state.uncorrected) else 0
    return state.level != before


class Incomplete(ArrivalRule):
    name, kind = "incomplete", "suspect"
    advice = "Read it by other means, and mend or replace what cannot measure it."
    concerns, order = "instrument", 65
    State, step = IncompleteState, staticmethod(step)

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        if self.rows["unread"][channel]:
            first = when(self.rows["unread_since"].item(channel), self.site)
            return Sentence(f"{self.site.channels[channel].id} has been reported as not read since {first}")
        reads = self.reads(channel, reading)
        if not level:
            return Sentence(reads)
        if reading.side:
            return Sentence(f"{reads}, so how far it has gone is not known")
        return Sentence(f"{reads} with no correction for temperature: its thermometer gives no usable value")
