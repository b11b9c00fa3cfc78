"""What a step of the engine gives its host."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from damstream.alarms import Scored
from damstream.clock import rfc3339
from damstream.engine.forecast_json import Template
from damstream.engine.rings import Array
from damstream.texts import Texts
from damstream.types import flags
from damstream.types.commands import Answer
from damstream.types.records import AlarmChange, AuditEntry, Forecast, Membership, Outlook, Rejection

BAND = 1.959964  # standard deviations either side that hold 95%
_PIECE = 3000  # forecasts encoded at once: a megabyte, which stays in the processor's cache

_time_text = lru_cache(4096)(rfc3339)


@dataclass
class Labels:
    """What forecasts say of each channel, as arrays of objects so that a batch can pick from them at once."""

    site: str
    point: Array
    region: Array
    model: Array

    @cached_property
    def template(self) -> Template:
        return Template.of(self.site, self.point, self.region, self.model)


class _Block(NamedTuple):
    labels: Labels
    scored: Scored
    revision: Array

    def numbers(self, rows: slice = slice(None)) -> Array:
        value, expected, sd = self.scored.value[rows], self.scored.expected[rows], self.scored.sd[rows]
        residual, half, predicted = value - expected, BAND * sd, self.scored.predicted[rows]
        return np.array([value, expected, expected - half, expected + half, predicted, residual, residual / sd])

    def texts(self) -> Iterator[Texts]:
        scored, fill = self.scored, self.labels.template.fill
        for rows in (slice(start, start + _PIECE) for start in range(0, len(self.revision), _PIECE)):
            numbers = self.numbers(rows).T
            yield fill(scored.channel[rows], scored.time[rows], numbers, self.revision[rows], scored.flags[rows])

    def records(self) -> list[Forecast]:
        labels, scored = self.labels, self.scored
        return list(
            map(
                Forecast,
                repeat(labels.site),
                map(_time_text, scored.time.tolist()),
                labels.point[scored.channel].tolist(),
                *self.numbers().tolist(),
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

    def texts(self) -> Iterator[Texts]:
        """As JSON, a buffer at a time."""
        for block in self._blocks:
            yield from block.texts()

    def encoded(self) -> list[bytes]:
        return [text for texts in self.texts() for text in texts.tolist()]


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
