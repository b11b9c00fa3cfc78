"""Forecasts as JSON, straight from their columns: the same documents as `records.Forecast` gives, thrice as fast."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from dammodels.compiled import compiled
from damstream.clock import rfc3339
from damstream.engine.rings import Array
from damstream.texts import Texts, put
from damstream.types import flags
from damstream.types.records import SCHEMA

_NUMBERS = "value", "expected", "lower", "upper", "predicted", "residual", "score"
_KEYS = Texts.of([b'"%s":' % name.encode() for name in _NUMBERS])


class Template(NamedTuple):
    """The parts of a site's forecasts that a model version fixes, by channel."""

    site: str
    points: Texts
    labels: Texts

    @classmethod
    def of(cls, site: str, point: Array, region: Array, model: Array) -> "Template":
        labels = [_fields(region=region, model=model) for region, model in zip(region, model, strict=True)]
        return cls(site, Texts.of([_fields(point=each) for each in point]), Texts.of(labels))

    def fill(self, channel: Array, time: Array, numbers: Array, revision: Array, marks: Array) -> Texts:
        """`numbers` has a row for each forecast, with the record's numbers in their order."""
        times, opening = _runs(time)
        codes, closing = _runs(revision.astype(np.int64) << 16 | marks)
        openings = Texts.of([_opening(self.site, each) for each in times.tolist()])
        closings = Texts.of([_closing(each) for each in codes.tolist()])
        parts = *openings, *self.points, *_KEYS, *Texts.of_numbers(numbers), *self.labels, *closings
        return Texts(*_splice(opening, channel, closing, *parts))


def _fields(**fields: Any) -> bytes:
    return msgspec.json.encode(fields)[1:-1] + b","


@lru_cache(4096)
def _opening(site: str, time: int) -> bytes:
    return b"{" + _fields(site=site, time=rfc3339(time))


@lru_cache(4096)
def _closing(code: int) -> bytes:
    return _fields(revision=code >> 16, flags=flags.names(code & 0xFFFF), schema=SCHEMA)[:-1] + b"}"


@compiled()
def _runs(column: Array) -> tuple[Array, Array]:
    """The value of each run of equal values, and each row's run."""
    values, run, count = np.empty_like(column), np.empty(len(column), np.int64), 0
    for row, value in enumerate(column):
        count += row == 0 or value != column[row - 1]
        values[count - 1], run[row] = value, count - 1
    return values[:count], run


@compiled()
def _splice(
    opening: Array,
    channel: Array,
    closing: Array,
    openings: Array,
    opening_at: Array,
    points: Array,
    point_at: Array,
    keys: Array,
    key_at: Array,
    numbers: Array,
    number_at: Array,
    labels: Array,
    label_at: Array,
    closings: Array,
    closing_at: Array,
) -> tuple[Array, Array]:
    size = len(numbers) + len(channel) * len(keys)
    for o, c, e in zip(opening, channel, closing):  # noqa: B905
        size += opening_at[o + 1] - opening_at[o] + closing_at[e + 1] - closing_at[e]
        size += point_at[c + 1] - point_at[c] + label_at[c + 1] - label_at[c]
    out, bounds, at, n = np.empty(size, np.uint8), np.zeros(len(channel) + 1, np.int64), 0, 0
    for row in range(len(channel)):
        o, c, e = opening[row], channel[row], closing[row]
        at = put(out, at, openings, opening_at[o], opening_at[o + 1])
        at = put(out, at, points, point_at[c], point_at[c + 1])
        for key in range(len(key_at) - 1):
            at = put(out, at, keys, key_at[key], key_at[key + 1])
            at = put(out, at, numbers, number_at[n], number_at[n + 1])
            n += 1
        at = put(out, at, labels, label_at[c], label_at[c + 1])
        at = bounds[row + 1] = put(out, at, closings, closing_at[e], closing_at[e + 1])
    return out, bounds
