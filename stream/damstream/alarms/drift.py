"""The drift rule: a point creeps away from a baseline that was fitted before the creep began."""

import math
from typing import Any

import numpy as np

from dammodels.compiled import compiled

# The threshold, in standard deviations of the baseline's error, for a point that the loads do not explain at all. It
# rises with the fourth root of spread over error: the less a drift amounts to, the more certain it has to be.
THRESHOLD = 1.9
CRITICAL = 3.0  # times the threshold
STAYS = 0.8  # of the threshold
# The residual is averaged over time, not over readings; one reading has a bounded weight and reach.
DAYS = 15.0
LARGEST_WEIGHT = 2 / 3
CLIP = 3.0

STATE = np.dtype([("level", "i1"), ("since", "i8"), ("mean", "f4"), ("threshold", "f4")])


@compiled(error_model="numpy")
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
    state.threshold = THRESHOLD * sd * math.sqrt(math.sqrt(max(spread / sd, 1.0)))
    if abs(state.mean) < state.threshold / 2 or not state.since:
        state.since = time
    elif abs(state.mean) > state.threshold:
        state.level = side
