"""The default model of one point, given what its neighbours say."""

from typing import NamedTuple

import numpy as np

from dammodels import kalman
from dammodels.band import Band, band, youth
from dammodels.data import Floats
from dammodels.ensemble import hindcast
from dammodels.pooling import Kinship
from dammodels.record import Record, binned
from dammodels.regression import Errors, Fit, Prior, Series, learn, recency
from dammodels.shrinkage import posterior
from dammodels.tables import HORIZONS

MONTHS_AHEAD = Errors(typical=(1, 3, 100, 0.01, 1e-7, 300), latitude=(0, 10, 3, 10, 0, 0), limit=4.0, memory=1500.0)
NEXT_READING = Errors(typical=(1, 1, 10, 0.02, 1e-4, 10), latitude=(0, 10, 3, 10, 30, 3), limit=3.0, memory=700.0)
NEXT_ROWS = 730
NEXT_ROUNDS = 3


class Curve(NamedTuple):
    """A model of the months after `end`, on the record's scale."""

    end: float
    rows: int  # how many daily rows it was fitted on
    coefficients: Floats
    offset: Floats
    variance: Floats


class PointModel(NamedTuple):
    """On the record's scale."""

    expected: Curve
    baseline: Curve
    following: Floats  # the coefficients for the next reading
    noise: Floats  # of what they leave
    trend: tuple[float, float]  # per year, and its standard deviation
    misses: list[tuple[slice, Floats]]  # daily rows held out, and the errors in forecasting them


def fit_alone(record: Record, prior: Prior) -> Fit:
    return learn(binned(record.daily)[0], prior, MONTHS_AHEAD, rounds=2)


def fit_point(record: Record, alone: Fit, kinship: Kinship, prior: Prior, baseline_rows: int) -> PointModel:
    daily = kinship.series(record.daily)
    expected, fit, series, errors = _curve(daily, prior, kinship.start(alone, prior), kinship)
    baseline = expected
    if baseline_rows < len(daily.time):
        baseline = _curve(daily.take(slice(baseline_rows)), prior, kinship.start(alone, prior), kinship)[0]

    near = Prior(prior.block, np.sqrt(prior.usual * fit.sizes))
    short = learn(daily.take(slice(-NEXT_ROWS, None)), near, NEXT_READING, NEXT_ROUNDS, fit)
    noise = kalman.rescaled(short.noise, short.variance)
    return PointModel(
        expected, baseline, kinship.coefficients(short.coefficients), noise, _trend(series, fit), errors.misses
    )


def _curve(daily: Series, prior: Prior, start: Fit, kinship: Kinship) -> tuple[Curve, Fit, Series, Band]:
    series, first = binned(daily)
    fit = learn(series, prior, MONTHS_AHEAD, 2, start)
    model = hindcast(series, prior, fit)
    errors = band(daily, first, series, fit, model)
    variance = errors.variance + kinship.own * youth(daily.time[-1] - daily.time[0])
    return (
        Curve(
            series.time[-1], len(daily.time), kinship.coefficients(model.coefficients[-1]), model.offset[-1], variance
        ),
        fit,
        series,
        errors,
    )


def _trend(series: Series, fit: Fit) -> tuple[float, float]:
    """Forecasts shrink a doubtful trend towards zero. An engineer wants it unshrunk, with its interval."""
    steps, _ = kalman.steps(series.time, fit.noise, fit.extra)
    white = kalman.whiten(steps, series.columns, np.zeros((3, series.columns.shape[1])))
    mean, root, _ = posterior(white.T @ white, np.append(100.0, fit.sizes[1:]), fit.variance)
    return mean[0], float(np.linalg.norm(root[0]))
