"""Partition a dam by any of the methods, with region ids that last from one partition to the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from dammodels.data import Floats, Indices, Mask
from dammodels.regions.features import Weights, encode, features
from dammodels.regions.methods import CLUSTERINGS, by_isodata
from dammodels.regions.placing import changed, place
from dammodels.regions.series import Series, prepare

METHODS = (*CLUSTERINGS, "isodata-gmm", "one", "none")


class Survey(NamedTuple):
    """What is known of each point, as the input to `partition`. NaN stands for an unknown number."""

    readings: Floats  # (points, steps), on one time axis; see `series.window`
    position: Floats  # (points, 3), in metres
    quantity: Sequence[str]
    importance: Floats
    indicators: Floats | None = None  # (points, 3): d, λ and ξ, which only ISODATA-GMM needs


class Partition(NamedTuple):
    label: Indices  # -1 for a point not yet placed
    probability: Floats  # of that label, by the method's own measure
    core: Mask  # the points that shaped the regions; the others were only placed in them
    next_id: int = 0  # an id is never given twice
    weights: Weights | None = None  # TSDA's

    @classmethod
    def blank(cls, points: int) -> "Partition":
        return cls(np.full(points, -1), np.zeros(points), np.zeros(points, bool))


def partition(
    survey: Survey,
    method: str = "npa",
    *,
    count: int | None = None,
    prior: Sequence[float] | None = None,
    previous: Partition | None = None,
    seed: int = 0,
) -> Partition:
    """Draw the regions, starting from the `previous` ones if given.

    The number of regions is `count`, or else the length of `prior`, or else chosen from the data. `prior` is NPA's
    expected share of points in each region, in any order: the largest share goes with the largest region.
    """
    points = len(survey.readings)
    count = _checked_count(method, count, prior)
    previous = previous or Partition.blank(points)
    if method in ("one", "none"):
        label = np.arange(points) if method == "none" else np.zeros(points, np.int64)
        return _renamed(Partition(label, np.ones(points), np.ones(points, bool)), previous)

    series = prepare(survey.readings)
    core, weights = series.informative(), previous.weights
    if not core.any():
        return extend(survey, previous)
    # Half of one behaviour and half of another would make a region of its own.
    core &= ~changed(series, np.where(core, previous.label, -1))
    quantity = np.asarray(survey.quantity)[core].tolist()
    before = np.where(previous.core, previous.label, -1)[core]
    if core.sum() == 1 or count == 1:
        share = np.ones((core.sum(), 1))
    elif method == "isodata-gmm":
        if survey.indicators is None:
            raise ValueError("isodata-gmm needs the survey's indicators d, λ and ξ")
        share = by_isodata(survey.indicators[core], quantity, count, before, seed)
    else:
        code, weights = encode(series.take(core), weights, seed)
        latent = features(code, survey.position[core], quantity, survey.importance[core])
        share = CLUSTERINGS[method](latent, count, prior, before, seed)

    label, probability = np.full(points, -1), np.zeros(points)
    label[core], probability[core] = share.argmax(axis=1), share.max(axis=1)
    drawn = _renamed(Partition(label, probability, core, weights=weights), previous)
    return _with_the_rest(survey, series, drawn, previous.label)


def extend(survey: Survey, current: Partition) -> Partition:
    """Place the points that did not shape the regions: the new, young, constant or changed. The others stay."""
    if current.core.all():
        return current
    if current.core.any():
        return _with_the_rest(survey, prepare(survey.readings), current, current.label)
    # Nothing tells the points apart yet.
    points = len(current.label)
    return _renamed(Partition(np.zeros(points, np.int64), np.ones(points), current.core), current)


def _checked_count(method: str, count: int | None, prior: Sequence[float] | None) -> int | None:
    if method not in METHODS:
        raise ValueError(f"{method!r} is not a method; choose from {', '.join(METHODS)}")
    if count is not None and count < 1:
        raise ValueError(f"the number of regions must be at least 1, not {count}")
    if prior is None:
        return count
    if not len(prior) or not all(0 < share < np.inf for share in prior):
        raise ValueError("the prior needs a share above 0 for each region")
    if count not in (None, len(prior)):
        raise ValueError(f"the prior has {len(prior)} shares for {count} regions")
    return len(prior)


def _with_the_rest(survey: Survey, series: Series, drawn: Partition, before: Indices) -> Partition:
    if drawn.core.all():
        return drawn
    member = np.where(drawn.core, drawn.label, -1)
    label, probability = place(series, survey.position, survey.quantity, member, before)
    # A point that has fallen silent gives no reason to move it.
    silent = ~series.seen.any(axis=1) & np.isin(before, member[drawn.core])
    return drawn._replace(
        label=np.where(drawn.core, drawn.label, np.where(silent, before, label)),
        probability=np.where(drawn.core, drawn.probability, probability),
    )


def _renamed(new: Partition, previous: Partition) -> Partition:
    """Give the new regions the old ids in the way that leaves most points where they were."""
    placed = new.label >= 0
    regions, region = np.unique(new.label[placed], return_inverse=True)
    ids = np.unique(previous.label[previous.label >= 0])
    shared = np.eye(len(regions))[region].T @ np.equal.outer(previous.label[placed], ids)
    name = np.full(len(regions), -1)
    pairs = scipy.optimize.linear_sum_assignment(shared, maximize=True) if shared.size > 1 else shared.nonzero()
    for one, old in zip(*pairs, strict=True):
        if shared[one, old]:
            name[one] = ids[old]

    # New ids follow the order of the site's points.
    fresh = [one for one in dict.fromkeys(region.tolist()) if name[one] < 0]
    name[fresh] = previous.next_id + np.arange(len(fresh))
    label = np.full(len(placed), -1)
    label[placed] = name[region]
    return new._replace(label=label, next_id=previous.next_id + len(fresh))
