"""The evidence for a partition under a Gaussian mixture, and the moves that raise it.

Each region has its own covariance, with an inverse-Wishart prior about the one that all regions share. Means and
covariances integrate out, which leaves each region's marginal likelihood in closed form.
"""

from typing import NamedTuple

import numpy as np
import scipy

from dammodels.data import Floats, Indices, Mask

_SHARED = 100.0  # a region's covariance is as much its own as the shared one when it has this many points
_COST = 2.0  # log odds against each region: measuring the shared covariance on the partition favours more regions
_ALONE = 1e6  # log odds against a region of one point, which could be neither pooled nor checked against others
_CANDIDATES = 10  # nearest regions tried for a merger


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


class Evidence:
    """Log marginal likelihoods of groups of whitened points, and the moves that raise their sum by a margin."""

    def __init__(self, values: Floats) -> None:
        points, dimensions = values.shape
        self.values = values
        self.freedom = _SHARED + dimensions + 1
        # A region's mean may be wherever points are.
        overall = values.T @ values / points + np.eye(dimensions)
        self.precision, self.volume = np.linalg.inv(overall), np.linalg.slogdet(2 * np.pi * overall)[1]
        # All that depends on a group's size alone. Its last term is the Chinese restaurant prior on partitions.
        size = np.maximum(np.arange(points + 2), 1)
        gamma = scipy.special.gammaln((self.freedom + size[:, None] - 1 - np.arange(dimensions)) / 2).sum(axis=1)
        spread = (size - 1) * np.log(np.pi * _SHARED) + np.log(size)
        self.by_size = gamma - gamma[1] - dimensions / 2 * spread + scipy.special.gammaln(size) - _COST

    def of(self, groups: Groups) -> Floats:
        """Each group's log marginal likelihood, with the prior on its size."""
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
                fit[inside, group] = -_ALONE
            fit[:, group] -= np.linalg.slogdet(shape)[1] / 2
        return fit

    def reassign(self, label: Indices, margin: float) -> Indices:
        """Move each point to its likeliest group, if that is likelier than its own by `margin` in log odds."""
        fit = self.membership(label)
        fit[np.arange(len(label)), label] += margin
        return compact(fit.argmax(axis=1))

    def split(self, label: Indices, count: int | None, margin: float) -> Indices:
        """Halve each group that gains by it or, with a `count`, the best until there are that many."""
        label = label.copy()
        halves = [self._halves(label == group, count) for group in range(label.max() + 1)]
        while len(halves) < count if count else max(gain for gain, _ in halves) > margin:
            best = int(np.argmax([gain for gain, _ in halves]))
            if not len(halves[best][1]):
                break
            label[halves[best][1]] = len(halves)
            halves.append(self._halves(label == len(halves), count))
            halves[best] = self._halves(label == best, count)
        return label

    def merge(self, label: Indices, count: int | None, margin: float) -> Indices:
        """Join the best pair while that gains or, with a `count`, until there are that many."""
        groups, label = Groups.of(self.values, label), label.copy()
        own = self.of(groups) - _ALONE * (groups.size == 1)
        alive = np.ones(len(own), bool)
        gain = np.full((len(alive), len(alive)), -np.inf)

        def weigh(one: int) -> None:
            others = np.flatnonzero(alive & (np.arange(len(alive)) != one))
            others = others[np.argsort(((groups.mean[others] - groups.mean[one]) ** 2).sum(axis=1))[:_CANDIDATES]]
            gain[one] = gain[:, one] = -np.inf
            gain[one, others] = gain[others, one] = self.of(groups.joined(one, others)) - own[one] - own[others]

        for one in range(len(alive)):
            weigh(one)
        while alive.sum() > count if count else gain.max() > margin:
            one, other = divmod(int(gain.argmax()), len(alive))
            joined = groups.joined(one, np.array([other]))
            groups.size[one], groups.mean[one], groups.scatter[one] = (column[0] for column in joined)
            own[one], alive[other], label[label == other] = self.of(joined)[0], False, one
            gain[other] = gain[:, other] = -np.inf
            weigh(one)
        return compact(label)

    def _halves(self, inside: Mask, count: int | None) -> tuple[float, Indices]:
        """The gain from splitting a group in two, and the points that would leave it."""
        values = self.values[inside]
        half = ward(values, 2)
        if not half.any() or (count is None and np.bincount(half).min() < 2):
            return -np.inf, np.empty(0, np.int64)
        gain = self.of(Groups.of(values, half)).sum() - self.of(Groups.of(values, 0 * half))[0]
        return float(gain), np.flatnonzero(inside)[half == 1]


def ward(values: Floats, count: int) -> Indices:
    """Ward's hierarchical clustering, cut into at most `count` groups."""
    return (
        compact(scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.linkage(values, "ward"), count, "maxclust"))
        if len(values) > 1
        else np.zeros(1, np.int64)
    )


def compact(label: Indices) -> Indices:
    """The same groups, numbered from 0 with no gaps."""
    return np.unique(label, return_inverse=True)[1]
