"""Ridge regression whose prior variances are chosen by marginal likelihood. See "Shrinkage" in docs/equations.md.

    y = Xβ + e,    e ~ N(0, σ²I),    βₖ ~ N(0, αₖ),    so that    C = cov β = (X'X/σ² + diag(1/α))⁻¹,    β = CX'y/σ²

`gram` is Z'Z for the whitened Z = [X, y], and is (terms + 1, terms + 1). `alpha` is (terms,), and `variance` is σ².
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices

# How many well determined coefficients it takes to pull a block's prior variance halfway from the initial one,
BLOCK_WEIGHT = 2.0
# and a term's from its block's.
TERM_WEIGHT = 10.0


@compiled(fastmath=True, error_model="numpy")
def cholesky(gram: Floats, alpha: Floats, variance: float) -> Floats:
    """The Cholesky factor of the posterior precision C⁻¹, with one more row for the response.

    That row holds the forward-solved response. Its last entry is the penalised sum of squares over σ², not its root.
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
                lower[i, i] = np.sqrt(max(total, 0.0) + 1 / alpha[i])
            else:
                lower[i, i] = max(total, 0.0)
    return lower


@compiled(fastmath=True, error_model="numpy")
def posterior(gram: Floats, alpha: Floats, variance: float) -> tuple[Floats, Floats, float]:
    """β, a root R of its covariance C = RR', and the penalised sum of squares over σ²."""
    lower, size = cholesky(gram, alpha, variance), len(alpha)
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
    gram: Floats,
    rows: float,
    block: Indices,
    initial: Floats,
    alpha: Floats,
    variance: float,
    floor: float,
    rounds: int,
) -> tuple[Floats, Floats, float, float]:
    """MacKay's fixed-point updates of α and σ². Returns β, α, σ² and the effective number of terms, Σₖ(1 - Cₖₖ/αₖ).

    `rows` is the sum of the rows' weights. α is drawn towards `initial`, block by block, and σ² stops at `floor`.
    """
    alpha = alpha.copy()
    determined = np.empty(len(alpha))
    for _ in range(rounds):
        mean, root, squares = posterior(gram, alpha, variance)
        size, count, effective = np.zeros(block.max() + 1), np.zeros(block.max() + 1), 0.0
        for k in range(len(alpha)):
            posterior_variance = 0.0
            for j in range(len(alpha)):
                posterior_variance += root[k, j] ** 2
            determined[k] = max(1 - posterior_variance / alpha[k], 0.0)
            size[block[k]] += mean[k] ** 2 / initial[k]
            count[block[k]] += determined[k]
            squares -= mean[k] ** 2 / alpha[k]
            effective += determined[k]
        for k in range(len(alpha)):
            shared = initial[k] * (size[block[k]] + BLOCK_WEIGHT) / (count[block[k]] + BLOCK_WEIGHT)
            alpha[k] = (mean[k] ** 2 + TERM_WEIGHT * shared) / (determined[k] + TERM_WEIGHT)
        variance = max(variance * (max(squares, 0.0) + 1) / (max(rows - effective, 0.0) + 1), floor)
    return mean, alpha, variance, effective


@compiled(fastmath=True, error_model="numpy")
def solve_each(grams: Floats, alpha: Floats, variances: Floats) -> Floats:
    """The coefficients for each of a stack of Gram matrices."""
    size = len(alpha)
    means = np.empty((len(grams), size))
    for which in range(len(grams)):
        lower = cholesky(grams[which], alpha, variances[which])
        for i in range(size - 1, -1, -1):
            means[which, i] = lower[size, i] / lower[i, i]
            for k in range(i):
                lower[size, k] -= means[which, i] * lower[i, k]
    return means
