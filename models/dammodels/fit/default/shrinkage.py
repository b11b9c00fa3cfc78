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
    """The upper Cholesky factor of the posterior precision C⁻¹, with one more column for the response.

    That column holds the forward-solved response. Its last entry is the penalised sum of squares over σ², not its root.
    Three rows of zeros follow, since rows are taken four at a time: at this size, that is faster than LAPACK.
    """
    size = len(gram)
    upper, row = np.zeros((size + 3, size)), np.empty(size)
    for i in range(size):
        columns = range(np.uint64(i), np.uint64(size))  # unsigned, so that the loops get vector instructions
        for j in columns:
            row[j] = gram[i, j] / variance
        for k in range(0, i, 4):
            a, b, c, d = upper[k, i], upper[k + 1, i], upper[k + 2, i], upper[k + 3, i]
            for j in columns:
                row[j] -= a * upper[k, j] + b * upper[k + 1, j] + c * upper[k + 2, j] + d * upper[k + 3, j]
        pivot = np.sqrt(max(row[i], 0.0) + 1 / alpha[i]) if i < size - 1 else max(row[i], 0.0)
        for j in columns:
            upper[i, j] = row[j] / pivot
        upper[i, i] = pivot
    return upper


@compiled(fastmath=True, error_model="numpy")
def posterior(gram: Floats, alpha: Floats, variance: float) -> tuple[Floats, Floats, float]:
    """β, a root R of its covariance C = RR', and the penalised sum of squares over σ². R is the factor's inverse."""
    upper, size = cholesky(gram, alpha, variance), len(alpha)
    root, mean, row = np.zeros((size + 3, size)), np.empty(size), np.empty(size)
    for i in range(size - 1, -1, -1):
        row[:], row[i] = 0.0, 1.0
        for k in range(i + 1, size, 4):
            a, b, c, d = upper[i, k], upper[i, k + 1], upper[i, min(k + 2, size)], upper[i, min(k + 3, size)]
            for j in range(np.uint64(k), np.uint64(size)):
                row[j] -= a * root[k, j] + b * root[k + 1, j] + c * root[k + 2, j] + d * root[k + 3, j]
        total, pivot = 0.0, upper[i, i]
        for j in range(np.uint64(i), np.uint64(size)):
            root[i, j] = row[j] / pivot
            total += root[i, j] * upper[j, size]
        mean[i] = total
    return mean, root[:size], upper[size, size]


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
) -> tuple[Floats, Floats, Floats, float, float]:
    """MacKay's fixed-point updates of α and σ². Returns β, R, α, σ² and the effective number of terms, Σₖ(1 - Cₖₖ/αₖ).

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
    return mean, root, alpha, variance, effective


@compiled(fastmath=True, error_model="numpy")
def solve(gram: Floats, alpha: Floats, variance: float) -> Floats:
    """β alone, in a third of the time of `posterior`."""
    upper, size = cholesky(gram, alpha, variance), len(alpha)
    mean = np.empty(size)
    for i in range(size - 1, -1, -1):
        total = upper[i, size]
        for j in range(np.uint64(i + 1), np.uint64(size)):
            total -= upper[i, j] * mean[j]
        mean[i] = total / upper[i, i]
    return mean
