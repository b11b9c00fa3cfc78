"""What is new in a logger's file.

A file is known by its content, not by its name or inode. So it makes no difference whether it was appended to,
renamed, truncated, or uploaded again in full.
"""

import hashlib
import logging
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from damstream import clock
from damstream.errors import InputError
from damstream.intake.file_decoder import FileDecoder
from damstream.intake.files import FileReadings, combine
from damstream.types.readings import Readings
from damstream.types.records import Rejection
from damstream.types.site import Site

log = logging.getLogger(__name__)

_CHUNK_BYTES = 4 << 20
_LARGEST_WHOLE = 100 << 20  # bytes of a file that cannot be read in chunks
_HEAD_LINES = 110  # hold any header that the reader would find
_CONTEXT_BYTES = 64 << 10


class Bookmark(NamedTuple):
    """How much of a file has been taken in."""

    size: int = 0
    lines: int = 0
    digest: str = ""  # of those bytes


class Chunk(NamedTuple):
    readings: Readings
    rejected: list[Rejection]
    mark: Bookmark  # once it has been taken in


class UnfinishedLine(InputError):
    """A number cut short is another number, so a line counts only once it has its end."""


class Tail:
    def __init__(self, site: Site) -> None:
        self._site, self._decoder = site, FileDecoder(site)
        self._noted: set[str] = set()

    def chunks(self, file: BinaryIO, name: str, marks: Iterable[Bookmark]) -> Iterator[Chunk]:
        """What follows the longest of `marks` that the file starts with. The first chunk has just that mark."""
        mark, digest = _resume(file, marks)
        yield Chunk(Readings.join([]), [], mark)
        yield from (
            self._lines(file, name, mark, digest) if _grows_by_lines(file, name) else self._whole(file, name, mark)
        )

    def _whole(self, file: BinaryIO, name: str, mark: Bookmark) -> Iterator[Chunk]:
        file.seek(0)
        if len(data := file.read(_LARGEST_WHOLE + 1)) > _LARGEST_WHOLE:
            raise InputError(f"it is over {_LARGEST_WHOLE >> 20} MB and not text; load it with `damstream send`")
        if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and not data.endswith((b"\n\0", b"\0\n")):
            raise UnfinishedLine("its last line may be half written; end it with a line break")
        if len(data) > mark.size:
            table = self._read(data, name, clock.wall(), 0)
            yield Chunk(table.readings, table.rejected, Bookmark(len(data), 0, _digest(data).hexdigest()))

    def _lines(self, file: BinaryIO, name: str, mark: Bookmark, digest: Any) -> Iterator[Chunk]:
        while True:
            file.seek(mark.size)
            data = file.read(_CHUNK_BYTES)
            if not (whole := data[: data.rfind(b"\n") + 1]):
                break
            readings, rejected = self._added(file, name, mark, whole)
            digest.update(whole)
            mark = Bookmark(mark.size + len(whole), mark.lines + whole.count(b"\n"), digest.hexdigest())
            yield Chunk(readings, rejected, mark)
        if rest := data[:200].strip(b" \t\r\0\x1a").decode(errors="replace"):
            raise UnfinishedLine(f"line {mark.lines + 1}, {rest!r}, may be half written; end it with a line break")

    def _added(self, file: BinaryIO, name: str, mark: Bookmark, new: bytes) -> tuple[Readings, list[Rejection]]:
        """What the file gives with the new lines, less what it gave without them.

        Lines do not stand alone: they need the header, and their neighbours settle the order of day and month, the
        decimal sign and the hour that comes twice.
        """
        old = _abridged(file, mark.size)
        try:
            return self._difference(old, new, name, mark.lines - old.count(b"\n"))
        except InputError:
            if len(old) == mark.size:
                raise
        file.seek(0)
        return self._difference(file.read(mark.size), new, name, 0)  # the lines left out may settle it

    def _difference(self, old: bytes, new: bytes, name: str, skipped: int) -> tuple[Readings, list[Rejection]]:
        now = clock.wall()
        readings, rejected, *_ = self._read(old + new, name, now, skipped)
        with suppress(InputError):  # it gave nothing before
            before = self._read(old, name, now, skipped)
            known = {(each.source, each.input) for each in before.rejected}
            rejected = [each for each in rejected if (each.source, each.input) not in known]
            readings = readings.take(~_among(readings, before.readings))
        return readings, rejected

    def _read(self, data: bytes, name: str, now: int, skipped: int) -> FileReadings:
        parts = self._decoder.read(data, name, now, skipped)
        notes = [note for part in parts for note in part.notes]
        if not any(part.understood or part.rejected for part in parts):
            raise InputError(f"no channel of the site {self._site.id!r} is in it: {'; '.join(notes)}")
        for note in notes:
            # A logger that starts a file each hour would have the same said of each.
            if (gist := re.sub(r"\d+", "", note)) not in self._noted:
                log.warning("%s", note)
                self._noted.add(gist)
        return combine(self._site, parts)


def _digest(data: bytes = b"") -> Any:
    return hashlib.sha1(data, usedforsecurity=False)  # the quickest in hashlib


def _grows_by_lines(file: BinaryIO, name: str) -> bool:
    """Not so workbooks, Parquet and UTF-16, which all start with zero bytes in them, nor a JSON document."""
    file.seek(0)
    start = file.read(_CONTEXT_BYTES)
    document = name.lower().endswith(".json") and not re.match(rb".*\}\r?\n", start)
    return b"\0" not in start[:64] and not document


def _resume(file: BinaryIO, marks: Iterable[Bookmark]) -> tuple[Bookmark, Any]:
    """The longest mark that the file starts with, and the digest to carry on from it."""
    digest = _digest()
    found = Bookmark(), digest.copy()
    file.seek(0)
    for mark in sorted(marks):
        while data := file.read(min(mark.size - file.tell(), _CHUNK_BYTES)):
            digest.update(data)
        if file.tell() < mark.size:
            break
        if digest.hexdigest() == mark.digest:
            found = mark, digest.copy()
    return found


def _abridged(file: BinaryIO, size: int) -> bytes:
    """The first and the last lines among the first `size` bytes, so that a new line costs the same in any file."""
    file.seek(0)
    head = b"".join(islice(file, _HEAD_LINES))[:size]
    if size - _CONTEXT_BYTES > len(head):
        file.seek(size - _CONTEXT_BYTES)
        file.readline()
    return head + file.read(max(size - file.tell(), 0))


def _among(readings: Readings, others: Readings) -> np.ndarray:
    def rows(these: Readings) -> Iterator[tuple]:
        return zip(*(column.tolist() for column in these._replace(value=np.nan_to_num(these.value))), strict=True)

    found = np.isin(readings.time, others.time)
    known = set(rows(others))
    found[found] = [row in known for row in rows(readings.take(found))]
    return found
