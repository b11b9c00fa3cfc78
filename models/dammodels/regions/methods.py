"""The ways to cluster points. Each gives every point's probability of every region, as (points, regions)."""

import warnings
from collections.abc import Sequence

import numpy as np

from dammodels.data import Floats, Indices
from dammodels.regions import isodata
from dammodels.regions.features import Features
from dammodels.regions.mixture import Groups, find_regions, strays, ward, whitened
from dammodels.regions.npa import npa

Prior = Sequence[float] | None


def first_partition(latent: Features, count: int | None, previous: Indices | None) -> tuple[Features, Indices]:
    """NPA's start. Behaviour outvotes position: a point that acts like a distant region counts as lying there."""
    label = find_regions(np.hstack([latent.code, latent.position]), count, previous)
    belongs = strays(latent.code, label)
    if (belongs < 0).all():
        return latent, label
    centres = Groups.of(latent.position, label).mean
    latent = latent._replace(position=np.where(belongs[:, None] >= 0, centres[belongs], latent.position))
    label = np.where(belongs >= 0, belongs, label)
    return latent, find_regions(np.hstack([latent.code, latent.position]), count, label)


def by_npa(latent: Features, count: int | None, prior: Prior, previous: Indices | None, seed: int) -> Floats:
    latent, start = first_partition(latent, count, previous)
    sizes, shares = np.bincount(start), None
    if prior is not None:
        shares = np.sort(prior)[::-1][np.argsort(np.argsort(-sizes, kind="stable"))]
    return npa(whitened(latent.joined, start), start, shares)


def by_kmeans(latent: Features, count: int | None, prior: Prior, previous: Indices | None, seed: int) -> Floats:
    count = _count(latent, count, previous)
    return np.eye(count)[kmeans(latent.joined, count, seed, _centres(latent.joined, count, previous))]


def by_gmm(latent: Features, count: int | None, prior: Prior, previous: Indices | None, seed: int) -> Floats:
    count = _count(latent, count, previous)
    return gmm(latent.joined, count, seed, _centres(latent.joined, count, previous))


CLUSTERINGS = {"npa": by_npa, "tsda-kmeans": by_kmeans, "tsda-gmm": by_gmm}


def by_isodata(indicators: Floats, quantity: Sequence[str], count: int | None, previous: Indices, seed: int) -> Floats:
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
    """K-Means and GMM cannot choose their own, so they take NPA's."""
    return min(count or int(first_partition(latent, None, previous)[1].max()) + 1, len(latent.code))


def _centres(values: Floats, count: int, previous: Indices | None) -> Floats | None:
    """Those of the previous regions, if there were as many."""
    if previous is None or len(regions := np.unique(previous[previous >= 0])) != count:
        return None
    return np.array([values[previous == region].mean(axis=0) for region in regions])
