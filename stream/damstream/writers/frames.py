"""Frames as CSV, cell for cell as `writers.csv` writes records."""

from io import BytesIO

import polars as pl

from damstream.clock import rfc3339
from damstream.writers.csv import as_text


def csv_rows(frame: pl.DataFrame) -> bytes:
    """The rows, with no header. What is not known must be null, and not NaN."""
    frame.select(map(_cells, frame)).write_csv(text := BytesIO(), include_header=False, line_terminator="\r\n")
    return text.getvalue()


def _cells(column: pl.Series) -> pl.Series:
    """Times and texts repeat, so each distinct one is worded once."""
    if column.dtype == pl.Datetime:
        column = column.dt.epoch("us")
        texts = {time: rfc3339(time) for time in column.drop_nulls().unique()}
    elif column.dtype == pl.String:  # an empty text would be quoted, and a null is not
        texts = {text: as_text(text) or None for text in column.drop_nulls().unique()}
    else:
        return column
    return column.replace_strict(texts, default=None, return_dtype=pl.String)
