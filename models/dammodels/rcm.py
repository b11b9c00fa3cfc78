"""Swamy's estimator of the random coefficient model, as in the RCM paper's section 3.2."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dammodels.data import Floats


class Swamy(NamedTuple):
    mean: Floats  # (terms,) the group's mean coefficients: equation 18
    covariance: Floats  # (terms, terms) of that mean: equation 19
    delta: Floats  # (terms, terms) Δ, the covariance of the coefficients between points
    coefficients: Floats  # (points, terms) each point's best linear unbiased predictor
    variances: Floats  # (points,) σᵢ²
    corrected: bool  # whether Δ is the bias-corrected estimate


def swamy(designs: Sequence[ArrayLike], responses: Sequence[ArrayLike]) -> Swamy:
    """Fit yᵢ = Xᵢ(β + γᵢ) + uᵢ with cov γᵢ = Δ and cov uᵢ = σᵢ²I, from one matrix and one vector per point.

    With bᵢ the point's least squares fit and Vᵢ = σᵢ²(Xᵢ'Xᵢ)⁻¹, Δ is the sample covariance of the bᵢ less the mean
    of the Vᵢ; where that is not positive definite, it is the sample covariance alone. The paper stops at the
    group's mean β. A point's own coefficients are β + Δ(Δ + Vᵢ)⁻¹(bᵢ - β).
    """
    if len(designs) != len(responses) or len(designs) < 2:
        raise ValueError(f"got {len(designs)} designs and {len(responses)} responses; give one of each for 2+ points")
    fits = [_alone(point, *pair) for point, pair in enumerate(zip(designs, responses, strict=True))]
    if len(widths := {len(fit[0]) for fit in fits}) > 1:
        raise ValueError(f"the designs have {sorted(widths)} columns; give every point the same terms")
    own, sampling, variances = (np.array(column) for column in zip(*fits, strict=True))

    between = np.atleast_2d(np.cov(own, rowvar=False))
    corrected = bool(np.linalg.eigvalsh(between - sampling.mean(axis=0))[0] > 0)
    delta = between - sampling.mean(axis=0) if corrected else between
    weights = np.linalg.inv(delta + sampling)
    covariance = np.linalg.inv(weights.sum(axis=0))
    mean = covariance @ np.einsum("pij,pj->i", weights, own)
    coefficients = mean + np.einsum("pij,pj->pi", weights, own - mean) @ delta
    return Swamy(mean, covariance, delta, coefficients, variances, corrected)


def _alone(point: int, design: ArrayLike, response: ArrayLike) -> tuple[Floats, Floats, float]:
    """One point's least squares coefficients, their covariance, and its error variance."""
    x, y = np.asarray(design, float), np.asarray(response, float)
    if x.ndim != 2 or y.shape != x.shape[:1]:
        raise ValueError(f"point {point} has a design of shape {x.shape} for {y.shape} responses; give a row to each")
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise ValueError(f"point {point} has values that are not finite; leave those rows out")
    if len(y) <= x.shape[1] or np.linalg.matrix_rank(x) < x.shape[1]:
        raise ValueError(
            f"point {point}'s {len(y)} readings do not determine {x.shape[1]} terms and an error variance; "
            "drop terms, or use dammodels.fit.site.fit, which regularises"
        )
    inverse = np.linalg.pinv(x)
    coefficients = inverse @ y
    # An exact fit would get an infinite weight, so the variance stops at the size of rounding errors.
    floor = (1e-8 * (np.abs(y).max() or 1.0)) ** 2
    variance = max(np.sum((y - x @ coefficients) ** 2) / (len(y) - x.shape[1]), floor)
    return coefficients, variance * inverse @ inverse.T, variance
