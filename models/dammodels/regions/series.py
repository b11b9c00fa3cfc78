"""Points' readings as series that can be compared: one time axis, one scale, and a mask over the gaps."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Mask, Panel

LENGTH = 384  # steps: a year of days, rounded up so that it folds into a matrix that can be halved three times
CODE = 15  # numbers that a series is compressed to
_BLOCKS = 12  # of about a month, by which a point's cover of the window is judged
_LEAST_READINGS = 4  # any two shorter series are alike by chance
_READINGS_WANTED = 48  # a step grows beyond a day until the window holds about this many
_DONORS = 4  # similar points that a gap is filled from


class Series(NamedTuple):
    values: Floats  # (points, steps): gaps filled, then brought to mean 0 and variance 1; all 0 if constant
    seen: Mask  # (points, steps): false in the gaps

    def take(self, points: Mask) -> "Series":
        return Series(self.values[points], self.seen[points])

    def varying(self) -> Mask:
        """The points that are not constant, and have enough readings to be compared."""
        return self.values.any(axis=1) & (self.seen.sum(axis=1) >= _LEAST_READINGS)

    def informative(self) -> Mask:
        """The points whose series can shape regions: they vary, and they cover most of what the usual point covers."""
        blocks = np.array_split(self.seen, _BLOCKS, axis=1)
        cover = np.sum([block.any(axis=1) for block in blocks], axis=0)
        varying = self.varying()
        return varying & (cover >= 2 / 3 * np.median(cover[varying])) if varying.any() else varying


def window(daily: Panel) -> Floats:
    """Each point's latest year as (points, at most LENGTH steps), with NaN in its gaps.

    A step is a day, or a few if readings are rare. Time in which the dam was hardly read does not count.
    """
    points = len(daily.start) - 1
    if not len(daily.value):
        return np.full((points, 1), np.nan)
    day, point = np.floor(daily.time).astype(np.int64), daily.point
    intervals = np.diff(day)[np.diff(point) == 0]
    days_a_step = max(np.ceil(np.median(intervals) * _READINGS_WANTED / LENGTH), 1) if len(intervals) else 1
    age = (day.max() - day) // int(days_a_step)

    block = age // (LENGTH // _BLOCKS)
    read = np.zeros((block.max() + 1, points), bool)
    read[block, point] = True
    busy = np.flatnonzero(read.sum(axis=1) >= read.sum(axis=1).max() / 4)
    keep = np.isin(block, busy[:_BLOCKS])

    steps, column = np.unique(-age[keep], return_inverse=True)
    cell, cells = point[keep] * len(steps) + column, points * len(steps)
    total, count = np.bincount(cell, daily.value[keep], cells), np.bincount(cell, minlength=cells)
    return np.where(count > 0, total / np.maximum(count, 1), np.nan).reshape(points, -1)


def prepare(readings: Floats) -> Series:
    """Standardise a (points, steps) matrix with NaN in its gaps.

    A month's gap shifts a plain mean and variance by more than neighbouring regions differ. So each gap is first
    filled with the course of the most similar points. The filling serves as input only, and stays masked in the loss.
    """
    seen = np.isfinite(readings)
    known = _winsorised(np.where(seen, readings, np.nan), seen)
    values = _standard(_interpolated(known, seen))
    if len(values) > 1:
        likeness = correlation(known, seen, values)
        np.fill_diagonal(likeness, -np.inf)
        donors = np.argsort(-likeness, axis=1, kind="stable")[:, : min(_DONORS, len(values) - 1)]
        # Inverse variance, squared so that one close match outweighs several poor ones.
        weight = (1.001 - np.take_along_axis(likeness, donors, axis=1)) ** -2
        for _ in range(2):  # the second pass draws on donors whose own gaps are filled
            course = _standard(np.einsum("pd,pds->ps", weight, values[donors]))
            centred = _centred(course, seen)
            slope = (centred * known).sum(axis=1) / np.maximum((centred**2).sum(axis=1), 1e-9)
            guess = slope[:, None] * course
            values = _standard(guess + _interpolated(known - guess, seen))
    return Series(values, seen)


def correlation(values: Floats, seen: Mask, others: Floats) -> Floats:
    """Each point's correlation, over the steps it has, with each of some complete series; 0 where either is flat."""
    own, mask = _centred(values, seen), seen.astype(float)
    variation = mask @ (others**2).T - (mask @ others.T) ** 2 / np.maximum(mask.sum(axis=1, keepdims=True), 1)
    scale = np.sqrt((own**2).sum(axis=1, keepdims=True) * np.maximum(variation, 0))
    return np.clip(own @ others.T / np.maximum(scale, 1e-6), -1, 1)


def _winsorised(readings: Floats, seen: Mask) -> Floats:
    """Centre and scale by quantiles, and cap gross errors, one of which would otherwise be the whole series."""
    ordered, last = np.sort(readings, axis=1), np.maximum(seen.sum(axis=1, keepdims=True) - 1, 0)
    low, high = (np.take_along_axis(ordered, np.rint(share * last).astype(int), axis=1) for share in (0.05, 0.95))
    scaled = (readings - (low + high) / 2) / np.where(high > low, high - low, np.inf)
    return np.where(seen, np.clip(scaled, -1, 1), 0)


def _interpolated(values: Floats, seen: Mask) -> Floats:
    """Straight lines across the gaps."""
    steps, bridged = np.arange(values.shape[1]), np.zeros_like(values)
    for point in np.flatnonzero(seen.any(axis=1)):
        bridged[point] = np.interp(steps, steps[seen[point]], values[point, seen[point]])
    return bridged


def _centred(values: Floats, seen: Mask) -> Floats:
    mean = (values * seen).sum(axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    return (values - mean) * seen


def _standard(values: Floats) -> Floats:
    spread = values.std(axis=1, keepdims=True)
    return (values - values.mean(axis=1, keepdims=True)) / np.where(spread > 1e-9, spread, np.inf)
