"""The drift rule: a point creeps away from a baseline that was fitted before the creep began."""

from typing import Any

import numpy as np
from numba import njit

# In standard deviations of the baseline's error. The more a drift matters, the less certain it has to be:
CERTAIN = 4.0  # any drift counts from here,
LIKELY = 2.3  # and one that reaches MATTERS of the point's own spread from here
MATTERS = 0.5
CRITICAL = 3.0  # times the threshold
STAYS = 0.8  # of the threshold
# The residual is averaged over time, not over readings, and no single one can raise the alarm.
DAYS = 30.0
LARGEST_WEIGHT = 0.5
CLIP = 3.0

STATE = np.dtype([("level", "i1"), ("since", "i8"), ("mean", "f4"), ("threshold", "f4")])


@njit(cache=True)
def step(state: Any, time: int, days: float, residual: float, sd: float, spread: float) -> None:
    """Take in a reading's residual from the baseline, `days` after the one before, and set `state.level`."""
    state.mean += min(max(residual - state.mean, -CLIP * sd), CLIP * sd) * min(days / DAYS, LARGEST_WEIGHT)
    side = 1 if state.mean > 0 else -1
    if state.level:  # its threshold is kept: a band that widens must not end it
        if side * state.level < 0 or abs(state.mean) < STAYS * state.threshold:
            state.level, state.since = 0, time
        elif abs(state.mean) > CRITICAL * state.threshold:
            state.level = 2 * side
        return
    state.threshold = min(max(MATTERS * spread, LIKELY * sd), CERTAIN * sd)
    if abs(state.mean) < state.threshold / 2 or not state.since:
        state.since = time
    elif abs(state.mean) > state.threshold:
        state.level = side
