"""The random coefficient prior: what the other points of its group say of a point's coefficients.

    β ~ N(f·m·μ, Δ),    Δ = (p·m)² (0.3·g·μμ' + Σⱼ hⱼ·dⱼdⱼ') + diag(α)

μ is the others' mean and the dⱼ are the principal directions in which they differ, on a common scale that m undoes.
f fades from 1 to 0, and p from 1 to 0.1, over the point's first 1,000 days. The diagonal makes Δ positive definite
however small the group is. g, h and α are then tuned on the point's own readings, so a point that is unlike its group
is not held to it. See "Pooling" in docs/equations.md.
"""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Mask
from dammodels.design.terms import Block
from dammodels.fit.default.regression import Prior
from dammodels.fit.inputs import Daily
from dammodels.statespace.estimation import ranked_size

# The most principal directions that are kept; the diagonal stands for the rest.
DIRECTIONS = 4
# They are sought among this many of the whole group's, which is all of them in a small group.
CANDIDATES = 12
# A point's spread and its error are judged on about this many of its rows.
SAMPLE = 100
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

# The blocks of the terms that pooling adds: one for μ, and one for the principal directions.
_BLOCKS = len(Block) + np.array([0, *[1] * DIRECTIONS])


class PoolingPrior(NamedTuple):
    """The prior for one point, on the scale of its response.

    With β = mean + b + directions·z, the prior on b and z is diagonal. So pooling is an ordinary ridge regression
    with a few more terms, which is called the augmented one.
    """

    mean: Floats  # (terms,) f·m·μ
    directions: Floats  # (1 + DIRECTIONS, terms) p·m·√0.3·μ, then each p·m·dⱼ; zeros where a small group has no more
    scale: float  # m, but at least 1: how much larger the point's full range is than its record shows
    diagonal_share: float  # of the unpooled prior variances that is left on Δ's diagonal

    @classmethod
    def alone(cls, terms: int) -> "PoolingPrior":
        return cls(np.zeros(terms), np.zeros((1 + DIRECTIONS, terms)), 1.0, 1.0)

    def prior(self, unpooled: Prior, shared: Mask) -> Prior:
        """The prior of the augmented regression. Only the `shared` terms are pooled."""
        diagonal = unpooled.variance * self.scale**2 * self.diagonal_share**shared
        return Prior(np.concatenate([unpooled.block, _BLOCKS]), np.concatenate([diagonal, np.ones(len(_BLOCKS))]))

    def to_augmented(self, coefficients: Floats) -> Floats:
        """From β to (b, z), with z = 0."""
        return np.concatenate([coefficients - self.mean, np.zeros(len(self.directions))])

    def from_augmented(self, fitted: Floats) -> Floats:
        """From (b, z) to β."""
        return self.mean + fitted[: len(self.mean)] + fitted[len(self.mean) :] @ self.directions


