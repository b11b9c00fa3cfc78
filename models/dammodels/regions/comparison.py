"""All the methods on one dam, judged in one space."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Indices, Mask
from dammodels.regions import methods
from dammodels.regions.features import Weights, encode, features, principal
from dammodels.regions.measures import Compactness, compactness
from dammodels.regions.partition import Survey
from dammodels.regions.series import CODE, prepare


class Comparison(NamedTuple):
    """Rows are the points that `compared` marks: those whose series can shape a region."""

    compared: Mask
    labels: dict[str, Indices]  # by method
    compactness: dict[str, Compactness]


def compare(
    survey: Survey, count: int | None = None, *, rivals_count: int | None = None, weights: Weights | None = None
) -> Comparison:
    """NPA takes `count` or chooses its own. The rivals that need a count take `rivals_count`, or else NPA's.

    `weights` are those of a TSDA already trained on this survey. Compactness is measured on the standardised series
    beside the spatial features, which no method has trained.
    """
    series = prepare(survey.readings)
    compared = series.informative()
    if compared.sum() < 2:
        return Comparison(compared, {}, {})
    series, quantity = series.take(compared), np.asarray(survey.quantity)[compared].tolist()
    spatial = survey.position[compared], quantity, survey.importance[compared]
    unit = series.values / np.sqrt(series.values.shape[1])
    latent = features(encode(series, weights, learn=weights is None)[0], *spatial)

    labels = {"npa": methods.by_npa(latent, count, None, None, 0).argmax(axis=1)}
    given = min(rivals_count or len(np.unique(labels["npa"])), len(unit))
    labels["tsda-kmeans"] = methods.kmeans(latent.joined, given)
    labels["tsda-gmm"] = methods.gmm(latent.joined, given).argmax(axis=1)
    labels["pca-kmeans"] = methods.kmeans(features(principal(unit, CODE), *spatial).joined, given)
    if np.isfinite(position := survey.position[compared]).all():
        labels["position"] = methods.kmeans(position, given)
    if survey.indicators is not None:
        share = methods.by_isodata(survey.indicators[compared], quantity, count, None, 0)
        labels["isodata-gmm"] = share.argmax(axis=1)

    space = features(unit, *spatial).joined
    return Comparison(compared, labels, {method: compactness(space, label) for method, label in labels.items()})
