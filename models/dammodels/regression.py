"""One point's regression with correlated errors: the noise, the gross errors and the shrinkage, found in turn."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dammodels import kalman
from dammodels.data import Floats, Indices
from dammodels.shrinkage import tune

C = dict(limit=3.0, nu=0.5, kappa=1.0, rounds=3, tunes=3, nprior=0.1, memory=4000.0, smemory=700.0, dbt=1.0)


class Series(NamedTuple):
    """A point's rows. The response is scaled to about unit spread."""

    time: Floats
    columns: Floats  # (rows, terms + 1): the terms, then the response
    breaks: Floats  # (rows,) FREE at the first row after a break, else 0
    doubt: Floats  # (rows, terms)


class Fit(NamedTuple):
    coefficients: Floats
    prior: Floats  # each coefficient's prior variance
    noise: Floats  # relative to `variance`
    variance: float
    extra: Floats  # (rows, 2) added white noise and jumps, relative to `variance`
    weight: Floats  # (rows,) old rows count for less
    used: float


def whitened(series: Series, noise: Floats, extra: Floats, weight: Floats) -> Floats:
    table, _ = kalman.steps(series.time, noise, extra)
    return kalman.whiten(table, series.columns, weight, np.zeros((3, series.columns.shape[1])))


def learn(
    series: Series,
    block: Indices,
    usual: Floats,
    typical: Floats,
    loose: Floats,
    floor: float,
    memory: float,
    start=None,
    rounds=None,
) -> Fit:
    time, terms, response = series.time, series.columns[:, :-1], series.columns[:, -1]
    weight = np.exp((time - time[-1]) / (2 * memory))
    coefficients, prior = (np.zeros(len(usual)), usual) if start is None else start
    noise, used = typical, 0.0
    known = np.column_stack([np.zeros(len(time)), series.breaks])
    extra = known
    for round_ in range(rounds or C["rounds"]):
        residual = response - terms @ coefficients
        for _ in range(2):
            scores, _ = kalman.innovations(time, residual, noise, extra)
            sd = max(robust_sd(scores[1:]) * np.sqrt(len(time) / max(len(time) - used, 1)), np.sqrt(floor))
            if _ is not None and (round_ or start is not None):
                doubt = np.abs(series.doubt @ coefficients) / sd * C["dbt"]
                known = np.column_stack(
                    [C.get("dw", 0.0) * doubt**2, series.breaks + np.abs(np.diff(doubt**2, prepend=doubt[0] ** 2))]
                )
            extra = kalman.screen(time, residual, noise, known, sd, C["limit"])
            break
        if round_ or start is not None:
            noise = search(
                time, residual, noise, extra, weight, typical, loose / C["nprior"], 1.5 if round_ < 2 else 0.7
            )
            scores, _ = kalman.innovations(time, residual, noise, known)
            sd = max(robust_sd(scores[1:]) * np.sqrt(len(time) / max(len(time) - used, 1)), np.sqrt(floor))
            extra = kalman.screen(time, residual, noise, known, sd, C["limit"])
        white = whitened(series, noise, extra, weight)
        rows = (weight[1:] ** 2).sum()
        coefficients, prior, variance, used = tune(
            white.T @ white, rows, block, usual, prior, sd**2, floor, C["tunes"], C["nu"], C["kappa"]
        )
    return Fit(coefficients, prior, noise, variance, extra, weight, used)


def robust_sd(scores: Floats) -> float:
    if not len(scores):
        return 1.0
    size = np.abs(scores)
    rank = int(0.8 * len(size))
    cap = 3 * np.partition(size, rank)[rank] / 1.28
    return float(np.sqrt(np.mean(np.minimum(size, cap) ** 2)))


@njit(cache=True, error_model="numpy", fastmath=True)
def search(
    time: Floats,
    residual: Floats,
    noise: Floats,
    extra: Floats,
    weight: Floats,
    typical: Floats,
    loose: Floats,
    step: float,
) -> Floats:
    """Improve the noise one entry at a time. Each has a log-normal prior about `typical`, of variance `loose`."""
    best, trial, lowest = noise.copy(), noise.copy(), np.inf
    for entry in range(-1, len(noise)):
        if entry >= 0 and loose[entry] == 0:
            continue
        direction, moves = step, 0
        while moves < 4:
            for k in range(len(noise)):
                trial[k] = best[k] * np.exp(direction) if k == entry else best[k]
            scores, variances = kalman.innovations(time, residual, trial, extra)
            rows = squares = cost = 0.0
            for row in range(1, len(time)):
                rows += weight[row] ** 2
                squares += (weight[row] * scores[row]) ** 2
                cost += weight[row] ** 2 * np.log(variances[row])
            cost += rows * np.log(squares + 1e-30)
            for k in range(len(noise)):
                if loose[k]:
                    cost += np.log(trial[k] / typical[k]) ** 2 / loose[k]
            if cost < lowest:
                best, trial, lowest, moves = trial, best, cost, moves + 1
                if entry < 0:
                    break
            elif moves or direction < 0 or entry < 0:
                break
            else:
                direction = -step
    return best
