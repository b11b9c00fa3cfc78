"""A value moves faster than its limit."""

import math

from dammodels.compiled import compiled
from damstream.alarms.breach import Breach, BreachRule, beyond, follow
from damstream.alarms.fields import Float32, Time
from damstream.alarms.profile import Profile
from damstream.alarms.rule import Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, when
from damstream.clock import DAY
from damstream.types.commands import Replace
from damstream.types.site import Bounds, Channel


class RateState(Breach):
    per_day: Float32
    # Two earlier readings, a window apart, that the rate is taken from.
    older_time: Time
    older: float
    newer_time: Time
    newer: float
    # The latest reading, if it was a jump that the next has to bear out; the time is 0 otherwise.
    jump_time: Time
    jump: float


@compiled()
def step(state: RateState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    value = reading.dry_level if reading.dry else reading.value  # going dry is a fall of at least that much
    if not settings.rate_window or math.isnan(value) or reading.late:
        return False
    if reading.jump:
        state.jump_time, state.jump = reading.time, value
        return False
    jump_time, state.jump_time, jump_rate = state.jump_time, 0, 0.0
    if profile.count == 0 or not state.newer_time:  # nothing is known of this instrument's zero
        state.older_time = state.newer_time = reading.time
        state.older = state.newer = value
    elif jump_time and abs(value - state.jump) <= abs(value - profile.value):
        # It was real. Spread over this reading's span too, it would seem half as fast.
        _take_rate(state, settings.rate_window, jump_time, state.jump)
        jump_rate = state.per_day
    days = _take_rate(state, settings.rate_window, reading.time, value)
    if abs(jump_rate) > abs(state.per_day):
        state.per_day = jump_rate
    if reading.history or (reading.dry and state.level > 0):  # a gauge that dies reads dry too
        return False
    return follow(state, settings.rate, reading.time, state.per_day, profile.usual_change / days)


@compiled()
def _take_rate(state: RateState, window: int, time: int, value: float) -> float:
    """Set `state.per_day`, and return the days that it was taken over.

    That is never less than a window: over a minute, a millimetre of noise is a metre and a half a day.
    """
    if time - state.newer_time >= window:
        state.older_time, state.older, state.newer_time, state.newer = state.newer_time, state.newer, time, value
    days = max(time - state.older_time, window) / DAY
    slow, sudden = (value - state.older) / days, (value - state.newer) * DAY / window
    state.per_day = slow if abs(slow) >= abs(sudden) else sudden
    return days


class Rate(BreachRule):
    name = kind = "rate"
    order = 30
    State, step = RateState, staticmethod(step)
    ended_by = (Replace,)

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        settings, per_day = self.site.channels[channel], self.rows["per_day"].item(channel)
        moves = f"{self.reads(channel, reading)} and is {_speed(settings, per_day)}"
        if not level:
            return Sentence(f"{moves}, back within its rate limits")
        return Sentence(f"{moves}, {beyond(settings, settings.rate, level)} a day, since {when(since, self.site)}")

    def change_channel(self, channel: int, before: Channel | None, now: int) -> None:
        settings, per_day, profile = (
            self.site.channels[channel],
            self.rows["per_day"].item(channel),
            self.shared[channel],
        )
        if not before or before.rate == Bounds():  # no rate has been taken lately
            self.rows["newer_time"][channel] = 0
            return
        tightened = before.rate != settings.rate and profile["count"] > 1 and not profile["out_of_service"]
        if tightened and self.worsen_to(channel, per_day):
            message = (
                f"{settings.id} was {_speed(settings, per_day)} on {when(profile['time'], self.site)}, "
                f"{beyond(settings, settings.rate, self.levels.item(channel))} a day."
            )
            self.tell(channel, message, float(profile["value"]), now)


def _speed(channel: Channel, per_day: float) -> str:
    return f"{'rising' if per_day >= 0 else 'falling'} {amount(abs(per_day), channel, abs(per_day) / 10)} a day"
