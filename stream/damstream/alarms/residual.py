"""The residual rule: a point has left what its loads explain, and stays away.

Residuals wander for months, so their size alone is weak evidence. What marks a step is that it is sudden, which the
one-step forecast shows sharply, that it is large beside that wandering, and that it lasts.
"""

import math
from typing import Any

import numpy as np

from dammodels.compiled import compiled
from damstream.clock import DAY, HOUR

# In standard deviations of the residual, but for SUDDEN, which is in those of the one-step forecast.
SUDDEN = 2.5
JUMP = 2.5  # a sudden departure counts from this size,
OUTSIDE = 4.0  # and a gradual one from this
LARGE = 6.0
GROSS = 10.0
STAYS = 2 / 3  # a departure lasts while it keeps this share of its size
# To be raised or to end, it takes both readings and time: readings minutes apart are not independent evidence.
READINGS = 3
TIME = 6 * HOUR
LARGE_TIME = HOUR
GRADUAL_TIME = 21 * DAY

STEP, CREEP, WILD = range(3)

STATE = np.dtype(
    [
        ("level", "i1"),  # 1 warning, 2 critical; negative on the low side
        ("readings", "u1"),  # in the departure so far, which may not have an alarm yet; 0 if there is none
        ("since", "i8"),
        ("onset", "u1"),
        ("size", "f4"),  # signed
        ("normal", "f4"),  # the residual over the last day before it
        ("calm", "u1"),  # readings in a row that are back
        ("away_at", "i8"),
    ]
)


@compiled(error_model="numpy")
def step(
    state: Any, time: int, days: float, residual: float, sd: float, surprise: float, moved: float, drifting: bool
) -> None:
    """Take in a reading, `days` after the one before, and set `state.level`.

    `surprise` is the one-step error in its own standard deviations, and `moved` the change in the reading itself.
    A point that is `drifting` has an alarm for its gradual departure already.
    """
    away = residual - state.normal
    # A slip in the reservoir level moves every residual at once, but no reading.
    gross = abs(away) > GROSS * sd and moved / away > 0.5
    if state.level and not (gross and away * state.size < 0):
        _follow_alarm(state, time, away, sd)
    elif state.readings and _goes_on(state, away, sd):
        state.readings = min(state.readings + 1, READINGS)
        state.size += (away - state.size) / state.readings
        if gross or _has_lasted(state, time, sd):
            _raise(state, time, 1 + gross)
    elif gross or (abs(away) > JUMP * sd and surprise * np.sign(away) > _sudden(days)):
        state.readings, state.since, state.onset, state.size = 1, time, STEP, away
        if gross:
            _raise(state, time, max(abs(state.level), 1))
    elif abs(residual) > OUTSIDE * sd and not drifting:
        state.readings, state.since, state.onset, state.size, state.normal = 1, time, CREEP, residual, 0.0
    else:
        state.readings = 0
        # Kept close to the model, or the return from an outlier would be a step.
        reach = np.inf if drifting else sd / 2
        state.normal = min(max(state.normal + away * min(days, 1.0), -reach), reach)


@compiled()
def note_wild(state: Any, time: int, residual: float) -> None:
    """A wild reading has an alarm of its own. Should the next bear it out, the departure began with it."""
    if not state.readings:
        state.readings, state.since, state.onset, state.size = 1, time, WILD, residual - state.normal


@compiled()
def _sudden(days: float) -> float:
    """Raised for frequent readings, so that noise passes it no more often in a day."""
    return math.sqrt(SUDDEN**2 - 2 * math.log(min(max(days, 1e-6), 1.0)))


@compiled(error_model="numpy")
def _goes_on(state: Any, away: float, sd: float) -> bool:
    least = 0.0 if state.onset == WILD else STAYS * sd * (OUTSIDE if state.onset == CREEP else JUMP)
    return away / state.size > STAYS and abs(away) > least


@compiled()
def _has_lasted(state: Any, time: int, sd: float) -> bool:
    if state.onset == WILD:  # its `suspect` alarm has just ended, and must leave no gap
        return True
    if abs(state.size) > LARGE * sd:
        return time - state.since >= LARGE_TIME
    return state.readings == READINGS and time - state.since >= (GRADUAL_TIME if state.onset == CREEP else TIME)


@compiled()
def _raise(state: Any, time: int, level: int) -> None:
    state.level, state.calm, state.away_at = level if state.size > 0 else -level, 0, time


@compiled()
def _follow_alarm(state: Any, time: int, away: float, sd: float) -> None:
    side = 1 if state.size > 0 else -1
    if side * away > min(STAYS * abs(state.size), LARGE * sd / 2):
        state.readings = min(state.readings + 1, READINGS)
        _raise(state, time, 2 if side * away > GROSS * sd else abs(state.level))
        return
    state.calm = min(state.calm + 1, READINGS)
    if state.readings == 1 or (state.calm == READINGS and time - state.away_at >= TIME):
        state.level = state.readings = 0
