"""One point's regression with correlated errors: its noise, gross errors and shrinkage, each found given the others."""

from typing import NamedTuple

import numpy as np

from dammodels import kalman
from dammodels.data import Floats, Indices
from dammodels.fit.shrinkage import tune


class Series(NamedTuple):
    """A point's rows, with the response on a scale of about 1."""

    time: Floats
    columns: Floats  # (rows, terms + 1): the terms, then the response
    regime: Indices  # how many breaks came before the row
    doubt: Floats  # how far loads that were not read may have moved the row, on the response's scale
    floor: float  # the variance of rounding

    def take(self, rows: slice | np.ndarray) -> "Series":
        return Series(self.time[rows], self.columns[rows], self.regime[rows], self.doubt[rows], self.floor)

    def residual(self, coefficients: Floats) -> Floats:
        return self.columns[:, -1] - self.columns[:, :-1] @ coefficients


class Prior(NamedTuple):
    block: Indices  # (terms,)
    usual: Floats  # (terms,) the variance of each coefficient, before the point's own readings are seen


class Errors(NamedTuple):
    """What is assumed of the errors before they are seen."""

    typical: tuple[float, ...]  # a noise, as in `dammodels.kalman`
    latitude: tuple[float, ...]  # the variance of each entry's logarithm; 0 holds it fixed
    limit: float  # deviations, beyond which a surprise is a gross error or a jump
    memory: float  # days in which a row's weight falls to 1/e


class Fit(NamedTuple):
    coefficients: Floats
    sizes: Floats  # each coefficient's prior variance
    used: float  # how many coefficients the readings determine
    noise: Floats  # relative to `variance`
    variance: float
    extra: Floats  # (rows, 2) added white noise and jumps, relative to `variance`


def learn(series: Series, prior: Prior, errors: Errors, rounds: int, start: Floats | None = None) -> Fit:
    """Fit from nothing, or from the coefficients `start`."""
    typical, latitude = np.array(errors.typical, float), np.array(errors.latitude, float)
    fit = Fit(
        np.zeros(len(prior.usual)) if start is None else start,
        prior.usual,
        0.0,
        typical,
        1.0,
        np.zeros((len(series.time), 2)),
    )
    weight = recency(series.time, errors.memory)
    for round_ in range(rounds):
        fit = screened(series, fit, errors.limit)
        if start is not None or round_:  # before any coefficient is known, the residuals say nothing of the noise
            step = 1.4 if round_ < 2 else 0.7
            residual = series.residual(fit.coefficients)
            noise = kalman.search(series.time, residual, fit.noise, fit.extra, weight, typical, latitude, step)
            fit = screened(series, fit._replace(noise=noise), errors.limit)
        steps, _ = kalman.steps(series.time, fit.noise, fit.extra)
        white = kalman.whiten(steps, series.columns, np.zeros((3, series.columns.shape[1]))) * np.sqrt(weight)[:, None]
        fit = tuned(white.T @ white, weight[1:].sum(), prior, fit, series.floor, rounds=3)
    return fit


def recency(time: Floats, memory: float) -> Floats:
    return np.exp((time - time[-1]) / memory)


def tuned(gram: Floats, rows: float, prior: Prior, fit: Fit, floor: float, rounds: int) -> Fit:
    coefficients, sizes, variance, used = tune(gram, rows, *prior, fit.sizes, fit.variance, floor, rounds)
    return Fit(coefficients, sizes, used, fit.noise, variance, fit.extra)


def screened(series: Series, fit: Fit, limit: float) -> Fit:
    """The fit with the robust variance of its innovations, and with its gross errors and jumps discounted."""
    residual, rows = series.residual(fit.coefficients), len(series.time)
    extra = np.zeros((rows, 2))
    extra[1:, 1] = kalman.FREE * (series.regime[1:] != series.regime[:-1])
    variance = robust_variance(kalman.innovations(series.time, residual, fit.noise, extra)[0][1:])
    # A slow filter lags behind a large jump for long, and the variance that this adds would hide the jump.
    if fit.extra[:, 1].any():
        told = kalman.innovations(series.time, residual, fit.noise, np.maximum(extra, fit.extra * (0, 1)))[0]
        variance = min(variance, 4 * robust_variance(told[1:]))
    variance = max(variance * rows / max(rows - fit.used, 1.0), series.floor)
    # As the lags forget a gap in the loads, the point creeps back to them by an amount that nothing explains.
    unread = series.doubt**2
    extra[1:, 1] += np.abs(unread[1:] - unread[:-1]) / variance
    extra = kalman.screen(series.time, residual, fit.noise, extra, np.sqrt(variance), limit)
    return fit._replace(variance=variance, extra=extra)


def robust_variance(errors: Floats) -> float:
    """The mean square, with errors cut off at three times the standard deviation that the lower 80% imply."""
    squares, rank = errors**2, int(0.8 * (len(errors) - 1))
    return float(np.minimum(squares, (3 / 1.28) ** 2 * np.partition(squares, rank)[rank]).sum() / len(errors))
