"""Place points in regions that exist, from however short a record. It needs no network, and moves no other point."""

from collections.abc import Sequence

import numpy as np
import scipy

from dammodels.data import Floats, Indices, Mask
from dammodels.regions.series import Series, correlation

_INDEPENDENT = 20  # readings are autocorrelated, so more than this many say little more
_TO_MOVE = 2.0  # log odds, so that a point between two regions does not change at every refit
_RECENT = 0.25  # of the window
_MOST_MISFIT = 5.0  # times the misfit of a region's usual member


def changed(series: Series, member: Indices) -> Mask:
    """The points that no region explains over the whole window, but one does lately, as after a step."""
    if not (member >= 0).any():
        return np.zeros(len(member), bool)
    lately = Series(series.values, series.seen & _recent(series))
    enough = lately.seen.sum(axis=1) >= _INDEPENDENT / 2
    return (
        enough & (_relative_misfit(series, member) > _MOST_MISFIT) & (_relative_misfit(lately, member) < _MOST_MISFIT)
    )


def place(
    series: Series, position: Floats, quantity: Sequence[str], member: Indices, previous: Indices
) -> tuple[Indices, Floats]:
    """Every point's likeliest region and its probability.

    `member` has the region of each point that defines one, and -1 for the rest. A point is compared with each
    region's mean series over the steps that it has, with the region's extent, and with its types of instrument.
    A point that has `changed` is judged on its recent steps alone, wherever it lies.
    """
    regions, inside = _regions(member)
    turned = changed(series, member)[:, None]
    series = Series(series.values, series.seen & (_recent(series) | ~turned))
    readings = np.clip(series.seen.sum(axis=1, keepdims=True) - 2, 0, _INDEPENDENT)
    odds = -readings / 2 * np.log(_misfit(series, inside))

    types = np.equal.outer(np.asarray(quantity), np.unique(quantity))
    odds += np.log(types @ (inside @ types).T + 0.1)
    odds += _nearness(position, inside) * ~turned
    odds += _TO_MOVE * np.equal.outer(previous, regions)
    probability = scipy.special.softmax(odds, axis=1)
    return regions[probability.argmax(axis=1)], probability.max(axis=1)


def _regions(member: Indices) -> tuple[Indices, Floats]:
    """The regions' ids, and their members as (regions, points)."""
    regions = np.unique(member[member >= 0])
    return regions, np.equal.outer(regions, member).astype(float)


def _recent(series: Series) -> Mask:
    steps = series.seen.shape[1]
    return np.arange(steps) >= (1 - _RECENT) * steps


def _misfit(series: Series, inside: Floats) -> Floats:
    """(points, regions): the share of a point's variance that the region's mean series leaves unexplained."""
    means = inside @ series.values / inside.sum(axis=1, keepdims=True)
    return 1.001 - np.maximum(correlation(*series, means), 0) ** 2


def _relative_misfit(series: Series, member: Indices) -> Floats:
    """Each point's least misfit to any region, in units of that region's usual misfit."""
    inside = _regions(member)[1]
    misfit = _misfit(series, inside)
    usual = np.array([np.median(column[members > 0]) for column, members in zip(misfit.T, inside, strict=True)])
    best = misfit.argmin(axis=1)
    return misfit.min(axis=1) / np.maximum(usual, np.median(usual))[best]


def _nearness(position: Floats, inside: Floats) -> Floats:
    """(points, regions): a log density of position, with a heavy tail so that behaviour can outvote it."""
    known = np.isfinite(position.sum(axis=1))
    inside, position = inside * known, np.nan_to_num(position)
    located = inside.any(axis=1)
    if not located.any():
        return np.zeros(inside.T.shape)
    centre = inside @ position / np.maximum(inside.sum(axis=1, keepdims=True), 1)
    squared = ((position[:, None] - centre) ** 2).sum(axis=2)
    usual = (squared * inside.T).sum() / inside.sum() or 1.0
    nearness = -3 * np.log1p(squared / (2 * usual))
    return np.where(located, nearness, nearness[:, located].mean(axis=1, keepdims=True)) * known[:, None]
