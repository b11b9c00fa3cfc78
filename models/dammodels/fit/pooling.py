"""The random coefficient prior: what a point's neighbours say of its coefficients.

    βᵢ / sᵢ ~ N(μ, Δ),    Δ = g·μμ' + Σₖ hₖ·dₖdₖ' + diag(a)

sᵢ puts the points on a common scale. μ is the group's mean and the dₖ are the main ways in which its members differ,
both taken without the point itself. The diagonal makes Δ positive definite however small the group is. The
point's own readings then adjust g, h and a, so a point that is unlike its group is not held to it. The posterior
mean under this prior is the best linear unbiased predictor of βᵢ.
"""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats
from dammodels.fit.regression import Prior, Series

DIRECTIONS = 4
# More neighbours than this add time and nothing else.
MOST_NEIGHBOURS = 40
# g: the scale is found from the point's own spread, which a short record gives only roughly.
GAIN_VARIANCE = 0.3
# The share of the usual sizes left on Δ's diagonal is this many times the group's variance, and at least this.
OWN_FACTOR, LEAST_OWN = 2.0, 0.03
# With few neighbours a group looks more alike than it is, so this much of a wholly different member is imagined.
STRANGER = 0.3
# The pull of the group fades over this many days of the point's own record, down to this share of Δ's directions.
# Held on to for longer it costs accuracy: neighbours' models share their mistakes.
INDEPENDENCE_DAYS, LASTING_PULL = 1000.0, 0.1


class Kinship(NamedTuple):
    """The prior for one point, on the scale of its response."""

    mean: Floats  # (terms,)
    directions: Floats  # (terms, directions) the roots of Δ's first two parts
    scale: float  # how much larger the point's full swing is than its record shows
    own: float  # the share of the usual sizes on Δ's diagonal

    def series(self, series: Series) -> Series:
        """The same regression about the group's mean, with each direction as one more term."""
        terms = series.columns[:, :-1]
        return series._replace(columns=np.column_stack([terms, terms @ self.directions, series.residual(self.mean)]))

    def prior(self, alone: Prior, shared: np.ndarray) -> Prior:
        count, first = self.directions.shape[1], alone.block.max() + 1
        block = np.concatenate([alone.block, first + (np.arange(count) > 0)])
        diagonal = alone.usual * self.scale**2 * np.where(shared, self.own, 1)
        return Prior(block, np.concatenate([diagonal, np.ones(count)]))

    def departure(self, coefficients: Floats) -> Floats:
        """From the site's terms to those of `series`."""
        return np.concatenate([coefficients - self.mean, np.zeros(self.directions.shape[1])])

    def coefficients(self, fitted: Floats) -> Floats:
        """Back to the site's terms."""
        return self.mean + fitted[: len(self.mean)] + self.directions @ fitted[len(self.mean) :]


class Pool:
    """The points of one region and quantity, each fitted alone."""

    def __init__(self, coefficients: Floats, trust: Floats, metric: Floats, shared: np.ndarray) -> None:
        """`metric` is the terms' covariance over the site's record. Only the `shared` terms are pooled."""
        shapes = coefficients * shared
        swing = np.sqrt(np.einsum("pk,pk->p", shapes @ metric, shapes).clip(1e-12))
        self._shapes, self._metric = shapes / swing[:, None], metric
        trust = trust * (swing > 1e-3)
        # A member far from the rest is a broken sensor or a stranger, and is discounted like any other outlier.
        distance = self._squares(self._shapes - np.median(self._shapes[trust >= trust.max() / 2], axis=0))
        self._weight = trust / np.maximum(1, distance / (4 * np.median(distance) + 1e-3))
        self._best = np.argsort(-self._weight, kind="stable")[: MOST_NEIGHBOURS + 1]

    def kinship(self, member: int, series: Series) -> Kinship:
        others = self._best[self._best != member]
        shapes, weight = self._shapes[others], self._weight[others]
        total = weight.sum()
        if total < 0.05:
            return Kinship(np.zeros(len(self._metric)), np.zeros((len(self._metric), 0)), 1.0, 1.0)
        mean = weight @ shapes / total
        deviations = (shapes - mean) * np.sqrt(weight / total)[:, None]
        spreads, mixtures = np.linalg.eigh(deviations @ self._metric @ deviations.T)
        count = min(DIRECTIONS, len(others) - 1)
        directions = np.column_stack([np.sqrt(GAIN_VARIANCE) * mean, deviations.T @ mixtures[:, len(others) - count :]])
        own = np.clip((OWN_FACTOR * total * spreads.sum() + STRANGER) / (total + STRANGER), LEAST_OWN, 1.0)
        youth = max(1 - (series.time[-1] - series.time[0]) / INDEPENDENCE_DAYS, 0)
        # The scale: the response has a spread of 1 on rows where the neighbours show this share of theirs.
        shown = np.sqrt(weight @ (series.columns[:, :-1] @ shapes.T).var(axis=0) / total)
        scale = 1 / max(shown, 0.05)
        pull = LASTING_PULL + (1 - LASTING_PULL) * youth
        return Kinship(youth * scale * mean, pull * scale * directions, max(scale, 1.0), own**youth)

    def _squares(self, shapes: Floats) -> Floats:
        return np.einsum("pk,pk->p", shapes @ self._metric, shapes)


def trust_in(series: Series, coefficients: Floats) -> float:
    """From 0 to 1: whether the loads explain the point, and over enough of a year to have shown how."""
    residual = series.residual(coefficients)
    left = np.median(np.abs(residual - np.median(residual))) / 0.6745
    grown = min((series.time[-1] - series.time[0]) / 365, len(residual) / 30, 1.0)
    return float((max(1 - left**2, 0.0) * grown) ** 2)
