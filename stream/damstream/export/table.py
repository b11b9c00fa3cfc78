"""The columns of an export. Its files and the HTTP API have the same ones."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from damstream.types import flags
from damstream.types.readings import EXPORT_COLUMNS, Status
from damstream.types.revisions import BAND, REVISION, Rows
from damstream.writers.frames import TIME, flag_names

Places = NDArray[np.intp]

PAGE_ROWS = 100_000  # in memory at a time, and in one reply
NEXT_CURSOR = "Next-Cursor"  # the header that has a Parquet reply's `next`

_STATUSES = {status.value: status.name.lower() for status in Status}


def exported(frame: pl.DataFrame, *, revisions: bool) -> pl.DataFrame:
    """An `archive.frames.Page`'s frame in the export's terms: `EXPORT_COLUMNS`, and with `revisions` all the rest."""
    status = pl.col("status").replace_strict(_STATUSES, return_dtype=pl.String)
    for flag, name in ((flags.DAILY_MEAN, "daily_mean"), (flags.UNCORRECTED, "uncorrected")):
        applies = (pl.col("flags") & flag > 0) & (pl.col("status") == Status.MEASURED.value)
        status = pl.when(applies).then(pl.lit(name)).otherwise(status)
    frame = frame.with_columns(pl.col("time", "arrived").cast(TIME), status=status)
    if not revisions:
        return frame.select(EXPORT_COLUMNS)
    return frame.select(
        *EXPORT_COLUMNS,
        *("raw", "temperature", "source", "arrived", "note", "expected"),
        (pl.col("expected") - BAND * pl.col("sd")).alias("lower"),
        (pl.col("expected") + BAND * pl.col("sd")).alias("upper"),
        *("predicted", "model"),
        flag_names(frame["flags"].to_numpy()).replace("", None).alias("flags"),
    )


def frames_of(
    ids: Sequence[str],
    order: Places,
    rows_at: Callable[[Places], Rows],
    notes: NDArray[np.object_] | None = None,
    *,
    revisions: bool,
) -> Iterator[pl.DataFrame]:
    """The export of rows that are in no archive, and so have no source or arrival. Their `channel` indexes `ids`."""
    for first in range(0, max(len(order), 1), PAGE_ROWS):
        rows = rows_at(places := order[first : first + PAGE_ROWS])
        frame = pl.DataFrame(
            {name: np.ascontiguousarray(rows[name]) for name in REVISION.names or ()}, nan_to_null=True
        )
        frame = frame.with_columns(
            pl.Series("point", ids, pl.String).gather(rows["channel"]),
            pl.col("model").replace(0, None),
            source=pl.lit(None, pl.String),
            arrived=pl.lit(None, pl.Int64),
            note=pl.lit(None, pl.String) if notes is None else pl.Series(notes[places].tolist(), dtype=pl.String),
        )
        yield exported(frame, revisions=revisions)
