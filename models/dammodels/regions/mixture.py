"""The search for the partition that NPA starts from, which also chooses the number of regions.

Points of one region differ a lot in some directions and hardly at all in others, so plain distance misleads. The
search measures those directions on its partition, lets points move and regions split and merge, and measures again.
"""

import numpy as np
import scipy

from dammodels.data import Floats, Indices
from dammodels.regions.evidence import Evidence, Groups, compact, ward
from dammodels.regions.features import principal

_SPHERE_WEIGHT = 4.0  # the shared covariance is drawn towards a sphere as if by this many points
_LEAST_SPREAD = 0.0005  # series that agree more closely than this are the same series
_FIRST_SIZE = 6  # a cold start cuts the dam into pieces this small, which lie within regions, and merges them
_POINTS_A_DIMENSION = 4  # with fewer, a covariance would confirm whatever partition it was measured on
_ROUNDS = 6  # the most rounds of moves, splits and mergers
# Log odds. A partition in use changes only on clear evidence, since dashboards and alarms are keyed by region.
_TO_MOVE = 4.0
_TO_REDRAW = 15.0
_TO_START_AFRESH = 0.15  # added to _TO_REDRAW for each point, to replace the whole partition
_TO_OVERRIDE = 5.0  # for a point's series to override its position


def find_regions(values: Floats, count: int | None = None, previous: Indices | None = None) -> Indices:
    """Label the rows of `values` from 0. `previous` is the partition in use, also from 0."""
    points = len(values)
    if count is None and points < 4:  # too few for two regions of two
        return np.zeros(points, np.int64)
    if count is not None and count >= points:
        return np.arange(points)
    values = _reduced(values)
    fresh = _local_search(values, _pieces(values, count), count, in_use=False)
    if previous is None:
        return fresh
    # Small moves cannot get out of a partition that was drawn on too short a record.
    kept = _local_search(values, previous, count, in_use=True)
    gain = _total(values, fresh) - _total(values, kept)
    return fresh if gain > _TO_REDRAW + _TO_START_AFRESH * points else kept


def confidence(values: Floats, label: Indices) -> Floats:
    """(points, regions): how well each point fits each region, as probabilities whose largest is its label's."""
    fit = Evidence(whitened(_reduced(values), label)).membership(label)
    fit[np.arange(len(label)), label] = np.maximum(fit[np.arange(len(label)), label], fit.max(axis=1)) + 1
    return scipy.special.softmax(fit, axis=1)


def by_behaviour(code: Floats, label: Indices) -> Indices:
    """Move each point whose code alone clearly belongs to another region."""
    code = _reduced(code)
    # Such a point would stretch the covariance in just its own direction, and so go unnoticed.
    distance = np.linalg.norm(code - Groups.of(code, label).mean[label], axis=1)
    usual = distance <= np.quantile(distance, 0.9)
    return Evidence(code @ _whitening(code[usual], compact(label[usual]))).reassign(label, _TO_OVERRIDE)


def whitened(values: Floats, label: Indices) -> Floats:
    """Centred, and in units in which a typical region is a unit sphere."""
    return (values - values.mean(axis=0)) @ _whitening(values, label)


def _whitening(values: Floats, label: Indices) -> Floats:
    groups, dimensions = Groups.of(values, label), values.shape[1]
    scatter, freedom = groups.scatter.sum(axis=0), max(len(values) - len(groups.size), 1)
    sphere = np.trace(scatter) / (freedom * dimensions) * np.eye(dimensions)
    variance, axes = np.linalg.eigh((scatter + _SPHERE_WEIGHT * sphere) / (freedom + _SPHERE_WEIGHT))
    return axes / np.sqrt(variance + _LEAST_SPREAD**2)


def _local_search(values: Floats, label: Indices, count: int | None, *, in_use: bool) -> Indices:
    for _ in range(_ROUNDS):
        evidence, before = Evidence(whitened(values, label)), label
        label = evidence.reassign(label, _TO_MOVE * in_use)
        label = evidence.split(label, count, _TO_REDRAW * in_use)
        label = evidence.merge(label, count, _TO_REDRAW * in_use)
        if np.array_equal(label, before):
            break
    return label


def _total(values: Floats, label: Indices) -> float:
    """A whole partition's evidence, corrected for its own whitening so that two can be compared."""
    white, stretch = whitened(values, label), np.linalg.slogdet(_whitening(values, label))[1]
    return float(Evidence(white).of(Groups.of(white, label)).sum() + len(values) * stretch)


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


def adopt(values: Floats, previous: Indices) -> Indices:
    """The previous partition, with each new point beside its nearest neighbour."""
    old = previous >= 0
    nearest = np.argmin((values[old] ** 2).sum(axis=1) - 2 * values @ values[old].T, axis=1)
    return compact(np.where(old, previous, previous[old][nearest]))
