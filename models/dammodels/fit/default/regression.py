"""One point's regression with correlated errors.

    y = Xβ + e,    βₖ ~ N(0, αₖ),    e follows `statespace.model`

The error model, the outliers and jumps, and β with its prior variances α are estimated in turn, each given the others.
"""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.fit.default.shrinkage import tune
from dammodels.fit.inputs import Observations
from dammodels.statespace import kalman
from dammodels.statespace.estimation import robust_variance, screen, search
from dammodels.statespace.model import DIFFUSE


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
    prior_variance: Floats  # (terms,) α
    effective_terms: float  # how many coefficients the readings determine
    noise: Floats  # relative to `variance`
    variance: float  # σ², the common factor of the error model's variances
    extra: Floats  # (rows, 2) variances added for outliers and for jumps, relative to `variance`


def estimate(series: Observations, prior: Prior, errors: ErrorPrior, rounds: int, start: Floats | None = None) -> Fit:
    """Fit from the coefficients `start`, or else from zero."""
    median, log_variance = np.array(errors.median, float), np.array(errors.log_variance, float)
    coefficients = np.zeros(len(prior.variance)) if start is None else start
    fit = Fit(coefficients, prior.variance, 0.0, median, 1.0, np.zeros((len(series.time), 2)))
    weight = recency(series.time, errors.memory)
    for round_ in range(rounds):
        fit = screened(series, fit, errors.limit)
        if start is not None or round_:  # before any coefficient is known, the residuals say nothing of the noise
            step = 1.4 if round_ < 2 else 0.7
            residual = series.residual(fit.coefficients)
            noise = search(series.time, residual, fit.noise, fit.extra, weight, median, log_variance, step)
            fit = screened(series, fit._replace(noise=noise), errors.limit)
        white = whitened(series, fit) * np.sqrt(weight)[:, None]
        fit = tuned(white.T @ white, weight[1:].sum(), prior, fit, series.floor, rounds=3)
    return fit


def whitened(series: Observations, fit: Fit) -> Floats:
    """The terms and the response, transformed so that the fit's errors are independent with the variance σ²."""
    steps, _ = kalman.steps(series.time, fit.noise, fit.extra)
    return kalman.whiten(steps, series.columns, np.zeros((3, series.columns.shape[1])))


def recency(time: Floats, memory: float) -> Floats:
    """Each row's weight: 1 for the last, and 1/e for one `memory` days before it."""
    return np.exp((time - time[-1]) / memory)


def tuned(gram: Floats, rows: float, prior: Prior, fit: Fit, floor: float, rounds: int) -> Fit:
    """The fit with new β, α and σ². See `shrinkage.tune`."""
    coefficients, alpha, variance, effective = tune(gram, rows, *prior, fit.prior_variance, fit.variance, floor, rounds)
    return Fit(coefficients, alpha, effective, fit.noise, variance, fit.extra)


def screened(series: Observations, fit: Fit, limit: float) -> Fit:
    """The fit with the robust variance of its innovations, and with its outliers and jumps discounted."""
    residual, rows = series.residual(fit.coefficients), len(series.time)
    extra = np.zeros((rows, 2))
    extra[1:, 1] = DIFFUSE * (series.regime[1:] != series.regime[:-1])
    variance = robust_variance(kalman.innovations(series.time, residual, fit.noise, extra)[0][1:])
    # A slow filter lags behind a large jump for long, and the variance that this adds would hide the jump.
    if fit.extra[:, 1].any():
        with_jumps = kalman.innovations(series.time, residual, fit.noise, np.maximum(extra, fit.extra * (0, 1)))[0]
        variance = min(variance, 4 * robust_variance(with_jumps[1:]))
    variance = max(variance * rows / max(rows - fit.effective_terms, 1.0), series.floor)
    # An error in a filled-in load builds up during the gap and fades after it, so the residual may move at both times.
    of_loads = series.load_sd**2
    extra[1:, 1] += np.abs(of_loads[1:] - of_loads[:-1]) / variance
    extra = screen(series.time, residual, fit.noise, extra, np.sqrt(variance), limit)
    return fit._replace(variance=variance, extra=extra)
