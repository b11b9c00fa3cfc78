"""The residual rule: a point has left what its loads explain, and stays away."""

from typing import Any

import numpy as np
from numba import njit

WARNING = 3.5
GROSS = 10.0
RETURN = 0.5

STATE = np.dtype(
    [
        ("level", "i1"),
        ("since", "i8"),
        ("readings", "u1"),
        ("evidence", "f4"),
        ("calm", "f4"),
        ("bar", "f4"),
    ]
)


@njit(cache=True)
def step(
    state: Any, time: int, days: float, residual: float, sd: float, surprise: float, step_sd: float, moved: float
) -> None:
    """Take in a reading, `days` after the one before, and set `state.level`."""
    weight = min(4 * days, 1.0)
    gross = abs(residual) > GROSS * sd and abs(moved) > abs(surprise) / 2
    side = 1 if residual > 0 else -1
    if state.level:
        if gross:
            state.level = 2 * side
        state.calm = state.calm + weight if residual * np.sign(state.level) < state.bar else 0
        if state.calm >= 2:
            state.level = state.evidence = state.calm = 0
    elif abs(residual) > WARNING * sd:
        if not state.evidence:
            state.since = time
        state.evidence += weight
        if gross or state.evidence >= 2:
            state.level, state.bar = side * (1 + gross), RETURN * WARNING * sd
    else:
        state.evidence = 0
