"""How good a partition is: against the truth where that is known, and otherwise by its compactness."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

from dammodels.data import Floats, Indices


class Agreement(NamedTuple):
    accuracy: float  # share of points in the right region, under the best pairing of regions
    nmi: float  # normalised mutual information
    ari: float  # adjusted Rand index: 0 by chance, 1 if identical


class Compactness(NamedTuple):
    silhouette: float
    calinski_harabasz: float


def agreement(truth: Indices, label: Indices) -> Agreement:
    shared = metrics.cluster.contingency_matrix(truth, label)
    accuracy = shared[linear_sum_assignment(shared, maximize=True)].sum() / len(truth)
    nmi, ari = metrics.normalized_mutual_info_score(truth, label), metrics.adjusted_rand_score(truth, label)
    return Agreement(float(accuracy), float(nmi), float(ari))


def compactness(space: Floats, label: Indices) -> Compactness:
    """The silhouette and the Calinski-Harabasz ratio of a partition.

    Both are NaN for one region, or one for each point. Use a `space` that none of the rival methods has trained.
    """
    if not 1 < len(np.unique(label)) < len(label):
        return Compactness(np.nan, np.nan)
    silhouette, ratio = metrics.silhouette_score(space, label), metrics.calinski_harabasz_score(space, label)
    return Compactness(float(silhouette), float(ratio))
