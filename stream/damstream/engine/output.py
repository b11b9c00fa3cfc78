"""What a step of the engine gives its host."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np

from damstream import flags
from damstream.alarms import Scored
from damstream.clock import rfc3339
from damstream.commands import Answer
from damstream.engine.rings import Array
from damstream.records import AlarmChange, AuditEntry, Forecast, Membership, Outlook, Rejection

BAND = 1.959964  # standard deviations either side that hold 95%

_encoder = msgspec.json.Encoder()
_time_text = lru_cache(4096)(rfc3339)


class Labels(NamedTuple):
    """What forecasts say of each channel, as arrays of objects so that a batch can pick from them at once."""

    site: str
    point: Array
    region: Array
    model: Array


class _Block(NamedTuple):
    labels: Labels
    scored: Scored
    revision: Array

    def records(self) -> list[Forecast]:
        labels, scored = self.labels, self.scored
        residual, half = scored.value - scored.expected, BAND * scored.sd
        numbers = scored.value, scored.expected, scored.expected - half, scored.expected + half, scored.predicted
        return list(
            map(
                Forecast,
                repeat(labels.site),
                map(_time_text, scored.time.tolist()),
                labels.point[scored.channel].tolist(),
                *np.array([*numbers, residual, residual / scored.sd]).tolist(),
                labels.region[scored.channel].tolist(),
                labels.model[scored.channel].tolist(),
                self.revision.tolist(),
                map(flags.names, scored.flags.tolist()),
            )
        )


class Forecasts:
    """Kept as columns until a host wants them."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self.size = 0

    def add(self, labels: Labels, scored: Scored, revision: Array) -> None:
        self._blocks.append(_Block(labels, scored, revision))
        self.size += len(revision)

    def records(self) -> list[Forecast]:
        """A number not known is NaN here, and null once encoded."""
        return [record for block in self._blocks for record in block.records()]

    def encoded(self) -> list[bytes]:
        return list(map(_encoder.encode, self.records()))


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
