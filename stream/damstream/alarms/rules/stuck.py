"""A channel repeats one value for far longer than it ever has."""

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Float32, Int8, Time, UInt32
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import KNOWN, Profile
from damstream.alarms.rule import ArrivalRule, Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, span, when
from damstream.clock import DAY
from damstream.types.commands import Accept, Action, Replace, TakeOutOfService
from damstream.types.flags import WILD

FLAT = 3.0  # times the longest flat stretch so far, both in readings and in time
FLAT_READINGS = 8
FLAT_TIME = DAY
TOTAL_TIME = 2 * DAY  # real rain never goes on for so long without once easing


class StuckState(Fields):
    level: Int8
    flat_since: Time
    flat_readings: UInt32
    longest_flat_readings: UInt32
    longest_flat_time: Float32


@compiled()
def step(state: StuckState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    before = state.level
    if reading.dry and not reading.late:
        state.level = state.flat_readings = 0
    elif reading.believed and not settings.is_rain:
        state.level = _is_stuck(state, profile, settings.resolution, reading.time, reading.value)
        if state.level:
            reading.flags |= WILD
    elif reading.believed:
        state.level = _is_total(state, profile, reading.time, reading.value)
    return state.level != before


@compiled()
def _is_stuck(state: StuckState, profile: Profile, resolution: float, time: int, value: float) -> bool:
    if profile.count == 0 or value != profile.value:
        if profile.count and not state.level:
            _remember_flat(state, profile)
        state.flat_since, state.flat_readings = time, 1
        return False
    state.flat_readings += 1
    if state.level:
        return True
    # A drain that has stopped is rightly flat. So is a channel that moves one digit at a time, when the season turns.
    if value == 0 or profile.changes < KNOWN or profile.usual_change < 1.5 * max(resolution, profile.smallest_change):
        return False
    by_count = state.flat_readings >= max(FLAT_READINGS, FLAT * state.longest_flat_readings)
    return by_count and time - state.flat_since >= max(FLAT_TIME, FLAT * state.longest_flat_time)


@compiled()
def _is_total(state: StuckState, profile: Profile, time: int, rain: float) -> bool:
    """Whether a rain gauge gives a running total in place of depths. Once accepted, a run must be much longer."""
    if profile.count == 0 or rain < profile.value or profile.value == 0:
        state.flat_since, state.flat_readings = time, 0
    state.flat_readings += rain == profile.value > 0  # a total stands still in dry weather
    by_count = state.flat_readings >= max(FLAT_READINGS, FLAT * state.longest_flat_readings)
    return by_count and time - state.flat_since >= TOTAL_TIME


@compiled()
def _remember_flat(state: StuckState, profile: Profile) -> None:
    state.longest_flat_readings = max(state.longest_flat_readings, state.flat_readings)
    state.longest_flat_time = max(state.longest_flat_time, profile.time - state.flat_since)


class Stuck(ArrivalRule):
    name = kind = "stuck"
    advice = "Check the instrument. Accept the readings if the flat line is real."
    concerns, order = "instrument", 50
    State, step = StuckState, staticmethod(step)
    ended_by = (Accept, Replace)
    asks_neighbours = False

    def began(self, channel: int, reading: Arrival) -> int:
        return self.rows["flat_since"].item(channel)

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        reads, profile = self.reads(channel, reading), self.shared[channel]
        if not level:
            return Sentence(reads if reading.dry else f"{reads} and is changing again")
        if self.context.settings["is_rain"][channel]:
            return Sentence(
                f"{reads} and has not fallen since {when(since, self.site)}, so it looks like a running total: "
                "send the depth since the previous reading"
            )
        usual = amount(profile["usual_change"], self.site.channels[channel], profile["usual_change"])
        return Sentence(
            f"{reads} and has not changed since {when(since, self.site)} "
            f"({self.rows['flat_readings'][channel]} readings in {span(profile['time'] - since)}), "
            f"where it usually changes by {usual} a reading: check the instrument"
        )

    def reset(self, channel: int) -> None:
        self.levels[channel] = 0

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        if isinstance(action, Accept) and self.levels[channel]:  # and the flat stretch goes on
            _remember_flat(self.rows[channel], self.shared[channel])
        super().act(action, channel, finding, watermark)
        if isinstance(action, TakeOutOfService):
            self.rows["flat_readings"][channel] = 0
        elif isinstance(action, Replace):
            self.rows[channel] = 0
