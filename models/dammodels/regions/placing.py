"""Place points in regions that exist, from however short a record. It needs no network, and moves no other point."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from dammodels.data import Floats, Indices
from dammodels.regions.series import Series, correlation

_INDEPENDENT = 20  # readings follow one another closely, so more than this many say little more
_TO_MOVE = 2.0  # log odds, so that a point between two regions does not change at every refit


def place(
    series: Series, position: Floats, quantity: Sequence[str], member: Indices, previous: Indices
) -> tuple[Indices, Floats]:
    """Every point's likeliest region and its probability.

    `member` has the region of each point that defines one, and -1 for the rest. A point is compared with each
    region's mean series over the steps that it has, with the region's extent, and with its types of instrument.
    """
    regions = np.unique(member[member >= 0])
    inside = np.equal.outer(regions, member).astype(float)
    size = inside.sum(axis=1)

    likeness = np.maximum(correlation(*series, inside @ series.values / size[:, None]), 0)
    readings = np.clip(series.seen.sum(axis=1, keepdims=True) - 2, 0, _INDEPENDENT)
    odds = -readings / 2 * np.log(1.001 - likeness**2)

    types = np.equal.outer(np.asarray(quantity), np.unique(quantity))
    odds += np.log(types @ (inside @ types).T + 0.1)
    odds += _nearness(position, inside)
    odds += _TO_MOVE * np.equal.outer(previous, regions)
    probability = softmax(odds, axis=1)
    return regions[probability.argmax(axis=1)], probability.max(axis=1)


def _nearness(position: Floats, inside: Floats) -> Floats:
    """(points, regions): a log density of position, with a heavy tail so that behaviour can outvote it."""
    known = np.isfinite(position).all(axis=1)
    inside, position = inside * known, np.nan_to_num(position)
    located = inside.any(axis=1)
    if not located.any():
        return np.zeros(inside.T.shape)
    centre = inside @ position / np.maximum(inside.sum(axis=1, keepdims=True), 1)
    squared = ((position[:, None] - centre) ** 2).sum(axis=2)
    usual = (squared * inside.T).sum() / inside.sum() or 1.0
    nearness = -3 * np.log1p(squared / (2 * usual))
    return np.where(located, nearness, nearness[:, located].mean(axis=1, keepdims=True)) * known[:, None]
