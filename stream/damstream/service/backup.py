"""A site's state and archive in one file.

A line names the format. The rest is one gzip stream of parts, each after its length: a `Backup` as MessagePack, then
those of the archive's `dump`. Format 1, of release 0.1.0, has only the `Backup`, and no length.
"""

import gzip
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

import msgspec

from damstream import clock
from damstream.archive import SiteArchive
from damstream.archive.transfer import DUMPED_REVISION_BYTES
from damstream.engine import Engine
from damstream.errors import InputError, Unreachable, writing_to
from damstream.service.archiving import ARCHIVED_LOGS, batch_number
from damstream.state import DamagedState
from damstream.store import Dump, Store, base, catalog
from damstream.writers.atomic import draft_of

FORMAT = 2
_LENGTH = struct.Struct("<Q")
_ATTEMPTS = 10


class Meter(Protocol):
    """Where long work says how far it has come."""

    total: float | None
    done: float


class Backup(msgspec.Struct):
    site: str
    time: int
    dump: Dump
    store_format: int = base.FORMAT

    def __str__(self) -> str:
        alarms, actions = (len(self.dump.logs[log]) for log in ARCHIVED_LOGS)
        when = clock.rfc3339(self.time - self.time % clock.SECOND)
        return f"{self.site} as of {when}, with {alarms:,} alarm changes and {actions:,} audit entries"


def save(store: Store, record: SiteArchive, path: Path, meter: Meter) -> Backup:
    """Copy a site, which may be running. Its archive is copied second, so it has all that the state has seen."""
    site = record.site
    meter.total = record.count() * DUMPED_REVISION_BYTES

    def changes() -> list[object]:
        return [store.configs().get(site), *(store.log_end(site, log) for log in ARCHIVED_LOGS)]

    for _ in range(_ATTEMPTS):
        before = changes()
        backup = Backup(site, clock.wall(), store.dump(site))
        with closing(record.dump()) as parts:
            first = next(parts)  # from here on, the dump is of one moment
            # Otherwise the history could tell of an alarm or an action that the state does not know.
            if changes() == before:
                verify(backup)  # or a good backup could be replaced by one that cannot be restored
                if record.last_batch() < batch_number(site, backup.dump.entries):
                    raise InputError(f"the archive lacks readings that {site} has had; give the workers' --archive")
                write(backup, chain([first], parts), path, meter)
                return backup
    raise Unreachable(f"the alarms of {site} kept changing while it was being copied; try again, or stop the service")


def verify(backup: Backup) -> None:
    """Raise `DamagedState` unless this release can run the site from the backup."""
    catalog.decode(backup.site, backup.dump.config)
    entries = backup.dump.entries
    Engine.restore(entries.items(), lambda keys: [entries[key] for key in keys], backup.site)


def write(backup: Backup, archive_parts: Iterable[bytes], path: Path, meter: Meter) -> None:
    with writing_to(path), draft_of(path) as draft, draft.open("wb") as file:
        file.write(b"damstream backup %d\n" % FORMAT)
        with gzip.GzipFile("", "wb", 1, file) as body:  # a higher level gains little on measurements
            for part in chain([msgspec.msgpack.encode(backup)], archive_parts):
                body.writelines([_LENGTH.pack(len(part)), part])
                meter.done += len(part)


class BackupFile:
    """Raises `InputError` unless all of the file is intact and this release can run it."""

    def __init__(self, path: Path, meter: Meter) -> None:
        self._path, parts = path, self._parts(meter)
        encoded = next(parts, b"")
        for _ in parts:  # gzip's checksum is at the end
            pass
        try:
            self.backup = msgspec.msgpack.decode(encoded, type=Backup)
        except msgspec.DecodeError as error:
            raise self._damaged(error) from error
        self._refuse_newer(self.backup.store_format, base.FORMAT)
        try:
            verify(self.backup)
        except DamagedState as error:
            raise InputError(
                f"{path} cannot be restored: {error.reason}; use another copy, or upgrade damstream"
            ) from error

    def archive_parts(self, meter: Meter) -> Iterator[bytes]:
        return islice(self._parts(meter), 1, None)

    def _parts(self, meter: Meter) -> Iterator[bytes]:
        meter.total = self._path.stat().st_size
        with self._path.open("rb") as file:
            if not (heading := re.fullmatch(rb"damstream backup (\d+)\r?\n", file.readline(40))):
                raise InputError(f"{self._path} is not a file that `damstream backup` wrote")
            self._refuse_newer(int(heading[1]), FORMAT)
            body = gzip.GzipFile(fileobj=file)
            try:
                if int(heading[1]) == 1:
                    yield body.read()
                while length := body.read(_LENGTH.size):
                    yield body.read(*_LENGTH.unpack(length))
                    meter.done = file.tell()
            # A damaged length is read before the checksum, and may be more than there is memory for.
            except (gzip.BadGzipFile, EOFError, zlib.error, struct.error, OverflowError, MemoryError) as error:
                raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self._path} is damaged or incomplete ({error}); use another copy")

    def _refuse_newer(self, found: int, ours: int) -> None:
        if found > ours:
            raise InputError(f"{self._path} has format {found}, newer than this damstream's {ours}; upgrade damstream")
