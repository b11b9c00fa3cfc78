"""What a fitted model keeps of each point, as records that compiled loops can read and plain tensors can hold.

Values are in the point's unit, and times in days. Model versions store the records as bytes, so the order and types
of the fields are fixed. `POINT` may grow at its end, where an older version reads as zeros.
"""

from typing import NamedTuple

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Records
from dammodels.statespace.model import NOISE_WIDTH

# A point has three models: for the months ahead, the same as of a year ago, and for the next reading.
EXPECTED, BASELINE, NEXT = range(3)
# Days after the last fitted reading at which a point's offset and variance are tabulated.
HORIZONS = np.array([0.0, 7, 30, 90, 180, 365, 730, 1460])
# Days in which a forecast passes from a filter, which follows the latest readings, to the model for the months ahead.
HANDOVER_DAYS = 60.0
# The daily cycle is tabulated every two hours, from midnight to midnight UTC.
HOURS = 13
# How many of its latest steps a point keeps, to explain its past.
BREAKS = 8

# A months-ahead model's offset and variance as curves over the horizons. There is one for EXPECTED and for BASELINE.
CURVE = np.dtype(
    [
        ("end", "f8"),  # the time of the last reading fitted
        ("offset", "f8", len(HORIZONS)),
        ("variance", "f8", len(HORIZONS)),
        ("lowest", "f8"),  # the range of scaled levels fitted
        ("highest", "f8"),
        ("below", "f8"),  # the standard deviation added for each unit of scaled level outside that range
        ("above", "f8"),
    ]
)
POINT = np.dtype(
    [
        ("fitted", "?"),
        ("young", "?"),
        ("noise", "f8", NOISE_WIDTH),  # the error model of NEXT's residuals
        ("damping", "f8"),  # the factor on a change that NEXT predicts, until readings give a better one
        ("jump_share", "f8"),  # the share of large innovations that were jumps and not outliers
        ("handover_days", "f8"),  # the time constant with which the outlook passes from NEXT to EXPECTED
        ("cycle", "f8", (3, HOURS)),
        ("floor", "f8"),  # the least variance that the instrument's resolution allows
        ("spread", "f8"),  # the robust standard deviation of the readings fitted
        ("break_time", "f8", BREAKS),
        ("break_step", "f8", BREAKS),
        ("trend", "f8"),  # a year
        ("trend_sd", "f8"),
        ("rmse", "f8"),
        ("hst_rmse", "f8"),
        ("line_end", "f8"),  # the time up to which the irreversible part is the trend line, or 0 for no line
        ("line_gap", "f8"),  # how far the trend line lies above the irreversible part, at the end of EXPECTED
    ],
    align=True,
)


@compiled(error_model="numpy")
def horizon(days: float) -> tuple[int, float]:
    """The index h of the next horizon, and the share of the way to it from h - 1, which exceeds 1 past the last."""
    h = 1
    while h < len(HORIZONS) - 1 and days > HORIZONS[h]:
        h += 1
    return h, (days - HORIZONS[h - 1]) / (HORIZONS[h] - HORIZONS[h - 1])


@compiled()
def at_horizon(curve: Floats, days: float) -> float:
    """A curve that is tabulated at the HORIZONS, after so many days. It is level beyond the last."""
    h, share = horizon(days)
    return curve[h - 1] + min(share, 1.0) * (curve[h] - curve[h - 1])


class Parameters(NamedTuple):
    """A site's model, as the compiled loops take it."""

    coefficients: Floats  # (points, 3, terms)
    curves: Records  # (points, 2) of CURVE
    points: Records  # (points,) of POINT
    terms: Records  # (terms,) of `design.basis.TERM`