class Pool:
    """The points of one region and quantity, each fitted alone."""

    def __init__(
        self, coefficients: Floats, weight: Floats, metric: Floats, shared: Mask, wanted: Container[int]
    ) -> None:
        """`coefficients` is (members, terms), and `weight` is each member's `reliability`.

        `metric` is the terms' covariance over the site's record, so β'·metric·β is the variance that β explains.
        Only the `shared` terms are pooled. Only the `wanted` members can be given a prior.
        """
        pooled = coefficients * shared
        explained = np.sqrt(np.vecdot(pooled @ metric, pooled).clip(1e-12))
        unit, weight = pooled / explained[:, None], weight * (explained > 1e-3)
        # A member far from the rest is broken or does not belong, and is discounted like any other outlier.
        apart = unit - np.median(unit[weight >= weight.max() / 2], axis=0)
        distance = np.vecdot(apart @ metric, apart)
        weight = weight / np.maximum(1, distance / (4 * np.median(distance) + 1e-3))
        best = np.argsort(-weight, kind="stable")[: MOST_NEIGHBOURS + 1]

        # A prior for each of the best, which leaves that member out, and a last one for all the other members.
        left_out = [member for member in best.tolist() if member in wanted]
        self._prior_of = {member: which for which, member in enumerate(left_out)}
        others = weight[best] * np.not_equal.outer([*left_out, -1], best)
        self._unit, self._total = unit[best], others.sum(axis=1)
        self._shares = others / self._total[:, None].clip(1e-12)
        self._mean = self._shares @ self._unit
        principal, variance = _principal(self._unit, self._shares, metric)
        self._directions = np.concatenate([np.sqrt(GAIN_VARIANCE) * self._mean[:, None], principal], axis=1)
        share = (DIAGONAL_FACTOR * self._total * variance + UNRELATED_WEIGHT) / (self._total + UNRELATED_WEIGHT)
        self._diagonal_share = share.clip(LEAST_DIAGONAL, 1.0)

    def prior_for(self, member: int, daily: Daily) -> PoolingPrior:
        """From the other members only. `daily` is the member's own rows."""
        which = self._prior_of.get(member, -1)
        if self._total[which] < 0.05:
            return PoolingPrior.alone(self._unit.shape[1])
        fade = max(1 - (daily.time[-1] - daily.time[0]) / FADE_DAYS, 0)
        # The response has a spread of 1 on its own rows. On those rows the others show this share of their spread.
        theirs = self._unit @ daily.terms[daily.moment[_sample(daily)]].T
        variances = np.vecdot(theirs, theirs) / theirs.shape[1] - (theirs.sum(axis=1) / theirs.shape[1]) ** 2
        scale = 1 / max(self._shares[which] @ variances, 0.05**2) ** 0.5
        kept = LEAST_DIRECTIONS + (1 - LEAST_DIRECTIONS) * fade
        mean, directions = fade * scale * self._mean[which], kept * scale * self._directions[which]
        return PoolingPrior(mean, directions, max(scale, 1.0), self._diagonal_share[which] ** fade)


def _principal(unit: Floats, shares: Floats, metric: Floats) -> tuple[Floats, Floats]:
    """For each row of `shares`, which weighs the members: their dⱼ as (DIRECTIONS, terms), and their total variance."""
    centred = unit - shares[-1] @ unit
    products = centred @ metric @ centred.T
    variance = shares @ np.diag(products) - np.vecdot(shares @ products, shares)
    # The members' coordinates along the candidates, which come from the same weights, with no member left out.
    roots = np.sqrt(shares[-1])
    sizes, vectors = (each[..., -CANDIDATES:] for each in np.linalg.eigh(roots[:, None] * products * roots))
    place = products * roots @ vectors / np.sqrt(np.where(sizes > 1e-10, sizes, np.inf))
    apart = place - (shares @ place)[:, None]
    weighted = (apart * shares[:, :, None]).mT
    sizes, vectors = (each[..., : -DIRECTIONS - 1 : -1] for each in np.linalg.eigh(weighted @ apart))
    found = vectors.mT @ weighted @ centred / np.sqrt(np.where(sizes > 1e-10, sizes, np.inf))[:, :, None]
    directions = np.zeros((len(shares), DIRECTIONS, unit.shape[1]))
    directions[:, : found.shape[1]] = found
    return directions, variance


def reliability(daily: Daily, coefficients: Floats) -> float:
    """A member's weight, from 0 to 1: the square of its robust R² times its share of a year and of 30 readings."""
    rows = _sample(daily)
    residual = np.sort(daily.response[rows] - daily.terms[daily.moment[rows]] @ coefficients)
    sd = ranked_size(residual - residual[len(residual) // 2], len(residual) // 2) / 0.6745
    cover = min((daily.time[-1] - daily.time[0]) / 365, len(daily.time) / 30, 1.0)
    return float((max(1 - sd**2, 0.0) * cover) ** 2)


def _sample(daily: Daily) -> slice:
    return slice(None, None, -1 - len(daily.time) // SAMPLE)
