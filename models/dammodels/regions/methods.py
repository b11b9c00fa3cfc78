"""The ways to cluster points. Each gives every point's probability of every region, as (points, regions)."""

import warnings
from collections.abc import Sequence

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.regions import isodata
from dammodels.regions.evidence import ward
from dammodels.regions.features import Features
from dammodels.regions.mixture import adopt, by_behaviour, confidence, find_regions, whitened
from dammodels.regions.npa import npa

Prior = Sequence[float] | None

_FAR = 3.0  # times the usual distance from a region's middle


def first_partition(latent: Features, count: int | None, previous: Indices | None) -> tuple[Features, Indices]:
    """NPA's start, and the features with the positions that it assumes."""
    if previous is None or (previous >= 0).mean() <= 0.5:
        label = find_regions(latent.placed, count)
    else:
        label = adopt(latent.placed, previous)
    moved, label = _follow_behaviour(latent, label)
    return moved, find_regions(moved.placed, count, label)


def _follow_behaviour(latent: Features, label: Indices) -> tuple[Features, Indices]:
    """A point whose series is like those of a distant region joins it, and is given that region's position."""
    label = by_behaviour(latent.code, label)
    centre = np.array([np.median(latent.position[label == region], axis=0) for region in range(label.max() + 1)])[label]
    distance = np.linalg.norm(latent.position - centre, axis=1, keepdims=True)
    position = np.where(distance > _FAR * np.median(distance), centre, latent.position)
    return latent._replace(position=position), label


def by_npa(latent: Features, count: int | None, prior: Prior, previous: Indices | None, seed: int) -> Floats:
    latent, start = first_partition(latent, count, previous)
    sizes, shares = np.bincount(start), None
    if prior is not None:
        shares = np.sort(prior)[::-1][np.argsort(np.argsort(-sizes, kind="stable"))]
    first = confidence(latent.placed, start)
    refined = npa(whitened(latent.joined, start), first, shares)
    # The softmax's flat boundaries can absorb a very small region, or leave one point of it.
    kept = np.bincount(refined.argmax(axis=1), minlength=len(sizes)) >= np.minimum(sizes, 2)
    return refined if kept.all() else first


def by_kmeans(latent: Features, count: int | None, prior: Prior, previous: Indices | None, seed: int) -> Floats:
    count = _count(latent, count, previous)
    return np.eye(count)[kmeans(latent.joined, count, seed, _centres(latent.joined, count, previous))]


def by_gmm(latent: Features, count: int | None, prior: Prior, previous: Indices | None, seed: int) -> Floats:
    count = _count(latent, count, previous)
    return gmm(latent.joined, count, seed, _centres(latent.joined, count, previous))


CLUSTERINGS = {"npa": by_npa, "tsda-kmeans": by_kmeans, "tsda-gmm": by_gmm}


def by_isodata(
    indicators: Floats, quantity: Sequence[str], count: int | None, previous: Indices | None, seed: int
) -> Floats:
    previous = np.full(len(indicators), -1) if previous is None else previous
    values = isodata.unit_range(indicators)
    for name in set(quantity):  # λ is in the point's unit, and the paper had only millimetres
        same = np.equal(quantity, name)
        values[same, 1:2] = isodata.unit_range(indicators[same, 1:2])
    if count is not None:
        fixed = isodata.Rules(count, least_size=1, greatest_spread=np.inf, least_distance=0.0)
        kept = (previous >= 0).all() and len(set(previous)) == count
        return isodata.isodata_gmm(values, previous if kept else ward(values, count), fixed)
    return isodata.isodata_gmm(values, previous if (previous >= 0).mean() > 0.5 else None, seed=seed)


def kmeans(values: Floats, count: int, seed: int = 0, centres: Floats | None = None) -> Indices:
    from sklearn.cluster import KMeans  # slow to import, and the default method does without it

    start, tries = ("k-means++", 10) if centres is None else (centres, 1)
    with warnings.catch_warnings(action="ignore"):  # that identical points make fewer clusters
        return KMeans(count, init=start, n_init=tries, random_state=seed).fit_predict(values).astype(np.int64)


def gmm(values: Floats, count: int, seed: int = 0, centres: Floats | None = None) -> Floats:
    from sklearn.mixture import GaussianMixture

    # A covariance for each cluster needs several times more points than it has dimensions.
    covariance = "full" if len(values) >= 5 * count * values.shape[1] else "tied"
    tries = 3 if centres is None else 1
    mixture = GaussianMixture(count, covariance_type=covariance, means_init=centres, n_init=tries, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        return mixture.fit(values).predict_proba(values)


def _count(latent: Features, count: int | None, previous: Indices | None) -> int:
    """The number of regions for K-Means and GMM, which cannot choose it: `count`, or else NPA's."""
    return min(count or int(first_partition(latent, None, previous)[1].max()) + 1, len(latent.code))


def _centres(values: Floats, count: int, previous: Indices | None) -> Floats | None:
    """The centres of the previous regions, or None unless there were `count` of them."""
    if previous is None or len(regions := np.unique(previous[previous >= 0])) != count:
        return None
    return np.array([values[previous == region].mean(axis=0) for region in regions])
