"""Forecasts and outlooks as frames, straight from the engine's columns: they are too many to make a record of each."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dammodels.data import Indices
from damstream.clock import DAY
from damstream.engine.forecast_json import NUMBERS
from damstream.engine.output import ForecastColumns, Labels, OutlookColumns, Output, forecast_numbers, outlook_numbers
from damstream.types.records import Forecast, Outlook
from damstream.writers.frames import flag_names, times


class Gathered:
    """The forecasts and outlooks of some outputs."""

    def __init__(self) -> None:
        self._forecasts: list[ForecastColumns] = []
        self._outlooks: list[OutlookColumns] = []
        self.rows = 0

    def add(self, output: Output) -> None:
        self._forecasts += output.forecasts.blocks
        self._outlooks += output.outlooks
        self.rows += output.forecasts.size + sum(each.expected.size for each in output.outlooks)

    def frames(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Each that has rows, with its name in `RESULTS`. The columns are the file's, and what is not known is null."""
        if self._forecasts:
            yield "forecasts", _forecasts(self._forecasts).select(Forecast.__struct_fields__[:-1])
        if self._outlooks:
            yield "outlook", _outlooks(self._outlooks).select(Outlook.__struct_fields__[:-1])


def _forecasts(blocks: Sequence[ForecastColumns]) -> pl.DataFrame:
    def joined(name: str) -> np.ndarray:
        return np.concatenate(list(map(attrgetter(name), blocks)))

    numbers = forecast_numbers(*(joined(f"scored.{name}") for name in ("value", "expected", "sd", "predicted")))
    columns = {
        **_labels([each.labels for each in blocks], [len(each.revision) for each in blocks], joined("scored.channel")),
        **dict(zip(NUMBERS, numbers, strict=True)),
        "time": times(joined("scored.time")),
        "revision": joined("revision").astype(np.int64),
        "flags": flag_names(joined("scored.flags")),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _outlooks(blocks: Sequence[OutlookColumns]) -> pl.DataFrame:
    """The blocks have the same `days`, which only a new site file can change."""
    days, sizes = np.array(blocks[0].days), [each.expected.size for each in blocks]
    channel = np.concatenate([each.channel for each in blocks]).repeat(len(days))
    issued = np.repeat([each.issued for each in blocks], sizes)
    expected, sd = np.concatenate([each.expected for each in blocks]), np.concatenate([each.sd for each in blocks])
    columns = {
        **_labels([each.labels for each in blocks], sizes, channel),
        **dict(zip(("expected", "lower", "upper"), outlook_numbers(expected.ravel(), sd.ravel()), strict=True)),
        "issued": times(issued),
        "time": times((issued.reshape(-1, len(days)) + days * DAY).ravel()),
    }
    return pl.DataFrame(columns, nan_to_null=True).drop_nulls("expected")


def _labels(labels: Sequence[Labels], sizes: Sequence[int], channel: Indices) -> dict[str, pl.Series]:
    """What each row's labels say of its channel. Each of `labels` holds for so many rows."""
    distinct = list(dict.fromkeys(labels))
    starts = dict(zip(distinct, np.cumsum([0, *(len(each.point) for each in distinct)]).tolist(), strict=False))
    rows = pl.Series(np.repeat([starts[each] for each in labels], sizes) + channel)

    def picked(arrays: Iterable[NDArray[np.object_]], dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(np.concatenate(list(arrays)).tolist(), dtype=dtype).gather(rows)

    return {
        "site": pl.repeat(labels[0].site, len(rows), eager=True),
        "point": picked((each.point for each in distinct), pl.String),
        "region": picked((each.region for each in distinct), pl.Int64),
        "model": picked((each.model for each in distinct), pl.Int64),
    }
