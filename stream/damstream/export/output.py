"""Writing an export's frames to a file, one at a time, so that its size does not decide the memory needed."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from damstream.errors import InputError, writing_to
from damstream.export.workbook import write_workbook
from damstream.writers.atomic import draft_of
from damstream.writers.frames import csv_rows

Frames = Iterable[pl.DataFrame]  # at least one, which may be empty


def write_export(path: Path, frames: Frames, timezone: str) -> int:
    """Returns the number of rows. The format is that of the suffix. If anything fails, the file is left as it was."""
    if path.exists() and not path.is_file():  # a pipe or a device would be replaced, and not written to
        raise InputError(f"{path} is not an ordinary file")
    heights = []

    def counted() -> Frames:
        for frame in frames:
            heights.append(frame.height)
            yield frame

    writers: dict[str, Callable[[Path, Frames], None]]
    writers = {".csv": _write_csv, ".xlsx": partial(write_workbook, timezone=timezone), ".parquet": _write_parquet}
    with writing_to(path), draft_of(path.resolve()) as draft:
        writers[path.suffix.lower()](draft, counted())
    return sum(heights)


def _write_csv(path: Path, frames: Frames) -> None:
    with path.open("wb") as file:
        for number, frame in enumerate(frames):
            file.write(csv_rows(frame, header=not number))


def _write_parquet(path: Path, frames: Frames) -> None:
    # Polars cannot add to a Parquet file, but it can join many into one as a stream.
    with TemporaryDirectory(prefix=path.name, dir=path.parent) as folder:
        parts = []
        try:
            for number, frame in enumerate(frames):
                parts.append(Path(folder, str(number)))
                frame.write_parquet(parts[-1], compression="lz4")
            pl.scan_parquet(parts, glob=False).sink_parquet(path)
        except pl.exceptions.ComputeError as error:  # as which polars reports a full disk
            raise OSError(str(error)) from error
