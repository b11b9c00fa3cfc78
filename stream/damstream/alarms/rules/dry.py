"""A point has gone dry where its model expects water well above the instrument."""

import numpy as np

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Int8, Time
from damstream.alarms.judged_points import ModelChange
from damstream.alarms.judging import Judged, ScoredReading
from damstream.alarms.ledger import Finding
from damstream.alarms.rule import ModelRule, Sentence
from damstream.alarms.rules.residual import GROSS, LARGE_TIME, OUTSIDE
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, when
from damstream.types.commands import Accept, Action, Replace


class DryState(Fields):
    level: Int8
    since: Time  # of the first dry reading in a row that was not expected; 0 if the latest was
    accepted: bool  # until it holds water again
    has_lowest: bool
    lowest: float  # value read so far. Where no dry level is set, the instrument is at least this deep


@compiled()
def step(state: DryState, settings: ChannelSettings, point: Judged, reading: ScoredReading) -> bool:
    before = state.level
    if reading.usable:
        state.level, state.since, state.accepted = 0, 0, False
        state.lowest = min(state.lowest, reading.value)
    elif reading.dry and not (state.accepted or point.settling):
        highest = state.lowest if np.isnan(reading.dry_level) and state.has_lowest else reading.dry_level
        short = (reading.expected + point.shift - highest) / reading.doubt  # at least
        if short > OUTSIDE:
            state.since = state.since or reading.time
            if short > GROSS:
                state.level = min(state.level, -2 if reading.time > state.since else -1)
            elif reading.time - state.since >= LARGE_TIME:
                state.level = min(state.level, -1)
        elif not state.level:
            state.since = 0
    return state.level != before


class Dry(ModelRule):
    name, kind = "dry", "residual"
    advice = "Dip it by hand: either the water has gone or the gauge has failed. Accept it once you know the cause."
    order = 90
    State, step = DryState, staticmethod(step)
    ended_by = (Accept, Replace)

    def began(self, channel: int, reading: ScoredReading) -> int:
        return self.rows["since"].item(channel)

    def describe(self, channel: int, level: int, since: int, reading: ScoredReading) -> Sentence:
        point, expected = self.site.channels[channel], reading.expected + self.shared["shift"].item(channel)
        if not level:
            return Sentence(
                f"{point.id} holds water again, and reads {amount(reading.value, point, reading.sd)}", expected
            )
        return Sentence(
            f"{point.id} is dry where {amount(expected, point, reading.sd)} was expected "
            f"(±{amount(1.96 * reading.sd, point, reading.sd)}), since {when(since, self.site)}",
            expected,
        )

    def reset(self, channel: int) -> None:
        self.levels[channel] = self.rows["since"][channel] = 0

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        if isinstance(action, Accept) and self.levels[channel]:
            self.rows["accepted"][channel] = True
        elif isinstance(action, Replace):
            self.rows["has_lowest"][channel] = False
        super().act(action, channel, finding, watermark)

    def adopt(self, change: ModelChange) -> None:
        profiles = self.context.on_arrival["shared"][change.channel]
        self.rows["has_lowest"][change.channel], self.rows["lowest"][change.channel] = (
            profiles["count"] > 0,
            profiles["low"],
        )
