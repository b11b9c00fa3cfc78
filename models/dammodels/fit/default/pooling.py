"""The random coefficient prior: what the other points of its group say of a point's coefficients.

    β ~ N(f·m·μ, Δ),    Δ = (p·m)² (0.3·g·μμ' + Σⱼ hⱼ·dⱼdⱼ') + diag(α)

μ is the others' mean and the dⱼ are the principal directions in which they differ, on a common scale that m undoes.
f fades from 1 to 0, and p from 1 to 0.1, over the point's first 1,000 days. The diagonal makes Δ positive definite
however small the group is. g, h and α are then tuned on the point's own readings, so a point that is unlike its group
is not held to it. See "Pooling" in docs/equations.md.
"""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Mask
from dammodels.fit.default.regression import Prior
from dammodels.fit.inputs import Observations

# The most principal directions that are kept; the diagonal stands for the rest.
DIRECTIONS = 4
# More neighbours than this add time and nothing else.
MOST_NEIGHBOURS = 40
# The variance along μ itself: m is found from the point's own spread, which a short record gives only roughly.
GAIN_VARIANCE = 0.3
# The share of the unpooled prior variances left on Δ's diagonal is this many times the group's variance, and at
# least this.
DIAGONAL_FACTOR, LEAST_DIAGONAL = 2.0, 0.03
# With few members a group looks more alike than it is, so an unrelated member of this weight is added in.
UNRELATED_WEIGHT = 0.3
# Pooling fades over this many days of the point's own record: the mean to nothing, and the directions to this share.
# Kept for longer it costs accuracy, since neighbours' models share their mistakes.
FADE_DAYS, LEAST_DIRECTIONS = 1000.0, 0.1


class PoolingPrior(NamedTuple):
    """The prior for one point, on the scale of its response.

    With β = mean + b + directions·z, the prior on b and z is diagonal. So pooling is an ordinary ridge regression
    with a few more terms, which is called the augmented one.
    """

    mean: Floats  # (terms,) f·m·μ
    directions: Floats  # (terms, directions) p·m·√0.3·μ, then each p·m·dⱼ
    scale: float  # m, but at least 1: how much larger the point's full range is than its record shows
    diagonal_share: float  # of the unpooled prior variances that is left on Δ's diagonal

    def augmented(self, series: Observations) -> Observations:
        """The same regression about the prior mean, with each direction as one more term."""
        terms = series.columns[:, :-1]
        return series._replace(columns=np.column_stack([terms, terms @ self.directions, series.residual(self.mean)]))

    def prior(self, unpooled: Prior, shared: Mask) -> Prior:
        """The prior of the augmented regression. Only the `shared` terms are pooled."""
        count, first = self.directions.shape[1], unpooled.block.max() + 1
        block = np.concatenate([unpooled.block, first + (np.arange(count) > 0)])
        diagonal = unpooled.variance * self.scale**2 * np.where(shared, self.diagonal_share, 1)
        return Prior(block, np.concatenate([diagonal, np.ones(count)]))

    def to_augmented(self, coefficients: Floats) -> Floats:
        """From β to (b, z), with z = 0."""
        return np.concatenate([coefficients - self.mean, np.zeros(self.directions.shape[1])])

    def from_augmented(self, fitted: Floats) -> Floats:
        """From (b, z) to β."""
        return self.mean + fitted[: len(self.mean)] + self.directions @ fitted[len(self.mean) :]


class Pool:
    """The points of one region and quantity, each fitted alone."""

    def __init__(self, coefficients: Floats, weight: Floats, metric: Floats, shared: Mask) -> None:
        """`coefficients` is (members, terms), and `weight` is each member's `reliability`.

        `metric` is the terms' covariance over the site's record, so β'·metric·β is the variance that β explains.
        Only the `shared` terms are pooled.
        """
        self._metric = metric
        pooled = coefficients * shared
        explained = np.sqrt(self._squared_norms(pooled).clip(1e-12))
        self._unit = pooled / explained[:, None]
        weight = weight * (explained > 1e-3)
        # A member far from the rest is broken or does not belong, and is discounted like any other outlier.
        distance = self._squared_norms(self._unit - np.median(self._unit[weight >= weight.max() / 2], axis=0))
        self._weight = weight / np.maximum(1, distance / (4 * np.median(distance) + 1e-3))
        self._best = np.argsort(-self._weight, kind="stable")[: MOST_NEIGHBOURS + 1]

    def prior_for(self, member: int, series: Observations) -> PoolingPrior:
        """From the other members only. `series` is the member's own daily rows."""
        others = self._best[self._best != member]
        unit, weight = self._unit[others], self._weight[others]
        total = weight.sum()
        if total < 0.05:
            return PoolingPrior(np.zeros(len(self._metric)), np.zeros((len(self._metric), 0)), 1.0, 1.0)
        mean = weight @ unit / total
        deviations = (unit - mean) * np.sqrt(weight / total)[:, None]
        variances, vectors = np.linalg.eigh(deviations @ self._metric @ deviations.T)
        count = min(DIRECTIONS, len(others) - 1)
        directions = np.column_stack([np.sqrt(GAIN_VARIANCE) * mean, deviations.T @ vectors[:, len(others) - count :]])
        share = (DIAGONAL_FACTOR * total * variances.sum() + UNRELATED_WEIGHT) / (total + UNRELATED_WEIGHT)
        fade = max(1 - (series.time[-1] - series.time[0]) / FADE_DAYS, 0)
        # The response has a spread of 1 on its own rows. On those rows the others show this share of their spread.
        shown = np.sqrt(weight @ (series.columns[:, :-1] @ unit.T).var(axis=0) / total)
        scale = 1 / max(shown, 0.05)
        kept = LEAST_DIRECTIONS + (1 - LEAST_DIRECTIONS) * fade
        diagonal_share = np.clip(share, LEAST_DIAGONAL, 1.0) ** fade
        return PoolingPrior(fade * scale * mean, kept * scale * directions, max(scale, 1.0), diagonal_share)

    def _squared_norms(self, coefficients: Floats) -> Floats:
        return np.einsum("pk,pk->p", coefficients @ self._metric, coefficients)


def reliability(series: Observations, coefficients: Floats) -> float:
    """A member's weight, from 0 to 1: the square of its robust R² times its share of a year and of 30 readings."""
    residual = series.residual(coefficients)
    sd = np.median(np.abs(residual - np.median(residual))) / 0.6745
    cover = min((series.time[-1] - series.time[0]) / 365, len(residual) / 30, 1.0)
    return float((max(1 - sd**2, 0.0) * cover) ** 2)
