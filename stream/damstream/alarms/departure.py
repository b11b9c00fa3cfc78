"""What the rules share that say that the structure has left its model: their alarms are kept out of refits."""

import numpy as np

from dammodels.compiled import compiled
from damstream.alarms.fields import Rows
from damstream.alarms.fit_restrictions import FitRestrictions
from damstream.alarms.judging import ScoredReading
from damstream.alarms.ledger import Alarm, Finding
from damstream.alarms.neighbours import Channels
from damstream.alarms.rule import Context, ModelRule, Onset
from damstream.alarms.wording import amount
from damstream.clock import YEAR
from damstream.types.commands import Accept, Replace

AGREES = 2.5  # standard deviations at which a neighbour departs too, though it has no alarm yet
PASSING = YEAR // 2  # a longer departure may be a lasting change that only some loads bring out


@compiled()
def _departing(judged: Rows, channels: Channels) -> Channels:
    found, count = np.empty_like(channels), 0
    for channel in channels:
        point, found[count] = judged[channel], channel
        count += point.departing or point.drifting or abs(point.residual) > np.float32(AGREES) * point.sd
    return found[:count]


class DepartureRule(ModelRule):
    """Base of the rules that find a point away from its model. `State` has `since`, when the departure began."""

    ended_by = (Accept, Replace)

    def began(self, channel: int, reading: ScoredReading) -> int:
        return self.rows["since"].item(channel)

    def agree(self, channels: Channels) -> list[int]:
        return _departing(self.shared, channels).tolist()

    def reads(self, channel: int, value: float, expected: float, sd: float) -> str:
        """The start of a sentence."""
        point = self.site.channels[channel]
        return f"{point.id} reads {amount(value, point, sd)} where {amount(expected, point, sd)} was expected"

    def onset(self, channel: int) -> Onset | None:
        alarm = self.ledger.get(self, self.site.channels[channel].id)
        return Onset(alarm.since, None, judged=True) if alarm else None

    def restrict(self, fit: FitRestrictions) -> None:
        for alarm in self.ledger.standing(self):
            fit.exclude_from(alarm.subject, alarm.since)

    def report(self, channel: int, reading: ScoredReading) -> None:
        if not self.levels[channel] and (alarm := self.ledger.get(self, self.site.channels[channel].id)):
            # A passing warning is the edge of normal behaviour. Fits that never saw such edges would narrow their
            # bands, raise more alarms, leave out more, and narrow again.
            passing = abs(alarm.level) == 1 and reading.time - alarm.raised <= PASSING
            if not passing:
                self.context.past.exclude(alarm.subject, alarm.since, reading.time - 1)
        super().report(channel, reading)

    def end(self, channel: int, finding: Finding, watermark: int) -> None:
        point = self.context.state.channels[channel]
        if alarm := self.ledger.get(self, point):
            self.context.past.exclude(point, alarm.since, watermark)
        super().end(channel, finding, watermark)


def departures(context: Context) -> list[Alarm]:
    """The standing alarms of all these rules, oldest first."""
    return context.ledger.standing(*(rule for rule in context.rules.values() if isinstance(rule, DepartureRule)))
