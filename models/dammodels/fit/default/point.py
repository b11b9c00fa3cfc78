"""The three models of one point, and its trend, given the prior from its group."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.fit.default import trend
from dammodels.fit.default.band import band, unseen_seasons
from dammodels.fit.default.bins import binned, unbinned
from dammodels.fit.default.ensemble import Mixture, handed_over, hindcast
from dammodels.fit.default.pooling import PoolingPrior
from dammodels.fit.default.previous import Previous
from dammodels.fit.default.regression import ErrorPrior, Fit, Observations, Prior, estimate, reverting, unfitted, update
from dammodels.fit.inputs import Daily, PointData
from dammodels.fit.results import PRIOR_JUMP_SHARE, MonthsAheadModel, NextReadingModel, PointModel
from dammodels.forecast.parameters import BASELINE, EXPECTED, NEXT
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


def fit_alone(daily: Daily, prior: Prior, noise: Floats | None) -> Floats:
    """Rough months-ahead coefficients, with no pooling. They take a fifth of the time if the `noise` is known."""
    alone = PoolingPrior.alone(len(prior.block))
    series, prior = binned(daily, alone)[0], alone.prior(prior, np.zeros(len(prior.block), bool))
    prior = trend.with_creep(series, prior)
    if noise is None:
        return alone.from_augmented(estimate(series, prior, MONTHS_AHEAD, rounds=3).coefficients)
    start = unfitted(series, np.zeros(len(prior.block)), prior.variance, noise, 0.0)
    return alone.from_augmented(update(series, prior, MONTHS_AHEAD, 1, start).coefficients)


class PointFitter(NamedTuple):
    """It fits one point's models, tunes those that are due, and notes their tuning in `previous`."""

    point: int
    data: PointData
    pooling: PoolingPrior
    prior: Prior  # from `pooling.prior`
    previous: Previous
    drifted: bool  # see `Facts`

    def fit(self, rough: Floats, baseline_rows: int) -> PointModel:
        """`rough` is from the previous fit, or from `fit_alone`."""
        point, daily, previous = self.point, self.data.daily, self.previous
        known = previous.model.points[point]
        errors = (np.nan, np.nan) if previous.tuning_due(point, EXPECTED, daily) else (known["rmse"], known["hst_rmse"])
        binning = binned(daily, self.pooling)
        expected, fit, steady = self._months_ahead(EXPECTED, daily, *binning, self.pooling.to_augmented(rough))
        if baseline_rows < len(daily.time):
            # Fitted from zero: a start that knew the later rows would carry their drift into the baseline's band.
            earlier = daily.take(slice(baseline_rows))
            baseline = self._months_ahead(BASELINE, earlier, *binned(earlier, self.pooling), None)[0]
        else:
            baseline, previous.tuning[point, BASELINE] = expected, previous.tuning[point, EXPECTED]
        previous.fits["band"][point] = self.data.scale**2 * np.array([expected.variance, baseline.variance])
        return PointModel(
            expected, baseline, self._next_reading(fit), trend.reported(*binning, self.prior, fit, steady), errors
        )

    def _months_ahead(
        self, which: int, daily: Daily, series: Observations, first: Indices, start: Floats | None
    ) -> tuple[MonthsAheadModel, Fit, Fit]:
        """The model, and its single regression under the errors that fit best and under those that revert."""
        pooling, tuning, span = self.pooling, self.previous.tuning[self.point, which], daily.time[-1] - daily.time[0]
        prior = trend.with_creep(series, self.prior)
        if tune := self.previous.tuning_due(self.point, which, daily):
            fit, known, far = estimate(series, prior, MONTHS_AHEAD, 3 if start is None else 2, start), None, 1.0
        else:
            fit = update(series, prior, MONTHS_AHEAD, 2, self._carried(which, series, prior, start))
            far = float(tuning["far_inflation"])
            known = Mixture(tuning["member_weight"].astype(float), tuning["member_variance"].astype(float))
        steady = reverting(series, fit)
        model = hindcast(series, prior, fit, fit if self.drifted else steady, known)
        near, variance, tuning["far_inflation"], held_out = band(daily, first, series, fit, model, pooling, far)
        variance += max(pooling.diagonal_share, LEAST_UNSEEN_SHARE) * unseen_seasons(span)
        tuning["member_weight"], tuning["member_variance"] = model.mixture
        self._note(which, daily, prior, fit, tuned=tune)
        beta, offset = pooling.from_augmented(model.coefficients[-1]), handed_over(near, model.offset[-1])
        tuning["far_offset"] = self.data.centre + self.data.scale * model.offset[-1]
        tuning["near_offset"] = self.data.centre + self.data.scale * near
        return MonthsAheadModel(series.time[-1], len(daily.time), beta, offset, variance, held_out), fit, steady

    def _next_reading(self, months_ahead: Fit) -> NextReadingModel:
        series = unbinned(self.data.daily.take(slice(-NEXT_ROWS, None)), self.pooling)
        ample = min(len(series.time) / AMPLE_ROWS, 1.0)
        prior = Prior(self.prior.block, ample * np.sqrt(self.prior.variance * months_ahead.prior_variance))
        if tune := self.previous.tuning_due(self.point, NEXT, self.data.daily):
            fit = estimate(series, prior, NEXT_READING, 3, months_ahead.coefficients)
        else:
            start = self.pooling.to_augmented(self.previous.model.coefficients[self.point, NEXT] / self.data.scale)
            fit = update(series, prior, NEXT_READING, 1, self._carried(NEXT, series, prior, start))
        self._note(NEXT, self.data.daily, prior, fit, tuned=tune)
        steps, _ = kalman.steps(series.time, fit.noise, np.zeros_like(fit.extra))
        added = fit.extra[:, 0] + fit.extra[:, 1]
        large = added > LARGE_INNOVATION * steps[:, kalman.VARIANCE]
        jump_share = ((fit.extra[large, 1] / added[large]).sum() + 2 * PRIOR_JUMP_SHARE) / (large.sum() + 2)
        damping = LEAST_DAMPING + (1 - LEAST_DAMPING) * ample
        beta = self.pooling.from_augmented(fit.coefficients)
        return NextReadingModel(beta, rescaled(fit.noise, fit.variance), damping, jump_share)

    def _carried(self, which: int, series: Observations, prior: Prior, start: Floats | None) -> Fit:
        """A fit with the model's previous tuning, and the coefficients `start` or else zero."""
        tuning = self.previous.tuning[self.point, which]
        alpha, effective = prior.variance * tuning["shrinkage"], float(tuning["effective_terms"])
        if start is None:
            start, effective = np.zeros(len(alpha)), 0.0
        return unfitted(series, start, alpha, tuning["noise"].copy(), effective)

    def _note(self, which: int, daily: Daily, prior: Prior, fit: Fit, *, tuned: bool) -> None:
        tuning = self.previous.tuning[self.point, which]
        tuning["noise"], tuning["variance"] = fit.noise, fit.variance * self.data.scale**2
        tuning["shrinkage"], tuning["effective_terms"] = fit.prior_variance / prior.variance, fit.effective_terms
        tuning["end"], tuning["tuned"] = daily.time[-1], daily.time[-1] if tuned else tuning["tuned"]
