"""A replay's results as CSV files."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from damstream.engine import Output
from damstream.replay import records_of
from damstream.replay.frames import Gathered
from damstream.types.results import RESULTS
from damstream.writers.csv import CsvWriter
from damstream.writers.frames import csv_rows

_ROWS_AT_ONCE = 100_000


def write_results(paths: Mapping[str, Path], outputs: Iterable[Output]) -> None:
    """Write each of `RESULTS`. Forecasts and outlooks are written on another thread, while the next are worked out."""
    with ExitStack() as stack:
        files = {name: stack.enter_context(paths[name].open("w", encoding="utf-8", newline="")) for name in RESULTS}
        writers = {name: CsvWriter(files[name], kind) for name, kind in RESULTS.items()}
        thread = stack.enter_context(ThreadPoolExecutor(1))

        def write(gathered: Gathered) -> None:
            for name, frame in gathered.frames():
                files[name].flush()
                files[name].buffer.write(csv_rows(frame))

        writing, gathered = thread.submit(write, Gathered()), Gathered()
        for output in outputs:
            for name, records in records_of(output):
                writers[name].write(records)
            gathered.add(output)
            if gathered.rows >= _ROWS_AT_ONCE:
                writing.result()
                writing, gathered = thread.submit(write, gathered), Gathered()
        writing.result()
        write(gathered)
