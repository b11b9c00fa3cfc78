"""What a step of the engine gives its host."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices
from damstream.alarms import Scored
from damstream.clock import DAY, rfc3339
from damstream.engine.forecast_json import ForecastEncoder
from damstream.types import flags
from damstream.types.commands import Answer
from damstream.types.records import AlarmChange, AuditEntry, Forecast, Membership, Outlook, Rejection
from damstream.types.revisions import BAND

_ENCODED_AT_ONCE = 1000  # forecasts: few enough that their text stays in the processor's cache

_time_text = lru_cache(4096)(rfc3339)


def forecast_numbers(value: Floats, expected: Floats, sd: Floats, predicted: Floats) -> Floats:
    """A row for each of `forecast_json.NUMBERS`."""
    residual, half = value - expected, BAND * sd
    return np.array([value, expected, expected - half, expected + half, predicted, residual, residual / sd])


def outlook_numbers(expected: Floats, sd: Floats) -> tuple[Floats, Floats, Floats]:
    """`expected`, `lower` and `upper`."""
    return expected, expected - BAND * sd, expected + BAND * sd


@dataclass(eq=False)
class Labels:
    """What forecasts say of each channel, as arrays of objects so that a batch can pick from them at once."""

    site: str
    point: NDArray[np.object_]
    region: NDArray[np.object_]
    model: NDArray[np.object_]

    @cached_property
    def encoder(self) -> ForecastEncoder:
        return ForecastEncoder(self.site, self.point, self.region, self.model)


class ForecastColumns(NamedTuple):
    labels: Labels
    scored: Scored
    revision: NDArray[np.int32]

    def numbers(self, rows: slice = slice(None)) -> Floats:
        scored = self.scored
        return forecast_numbers(scored.value[rows], scored.expected[rows], scored.sd[rows], scored.predicted[rows])

    def encoded(self, rows: slice) -> list[bytes]:
        scored, numbers = self.scored, self.numbers(rows).T
        encode = self.labels.encoder.encode
        return encode(scored.channel[rows], scored.time[rows], numbers, self.revision[rows], scored.flags[rows])

    def records(self) -> Iterator[Forecast]:
        labels, scored = self.labels, self.scored
        return map(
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


class Forecasts:
    """A step's forecasts, kept as columns until a host asks for records or JSON."""

    def __init__(self) -> None:
        self.blocks: list[ForecastColumns] = []
        self.size = 0

    def add(self, labels: Labels, scored: Scored, revision: NDArray[np.int32]) -> None:
        self.blocks.append(ForecastColumns(labels, scored, revision))
        self.size += len(revision)

    def records(self) -> list[Forecast]:
        """The forecasts as records. An unknown number is NaN here, and null in JSON."""
        return [record for block in self.blocks for record in block.records()]

    def iter_encoded(self) -> Iterator[bytes]:
        """Each record as JSON. They are encoded as they are taken, so a large batch is never in memory whole."""
        return chain.from_iterable(
            block.encoded(slice(start, start + _ENCODED_AT_ONCE))
            for block in self.blocks
            for start in range(0, len(block.revision), _ENCODED_AT_ONCE)
        )

    def encoded(self) -> list[bytes]:
        return list(self.iter_encoded())


class OutlookColumns(NamedTuple):
    """One day's outlook. A channel with no model has NaN, and no record."""

    labels: Labels
    issued: int
    days: tuple[int, ...]
    channel: Indices
    expected: Floats  # (channels, days)
    sd: Floats

    def records(self) -> list[Outlook]:
        labels, known = self.labels, ~np.isnan(self.expected)
        row, day = known.nonzero()
        times = np.array([_time_text(self.issued + days * DAY) for days in self.days], object)
        columns = times[day], labels.point[self.channel[row]], *outlook_numbers(self.expected[known], self.sd[known])
        lists = (column.tolist() for column in (*columns, labels.model[self.channel[row]]))
        return list(map(Outlook, repeat(labels.site), repeat(_time_text(self.issued)), *lists))


@dataclass
class Output:
    forecasts: Forecasts = field(default_factory=Forecasts)
    outlooks: list[OutlookColumns] = field(default_factory=list)
    alarms: list[AlarmChange] = field(default_factory=list)
    regions: list[Membership] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    audit: list[AuditEntry] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    outcomes: NDArray[np.uint8] | None = None  # of a step that took its readings in: an `Outcome` for each

    @property
    def outlook(self) -> list[Outlook]:
        return [record for columns in self.outlooks for record in columns.records()]
