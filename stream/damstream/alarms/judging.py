"""The rules that need a model, applied to each point's reading once its loads are known."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream.alarms import drift, residual
from damstream.clock import DAY, NEVER
from damstream.types.flags import EXTRAPOLATED, IN_ALARM, LATE, OLD_LOAD, OUT_OF_SERVICE, WILD, YOUNG

ROW = np.dtype(
    [
        ("time", "i8"),  # of the latest reading judged; 0 if none
        ("value", "f8"),
        ("off", "f4"),  # its residual
        ("sd", "f4"),
        ("spread", "f4"),  # the standard deviation of its readings over the years
        ("youth", "f4"),  # a model that has seen a tenth of a year is doubted ten times as much
        ("residual", residual.STATE),
        ("drift", drift.STATE),
        # Taken off every residual: a change that was accepted but is not yet in the model, or what refits
        # have changed since a departure began.
        ("shift", "f4"),
        ("baseline_shift", "f4"),
        ("awaits", "u4"),  # the refit request whose answer will know of the accepted change; 0 if none
        ("settling", "u1"),  # readings still to come from a new instrument before the refit is asked for
        ("extrapolated", "?"),
    ]
)
SETTLING_READINGS = 3
# Of a point's spread: however well it has been fitted so far, no model is trusted to do better.
FLOOR = 0.06
# A baseline is no guide outside its range, without its loads or without a year behind it.
_NO_DRIFT = EXTRAPOLATED | OLD_LOAD | YOUNG


class Scored(NamedTuple):
    """Points' readings and what the model made of them, as columns."""

    channel: NDArray[np.int32]
    time: NDArray[np.int64]
    value: NDArray[np.float64]
    expected: NDArray[np.float64]
    sd: NDArray[np.float64]
    predicted: NDArray[np.float64]
    step_sd: NDArray[np.float64]
    baseline: NDArray[np.float64]
    baseline_sd: NDArray[np.float64]
    flags: NDArray[np.uint16]


@compiled(error_model="numpy")
def judge(
    rows: Any,
    stop_after: int,
    start: int,
    channel: Any,
    time: Any,
    value: Any,
    expected: Any,
    sd: Any,
    predicted: Any,
    step_sd: Any,
    baseline: Any,
    baseline_sd: Any,
    flags: Any,
) -> int:
    """Take in readings from `start`, and stop after the first that changes an alarm. Return its index, or the length.

    It also stops where a point leaves or regains its model's range, and at a reading later than `stop_after`.
    """
    for i in range(start, len(time)):
        row = rows[channel[i]]
        if flags[i] & (LATE | OUT_OF_SERVICE) or time[i] <= (row.time or NEVER) or np.isnan(expected[i]):
            continue
        if flags[i] & WILD:
            if value[i] != row.value:  # or else it is stuck
                residual.note_wild(row.residual, time[i], value[i] - expected[i] - row.shift)
            continue
        before = row.residual.level, row.drift.level, row.extrapolated, row.settling
        # A young point is often out of its short range, which says nothing of the loads.
        row.extrapolated = flags[i] & (EXTRAPOLATED | YOUNG) == EXTRAPOLATED
        if row.settling == SETTLING_READINGS:
            row.shift = value[i] - expected[i]
        row.settling -= row.settling > 0
        days, moved = ((time[i] - row.time) / DAY, value[i] - row.value) if row.time else (0.0, 0.0)
        row.time, row.value = time[i], value[i]
        row.off = value[i] - expected[i] - row.shift
        row.sd = math.sqrt(sd[i] ** 2 + (FLOOR * row.spread) ** 2) * (max(row.youth, 1.0) if flags[i] & YOUNG else 1.0)

        # After a long gap the one-step forecast has forgotten everything, but the loads still say as much as ever.
        surprise = (value[i] - predicted[i]) / min(step_sd[i], row.sd)
        residual.step(row.residual, time[i], days, row.off, row.sd, surprise, moved, row.drift.level != 0)
        # A step is no drift, and neither is an accepted change that the baseline has yet to hear of.
        if not (row.residual.readings or row.awaits or flags[i] & _NO_DRIFT or np.isnan(baseline[i])):
            crept = value[i] - baseline[i] - row.baseline_shift
            drift.step(row.drift, time[i], days, crept, baseline_sd[i], row.spread)

        if row.residual.level or row.drift.level:
            flags[i] |= IN_ALARM
        if before != (row.residual.level, row.drift.level, row.extrapolated, row.settling) or time[i] > stop_after:
            return i
    return len(time)
