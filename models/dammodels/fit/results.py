"""What either model gives for one point. Values are on the scale of the point's response: see `inputs.PointData`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.fit.inputs import PointData

# Until a point has shown some large innovations, this share of them is taken to be jumps and not outliers.
PRIOR_JUMP_SHARE = 0.4

# A model's error is judged on so many of the latest held-out blocks: before the others, it had too few rows.
LATEST_BLOCKS = 3
# Blocks of daily rows that a model did not see, each with the errors in forecasting it.
HeldOut = list[tuple[slice, Floats]]


class MonthsAheadModel(NamedTuple):
    """The response h days after `end` is x'β + offset(h), with the variance variance(h)."""

    end: float  # the time of the last row fitted
    rows: int  # how many daily rows it was fitted on
    coefficients: Floats  # (terms,)
    offset: Floats  # (horizons,)
    variance: Floats  # (horizons,)
    held_out: HeldOut


class NextReadingModel(NamedTuple):
    """The model behind `predicted`. `forecast.parameters.POINT` explains the last three fields."""

    coefficients: Floats  # (terms,)
    noise: Floats
    damping: float
    jump_share: float


class Trend(NamedTuple):
    rate: float  # a year
    sd: float
    steps: Indices  # the daily rows at which the offset stepped, breaks included, in order


class PointModel(NamedTuple):
    expected: MonthsAheadModel
    baseline: MonthsAheadModel
    next_reading: NextReadingModel
    trend: Trend
    # If no blocks were held out this time: the errors of the model and of HST when they last were, in the point's unit.
    errors: tuple[float, float] = np.nan, np.nan


# The number in the site, the data and the model of each point that could be fitted.
PointModels = Iterator[tuple[int, PointData, PointModel]]
