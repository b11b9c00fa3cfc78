"""The child process of `FileProcess`, which finds the readings that new lines add to a file.

Lines do not stand alone: they need the header, and their neighbours settle the order of day and month, the decimal sign
and the hour that comes twice. So the file is read with and without them, and the difference is taken.
"""

import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from damstream import clock
from damstream.errors import InputError
from damstream.gateway.file_process import Added, Addition
from damstream.intake.file_decoder import FileDecoder
from damstream.intake.files import combine
from damstream.intake.header import split_line
from damstream.intake.logger_tables import LoggerTables
from damstream.intake.table_decoder import SheetReadings
from damstream.types.readings import Readings
from damstream.types.site import Site

_MOST_REMEMBERED = 200_000  # readings of each TOA5 table; a year of twenty hourly channels
_NEWEST, _END = 3, 1 << 20  # files of a TOA5 table, and bytes of each, that show its latest times
_MOST_READINGS = 5_000_000  # of one file that is read whole; about 100 MB as arrays


class IncrementReader:
    def __init__(self, site: Site) -> None:
        self._site, self._decoder = site, FileDecoder(site, limited=True, forwarding=True)
        self._tables, self._stations = LoggerTables(site, _MOST_REMEMBERED), {""}

    def read(self, addition: Addition) -> Added:
        name, old, new, skipped = addition
        now, before, new_from = clock.wall(), Readings.join([]), 0
        with suppress(InputError):  # it gave nothing before
            parts = self._decoder.read(old, name, now, skipped, clock.FOREVER)
            before = self._combined(parts, clock.FOREVER).readings
            new_from = min(skipped + old.count(b"\n") + 1, parts[0].end_line)
        added = self._combined(self._decoder.read(old + new, name, now, skipped, new_from), new_from)
        if added.readings.size > _MOST_READINGS:
            raise InputError(f"it has over {_MOST_READINGS:,} readings; load it with `damstream send`")
        return added._replace(readings=added.readings.take(~_among(added.readings, before)))

    def _combined(self, parts: list[SheetReadings], new_from: int) -> Added:
        for part in (each for each in parts if each.table[0] not in self._stations):
            self._stations.add(part.table[0])
            for name, data in _other_tables(Path(part.place), *part.table):
                with suppress(InputError):  # it is reported in its own turn
                    self._tables.without_summaries(self._decoder.read(data, name, clock.wall(), 0, clock.FOREVER))
        parts = self._tables.without_summaries(parts)
        notes = [note for part in parts for note in part.notes]
        if not any(part.understood or part.rejected for part in parts):
            raise InputError(f"no channel of the site {self._site.id!r} is in it: {'; '.join(notes)}")
        readings, rejected, *_ = combine(self._site, parts, new_from)
        return Added(readings, rejected, notes)


def _other_tables(path: Path, station: str, table: str) -> Iterator[tuple[str, bytes]]:
    """The header and the end of the newest TOA5 files of the station's other tables, beside `path`.

    After a restart they are not read again, and a daily table could not be told from a correction of them.
    """
    found = defaultdict[str, list[tuple[float, Path]]](list)
    for each in filter(Path.is_file, path.parent.glob("*") if path.is_file() else ()):
        with suppress(OSError), each.open("rb") as file:
            top = split_line(file.readline(1000).decode("utf-8-sig", "replace"), ",")
            if top[:2] == ["TOA5", station] and top[-1] != table:
                found[top[-1]].append((each.stat().st_mtime, each))
    for _, each in (newest for files in found.values() for newest in sorted(files)[-_NEWEST:]):
        with suppress(OSError), each.open("rb") as file:
            header = b"".join(file.readline(_END) for _ in range(4))
            file.seek(max(len(header), each.stat().st_size - _END) - 1)
            yield str(each), header + file.read(_END + 1).partition(b"\n")[2]


def _among(readings: Readings, others: Readings) -> NDArray[np.bool_]:
    def rows(these: Readings) -> Iterator[tuple[float, ...]]:
        return zip(*(np.nan_to_num(column).tolist() for column in these.numbers), strict=True)

    found = np.isin(readings.time, others.time)
    known = set(rows(others))
    found[found] = [row in known for row in rows(readings.take(found))]
    return found


@lru_cache(1)  # each folder has its own process
def _reader(site: bytes) -> IncrementReader:
    return IncrementReader(msgspec.json.decode(site, type=Site))


def _serve_parent(memory: int) -> None:
    """Answer each job on standard input until it closes, as it does however the parent ends."""
    jobs, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints gets among the answers
    _limit_memory(memory)
    while jobs.peek(1):
        site, addition = pickle.load(jobs)
        answer: Added | InputError
        try:
            answer = _reader(site).read(addition)
        except InputError as error:
            answer = InputError(str(error))
        pickle.dump(answer, answers)
        answers.flush()


def _limit_memory(memory: int) -> None:
    """As far as the hard limit allows. Only Linux has a limit that covers mapped memory."""
    if sys.platform == "linux":
        with suppress(ImportError):
            import resource

            for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, memory)):
                hard = resource.getrlimit(kind)[1]
                resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))


if __name__ == "__main__":
    _serve_parent(int(sys.argv[1]))
