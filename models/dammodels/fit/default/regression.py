"""One point's regression with correlated errors.

    y = Xβ + e,    βₖ ~ N(0, αₖ),    e follows `statespace.model`

The error model, the outliers and jumps, and β with its prior variances α are estimated in turn, each given the others.
"""

from typing import NamedTuple

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from dammodels.fit.default.shrinkage import tune
from dammodels.statespace import kalman
from dammodels.statespace.estimation import robust_variance, screen, search
from dammodels.statespace.model import DIFFUSE, WHITE

# Errors that fade within weeks, about an offset that only a jump moves: as least squares assumes, but for the weeks.
REVERTING_NOISE, REVERTING_LIMIT = np.array([1.0, 3.0, 20.0, 1e-6, 1e-12, 300.0]), 5.0
# MacKay's updates of α and σ² in all the rounds of an `update` together. With fewer, bands come out too wide.
UPDATES = 4


class Observations(NamedTuple):
    """The rows of one regression: a point's days, or means of them. The other fields are as in `inputs.Daily`."""

    time: Floats
    columns: Floats  # (rows, terms + 1): the terms, then the response
    regime: Indices
    load_sd: Floats
    floor: float

    def residual(self, coefficients: Floats) -> Floats:
        return self.columns[:, -1] - self.columns[:, :-1] @ coefficients


class Prior(NamedTuple):
    """What is assumed of the coefficients before the point's own readings are seen."""

    block: Indices  # (terms,) terms of one block are shrunk together
    variance: Floats  # (terms,) where α starts from, and what it is drawn towards


class ErrorPrior(NamedTuple):
    """What is assumed of the errors before they are seen."""

    median: tuple[float, ...]  # of each parameter of a noise, as in `statespace.model`
    log_variance: tuple[float, ...]  # the variance of each one's logarithm; 0 holds it fixed
    limit: float  # standard deviations, beyond which an innovation is an outlier or a jump
    memory: float  # days in which a row's weight falls to 1/e


class Fit(NamedTuple):
    coefficients: Floats  # (terms,) β
    root: Floats  # (terms, terms) R, where cov β = RR'
    prior_variance: Floats  # (terms,) α
    effective_terms: float  # how many coefficients the readings determine
    noise: Floats  # relative to `variance`
    variance: float  # σ², the common factor of the error model's variances
    extra: Floats  # (rows, 2) variances added for outliers and for jumps, relative to `variance`


def estimate(series: Observations, prior: Prior, errors: ErrorPrior, rounds: int, start: Floats | None = None) -> Fit:
    """Fit from the priors, and from the coefficients `start` or else from zero."""
    median, log_variance = np.array(errors.median, float), np.array(errors.log_variance, float)
    fit = unfitted(series, np.zeros(len(prior.variance)) if start is None else start, prior.variance, median, 0.0)
    weight = recency(series.time, errors.memory)
    for round_ in range(rounds):
        residual = series.residual(fit.coefficients)
        fit = screened(series, residual, fit, errors.limit)
        if start is not None or round_:  # before any coefficient is known, the residuals say nothing of the noise
            step = 1.4 if round_ < 2 else 0.7
            noise = search(series.time, residual, fit.noise, fit.extra, weight, median, log_variance, step)
            fit = screened(series, residual, fit._replace(noise=noise), errors.limit)
        fit = _regressed(series, weight, prior, fit, updates=3)
    return fit


def update(series: Observations, prior: Prior, errors: ErrorPrior, rounds: int, fit: Fit) -> Fit:
    """Fit all the rows again from an earlier `fit`, under its noise."""
    weight = recency(series.time, errors.memory)
    for _ in range(rounds):
        fit = screened(series, series.residual(fit.coefficients), fit, errors.limit)
        fit = _regressed(series, weight, prior, fit, updates=UPDATES // rounds)
    return fit


def unfitted(series: Observations, coefficients: Floats, alpha: Floats, noise: Floats, effective: float) -> Fit:
    """Where a fit starts from: no outlier or jump is known yet."""
    return Fit(coefficients, np.empty((0, 0)), alpha, effective, noise, 1.0, np.zeros((len(series.time), 2)))


def whitened(series: Observations, fit: Fit) -> Floats:
    """The terms and the response, transformed so that the fit's errors are independent with the variance σ²."""
    steps, _ = kalman.steps(series.time, fit.noise, fit.extra)
    return kalman.whiten(steps, series.columns, np.zeros((3, series.columns.shape[1])))


def recency(time: Floats, memory: float) -> Floats:
    """Each row's weight: 1 for the last, and 1/e for one `memory` days before it."""
    return np.exp((time - time[-1]) / memory)


def gram(white: Floats, weight: Floats) -> Floats:
    weighted = white * np.sqrt(weight)[:, None]
    return weighted.T @ weighted


def screened(series: Observations, residual: Floats, fit: Fit, limit: float) -> Fit:
    """The fit with the robust variance of its innovations, and with its outliers and jumps discounted."""
    variance, extra = _screened(series, residual, fit.noise, fit.extra, fit.effective_terms, limit)
    return Fit(*fit[:5], variance, extra)


def reverting(series: Observations, fit: Fit) -> Fit:
    """The fit's coefficients under errors that revert, with the variance, outliers and jumps that those then have."""
    return screened(series, series.residual(fit.coefficients), fit._replace(noise=REVERTING_NOISE), REVERTING_LIMIT)


def _regressed(series: Observations, weight: Floats, prior: Prior, fit: Fit, updates: int) -> Fit:
    """The fit with new β, α and σ². See `shrinkage.tune`."""
    products, rows = gram(whitened(series, fit), weight), weight[1:].sum()
    mean, root, alpha, variance, effective = tune(
        products, rows, *prior, fit.prior_variance, fit.variance, series.floor, updates
    )
    return Fit(mean, root, alpha, effective, fit.noise, variance, fit.extra)


@compiled(error_model="numpy")
def _screened(
    series: Observations, residual: Floats, noise: Floats, earlier: Floats, effective_terms: float, limit: float
) -> tuple[float, Floats]:
    time, rows = series.time, len(residual)
    extra, with_jumps, jumped = np.zeros((rows, 2)), np.zeros((rows, 2)), False
    for row in range(1, rows):
        extra[row, 1] = DIFFUSE * (series.regime[row] != series.regime[row - 1])
        with_jumps[row, 1] = max(extra[row, 1], earlier[row, 1])
        jumped |= earlier[row, 1] > noise[WHITE]
    variance = robust_variance(kalman.innovations(time, residual, noise, extra)[0][1:])
    # A slow filter lags behind a large jump for long, and the variance that this adds would hide the jump.
    if jumped:
        variance = min(variance, 4 * robust_variance(kalman.innovations(time, residual, noise, with_jumps)[0][1:]))
    variance = max(variance * rows / max(rows - effective_terms, 1.0), series.floor)
    # An error in a filled-in load builds up during the gap and fades after it, so the residual may move at both times.
    for row in range(1, rows):
        extra[row, 1] += abs(series.load_sd[row] ** 2 - series.load_sd[row - 1] ** 2) / variance
    return variance, screen(time, residual, noise, extra, np.sqrt(variance), limit)
