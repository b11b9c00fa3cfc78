"""Fixed limits on a channel's value and on its rate of change. They need no model and no loads.

A breach is a signed level: 1 for a warning and 2 for critical, negative on the low side, 0 for none.
"""

from typing import Any

import numpy as np

from dammodels.compiled import compiled
from damstream.clock import DAY, HOUR
from damstream.types.site import Bounds

# A breach is raised at once, and ends in either of two ways, so that noise about the bound cannot make it flap:
DEADBAND = 3.0  # one reading this many ordinary changes inside the bound,
CALM_READINGS = 12  # or this many in a row just inside it (noise alone does so once in 8,000 readings)
CALM_TIME = HOUR  # over at least this long

BOUNDS = np.dtype([(name, "f8") for name in Bounds.__struct_fields__])
BREACH = np.dtype([("level", "i1"), ("calm", "u1"), ("outside_at", "i8")])
FIELDS = [
    ("limit", BREACH),
    ("rate", BREACH),
    ("per_day", "f4"),
    # Two earlier readings, a window apart, that the rate is taken from.
    ("older_time", "i8"),
    ("older", "f8"),
    ("newer_time", "i8"),
    ("newer", "f8"),
]


def bounds_row(bounds: Bounds) -> tuple[float, ...]:
    """A row of BOUNDS. One that is not set is NaN, which no comparison can breach."""
    return tuple(np.nan if (bound := getattr(bounds, name)) is None else bound for name in Bounds.__struct_fields__)


def bound_at(bounds: Bounds, level: int) -> float | None:
    return getattr(bounds, f"{'critical' if abs(level) == 2 else 'warning'}_{'high' if level > 0 else 'low'}")


@compiled()
def level_of(bounds: Any, value: float) -> int:
    if value > bounds.critical_high:
        return 2
    if value < bounds.critical_low:
        return -2
    if value > bounds.warning_high:
        return 1
    if value < bounds.warning_low:
        return -1
    return 0


@compiled()
def follow(breach: Any, bounds: Any, time: int, value: float, noise: float) -> bool:
    """Take in a value, and say whether the level of the breach changed."""
    old, new = breach.level, level_of(bounds, value)
    if old == 0 and new == 0:
        return False
    if abs(new) < abs(old) and new * old >= 0:
        side = 1 if old > 0 else -1
        breach.calm = min(breach.calm + 1, CALM_READINGS)
        if breach.calm < CALM_READINGS or time - breach.outside_at < CALM_TIME:
            held = side * level_of(bounds, value + side * DEADBAND * noise)
            new = side * max(held, abs(new))
            if abs(new) >= abs(old):
                return False
    breach.level, breach.calm, breach.outside_at = new, 0, time
    return new != old


@compiled()
def follow_late(breach: Any, bounds: Any, latest: int, value: float) -> bool:
    """A late value can raise a breach or make it worse, but says nothing of whether it has ended."""
    new = level_of(bounds, value)
    if abs(new) <= abs(breach.level):
        return False
    breach.level, breach.calm, breach.outside_at = new, 0, latest
    return True


@compiled()
def take_rate(row: Any, window: int, time: int, value: float) -> float:
    """Set `row.per_day`, and return the days that it was taken over.

    That is never less than a window: over a minute, a millimetre of noise is a metre and a half a day.
    """
    if row.count == 0:
        row.older_time, row.older, row.newer_time, row.newer = time, value, time, value
    rolled = time - row.newer_time >= window
    if rolled:
        row.older_time, row.older, row.newer_time, row.newer = row.newer_time, row.newer, time, value
    days = max(time - row.older_time, window) / DAY
    slow, sudden = (value - row.older) / days, (value - row.newer) * DAY / window
    row.per_day = slow if abs(slow) >= abs(sudden) else sudden
    return days
