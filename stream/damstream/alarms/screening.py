"""The loop that gives each reading, as it arrives, to the rules that need no model."""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream.alarms import profile
from damstream.alarms.fields import Fields, Int8, Rows, Time, UInt16
from damstream.alarms.settings import Thresholds
from damstream.alarms.steps import run_steps
from damstream.types.flags import HISTORY, LATE, OUT_OF_SERVICE
from damstream.types.readings import Status

_MEASURED, _DRY, _NOT_READ = int(Status.MEASURED), int(Status.DRY), int(Status.NOT_READ)
_ABOVE, _BELOW = int(Status.ABOVE), int(Status.BELOW)
_EVERY_RULE = -1


class Arrival(Fields):
    """A reading, as those rules see it. One that is neither measured, dry nor a bound was not read."""

    time: Time
    value: float
    dry_level: float  # what a dry reading lies below; NaN if that is not known
    now: Time  # by the engine's clock
    gap: Time  # since the channel's previous reading
    first: bool  # there was none
    measured: bool
    dry: bool
    side: Int8  # of a bound: 1 if the truth is `value` or more, -1 if less. With no number, `value` is infinite
    was_dry: bool  # the latest reading before it
    history: bool  # it may teach a rule, but raises nothing
    late: bool  # not after the channel's latest reading. A rewind will show it again, in its place
    # A rule's step may set these, for the steps after it and for the engine.
    flags: UInt16
    jump: bool  # too far from the one before to be believed yet
    absurd: bool  # a load's first such jump, far outside its range
    believed: bool  # the profile is to learn from it


@compiled()
def _breaches(limit: Thresholds, side: int, edge: float) -> bool:
    if side > 0:
        return edge > limit.warning_high or edge > limit.critical_high
    return edge < limit.warning_low or edge < limit.critical_low


def screen(
    rows: Rows,
    settings: Rows,
    place: NDArray[np.int32],
    scratch: Rows,
    channel: NDArray[np.int32],
    time: NDArray[np.int64],
    value: NDArray[np.float64],
    status: NDArray[np.uint8],
    dry_level: NDArray[np.float64],
    flags: NDArray[np.uint16],
    now: int,
    start: int,
) -> tuple[int, int]:
    """Take in readings from `start`, and stop after the first on which a rule has something to report.

    Returns its index, or the length, and those rules as bits. The reading is left in `scratch`. So an alarm is worded
    from the state just as its reading left it, wherever the batch was cut. `place` is its row of `settings`.
    """
    reading = scratch[0]
    for i in range(start, len(time)):
        row = rows[channel[i]]
        shared = row.shared
        was_dry, side = np.isnan(shared.latest), (status[i] == _ABOVE) - (status[i] == _BELOW)
        edge = value[i] if not side else side * np.inf if np.isnan(value[i]) else np.nextafter(value[i], side * np.inf)
        if status[i] < _NOT_READ and time[i] >= (shared.latest_at or time[i]):
            shared.latest_at, shared.latest = time[i], value[i]
        elif side and time[i] >= shared.latest_at and _breaches(settings[place[i]].limit, side, edge):
            shared.latest_at, shared.latest = time[i], edge  # so that the breach is found again, as after a history
        if shared.out_of_service or flags[i] & OUT_OF_SERVICE:
            flags[i] |= OUT_OF_SERVICE
            continue
        reading.time, reading.value, reading.side, reading.flags = time[i], edge, side, flags[i]
        reading.now, reading.history = now, flags[i] & HISTORY != 0
        reading.gap, reading.first = time[i] - shared.read_at, not shared.read_at
        reading.measured, reading.dry = status[i] == _MEASURED, status[i] == _DRY
        reading.dry_level, reading.was_dry = dry_level[i], was_dry
        reading.late = flags[i] & LATE != 0
        reading.jump = reading.absurd = False
        reading.believed = new_value = reading.measured and not reading.late
        shared.first_read = min(shared.first_read or time[i], time[i])
        if not reading.late:
            profile.learn_cadence(shared, time[i])

        reports = run_steps(row, settings[place[i]], shared, reading)

        flags[i] = reading.flags
        if reading.believed:
            profile.believe(shared, time[i], value[i])
        if new_value:
            if shared.in_history and not reading.history:  # what the history ended in has had no alarm yet
                reports = _EVERY_RULE
            shared.in_history = reading.history
        if reports:
            return i, reports
    return len(time), 0
