"""The rules that need a model, applied to each point's reading once its loads are known."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from damstream.alarms import drift, residual
from damstream.clock import DAY
from damstream.flags import EXTRAPOLATED, IN_ALARM, LATE, OUT_OF_SERVICE, WILD, YOUNG

ROW = np.dtype(
    [
        ("time", "i8"),  # of the latest reading judged; 0 if none
        ("value", "f8"),
        ("off", "f4"),  # its residual
        ("sd", "f4"),
        ("residual", residual.STATE),
        ("drift", drift.STATE),
        # Taken off every residual: a change that was accepted but is not yet in the model, or the part of a
        # standing departure that a refit would have hidden.
        ("shift", "f4"),
        ("baseline_shift", "f4"),
        ("awaits", "u4"),  # the refit request whose answer will know of the accepted change; 0 if none
        ("settling", "u1"),  # readings still to come from a new instrument before the refit is asked for
        ("extrapolated", "?"),
    ]
)
SETTLING_READINGS = 3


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


@njit(cache=True)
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
        if flags[i] & (LATE | WILD | OUT_OF_SERVICE) or np.isnan(expected[i]):
            continue
        row = rows[channel[i]]
        extrapolated = (
            flags[i] & (EXTRAPOLATED | YOUNG) == EXTRAPOLATED
        )  # a young point is often out of its short range
        changed = extrapolated != row.extrapolated or time[i] > stop_after
        row.extrapolated = extrapolated
        if row.settling == SETTLING_READINGS:
            row.shift, row.baseline_shift, row.time = value[i] - expected[i], value[i] - baseline[i], 0
        if row.settling:
            row.settling -= 1
            changed |= row.settling == 0
        days = (time[i] - row.time) / DAY if row.time else 0.0
        off, before = value[i] - expected[i] - row.shift, (row.residual.level, row.drift.level)
        moved = value[i] - row.value if row.time else np.inf
        residual.step(row.residual, time[i], days, off, sd[i], value[i] - predicted[i], step_sd[i], moved)
        from_baseline = value[i] - baseline[i] - row.baseline_shift
        if not np.isnan(from_baseline):
            drift.step(row.drift, time[i], days, from_baseline, baseline_sd[i], row.residual.level != 0)
        row.time, row.value, row.off, row.sd = time[i], value[i], off, sd[i]
        if row.residual.level or row.drift.level:
            flags[i] |= IN_ALARM
        if changed or before != (row.residual.level, row.drift.level):
            return i
    return len(time)
