"""The three models of one point, and its trend, given the prior from its group."""

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.fit.default.band import band, unseen_seasons
from dammodels.fit.default.bins import binned
from dammodels.fit.default.ensemble import hindcast
from dammodels.fit.default.pooling import PoolingPrior
from dammodels.fit.default.regression import ErrorPrior, Fit, Prior, estimate, whitened
from dammodels.fit.default.shrinkage import posterior
from dammodels.fit.inputs import Observations
from dammodels.fit.results import PRIOR_JUMP_SHARE, MonthsAheadModel, NextReadingModel, PointModel
from dammodels.statespace import kalman
from dammodels.statespace.model import rescaled

# The medians are relative to the white noise. The slope is for errors that are smooth from one reading to the next.
MONTHS_AHEAD = ErrorPrior((1, 1.5, 60, 0.02, 1e-7, 300), log_variance=(0, 10, 3, 10, 0, 0), limit=4.0, memory=1500.0)
NEXT_READING = ErrorPrior((1, 1, 10, 1, 1e-3, 10), log_variance=(0, 10, 3, 10, 30, 3), limit=3.0, memory=5000.0)
# The model for the next reading sees this many rows. With fewer than the second number, it is shrunk more.
NEXT_ROWS, AMPLE_ROWS = 730, 500
# A model fitted on very few rows overstates changes, so they are multiplied by this.
LEAST_DAMPING = 0.7
# A row counts as an outlier or a jump if its variance had to grow by this factor.
LARGE_INNOVATION = 2.0
# However alike its group is, a young point keeps this share of the variance for the seasons that it has not seen.
LEAST_UNSEEN_SHARE = 0.3
# The prior variance of a trend that is to be reported, in spreads a year squared: so wide that it shrinks nothing.
FLAT_TREND_PRIOR = 100.0


def fit_alone(daily: Observations, prior: Prior) -> Floats:
    """Rough months-ahead coefficients, with no pooling."""
    series = binned(daily)[0]
    fit = estimate(series, prior, MONTHS_AHEAD, rounds=3)
    return hindcast(series, prior, fit).coefficients[-1]


def fit_point(
    daily: Observations, rough: Floats, pooling: PoolingPrior, prior: Prior, baseline_rows: int
) -> PointModel:
    """`rough` is from `fit_alone`, and `prior` from `pooling.prior`."""
    daily = pooling.augmented(daily)
    series, first = binned(daily)
    fit = estimate(series, prior, MONTHS_AHEAD, rounds=2, start=pooling.to_augmented(rough))
    expected = baseline = _months_ahead(daily, first, series, prior, fit, pooling)
    if baseline_rows < len(daily.time):
        baseline = _baseline(daily.take(slice(baseline_rows)), prior, pooling)
    return PointModel(expected, baseline, _next_reading(daily, prior, fit, pooling), _trend(series, fit))


def _baseline(daily: Observations, prior: Prior, pooling: PoolingPrior) -> MonthsAheadModel:
    """The months-ahead model of the baseline's rows.

    Fitted from zero: a start that knew the later rows would carry their drift into the baseline's band.
    """
    series, first = binned(daily)
    return _months_ahead(daily, first, series, prior, estimate(series, prior, MONTHS_AHEAD, rounds=3), pooling)


def _months_ahead(
    daily: Observations, first: Indices, series: Observations, prior: Prior, fit: Fit, pooling: PoolingPrior
) -> MonthsAheadModel:
    model = hindcast(series, prior, fit)
    variance, held_out = band(daily, first, series, fit, model)
    unseen = max(pooling.diagonal_share, LEAST_UNSEEN_SHARE) * unseen_seasons(daily.time[-1] - daily.time[0])
    beta = pooling.from_augmented(model.coefficients[-1])
    return MonthsAheadModel(series.time[-1], len(daily.time), beta, model.offset[-1], variance + unseen, held_out)


def _next_reading(daily: Observations, prior: Prior, months_ahead: Fit, pooling: PoolingPrior) -> NextReadingModel:
    daily = daily.take(slice(-NEXT_ROWS, None))
    ample = min(len(daily.time) / AMPLE_ROWS, 1.0)
    prior = Prior(prior.block, ample * np.sqrt(prior.variance * months_ahead.prior_variance))
    fit = estimate(daily, prior, NEXT_READING, 3, months_ahead.coefficients)
    steps, _ = kalman.steps(daily.time, fit.noise, np.zeros_like(fit.extra))
    large = fit.extra[fit.extra.sum(axis=1) > LARGE_INNOVATION * steps[:, kalman.VARIANCE]]
    jump_share = (np.sum(large[:, 1] / large.sum(axis=1)) + 2 * PRIOR_JUMP_SHARE) / (len(large) + 2)
    damping = LEAST_DAMPING + (1 - LEAST_DAMPING) * ample
    beta = pooling.from_augmented(fit.coefficients)
    return NextReadingModel(beta, rescaled(fit.noise, fit.variance), damping, jump_share)


def _trend(series: Observations, fit: Fit) -> tuple[float, float]:
    """The trend's coefficient and its standard deviation, without the shrinkage that forecasts apply to it."""
    white = whitened(series, fit)
    mean, root, _ = posterior(white.T @ white, np.append(FLAT_TREND_PRIOR, fit.prior_variance[1:]), fit.variance)
    return mean[0], float(np.linalg.norm(root[0]))
