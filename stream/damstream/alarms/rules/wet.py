"""An instrument that is normally dry holds water."""

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Int8, UInt8
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import Profile
from damstream.alarms.rule import ArrivalRule, Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import when
from damstream.clock import YEAR
from damstream.types.commands import Accept, Action

DRY_READINGS = 3


class WetState(Fields):
    level: Int8
    dry_readings: UInt8  # in a row, up to `DRY_READINGS`


@compiled()
def step(state: WetState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    before = state.level
    if reading.dry and not reading.late:
        state.dry_readings = min(state.dry_readings + 1, DRY_READINGS)
        if state.dry_readings == DRY_READINGS:
            state.level = 0
    elif (reading.measured or reading.side > 0) and not reading.late:
        # Normally dry is dry throughout, or for a whole round of the seasons.
        long_dry = profile.count == 0 or reading.time - profile.time >= YEAR
        if state.dry_readings == DRY_READINGS and long_dry and not reading.history:
            state.level = 1
        state.dry_readings = 0
        if state.level:  # water that nobody has accepted must not become usual
            reading.believed = False
    return state.level != before


class Wet(ArrivalRule):
    name, kind = "wet", "limit"
    advice = "Read it again, look for new seepage nearby, and follow the surveillance plan."
    order = 40
    State, step = WetState, staticmethod(step)
    ended_by = (Accept,)

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        reads = self.reads(channel, reading)
        if not level:
            return Sentence(reads)
        return Sentence(f"{reads} but is normally dry: it has held water since {when(since, self.site)}")

    def reset(self, channel: int) -> None:
        if self.levels[channel]:  # nobody has accepted the water, so its next reading is news again
            self.rows["dry_readings"][channel] = DRY_READINGS
        self.levels[channel] = 0

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        super().act(action, channel, finding, watermark)
        if isinstance(action, Accept):
            self.rows["dry_readings"][channel] = 0
