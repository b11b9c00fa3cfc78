"""A whole alarm rule, as an example: a channel has read below zero twice running."""

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Int8, UInt8
from damstream.alarms.rule import ArrivalRule, Sentence
from damstream.types.commands import Replace


class NegativeState(Fields):
    level: Int8
    readings: UInt8


@compiled()
def step(state, settings, profile, reading):
    before = state.level
    if reading.measured and not reading.late:
        state.readings = min(state.readings + 1, 2) if reading.value < 0 else 0
        state.level = state.readings == 2
    return state.level != before


class Negative(ArrivalRule):
    name = kind = "negative"
    advice = "Check the instrument's wiring."
    State, step = NegativeState, staticmethod(step)
    ended_by = (Replace,)

    def describe(self, channel, level, since, reading):
        return Sentence(f"{self.reads(channel, reading)}, {'below zero again' if level else 'no longer below zero'}")
