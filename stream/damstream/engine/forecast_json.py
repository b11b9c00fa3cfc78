"""Forecasts as JSON, straight from their columns: the same documents that `records.Forecast` gives.

orjson writes the numbers, msgspec the other fields, and one compiled loop joins the pieces. Making a `Forecast` for
each reading would be plainer, but takes twice as long, and the worker then falls short of twice its fastest peer.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream.clock import rfc3339
from damstream.types import flags
from damstream.types.records import SCHEMA

NUMBERS = "value", "expected", "lower", "upper", "predicted", "residual", "score"

_COMMA = ord(",")

_Bytes = NDArray[np.uint8]
_Indices = NDArray[np.integer]


class _Fragments(NamedTuple):
    """Pieces of JSON in one buffer, where a compiled loop can read them: piece n is `data[bounds[n]:bounds[n + 1]]`."""

    data: _Bytes
    bounds: NDArray[np.uint64]  # unsigned, which spares Numba a test for a negative index at each byte
    longest: int

    @classmethod
    def of(cls, pieces: Iterable[bytes]) -> Self:
        pieces = list(pieces)
        lengths = list(map(len, pieces))
        bounds = np.array([0, *accumulate(lengths)], np.uint64)
        return cls(np.frombuffer(b"".join(pieces), np.uint8), bounds, max(lengths, default=0))


_KEYS = _Fragments.of(b'"%s":' % name.encode() for name in NUMBERS)


class ForecastEncoder:
    """Writes forecasts as JSON for one site and model version, which fix each channel's point, region and model."""

    def __init__(self, site: str, points: Iterable[str], regions: Iterable[int], models: Iterable[int]) -> None:
        self._site = site
        self._points = _Fragments.of(_fields(point=point) for point in points)
        self._versions = _Fragments.of(_fields(region=r, model=m) for r, m in zip(regions, models, strict=True))

    def encode(
        self, channel: _Indices, time: _Indices, numbers: NDArray[np.float64], revision: _Indices, bits: _Indices
    ) -> list[bytes]:
        """`numbers` has a row for each forecast, in the order of `NUMBERS`."""
        openings, opening = _by_run(time, lambda time: _opening(self._site, time))
        closings, closing = _by_run(revision.astype(np.int64) << 16 | bits, _closing)
        listed = orjson.dumps(numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
        parts = openings, opening, self._points, self._versions, channel, closings, closing, _KEYS
        joined, bounds = _join(*parts, np.frombuffer(listed, np.uint8))
        text = joined.tobytes()
        return [text[start:end] for start, end in pairwise(bounds.tolist())]


def _fields(**fields: object) -> bytes:
    return msgspec.json.encode(fields)[1:-1] + b","


@lru_cache(4096)
def _opening(site: str, time: int) -> bytes:
    return b"{" + _fields(site=site, time=rfc3339(time))


@lru_cache(4096)
def _closing(code: int) -> bytes:
    return _fields(revision=code >> 16, flags=flags.names(code & 0xFFFF), schema=SCHEMA)[:-1] + b"}"


def _by_run(column: _Indices, encode: Callable[[int], bytes]) -> tuple[_Fragments, _Indices]:
    """A fragment for each run of equal values, and each row's run."""
    first = np.ones(len(column), bool)
    first[1:] = column[1:] != column[:-1]
    return _Fragments.of(map(encode, column[first].tolist())), first.cumsum() - 1


@compiled(inline="always")
def _copy(out: _Bytes, at: np.uint64, fragments: _Fragments, number: int) -> np.uint64:
    """Write one fragment at `at`, and give the place after it."""
    start, end = fragments.bounds[number], fragments.bounds[number + 1]
    for offset in range(end - start):
        out[at + offset] = fragments.data[start + offset]
    return at + end - start


@compiled()
def _join(
    openings: _Fragments,
    opening: _Indices,
    points: _Fragments,
    versions: _Fragments,
    channel: _Indices,
    closings: _Fragments,
    closing: _Indices,
    keys: _Fragments,
    numbers: _Bytes,
) -> tuple[_Bytes, NDArray[np.uint64]]:
    """The documents end to end, and their bounds. `numbers` has every row's numbers, each with a comma after it."""
    longest = openings.longest + points.longest + len(keys.data) + versions.longest + closings.longest
    out, bounds = np.empty(len(channel) * longest + len(numbers), np.uint8), np.zeros(len(channel) + 1, np.uint64)
    at, read, one = np.uint64(0), np.uint64(0), np.uint64(1)
    for row in range(len(channel)):
        at = _copy(out, at, openings, opening[row])
        at = _copy(out, at, points, channel[row])
        for key in range(len(keys.bounds) - 1):  # with `NUMBERS` here, Numba makes this loop ten times as slow
            at = _copy(out, at, keys, key)
            while True:
                out[at] = byte = numbers[read]
                at, read = at + one, read + one
                if byte == _COMMA:
                    break
        at = _copy(out, at, versions, channel[row])
        at = bounds[row + 1] = _copy(out, at, closings, closing[row])
    return out[:at], bounds
