"""The paper's latent space: each point's TSDA code beside its position, instrument type and importance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats
from dammodels.regions.series import CODE, LENGTH, Series

Weights = NDArray[np.float32]

_FOLDED = (LENGTH // 16, 16)
# With no more steps than this, a network learns nothing that the principal components lack.
_TOO_FEW_TO_TRAIN = 64
# Steps of training for each series: of a new network, and of one that was trained on the window before.
_FIRST_STEPS, _LATER_STEPS = 0.8, 0.1
# The distance between two codes is the rms difference of their standardised series. These distances are on that scale.
_POSITION_WEIGHT = 0.15  # from the middle of the dam to its end
_KIND_WEIGHT = 0.05  # another type of instrument, or the whole range of importance


class Features(NamedTuple):
    code: Floats  # (points, 15)
    position: Floats  # (points, 3)
    kind: Floats  # (points, types + 1): the instrument type, one-hot, and the importance

    @property
    def placed(self) -> Floats:
        """Each point's code and position. The instrument type is left out, as it is not Gaussian."""
        return np.hstack([self.code, self.position])

    @property
    def joined(self) -> Floats:
        return np.hstack(self)


def needs_network(points: int, steps: int) -> bool:
    return points > CODE and steps > _TOO_FEW_TO_TRAIN


def encode(
    series: Series, weights: Weights | None = None, seed: int = 0, *, learn: bool = True
) -> tuple[Floats, Weights | None]:
    """Train TSDA, from earlier weights if there are any, and give the codes and the new weights."""
    points, length = series.values.shape
    if not needs_network(points, length):
        # So few series fit in a code without loss, and `_calibrated` would bring any network's codes to these.
        return principal(series.values, CODE) / np.sqrt(length), weights
    from dammodels.regions import tsda  # torch takes seconds to import

    stretch = np.arange(LENGTH) * length // LENGTH
    values = _prewhitened(series.values)[:, stretch]
    network = tsda.untrained(_FOLDED, seed) if weights is None else tsda.Autoencoder(_FOLDED, weights)
    if learn:
        steps = int(np.clip(points * (_FIRST_STEPS if weights is None else _LATER_STEPS), 8, 800))
        network = tsda.train(network, values, series.seen[:, stretch], steps=steps, seed=seed)
    return _calibrated(network.encode(values), series.values), network.weights


def features(code: Floats, position: Floats, quantity: Sequence[str], importance: Floats) -> Features:
    """`position` is (points, 3) in metres. Where it is NaN, that of the point with the nearest code stands in."""
    known = np.isfinite(position.sum(axis=1))
    if known.any():
        nearest = np.argmin((code[known] ** 2).sum(axis=1) - 2 * code @ code[known].T, axis=1)
        place = scaled_position(np.where(known[:, None], position, position[known][nearest]))
    else:
        place = np.zeros_like(position)
    types = np.equal.outer(np.asarray(quantity), np.unique(quantity))
    kind = np.column_stack([types, importance / (np.ptp(importance) or np.inf)])
    return Features(code, _POSITION_WEIGHT * place, _KIND_WEIGHT * kind)


def scaled_position(position: Floats) -> Floats:
    """The paper's sgn(x) ln|x| / ln max|x|, made defined at 0 and free of the survey's origin.

    x is measured from the median point, in units of the usual distance from it, and ln(1 + |x|) replaces ln|x|.
    All axes share one scale, or the few metres through the dam would count as much as its length.
    """
    offset = position - np.median(position, axis=0)
    offset /= np.linalg.norm(offset, axis=1).mean() or 1
    return np.sign(offset) * np.log1p(np.abs(offset)) / (np.log1p(np.abs(offset).max()) or 1)


def most_similar(series: Series, point: int) -> list[tuple[int, float]]:
    """The other points that vary, each with the cosine between its code and this point's, the highest first."""
    code = encode(series)[0]
    direction = code / np.maximum(np.linalg.norm(code, axis=1, keepdims=True), 1e-9)
    cosine, varying = direction @ direction[point], series.varying()
    return [(int(other), float(cosine[other])) for other in np.argsort(-cosine) if other != point and varying[other]]


def principal(values: Floats, count: int) -> Floats:
    """Rows along their `count` main directions from the origin, padded with zeros if there are fewer."""
    left, size, _ = np.linalg.svd(values, full_matrices=False)
    return np.pad((left * size)[:, :count], ((0, 0), (0, max(count - len(size), 0))))


def _prewhitened(values: Floats) -> Floats:
    """Give less weight to the few shapes that all series share, such as the seasons.

    They hold nearly all the variance, so a network would learn little else, and regions differ in the remainder.
    """
    left, size, right = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    # The larger singular values are brought down to the eighth. They are brought down less in a small dam, whose short
    # training would not remove the noise that this amplifies.
    rest = size[min(7, len(size) - 1) :]
    floor = max(rest[0], np.linalg.norm(rest) * 150 / len(values))
    flattened = left * (size / np.maximum(np.hypot(size, floor), 1e-9)) @ right
    return flattened / (flattened.std() or 1)


def _calibrated(code: Floats, values: Floats) -> Floats:
    """A network's code has arbitrary axes. Map it linearly so that distances and angles are those of the series."""
    design = np.column_stack([np.ones(len(code)), code - code.mean(axis=0)])
    explained = design @ np.linalg.lstsq(design, values, rcond=1e-6)[0]
    return principal(explained, CODE) / np.sqrt(values.shape[1]) * values.any(axis=1, keepdims=True)
