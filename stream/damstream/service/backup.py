"""A site's whole state in one file: a line that names the format, then gzipped MessagePack."""

import gzip
import re
import zlib
from pathlib import Path

import msgspec

from damstream import clock
from damstream.engine import Engine
from damstream.errors import InputError, Unreachable, writing_to
from damstream.state import DamagedState
from damstream.store import Dump, Store, base, catalog
from damstream.writers.atomic import write_whole

FORMAT = 1
_HISTORY = ("alarms", "audit")
_ATTEMPTS = 10


class Backup(msgspec.Struct):
    site: str
    time: int
    dump: Dump
    store_format: int = base.FORMAT

    def __str__(self) -> str:
        alarms, actions = (len(self.dump.logs[log]) for log in _HISTORY)
        when = clock.rfc3339(self.time - self.time % clock.SECOND)
        return f"{self.site} as of {when}, with {alarms:,} alarm changes and {actions:,} audit entries"


def take(store: Store, site: str) -> Backup:
    """Copy a site from the store. It is safe while the site is running."""
    for _ in range(_ATTEMPTS):
        ends = [store.log_end(site, log) for log in _HISTORY]
        dump = store.dump(site)
        # Otherwise the history could tell of an alarm that the state does not know, and so would never clear.
        if ends == [store.log_end(site, log) for log in _HISTORY]:
            return Backup(site, clock.wall(), dump)
    raise Unreachable(f"the alarms of {site} kept changing while it was being copied; try again, or stop the service")


def salvage(store: Store, site: str) -> Backup:
    """What can be read of a site, however damaged."""
    try:
        return take(store, site)
    except DamagedState:
        return Backup(site, clock.wall(), store.dump(site, salvage=True))


def verify(backup: Backup) -> None:
    """Raise `DamagedState` unless this release can run the site from the backup."""
    catalog.decode(backup.site, backup.dump.config)
    entries = backup.dump.entries
    Engine.restore(entries.items(), lambda keys: [entries[key] for key in keys], backup.site)


def write(backup: Backup, path: Path) -> None:
    body = gzip.compress(msgspec.msgpack.encode(backup), compresslevel=1)  # measurements hardly compress
    with writing_to(path):
        write_whole(path, b"damstream backup %d\n" % FORMAT, body)


def read(path: Path) -> Backup:
    """Read a backup file. Raises InputError unless it is intact and this release can run it."""
    with path.open("rb") as file:
        if not (heading := re.fullmatch(rb"damstream backup (\d+)\r?\n", file.readline(40))):
            raise InputError(f"{path} is not a file that `damstream backup` wrote")
        _refuse_newer(path, int(heading[1]), FORMAT)
        try:
            backup = msgspec.msgpack.decode(gzip.decompress(file.read()), type=Backup)
        except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError) as error:
            raise InputError(f"{path} is damaged or incomplete ({error}); use another copy") from error
    _refuse_newer(path, backup.store_format, base.FORMAT)
    try:
        verify(backup)
    except DamagedState as error:
        raise InputError(
            f"{path} cannot be restored: {error.reason}; use another copy, or upgrade damstream"
        ) from error
    return backup


def without_results(dump: Dump) -> Dump:
    """For Redis: workers publish forecasts and the like on Kafka, and would never read or trim them."""
    return dump._replace(logs={log: dump.logs[log] for log in _HISTORY})


def _refuse_newer(path: Path, found: int, ours: int) -> None:
    if found > ours:
        raise InputError(f"{path} has format {found}, newer than this damstream's {ours}; upgrade damstream")
