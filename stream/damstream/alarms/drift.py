"""The drift rule: a point creeps away from a baseline that was fitted before the creep began."""

from typing import Any

import numpy as np
from numba import njit

WARNING = 3.5
RETURN = 0.5

STATE = np.dtype([("level", "i1"), ("since", "i8"), ("mean", "f4"), ("bar", "f4")])


@njit(cache=True)
def step(state: Any, time: int, days: float, residual: float, sd: float, explained: bool) -> None:
    """Take in a reading's residual from the baseline, and set `state.level`."""
    clipped = min(max(residual, state.mean - 3 * sd), state.mean + 3 * sd)
    state.mean += (clipped - state.mean) * min(days / 30, 0.3)
    if state.level:
        if state.mean * state.level < state.bar:
            state.level = 0
    elif abs(state.mean) < sd or not state.since:
        state.since = time
    elif abs(state.mean) > WARNING * sd and not explained:
        state.level, state.bar = np.sign(state.mean), RETURN * WARNING * sd
