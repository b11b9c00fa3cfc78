"""The Gaussian mixture that NPA starts from, and that chooses the number of regions.

Points of one region differ a lot in some directions and hardly at all in others, so plain distance misleads. Each
region has its own covariance here, with an inverse-Wishart prior about the one that all regions share. Means and
covariances integrate out, which leaves each region's evidence in closed form. Points move, and regions split and
merge, while that raises the evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import gammaln

from dammodels.data import Floats, Indices
from dammodels.regions.features import principal

_SHARED = 100.0  # a region's covariance is as much its own as the shared one when it has this many points
_ROUNDNESS = 2.0  # the shared covariance is drawn towards a sphere as if by this many points
_LEAST_SPREAD = 0.0005  # series that agree more closely than this are the same series
_FIRST_SIZE = 6  # a cold start cuts the dam into pieces this small, which lie within regions, and merges them
_POINTS_A_DIMENSION = 4  # with fewer, a covariance would confirm whatever partition it was measured on
_CANDIDATES = 10  # nearest regions tried for a merger
_ROUNDS = 6
# Log odds. A partition in use changes only on clear evidence, since dashboards and alarms are keyed by region.
_TO_MOVE = 4.0
_TO_REDRAW = 15.0
_TO_STRAY = 6.0


class Groups(NamedTuple):
    size: Indices
    mean: Floats
    scatter: Floats  # (groups, dimensions, dimensions): sums of squares and products about the mean

    @classmethod
    def of(cls, values: Floats, label: Indices) -> "Groups":
        members = [values[label == group] for group in range(label.max() + 1)]
        mean = np.array([each.mean(axis=0) for each in members])
        scatter = np.array([(each - centre).T @ (each - centre) for each, centre in zip(members, mean, strict=True)])
        return cls(np.bincount(label), mean, scatter)

    def joined(self, one: int, others: Indices) -> "Groups":
        size, apart = self.size[one] + self.size[others], self.mean[others] - self.mean[one]
        between = (self.size[one] * self.size[others] / size)[:, None, None] * apart[:, :, None] * apart[:, None]
        mean = self.mean[one] + apart * (self.size[others] / size)[:, None]
        return Groups(size, mean, self.scatter[one] + self.scatter[others] + between)


def find_regions(values: Floats, count: int | None = None, previous: Indices | None = None) -> Indices:
    """Label the rows of `values` from 0. `previous` is the partition in use, with -1 for a row that is new."""
    points = len(values)
    if count is None and points < 4:  # too few for two regions of two
        return np.zeros(points, np.int64)
    if count is not None and count >= points:
        return np.arange(points)
    values = _reduced(values)
    warm = previous is not None and (previous >= 0).sum() > points / 2
    label = _adopt(values, previous) if warm and previous is not None else _pieces(values, count)
    home = np.where(previous >= 0, label, -1) if warm and previous is not None else np.full(points, -1)
    for _ in range(_ROUNDS):
        evidence, before = Evidence(whitened(values, label), _TO_REDRAW if warm else 0.0), label
        label = evidence.merge(evidence.split(evidence.reassign(label, home), count), count)
        if np.array_equal(label, before):
            break
    return label


def strays(code: Floats, label: Indices) -> Indices:
    """For each point the region that its behaviour alone clearly belongs to, or -1 if it may as well stay."""
    fit = Evidence(whitened(_reduced(code), label)).membership(label)
    own = fit[np.arange(len(label)), label]
    return np.where(np.isfinite(own) & (fit.max(axis=1) > own + _TO_STRAY), fit.argmax(axis=1), -1)


def whitened(values: Floats, label: Indices) -> Floats:
    """Centred, and in units in which a typical region is a unit sphere."""
    groups, dimensions = Groups.of(values, label), values.shape[1]
    scatter, freedom = groups.scatter.sum(axis=0), max(len(values) - len(groups.size), 1)
    sphere = np.trace(scatter) / (freedom * dimensions) * np.eye(dimensions)
    variance, axes = np.linalg.eigh((scatter + _ROUNDNESS * sphere) / (freedom + _ROUNDNESS))
    return (values - values.mean(axis=0)) @ axes / np.sqrt(variance + _LEAST_SPREAD**2)


def ward(values: Floats, count: int) -> Indices:
    """Ward's hierarchical clustering, cut into at most `count` groups."""
    return compact(fcluster(linkage(values, "ward"), count, "maxclust")) if len(values) > 1 else np.zeros(1, np.int64)


def compact(label: Indices) -> Indices:
    return np.unique(label, return_inverse=True)[1]


