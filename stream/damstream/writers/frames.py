"""Columns of results as frames, and frames as CSV, cell for cell as `writers.csv` writes records."""

from io import BytesIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from damstream.types import flags
from damstream.writers.csv import as_text

TIME = pl.Datetime("us", "UTC")


def times(micros: NDArray[np.int64]) -> pl.Series:
    return pl.Series(micros).cast(TIME)


def flag_names(bits: NDArray[np.uint16]) -> pl.Series:
    distinct = np.flatnonzero(np.bincount(bits))
    names = pl.Series([" ".join(flags.names(each)) for each in distinct.tolist()], dtype=pl.String)
    return names.gather(distinct.searchsorted(bits))


def with_times_as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """As `clock.rfc3339` writes them. Times repeat, so each distinct one is worded once."""
    texts = []
    for column in frame.select(pl.col(TIME)):
        distinct = column.unique()
        worded = distinct.dt.replace_time_zone(None).dt.strftime("%FT%T%.6fZ").str.replace(".000000", "", literal=True)
        texts.append(column.replace_strict(distinct, worded).cast(pl.String))
    return frame.with_columns(texts)


def csv_rows(frame: pl.DataFrame, *, header: bool = False) -> bytes:
    """What is not known must be null, and not NaN."""
    frame = with_times_as_text(frame.select(map(_cells, frame)))
    frame.write_csv(text := BytesIO(), include_header=header, line_terminator="\r\n")
    return text.getvalue()


def _cells(column: pl.Series) -> pl.Series:
    """Texts repeat, so each distinct one is looked at once. An empty one would be quoted, and a null is not."""
    if column.dtype != pl.String:
        return column
    texts = {text: as_text(text) or None for text in column.drop_nulls().unique()}
    return column.replace_strict(texts, default=None, return_dtype=pl.String)
