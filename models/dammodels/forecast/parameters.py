"""What a fitted model keeps of each point, as records that compiled loops can read and plain tensors can hold."""

import numpy as np

from dammodels.kalman import NOISE_WIDTH

# A point has three sets of coefficients: for the months ahead, the same as of a year ago, and for the next reading.
EXPECTED, BASELINE, NEXT = range(3)
# Days after the last fitted reading at which a point's offset and variance are tabulated.
HORIZONS = np.array([0.0, 7, 30, 90, 180, 365, 730, 1460])
# The daily cycle is tabulated every two hours, from midnight to midnight UTC.
HOURS = 13
# How many of its latest breaks a point keeps, to explain its past.
BREAKS = 8

# One for EXPECTED and one for BASELINE.
CURVE = np.dtype(
    [
        ("end", "f8"),  # the time of the last reading fitted
        ("offset", "f8", len(HORIZONS)),
        ("variance", "f8", len(HORIZONS)),
        ("lowest", "f8"),  # the range of scaled levels fitted
        ("highest", "f8"),
        ("below", "f8"),  # the standard deviation added per scale of level outside that range
        ("above", "f8"),
    ]
)
POINT = np.dtype(
    [
        ("fitted", "?"),
        ("young", "?"),
        ("noise", "f8", NOISE_WIDTH),  # of what NEXT leaves
        ("belief", "f8"),  # the share of a change foreseen by NEXT that should come true
        ("lasting", "f8"),  # the share of surprises that were jumps and not gross errors
        ("reach", "f8"),  # days for which that noise says something
        ("cycle", "f8", (3, HOURS)),
        ("floor", "f8"),  # the least variance that the instrument's resolution allows
        ("spread", "f8"),  # the robust standard deviation of the readings fitted
        ("break_time", "f8", BREAKS),
        ("break_step", "f8", BREAKS),
        ("trend", "f8"),
        ("trend_sd", "f8"),
        ("rmse", "f8"),
        ("hst_rmse", "f8"),
    ],
    align=True,
)
