"""What a step of the engine gives its host."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, repeat
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from damstream.alarms import Scored
from damstream.clock import rfc3339
from damstream.types import flags
from damstream.types.commands import Answer
from damstream.types.records import AlarmChange, AuditEntry, Forecast, Membership, Outlook, Rejection

BAND = 1.959964  # standard deviations either side that hold 95%
_ENCODED_AT_ONCE = 500  # forecasts: few enough that their objects stay in the processor's cache

_T = TypeVar("_T")
_time_text = lru_cache(4096)(rfc3339)
_encode_lines = msgspec.json.Encoder().encode_lines


@dataclass
class Labels:
    """What forecasts say of each channel, as arrays of objects so that a batch can pick from them at once."""

    site: str
    point: NDArray[np.object_]
    region: NDArray[np.object_]
    model: NDArray[np.object_]


class _Block(NamedTuple):
    labels: Labels
    scored: Scored
    revision: NDArray[np.uint16]

    def records(self, rows: slice = slice(None)) -> Iterator[Forecast]:
        labels, scored = self.labels, self.scored
        channel, value, expected, sd = scored.channel[rows], scored.value[rows], scored.expected[rows], scored.sd[rows]
        residual, half = value - expected, BAND * sd
        numbers = value, expected, expected - half, expected + half, scored.predicted[rows], residual, residual / sd
        return map(
            Forecast,
            repeat(labels.site),
            _map_column(_time_text, scored.time[rows]),
            labels.point[channel].tolist(),
            *(column.tolist() for column in numbers),
            labels.region[channel].tolist(),
            labels.model[channel].tolist(),
            self.revision[rows].tolist(),
            _map_column(flags.names, scored.flags[rows]),
        )


def _map_column(function: Callable[[int], _T], column: NDArray[np.integer]) -> Iterator[_T]:
    """The readings of one scan mostly share their time and flags, and then one call serves them all."""
    values = column.tolist()
    if values and values.count(values[0]) == len(values):
        return repeat(function(values[0]))
    return map(function, values)


class Forecasts:
    """Kept as columns until a host wants them."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self.size = 0

    def add(self, labels: Labels, scored: Scored, revision: NDArray[np.uint16]) -> None:
        self._blocks.append(_Block(labels, scored, revision))
        self.size += len(revision)

    def records(self) -> list[Forecast]:
        """A number not known is NaN here, and null once encoded."""
        return [record for block in self._blocks for record in block.records()]

    def iter_encoded(self) -> Iterator[bytes]:
        """Each record as JSON. They are encoded as they are taken, so a large batch is never in memory whole."""
        return chain.from_iterable(
            _encode_lines(block.records(slice(start, start + _ENCODED_AT_ONCE))).split(b"\n")[:-1]
            for block in self._blocks
            for start in range(0, len(block.revision), _ENCODED_AT_ONCE)
        )

    def encoded(self) -> list[bytes]:
        return list(self.iter_encoded())


@dataclass
class Output:
    forecasts: Forecasts = field(default_factory=Forecasts)
    outlook: list[Outlook] = field(default_factory=list)
    alarms: list[AlarmChange] = field(default_factory=list)
    regions: list[Membership] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    audit: list[AuditEntry] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
