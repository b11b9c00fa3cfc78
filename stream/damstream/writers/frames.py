"""Columns of results as frames, and frames as CSV, cell for cell as `writers.csv` writes records."""

from io import BytesIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from damstream.clock import rfc3339
from damstream.types import flags
from damstream.writers.csv import as_text


def times(micros: NDArray[np.int64]) -> pl.Series:
    return pl.Series(micros).cast(pl.Datetime("us", "UTC"))


def flag_names(bits: NDArray[np.uint16]) -> pl.Series:
    distinct = np.flatnonzero(np.bincount(bits))
    names = pl.Series([" ".join(flags.names(each)) for each in distinct.tolist()], dtype=pl.String)
    return names.gather(distinct.searchsorted(bits))


def csv_rows(frame: pl.DataFrame) -> bytes:
    """The rows, with no header. What is not known must be null, and not NaN."""
    frame.select(map(_cells, frame)).write_csv(text := BytesIO(), include_header=False, line_terminator="\r\n")
    return text.getvalue()


def _cells(column: pl.Series) -> pl.Series:
    """Times and texts repeat, so each distinct one is worded once."""
    texts: dict[int | str, str | None]
    if column.dtype == pl.Datetime:
        column = column.dt.epoch("us")
        texts = {time: rfc3339(time) for time in column.drop_nulls().unique()}
    elif column.dtype == pl.String:  # an empty text would be quoted, and a null is not
        texts = {text: as_text(text) or None for text in column.drop_nulls().unique()}
    else:
        return column
    return column.replace_strict(texts, default=None, return_dtype=pl.String)
