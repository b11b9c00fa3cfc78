"""ISODATA-GMM (section 3.1 of the RCM paper): a diagonal Gaussian mixture whose classes split, merge and vanish."""

from typing import NamedTuple

import numpy as np
import scipy

from dammodels.data import Floats, Indices

_LEAST_VARIANCE = 1e-4  # or a class whose points share a value would have infinite density
_EM_STEPS = 500
_ROUNDS = 30  # a split and a merger can undo each other for ever


class Rules(NamedTuple):
    """The paper's settings, but for its σ_max of 3, which data scaled to 0..1 can never reach."""

    classes: int = 4  # at the start
    least_size: int = 2  # N_min
    greatest_spread: float = 0.25  # σ_max, a little under the 0.29 of points strewn evenly over 0..1
    least_distance: float = 0.1  # d_min


PAPER = Rules()


class Mixture(NamedTuple):
    weight: Floats  # (classes,)
    mean: Floats  # (classes, indicators)
    variance: Floats

    @classmethod
    def of(cls, values: Floats, share: Floats) -> "Mixture":
        """Equations 11, 13 and 14, from each point's share in each class."""
        size = np.maximum(share.sum(axis=0), 1e-12)
        mean = share.T @ values / size[:, None]
        variance = share.T @ values**2 / size[:, None] - mean**2
        return cls(size / size.sum(), mean, np.maximum(variance, _LEAST_VARIANCE))

    def share(self, values: Floats) -> Floats:
        """Equation 12."""
        misfit = (values[:, None] - self.mean) ** 2 / self.variance + np.log(self.variance)
        return scipy.special.softmax(np.log(self.weight) - misfit.sum(axis=2) / 2, axis=1)


def unit_range(values: Floats) -> Floats:
    """Each column scaled to 0..1. What is not known counts as the column's median."""
    scaled = np.zeros(values.shape)
    for column, result in zip(values.T, scaled.T, strict=True):
        known = np.isfinite(column)
        if known.any() and (span := np.ptp(column[known])):
            result[:] = (np.where(known, column, np.median(column[known])) - column[known].min()) / span
    return scaled


def isodata_gmm(values: Floats, start: Indices | None = None, rules: Rules = PAPER, seed: int = 0) -> Floats:
    """Each point's probability of each class, from (points, indicators) scaled to 0..1.

    Without the labels of a `start`, the classes begin at random points with equal weights and variance 1.
    """
    if start is None:
        mean = values[np.random.default_rng(seed).permutation(len(values))[: rules.classes]]
        share = Mixture(np.full(len(mean), 1 / len(mean)), mean, np.ones_like(mean)).share(values)
    else:
        share = np.equal.outer(start, np.unique(start)).astype(float)
    for round_ in range(2 * _ROUNDS + len(values)):
        share = _converge(values, share)
        changed = _delete(values, share, rules)
        if changed is None:
            changed = _merge(values, share, rules)
        if changed is None and round_ < _ROUNDS:
            changed = _split(values, share, rules)
        if changed is None:
            break
        share = changed
    return share


def _converge(values: Floats, share: Floats) -> Floats:
    for _ in range(_EM_STEPS):
        before, share = share, Mixture.of(values, share).share(values)
        if np.abs(share - before).max() < 1e-5:
            break
    return share


def _sizes(share: Floats) -> Indices:
    return np.bincount(share.argmax(axis=1), minlength=share.shape[1])


def _delete(values: Floats, share: Floats, rules: Rules) -> Floats | None:
    sizes = _sizes(share)
    if len(sizes) == 1 or sizes.min() >= rules.least_size:
        return None
    return Mixture.of(values, np.delete(share, sizes.argmin(), axis=1)).share(values)


def _merge(values: Floats, share: Floats, rules: Rules) -> Floats | None:
    mean = Mixture.of(values, share).mean
    distance = np.linalg.norm(mean[:, None] - mean, axis=2) + np.diag(np.full(len(mean), np.inf))
    if distance.min() >= rules.least_distance:
        return None
    pair = list(divmod(int(distance.argmin()), len(mean)))
    return np.column_stack([np.delete(share, pair, axis=1), share[:, pair].sum(axis=1)])


def _split(values: Floats, share: Floats, rules: Rules) -> Floats | None:
    """Cut the widest class through its mean, across the indicator in which it is widest."""
    mixture = Mixture.of(values, share)
    spread = np.sqrt(mixture.variance) * (_sizes(share) >= 2 * rules.least_size)[:, None]
    if spread.max() <= rules.greatest_spread:
        return None
    widest, indicator = divmod(int(spread.argmax()), values.shape[1])
    above = values[:, indicator] > mixture.mean[widest, indicator]
    return np.column_stack([np.delete(share, widest, axis=1), share[:, widest] * above, share[:, widest] * ~above])
