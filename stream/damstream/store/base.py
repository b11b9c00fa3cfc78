"""What every store does.

For each site a store keeps a map of entries (the engine's state), numbered logs, and a cursor for each sink. Calls
block and are safe in any thread: from a coroutine, use `asyncio.to_thread`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple, Self

from damstream.archive import Archive
from damstream.errors import InputError
from damstream.state import DamagedState

FORMAT = 1  # of the keys and tables that hold the entries. The entries have a format of their own
NO_SITE = ""  # holds the log of rejected input that names no known site

_ALL = 2**52  # Lua still counts this exactly
# How many records each log keeps at least. The alarms are never cut, as a sink may have any number yet to deliver.
LOGS = {
    "alarms": _ALL,
    "audit": _ALL,
    "forecasts": 100_000,
    "outlook": 30_000,
    "regions": 30_000,
    "rejected": 10_000,
}

LogEnds = dict[tuple[str, str], int]  # by site and log: the number of the last record that a commit appended


class Claim(NamedTuple):
    """The right to make a partition's next commit."""

    partition: int
    epoch: int  # goes up with each claim
    commits: int  # goes up with each commit, so that none is made twice or on top of a lost one
    position: bytes  # the host's own note of how far it has read; empty at first


class Write(NamedTuple):
    """One site's part of a commit."""

    put: Mapping[str, bytes] = {}
    delete: Sequence[str] = ()
    append: Mapping[str, Sequence[bytes]] = {}  # by log; a record is one line of JSON


class Dump(NamedTuple):
    """All that a store has of a site."""

    config: bytes
    entries: dict[str, bytes]
    logs: dict[str, list[tuple[int, bytes]]]
    cursors: dict[str, bytes]


class Store(ABC):
    address: str  # for `open_store`; may hold a password, so never show it
    prefix: str = ""
    holds_archive = False  # in its own database, so that one transaction writes both

    @abstractmethod
    def setting(self, name: str, value: int) -> int:
        """The stored setting, which becomes `value` if there is none."""

    @abstractmethod
    def configs(self) -> dict[str, bytes]:
        """Each site's configuration in force; see `damstream.store.catalog`."""

    @abstractmethod
    def swap_config(self, site: str, old: bytes | None, new: bytes) -> bool:
        """Replace the configuration, and add one to the setting `catalog`, unless it is no longer `old`."""

    @abstractmethod
    def claim(self, partition: int) -> Claim:
        """Take a partition over, fencing off whoever had it."""

    @abstractmethod
    def latest_claim(self, partition: int) -> Claim:
        """As of its last commit, whoever holds it. Its epoch is 0 if there was none."""

    @abstractmethod
    def archive(self, address: str | None = None, *, create: bool = True) -> Archive:
        """Open the archive that goes with this store: the one at `address`, or else the default one."""

    @abstractmethod
    def commit(self, claims: Sequence[Claim], writes: Mapping[str, Write]) -> LogEnds:
        """Durably store all of `writes` and each claim's position, or nothing. Adds one to each claim's `commits`.

        Like each method that reads a site, it raises `DamagedState` if the store's own records of the site are damaged.
        """

    @abstractmethod
    def entries(self, site: str) -> Iterator[tuple[str, bytes]]:
        """Every entry, pages last, a few at a time. Only for the site's owner: it is not of one moment."""

    @abstractmethod
    def snapshot(self, site: str, pages: Iterable[str] | None = None) -> dict[str, bytes]:
        """The entries as of one commit, pages last: all of them, or only the pages named."""

    @abstractmethod
    def _pages(self, site: str, keys: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def revision(self, site: str) -> int:
        """Goes up with each commit to the site; 0 if there was none."""

    @abstractmethod
    def log_end(self, site: str, log: str) -> int:
        """The number of the log's last record. The first is 1."""

    @abstractmethod
    def cursors(self, site: str) -> dict[str, bytes]:
        """Each sink's own note of how far it has delivered."""

    @abstractmethod
    def set_cursor(self, site: str, sink: str, cursor: bytes) -> None: ...

    @abstractmethod
    def session(self, key: str) -> bytes | None:
        """What was stored for a login on the page, unless it has expired."""

    @abstractmethod
    def set_session(self, key: str, value: bytes, seconds: int) -> None: ...

    @abstractmethod
    def delete_session(self, key: str) -> None: ...

    @abstractmethod
    def load(self, site: str, dump: Dump) -> None:
        """Replace all that is kept of a site at once. A running host is fenced off, and carries on from the dump."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _blocks(self, site: str, log: str, after: int) -> Iterator[tuple[int, bytes]]:
        """Logs are kept in blocks of lines, each under its last line's number. These are the ones past `after`."""

    def transaction(self) -> AbstractContextManager[object]:
        """Make one transaction of a commit and a write to the archive, if the two share a database."""
        return nullcontext()

    def bind_archive(self, archive: Archive) -> None:
        """For whoever is to write it: make it this store's archive, or raise `InputError` if another is."""
        return

    def require_safe(self, *, allow_loss: bool = False) -> None:
        """For a host that starts: refuse a store that cannot do the job, or that is known to lose commits.

        With `allow_loss`, the ways in which it loses them now are meant, and `dangers` leaves them out.
        """
        return

    def dangers(self) -> list[str]:
        """Ways in which the store is known to lose what was committed, each with its fix."""
        return []

    def pages(self, site: str, keys: Sequence[str]) -> list[bytes]:
        """Pages that the site's owner has committed, and no longer holds in memory."""
        found = [page for page in self._pages(site, keys) if page is not None]
        if len(found) < len(keys):
            raise DamagedState(site, "part of its windows has gone from the store")
        return found

    def read_log(self, site: str, log: str, after: int = 0, limit: int | None = None) -> list[tuple[int, bytes]]:
        """The numbered records that follow number `after`, oldest first."""
        records: list[tuple[int, bytes]] = []
        for last, block in self._blocks(site, log, after):
            lines = block.split(b"\n")
            records += [record for record in enumerate(lines, last - len(lines) + 1) if record[0] > after]
            if limit is not None and len(records) >= limit:
                break
        return records[:limit]

    def dump(self, site: str, *, salvage: bool = False) -> Dump:
        """To `salvage` is to leave out the parts that are too damaged to be read."""

        skipped = [DamagedState] if salvage else []
        # On a running site, this order can only lead to an alarm being delivered again, never to one being missed.
        dump = Dump(self.configs().get(site, b""), {}, {log: [] for log in LOGS}, {})
        with suppress(*skipped):
            dump.cursors.update(self.cursors(site))
        with suppress(*skipped):
            dump.entries.update(self.snapshot(site))
        for log in LOGS:
            with suppress(*skipped):
                dump.logs[log] = self.read_log(site, log)
        return dump

    def _check_format(self) -> None:
        if (found := self.setting("format", FORMAT)) > FORMAT:
            raise InputError(f"the stored state has format {found}, newer than this damstream's {FORMAT}; upgrade it")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def blocks(records: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
    """Records joined into blocks, each with its count. One row a record would cost more than scoring it."""
    size = 500  # reading a few records stays cheap
    for start in range(0, len(records), size):
        lines = records[start : start + size]
        yield len(lines), b"\n".join(lines)
