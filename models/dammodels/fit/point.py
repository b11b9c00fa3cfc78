"""The default model of one point, given what its neighbours say."""

from typing import NamedTuple

import numpy as np

from dammodels import kalman
from dammodels.data import Floats, Indices
from dammodels.fit.band import band, youth
from dammodels.fit.ensemble import hindcast
from dammodels.fit.pooling import Kinship
from dammodels.fit.record import Record, binned
from dammodels.fit.regression import Errors, Fit, Prior, Series, learn
from dammodels.fit.shrinkage import posterior

# The typical noises are relative to the white noise. The slope is for smooth errors from one reading to the next.
MONTHS_AHEAD = Errors(typical=(1, 1.5, 60, 0.02, 1e-7, 300), latitude=(0, 10, 3, 10, 0, 0), limit=4.0, memory=1500.0)
NEXT_READING = Errors(typical=(1, 1, 10, 1, 1e-3, 10), latitude=(0, 10, 3, 10, 30, 3), limit=3.0, memory=5000.0)
# The model for the next reading sees this many rows. With fewer than the second number, it is shrunk more.
NEXT_ROWS, AMPLE_ROWS = 730, 500
# A model fitted on next to nothing overstates changes: this share of them comes true.
LEAST_BELIEF = 0.7
# A row counts as a surprise if its variance had to grow by this factor. Until some are seen, this share will last.
SURPRISE, USUALLY_LASTING = 2.0, 0.4
# However alike its neighbours are, this share of the doubt about seasons that a young point has not seen remains.
LEAST_YOUTH = 0.3


class Curve(NamedTuple):
    """A model of the months after `end`, on the record's scale."""

    end: float
    rows: int  # how many daily rows it was fitted on
    coefficients: Floats
    offset: Floats
    variance: Floats
    misses: list[tuple[slice, Floats]]  # daily rows held out, and the errors in forecasting them


class Following(NamedTuple):
    """A model of the next reading, on the record's scale. See `dammodels.tables.POINT`."""

    coefficients: Floats
    noise: Floats
    belief: float
    lasting: float


class PointModel(NamedTuple):
    """On the record's scale."""

    expected: Curve
    baseline: Curve
    following: Following
    trend: tuple[float, float]  # per year, and its standard deviation


def fit_alone(record: Record, prior: Prior) -> Floats:
    """Rough coefficients, with no help from neighbours."""
    series = binned(record.daily)[0]
    fit = learn(series, prior, MONTHS_AHEAD, rounds=3)
    return hindcast(series, prior, fit).coefficients[-1]


def fit_point(record: Record, rough: Floats, kinship: Kinship, prior: Prior, baseline_rows: int) -> PointModel:
    daily = kinship.series(record.daily)
    series, first = binned(daily)
    fit = learn(series, prior, MONTHS_AHEAD, rounds=2, start=kinship.departure(rough))
    expected = baseline = _curve(daily, first, series, prior, fit, kinship)
    if baseline_rows < len(daily.time):
        baseline = _baseline(daily.take(slice(baseline_rows)), prior, kinship)
    return PointModel(expected, baseline, _following(daily, prior, fit, kinship), _trend(series, fit))


def _baseline(daily: Series, prior: Prior, kinship: Kinship) -> Curve:
    """From nothing: a start that knew the later rows would carry their drift into the baseline's band."""
    series, first = binned(daily)
    return _curve(daily, first, series, prior, learn(series, prior, MONTHS_AHEAD, rounds=3), kinship)


def _curve(daily: Series, first: Indices, series: Series, prior: Prior, fit: Fit, kinship: Kinship) -> Curve:
    model = hindcast(series, prior, fit)
    variance, misses = band(daily, first, series, fit, model)
    variance = variance + max(kinship.own, LEAST_YOUTH) * youth(daily.time[-1] - daily.time[0])
    coefficients = kinship.coefficients(model.coefficients[-1])
    return Curve(series.time[-1], len(daily.time), coefficients, model.offset[-1], variance, misses)


def _following(daily: Series, prior: Prior, months_ahead: Fit, kinship: Kinship) -> Following:
    daily = daily.take(slice(-NEXT_ROWS, None))
    ample = min(len(daily.time) / AMPLE_ROWS, 1.0)
    prior = Prior(prior.block, ample * np.sqrt(prior.usual * months_ahead.sizes))
    fit = learn(daily, prior, NEXT_READING, 3, months_ahead.coefficients)
    steps, _ = kalman.steps(daily.time, fit.noise, np.zeros_like(fit.extra))
    surprises = fit.extra[fit.extra.sum(axis=1) > SURPRISE * steps[:, kalman.VARIANCE]]
    lasting = (np.sum(surprises[:, 1] / surprises.sum(axis=1)) + 2 * USUALLY_LASTING) / (len(surprises) + 2)
    belief = LEAST_BELIEF + (1 - LEAST_BELIEF) * ample
    return Following(kinship.coefficients(fit.coefficients), kalman.rescaled(fit.noise, fit.variance), belief, lasting)


def _trend(series: Series, fit: Fit) -> tuple[float, float]:
    """Forecasts shrink a doubtful trend towards zero. An engineer wants it unshrunk, with its interval."""
    steps, _ = kalman.steps(series.time, fit.noise, fit.extra)
    white = kalman.whiten(steps, series.columns, np.zeros((3, series.columns.shape[1])))
    mean, root, _ = posterior(white.T @ white, np.append(100.0, fit.sizes[1:]), fit.variance)
    return mean[0], float(np.linalg.norm(root[0]))
