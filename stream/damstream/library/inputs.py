"""Files and data frames to readings. A frame is read as a Parquet file would be, so the same rules hold for both."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from damstream.errors import InputError
from damstream.intake.charset import contents
from damstream.intake.files import FileReadings, read_contents
from damstream.library.frames import from_pandas
from damstream.types.site import Site

if TYPE_CHECKING:
    import pandas as pd

FileOrFrame: TypeAlias = "str | PathLike[str] | pl.DataFrame | pl.LazyFrame | pd.DataFrame"

_QUOTED_REJECTIONS = 3


class InputWarning(UserWarning):
    """Part of the input was left out. It says what a command would say on standard error."""


def read_sources(site: Site, sources: Sequence[FileOrFrame], now: int | None) -> FileReadings:
    """Read as `intake.files.read_files` does. A warning points at the line that called this function's caller."""
    if not isinstance(site, Site):
        raise InputError(f"the first argument must be a site, not a {type(site).__name__}; get it from load_site")
    if not sources:
        raise InputError("there is nothing to read; give at least one file or data frame")
    found = read_contents(site, _contents(sources), now=now)
    lines = list(found.notes)
    if found.rejected:
        first = "; ".join(f"{each.source}: {each.message}" for each in found.rejected[:_QUOTED_REJECTIONS])
        lines.append(f"{found.counts['rejected']:,} rejected, starting with {first}")
    if lines:
        warnings.warn("\n".join(lines), InputWarning, stacklevel=3)
    return found


def _contents(sources: Sequence[FileOrFrame]) -> Iterator[tuple[str, bytes]]:
    for path in sorted(Path(source) for source in sources if isinstance(source, str | PathLike)):
        yield str(path), contents(path)
    frames = [source for source in sources if not isinstance(source, str | PathLike)]
    for number, frame in enumerate(frames, 1):
        name = f"frame {number}" if len(frames) > 1 else "frame"
        yield name, _as_parquet(frame, name)


def _as_parquet(frame: object, name: str) -> bytes:
    file = io.BytesIO()
    try:
        _as_polars(frame, name).write_parquet(file, compression="uncompressed", statistics=False)
    except (pl.exceptions.PolarsError, UnicodeError) as error:
        raise InputError(f"{name} cannot be read: {error}") from error
    return file.getvalue()


def _as_polars(frame: object, name: str) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    # Whoever has a pandas frame has imported pandas, and nobody else needs to have it.
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        return from_pandas(frame, name)
    raise InputError(f"cannot read a {type(frame).__name__}; give a file's path, or a pandas or polars DataFrame")
