"""The loads have left the range that the models were fitted on. Wide bands must not pass for calm."""

import numpy as np

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Int8
from damstream.alarms.judging import Judged, ScoredReading
from damstream.alarms.ledger import Finding
from damstream.alarms.neighbours import Channels
from damstream.alarms.rule import ModelRule
from damstream.alarms.scan import Scan
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import span, when
from damstream.clock import DAY, FOREVER
from damstream.types.flags import EXTRAPOLATED, YOUNG

# A flood comes in waves, and a refit between them widens the range: one notice is to cover them all.
HOLD = 30 * DAY
ACTIVE = 90 * DAY  # a point not read for longer has no say
_BACK_AT = "alarms/back_in_range_at"


class RangeState(Fields):
    level: Int8  # 1 while the point is outside its own range; the alarm is the site's


@compiled()
def step(state: RangeState, settings: ChannelSettings, point: Judged, reading: ScoredReading) -> bool:
    before = state.level
    if reading.usable:  # a young point is often out of its short range, which says nothing of the loads
        state.level = reading.flags & (EXTRAPOLATED | YOUNG) == EXTRAPOLATED
    return state.level != before


class ModelRange(ModelRule):
    name, kind = "range", "limit"
    advice = "Watch the fixed limits and inspect more often: small departures may be missed."
    of_channel = False
    State, step = RangeState, staticmethod(step)

    def report(self, channel: int, reading: ScoredReading) -> None:
        """Do nothing: this rule has one alarm for the site, and none for a point."""

    def reset(self, channel: int) -> None:
        """Do nothing: an operator's action does not bring the loads back into range."""

    def rewound(self, channels: Channels, relieved: set[str], start: int, finding: Finding) -> None:
        """A notice that began with a load's wrong value is not held for another wave."""
        alarm = self.ledger.get(self, "")
        if alarm and start <= alarm.since and not self._is_outside(int(self.shared["time"].max())):
            self.ledger.clear(self, "", finding)
            self.context.state.put(_BACK_AT, FOREVER)

    def end_scan(self, scan: Scan) -> bool:
        time, state = scan.until, self.context.state
        back_at, standing = state.get(_BACK_AT, int) or FOREVER, self.ledger.get(self, "")
        if self._is_outside(time):
            back_at = FOREVER
            if not standing:
                message = (
                    f"The models are out of range: since {when(time, self.site)} the reservoir level or the rain has "
                    "been beyond what they were fitted on, so bands are wider and small departures may be missed; "
                    "limits still apply."
                )
                self.ledger.report(self, "", 1, time, Finding(time, message))
        elif time > back_at:
            back_at = FOREVER
            self.ledger.clear(self, "", Finding(time, f"The loads have been in the models' range for {span(HOLD)}."))
        elif standing:
            back_at = min(back_at, time + HOLD)
        state.put(_BACK_AT, back_at)
        return back_at < FOREVER

    def _is_outside(self, time: int) -> bool:
        """Out of range is when most points are: each has its own record, and so its own range."""
        active = self.levels[self.shared["time"] > time - ACTIVE]
        return 2 * int(np.count_nonzero(active)) > len(active)