class Evidence:
    """Log marginal likelihoods of groups of whitened points, and the moves that raise their sum by over `margin`."""

    def __init__(self, values: Floats, margin: float = 0.0) -> None:
        points, dimensions = values.shape
        self.values, self.margin = values, margin
        self.freedom = _SHARED + dimensions + 1
        # A region's mean may be wherever points are.
        overall = values.T @ values / points + np.eye(dimensions)
        self.precision, self.volume = np.linalg.inv(overall), np.linalg.slogdet(2 * np.pi * overall)[1]
        # All that depends on a group's size alone. Its last term is the Chinese restaurant prior on partitions.
        size = np.maximum(np.arange(points + 2), 1)
        gamma = gammaln((self.freedom + size[:, None] - 1 - np.arange(dimensions)) / 2).sum(axis=1)
        spread = (size - 1) * np.log(np.pi * _SHARED) + np.log(size)
        self.by_size = gamma - gamma[1] - dimensions / 2 * spread + gammaln(size)

    def of(self, groups: Groups) -> Floats:
        shape = np.linalg.slogdet(np.eye(self.values.shape[1]) + groups.scatter / _SHARED)[1]
        place = self.volume + (groups.mean @ self.precision * groups.mean).sum(axis=1)
        return self.by_size[groups.size] - ((self.freedom + groups.size - 1) * shape + place) / 2

    def membership(self, label: Indices) -> Floats:
        """(points, groups): the log density of each point under each group's other members, times their number."""
        groups = Groups.of(self.values, label)
        fit = np.empty((len(label), len(groups.size)))
        for group, (size, mean, scatter) in enumerate(zip(*groups, strict=True)):
            shape, offset = np.eye(len(mean)) + scatter / _SHARED, self.values - mean
            distance = (offset @ np.linalg.inv(shape) * offset).sum(axis=1) / _SHARED
            inside = label == group
            added = np.log1p(size / (size + 1) * distance) * (self.freedom + size) / 2
            fit[:, group] = self.by_size[size + 1] - self.by_size[size] - added
            if size > 1:
                removed = np.log1p(-size / (size - 1) * distance[inside]) * (self.freedom + size - 2) / 2
                fit[inside, group] = self.by_size[size] - self.by_size[size - 1] + removed
            else:
                fit[inside, group] = -np.inf  # a point alone can be neither pooled nor checked against others
            fit[:, group] -= np.linalg.slogdet(shape)[1] / 2
        return fit

    def reassign(self, label: Indices, home: Indices) -> Indices:
        fit = self.membership(label)
        fit[np.arange(len(label)), label] += np.where(home >= 0, _TO_MOVE, 0)
        return compact(fit.argmax(axis=1))

    def split(self, label: Indices, count: int | None) -> Indices:
        """Halve each group that gains by it or, with a `count`, the best until there are that many."""
        label = label.copy()
        halves = [self._halves(label == group, count) for group in range(label.max() + 1)]
        while len(halves) < count if count else max(gain for gain, _ in halves) > self.margin:
            best = int(np.argmax([gain for gain, _ in halves]))
            if not len(halves[best][1]):
                break
            label[halves[best][1]] = len(halves)
            halves.append(self._halves(label == len(halves), count))
            halves[best] = self._halves(label == best, count)
        return label

    def merge(self, label: Indices, count: int | None) -> Indices:
        """Join the best pair while that gains or, with a `count`, until there are that many."""
        groups, label = Groups.of(self.values, label), label.copy()
        own, alive = self.of(groups), np.ones(len(groups.size), bool)
        gain = np.full((len(alive), len(alive)), -np.inf)

        def weigh(one: int) -> None:
            others = np.flatnonzero(alive & (np.arange(len(alive)) != one))
            others = others[np.argsort(((groups.mean[others] - groups.mean[one]) ** 2).sum(axis=1))[:_CANDIDATES]]
            gain[one] = gain[:, one] = -np.inf
            gain[one, others] = gain[others, one] = self.of(groups.joined(one, others)) - own[one] - own[others]
            if groups.size[one] == 1 and count is None:
                gain[one, others] = gain[others, one] = gain[one, others] + 1e6  # as in `membership`

        for one in np.argsort(-groups.size, kind="stable"):
            weigh(one)
        while alive.sum() > count if count else gain.max() > self.margin:
            one, other = divmod(int(gain.argmax()), len(alive))
            joined = groups.joined(one, np.array([other]))
            groups.size[one], groups.mean[one], groups.scatter[one] = (column[0] for column in joined)
            own[one], alive[other], label[label == other] = self.of(joined)[0], False, one
            gain[other] = gain[:, other] = -np.inf
            weigh(one)
        return compact(label)

    def _halves(self, inside: np.ndarray, count: int | None) -> tuple[float, Indices]:
        """The gain from splitting a group in two, and the points that would leave it."""
        values = self.values[inside]
        half = ward(values, 2)
        if not half.any() or (count is None and np.bincount(half).min() < 2):
            return -np.inf, np.empty(0, np.int64)
        gain = self.of(Groups.of(values, half)).sum() - self.of(Groups.of(values, 0 * half))[0]
        return float(gain), np.flatnonzero(inside)[half == 1]


def _reduced(values: Floats) -> Floats:
    """Only the directions in which the points differ, and no more of them than the points can support."""
    main = principal(values - values.mean(axis=0), max(len(values) // _POINTS_A_DIMENSION, 2))
    return main[:, : max(np.count_nonzero(main.std(axis=0) > _LEAST_SPREAD), 1)]


def _pieces(values: Floats, count: int | None) -> Indices:
    pieces = max(len(values) // _FIRST_SIZE, min(len(values) // 3, 10), count or 2)
    label = ward(values, pieces)
    for _ in range(3):
        label = ward(whitened(values, label), pieces)
    return label


def _adopt(values: Floats, previous: Indices) -> Indices:
    """The previous partition, with each new point beside its nearest neighbour."""
    old = previous >= 0
    nearest = np.argmin((values[old] ** 2).sum(axis=1) - 2 * values @ values[old].T, axis=1)
    return compact(np.where(old, previous, previous[old][nearest]))
