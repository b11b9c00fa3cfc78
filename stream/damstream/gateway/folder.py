"""A watched folder of logger files. It is polled, because network shares send no change events."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from damstream.errors import InputError
from damstream.gateway.bookmarks import Bookmarks
from damstream.gateway.destination import Destination, SiteInForce, keep_trying
from damstream.gateway.file_process import FileProcess
from damstream.gateway.tail import Chunk, Tail, UnfinishedLine
from damstream.intake.encoding import encode
from damstream.intake.rejections import Reason, reject
from damstream.types.readings import Readings
from damstream.types.records import Rejection
from damstream.types.site import Site

log = logging.getLogger(__name__)

_POLL = 1.0  # seconds
_SORTED_TOGETHER = 500_000  # readings of several files that are put in time order, so that loads meet their points
_MESSAGES_AT_ONCE = 8  # some 12,000 readings
_DEEPEST = 32  # folders within folders
_MOST_WARNINGS = 10
_IN_TRANSIT = (".tmp", ".part", ".filepart", ".partial", ".crdownload", "~")


class _FileStatus(NamedTuple):
    modified: int
    size: int
    inode: int
    touched: int


_UNLISTED = _FileStatus(0, 0, 0, 0)


class Folder:
    """Polls one folder, and passes what is new in its files to `destination`.

    The bookmarks are saved only after the readings are safe, so a crash can repeat some and cannot lose any.

    `grace` is the seconds for which a file that is unreadable or has shrunk may just be in mid-upload.
    """

    def __init__(
        self,
        site: Site,
        path: Path,
        bookmarks: Path,
        destination: Destination,
        grace: float = 60,
        process: FileProcess | None = None,
        in_force: SiteInForce | None = None,
    ) -> None:
        self._in_force = in_force
        self.problem: str | None = None
        self._site, self._path, self._destination, self._grace = site, path, destination, grace
        self._process = process or FileProcess()
        self._tail, self._kept_in, self._bookmarks = Tail(site, self._process), bookmarks, Bookmarks.load(bookmarks)
        self._listed: dict[str, _FileStatus] = {}
        self._read: dict[str, _FileStatus] = {}
        self._shrunk: dict[str, float] = {}  # since when
        self._unreadable: dict[str, tuple[Rejection, float | None]] = {}  # since when, unless it has been reported

    @property
    def warnings(self) -> list[str]:
        """The files that have been reported, and are still not read to their end."""
        stuck = [rejection for rejection, since in list(self._unreadable.values()) if since is None]
        more = [f"{len(stuck) - _MOST_WARNINGS} more files cannot be read"] * (len(stuck) > _MOST_WARNINGS)
        return [f"{each.source}: {each.message}" for each in stuck[:_MOST_WARNINGS]] + more

    async def run(self) -> None:
        try:
            while True:
                await self.poll()
                await asyncio.sleep(_POLL)
        finally:
            self._process.close()

    async def poll(self) -> None:
        if self._in_force and (site := self._in_force(self._site.id)) and site is not self._site:
            self._site, self._tail = site, Tail(site, self._process)
            for name in self._unreadable:  # the new site file may say how to read it
                self._read.pop(name, None)
        try:
            scan = self._scan()
            while chunks := await asyncio.to_thread(lambda: next(scan, None)):
                await self._take_in(chunks)
                await asyncio.to_thread(self._bookmarks.save, self._kept_in)
        except OSError as error:
            if not self.problem:
                log.error("Cannot watch %s: %s", self._path, error)
            self.problem = str(error)
        else:
            self.problem = None
        await self._report_unreadable()

    def _scan(self) -> Iterator[list[Chunk]]:
        """What is new in the files that have changed, oldest file first."""
        earlier, self._listed = self._listed, dict(_files(self._path))
        for name in (self._bookmarks.files.keys() | self._unreadable.keys() | self._read.keys()) - self._listed.keys():
            self._bookmarks.retire(name)
            self._unreadable.pop(name, None)
            self._read.pop(name, None)
        changed = [name for name, stamp in self._listed.items() if stamp != self._read.get(name)]
        rewritten = [name for name in changed if name in self._bookmarks.files]
        chunks: list[Chunk] = []
        size = 0
        for name in sorted(changed, key=self._listed.__getitem__):
            if self._being_replaced(name, earlier.get(name)):
                continue
            for chunk in self._chunks(name, rewritten):
                chunks.append(chunk)
                if (size := size + chunk.readings.size + len(chunk.rejected)) >= _SORTED_TOGETHER:
                    yield chunks
                    chunks, size = [], 0
        yield chunks

    def _being_replaced(self, name: str, earlier: _FileStatus | None) -> bool:
        """A file that is uploaded again in full is at first shorter than what we have of it."""
        stamp, mark = self._listed[name], self._bookmarks.files.get(name)
        since = self._shrunk.pop(name, time.monotonic())
        if mark and stamp.size < mark.size and stamp != earlier and time.monotonic() - since < self._grace:
            self._shrunk[name] = since
        return name in self._shrunk

    def _chunks(self, name: str, rewritten: list[str]) -> Iterator[Chunk]:
        path, bookmarks = self._path / os.fsdecode(unquote_to_bytes(name)), self._bookmarks
        shown = os.fsencode(path).decode(errors="replace")
        try:
            with path.open("rb") as file:
                chunks = self._tail.chunks(file, shown, bookmarks.candidates(name, rewritten))
                for number, chunk in enumerate(chunks):
                    if number == 0 and chunk.mark != bookmarks.files.get(name):
                        bookmarks.retire(name)
                    bookmarks.files[name] = chunk.mark
                    yield chunk
        except OSError as error:  # perhaps locked by its writer: try again at the next poll
            self._note_unreadable(name, Reason.UNREADABLE_FILE, shown, error.strerror or str(error))
            return
        except InputError as error:
            reason = Reason.UNFINISHED_LINE if isinstance(error, UnfinishedLine) else Reason.UNREADABLE_FILE
            self._note_unreadable(name, reason, shown, str(error))
        else:
            self._unreadable.pop(name, None)
        self._read[name] = self._listed[name]

    async def _take_in(self, chunks: list[Chunk]) -> None:
        readings = Readings.join([chunk.readings for chunk in chunks])
        messages = encode(self._site, readings.in_time_order())  # stable: a correction follows what it corrects
        while payloads := list(islice(messages, _MESSAGES_AT_ONCE)):
            await keep_trying(
                partial(self._destination.take_messages, payloads, lambda _: str(self._path), origin="file")
            )
        if rejected := [rejection for chunk in chunks for rejection in chunk.rejected]:
            await keep_trying(partial(self._destination.take_rejections, rejected))

    def _note_unreadable(self, name: str, reason: Reason, source: str, why: str) -> None:
        """A file that grows and stays unreadable keeps its first time, although the message may change with it."""
        rejection = reject(self._site.id, reason, source, "", why)
        earlier, since = self._unreadable.get(name, (None, None))
        # An unfinished line that has changed is another line, or one that is still being written.
        same = (
            earlier
            and earlier.reason == rejection.reason
            and (earlier == rejection or reason != Reason.UNFINISHED_LINE)
        )
        self._unreadable[name] = rejection, since if same else time.monotonic()

    async def _report_unreadable(self) -> None:
        for name, (rejection, since) in self._unreadable.items():
            if since is not None and time.monotonic() - since >= self._grace:
                log.warning("%s: %s", rejection.source, rejection.message)
                await keep_trying(partial(self._destination.take_rejections, [rejection]))
                self._unreadable[name] = rejection, None


def _files(folder: str | Path, within: str = "") -> Iterator[tuple[str, _FileStatus]]:
    for entry in list(os.scandir(folder)):
        if entry.name.startswith((".", "~$")) or entry.name.lower().endswith(_IN_TRANSIT):
            continue
        name = within + quote(os.fsencode(entry.name))  # a name need not be UTF-8, and the bookmarks must be
        try:
            if not entry.is_dir(follow_symlinks=False):
                if entry.is_file():
                    status = Path(entry.path).stat()  # Windows lists the old size of a file that is held open
                    yield name, _FileStatus(status.st_mtime_ns, status.st_size, status.st_ino, status.st_ctime_ns)
            elif name.count("/") < _DEEPEST:
                yield from _files(entry.path, f"{name}/")
            else:
                yield name, _UNLISTED
        except FileNotFoundError:
            pass  # rotated away since it was listed
        except OSError:  # such as a closed folder or a loop of links: opening it will fail too, and be reported
            yield name, _UNLISTED
