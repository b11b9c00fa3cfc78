"""What is new in a logger's file.

A file is known by its content, not by its name or inode. So it makes no difference whether it was appended to,
renamed, truncated, or uploaded again in full.
"""

import hashlib
import logging
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, Protocol, Self

import msgspec

from damstream.errors import InputError
from damstream.gateway.file_process import Added, Addition, FileProcess
from damstream.intake.native import LARGEST_MESSAGE
from damstream.intake.rejections import Reason, reject
from damstream.types.readings import Readings
from damstream.types.records import Rejection
from damstream.types.site import Site

log = logging.getLogger(__name__)

_CHUNK_BYTES = 4 << 20
_LARGEST_WHOLE = 100 << 20  # bytes of a file that cannot be read in chunks
_HEAD_LINES = 110  # more than the title rows among which a header is looked for
_MOST_NOTES = 1000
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


class _Digest(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def hexdigest(self) -> str: ...

    def copy(self) -> Self: ...


class UnfinishedLine(InputError):
    """The last line has no line break yet. It is not read, since `20` may be the start of `204.1`."""


class Tail:
    def __init__(self, site: Site, process: FileProcess) -> None:
        self._site_id, self._site_json, self._process = site.id, msgspec.json.encode(site), process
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
            table = self._read(Addition(name, b"", data, 0))
            yield Chunk(table.readings, table.rejected, Bookmark(len(data), 0, _digest(data).hexdigest()))

    def _lines(self, file: BinaryIO, name: str, mark: Bookmark, digest: _Digest) -> Iterator[Chunk]:
        while True:
            file.seek(mark.size)
            data = file.read(_CHUNK_BYTES)
            if b"\n" not in data:
                data += file.readline(LARGEST_MESSAGE + 1 - len(data))
            if whole := data[: data.rfind(b"\n") + 1]:
                readings, rejected, _ = self._added(file, name, mark, whole)
                digest.update(whole)
                size, lines = len(whole), whole.count(b"\n")
            elif len(data) > LARGEST_MESSAGE and (size := _pass_line(file, data, digest)):
                why = f"the line is over {LARGEST_MESSAGE >> 20} MiB, and was passed over"
                rejected = [reject(self._site_id, Reason.TOO_LARGE, f"{name}:{mark.lines + 1}", data, why)]
                readings, lines = Readings.join([]), 1
            else:
                break
            mark = Bookmark(mark.size + size, mark.lines + lines, digest.hexdigest())
            yield Chunk(readings, rejected, mark)
        if rest := data[:200].strip(b" \t\r\0\x1a").decode(errors="replace"):
            raise UnfinishedLine(f"line {mark.lines + 1}, {rest!r}, may be half written; end it with a line break")

    def _added(self, file: BinaryIO, name: str, mark: Bookmark, new: bytes) -> Added:
        old = _abridged(file, mark.size)
        try:
            return self._read(Addition(name, old, new, mark.lines - old.count(b"\n")))
        except InputError:
            if len(old) == mark.size or mark.size > _LARGEST_WHOLE:
                raise
        file.seek(0)
        return self._read(Addition(name, file.read(mark.size), new, 0))  # the lines left out may settle it

    def _read(self, addition: Addition) -> Added:
        added = self._process.read(self._site_json, addition)
        for note in added.notes:
            # A logger that starts a file each hour would have the same said of each.
            if (gist := re.sub(r"\d+", "", note[:500])) not in self._noted and len(self._noted) < _MOST_NOTES:
                log.warning("%s", note[:500])
                self._noted.add(gist)
        return added


def _digest(data: bytes = b"") -> _Digest:
    return hashlib.sha1(data, usedforsecurity=False)  # the quickest in hashlib


def _pass_line(file: BinaryIO, start: bytes, digest: _Digest) -> int:
    """Add to the digest the line whose `start` has just been read. Gives its size, or 0 if it has no end yet."""
    part, size = start, 0
    while part:
        digest.update(part)
        size += len(part)
        if part.endswith(b"\n"):
            return size
        part = file.readline(_CHUNK_BYTES)
    return 0


def _grows_by_lines(file: BinaryIO, name: str) -> bool:
    """False for a JSON document, and for workbooks, Parquet and UTF-16, which have zero bytes near their start."""
    file.seek(0)
    start = file.read(_CONTEXT_BYTES)
    document = name.lower().endswith(".json") and not re.match(rb".*\}\r?\n", start)
    return b"\0" not in start[:64] and not document


def _resume(file: BinaryIO, marks: Iterable[Bookmark]) -> tuple[Bookmark, _Digest]:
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
    start = file.read(min(size, _CHUNK_BYTES))
    head = start[: len(start) - len(start.split(b"\n", _HEAD_LINES)[-1])]  # whole lines only
    file.seek(max(size - _CONTEXT_BYTES, len(head)))
    end = file.read(size - file.tell())
    return head + (end if len(head) + len(end) == size else end.partition(b"\n")[2])
