"""Ridge regression whose strengths are chosen by marginal likelihood, one per block of terms."""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices

# How many well determined coefficients it takes to pull a block's size halfway from the usual one,
BLOCK_INERTIA = 2.0
# and a term's size from its block's.
TERM_INERTIA = 10.0


@compiled(fastmath=True, error_model="numpy")
def factor(gram: Floats, prior: Floats, variance: float) -> Floats:
    """The Cholesky factor of the posterior precision. `gram` is Z'Z for Z = [terms, response].

    The last row holds the solved response, and its last entry the penalised sum of squares itself, not its root.
    """
    size = len(gram)
    lower = np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            total = gram[i, j] / variance
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = total / lower[j, j]
            elif i < size - 1:
                lower[i, i] = np.sqrt(max(total, 0.0) + 1 / prior[i])
            else:
                lower[i, i] = max(total, 0.0)
    return lower


@compiled(fastmath=True, error_model="numpy")
def posterior(gram: Floats, prior: Floats, variance: float) -> tuple[Floats, Floats, float]:
    """The coefficients, a root R of their covariance RR', and the penalised sum of squares over `variance`."""
    lower, size = factor(gram, prior, variance), len(prior)
    root, mean = np.zeros((size, size)), np.zeros(size)
    for j in range(size):
        root[j, j] = 1 / lower[j, j]
        for i in range(j + 1, size):
            total = 0.0
            for k in range(np.uint64(j), np.uint64(i)):
                total -= lower[i, k] * root[j, k]
            root[j, i] = total / lower[i, i]
        for k in range(size):
            mean[j] += root[j, k] * lower[size, k]
    return mean, root, lower[size, size]


@compiled(fastmath=True, error_model="numpy")
def tune(
    gram: Floats, rows: float, block: Indices, usual: Floats, prior: Floats, variance: float, floor: float, rounds: int
) -> tuple[Floats, Floats, float, float]:
    """MacKay's updates. Returns the coefficients, their prior variances, the error variance and the terms used."""
    prior = prior.copy()
    determined = np.empty(len(prior))
    for _ in range(rounds):
        mean, root, squares = posterior(gram, prior, variance)
        size, count, used = np.zeros(block.max() + 1), np.zeros(block.max() + 1), 0.0
        for k in range(len(prior)):
            left = 0.0
            for j in range(len(prior)):
                left += root[k, j] ** 2
            determined[k] = max(1 - left / prior[k], 0.0)
            size[block[k]] += mean[k] ** 2 / usual[k]
            count[block[k]] += determined[k]
            squares -= mean[k] ** 2 / prior[k]
            used += determined[k]
        for k in range(len(prior)):
            shared = usual[k] * (size[block[k]] + BLOCK_INERTIA) / (count[block[k]] + BLOCK_INERTIA)
            prior[k] = (mean[k] ** 2 + TERM_INERTIA * shared) / (determined[k] + TERM_INERTIA)
        variance = max(variance * (max(squares, 0.0) + 1) / (max(rows - used, 0.0) + 1), floor)
    return mean, prior, variance, used


@compiled(fastmath=True, error_model="numpy")
def solve_each(grams: Floats, prior: Floats, variances: Floats) -> Floats:
    """The coefficients for each of a stack of Gram matrices."""
    size = len(prior)
    means = np.empty((len(grams), size))
    for which in range(len(grams)):
        lower = factor(grams[which], prior, variances[which])
        for i in range(size - 1, -1, -1):
            means[which, i] = lower[size, i] / lower[i, i]
            for k in range(i):
                lower[size, k] -= means[which, i] * lower[i, k]
    return means
