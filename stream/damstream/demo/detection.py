"""The alarms that were raised, set against the faults that were planted."""

from collections.abc import Sequence
from typing import NamedTuple

from damstream import clock
from damstream.simulate import Fault
from damstream.types.records import AlarmChange

_MOVEMENT = {"residual", "drift", "limit", "rate"}
# The kinds of alarm that each kind of fault gives cause for. A stuck instrument also departs from its model.
_EXPECTED_KINDS = {"step": _MOVEMENT, "regional": _MOVEMENT, "drift": _MOVEMENT, "stuck": {"stuck", *_MOVEMENT}}
_SPIKE_DAYS = 2  # an alarm any later is about something else


class FaultOutcome(NamedTuple):
    fault: Fault
    alarms: list[AlarmChange]  # in order; none if it was missed

    @property
    def days(self) -> int:
        return (clock.from_rfc3339(self.alarms[0].time) - (self.fault.onset or 0)) // clock.DAY


class Detections(NamedTuple):
    outcomes: list[FaultOutcome]
    regional: list[AlarmChange]  # on a region that does hold a regional fault
    notices: list[AlarmChange]  # about the whole site, such as a reservoir outside the fitted range
    false: list[AlarmChange]


def match_alarms(faults: Sequence[Fault], changes: Sequence[AlarmChange], regions: dict[str, int]) -> Detections:
    found = Detections([FaultOutcome(fault, []) for fault in faults], [], [], [])
    for alarm in (change for change in changes if change.state == "raised"):
        begun = [outcome for outcome in found.outcomes if (outcome.fault.onset or 0) <= clock.from_rfc3339(alarm.time)]
        moved = {regions.get(fault.point or "") for fault, _ in begun if fault.kind == "regional"}
        if outcome := next((outcome for outcome in begun if _explains(outcome.fault, alarm)), None):
            outcome.alarms.append(alarm)
        elif alarm.kind == "region":
            (found.regional if alarm.region in moved else found.false).append(alarm)
        else:
            (found.false if alarm.point else found.notices).append(alarm)
    return found


def _explains(fault: Fault, alarm: AlarmChange) -> bool:
    if fault.point != alarm.point:
        return False
    if fault.kind == "spike":
        return clock.from_rfc3339(alarm.time) <= (fault.onset or 0) + _SPIKE_DAYS * clock.DAY
    return alarm.kind in _EXPECTED_KINDS[fault.kind]
