"""The store of `serve`: one SQLite file in a data folder."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from damstream.archive import Archive
from damstream.archive.database import Connection
from damstream.archive.sqlite import FILE, SqliteDatabase
from damstream.errors import Fenced, InputError, StoreError
from damstream.state import BULK, DamagedState
from damstream.store.base import LOGS, Claim, Dump, LogEnds, Store, Write, blocks

_TABLES = {
    "settings": "name TEXT PRIMARY KEY, value INTEGER",
    "configs": "site TEXT PRIMARY KEY, config BLOB",
    "claims": "part INTEGER PRIMARY KEY, epoch INTEGER, commits INTEGER, position BLOB",
    "revisions": "site TEXT PRIMARY KEY, revision INTEGER",
    "entries": "site TEXT, page INTEGER, key TEXT, value BLOB, PRIMARY KEY (site, page, key)",
    "logs": "site TEXT, log TEXT, last INTEGER, block BLOB, PRIMARY KEY (site, log, last)",
    "cursors": "site TEXT, sink TEXT, cursor BLOB, PRIMARY KEY (site, sink)",
    "sessions": "key TEXT PRIMARY KEY, value BLOB, expires REAL",
}
_PUT = "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT (site, page, key) DO UPDATE SET value = excluded.value"
_REVISE = "INSERT INTO revisions VALUES (?, 1) ON CONFLICT (site) DO UPDATE SET revision = revision + 1"
_LOG_END = "SELECT coalesce(max(last), 0) FROM logs WHERE site = ? AND log = ?"


class SqliteStore(Store):
    holds_archive = True

    def __init__(self, folder: Path) -> None:
        self.address = str(folder.resolve())
        self._database = SqliteDatabase(folder / FILE)
        try:
            with self._database.transaction() as db:
                made = {name for (name,) in db.query("SELECT name FROM sqlite_master")}
            for table in _TABLES.keys() - made:  # only then, as a reader must not wait for the lock
                with self.transaction() as db:
                    db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({_TABLES[table]})")
        except StoreError as error:
            raise InputError(f"cannot keep state in {folder / FILE}: {error.__cause__}") from error
        self._check_format()

    def archive(self, address: str | None = None, *, create: bool = True) -> Archive:
        """The archive in the same file. Write it inside `transaction`. It is closed with the store."""
        return Archive(self._database, create=create, in_store=True)

    def transaction(self) -> AbstractContextManager[Connection]:
        return self._database.transaction(write=True)

    @contextmanager
    def _reading(self, site: str) -> Iterator[Connection]:
        """A transaction that reads only this site's rows, so that damage which it meets is the site's."""
        try:
            with self._database.transaction() as db:
                yield db
        except StoreError as error:
            if getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                fix = "restore its backup into a new data folder"
                raise DamagedState(site, f"SQLite says: {error.__cause__}", fix) from error
            raise

    def _rows(self, query: str, *values: object) -> list[tuple]:
        with self._database.transaction() as db:
            return db.query(query, *values)

    def setting(self, name: str, value: int) -> int:
        if rows := self._rows("SELECT value FROM settings WHERE name = ?", name):
            return rows[0][0]
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", name, value)
        return self.setting(name, value)

    def configs(self) -> dict[str, bytes]:
        return dict(self._rows("SELECT site, config FROM configs"))

    def swap_config(self, site: str, old: bytes | None, new: bytes) -> bool:
        with self.transaction() as db:
            if db.query("SELECT (SELECT config FROM configs WHERE site = ?)", site)[0][0] != old:
                return False
            _configure(db, site, new)
            return True

    def claim(self, partition: int) -> Claim:
        with self.transaction() as db:
            db.execute(
                "INSERT INTO claims VALUES (?, 1, 0, x'') ON CONFLICT (part) DO UPDATE SET epoch = epoch + 1",
                partition,
            )
            return Claim(*db.query("SELECT * FROM claims WHERE part = ?", partition)[0])

    def latest_claim(self, partition: int) -> Claim:
        return Claim(*(self._rows("SELECT * FROM claims WHERE part = ?", partition) or [(partition, 0, 0, b"")])[0])

    def commit(self, claims: Sequence[Claim], writes: Mapping[str, Write]) -> LogEnds:
        ends = {}
        with self.transaction() as db:
            for claim in claims:
                moved = db.execute(
                    "UPDATE claims SET commits = commits + 1, position = ? WHERE (part, epoch, commits) = (?, ?, ?)",
                    *(claim.position, claim.partition, claim.epoch, claim.commits),
                )
                if not moved:
                    raise Fenced(f"partition {claim.partition} is no longer held under epoch {claim.epoch}")
            for site, write in writes.items():
                db.execute_many(
                    "DELETE FROM entries WHERE (site, page, key) = (?, ?, ?)",
                    [(site, key.startswith(BULK), key) for key in write.delete],
                )
                _put(db, site, write.put)
                for log, records in write.append.items():
                    _append(db, site, log, last := db.query(_LOG_END, site, log)[0][0], records)
                    ends[site, log] = last + len(records)
        return ends

    def entries(self, site: str) -> Iterator[tuple[str, bytes]]:
        # No transaction is open at a yield: the caller's own calls would become part of it.
        yield from self.snapshot(site, ()).items()
        query = "SELECT key, value FROM entries WHERE site = ? AND page = 1 AND key > ? ORDER BY key LIMIT 500"
        last = ""
        while True:
            with self._reading(site) as db:
                rows = db.query(query, site, last)
            if not rows:
                return
            yield from rows
            last = rows[-1][0]

    def snapshot(self, site: str, pages: Iterable[str] | None = None) -> dict[str, bytes]:
        with self._reading(site) as db:
            if pages is None:
                return dict(db.query("SELECT key, value FROM entries WHERE site = ? ORDER BY page, key", site))
            found = dict(db.query("SELECT key, value FROM entries WHERE site = ? AND page = 0", site))
            for key in pages:
                found.update(db.query("SELECT key, value FROM entries WHERE (site, page, key) = (?, 1, ?)", site, key))
            return found

    def _pages(self, site: str, keys: Sequence[str]) -> list[bytes | None]:
        query = "SELECT max(value) FROM entries WHERE (site, page, key) = (?, 1, ?)"
        with self._reading(site) as db:
            return [db.query(query, site, key)[0][0] for key in keys]

    def revision(self, site: str) -> int:
        return self._rows("SELECT coalesce(max(revision), 0) FROM revisions WHERE site = ?", site)[0][0]

    def log_end(self, site: str, log: str) -> int:
        return self._rows(_LOG_END, site, log)[0][0]

    def _blocks(self, site: str, log: str, after: int) -> Iterator[tuple[int, bytes]]:
        query = "SELECT last, block FROM logs WHERE site = ? AND log = ? AND last > ? ORDER BY last LIMIT 20"
        while rows := self._rows(query, site, log, after):
            yield from rows
            after = rows[-1][0]

    def cursors(self, site: str) -> dict[str, bytes]:
        return dict(self._rows("SELECT sink, cursor FROM cursors WHERE site = ?", site))

    def set_cursor(self, site: str, sink: str, cursor: bytes) -> None:
        with self.transaction() as db:
            db.execute("REPLACE INTO cursors VALUES (?, ?, ?)", site, sink, cursor)

    def session(self, key: str) -> bytes | None:
        rows = self._rows("SELECT value FROM sessions WHERE key = ? AND expires > ?", key, time.time())
        return rows[0][0] if rows else None

    def set_session(self, key: str, value: bytes, seconds: int) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM sessions WHERE expires <= ?", time.time())
            db.execute("REPLACE INTO sessions VALUES (?, ?, ?)", key, value, time.time() + seconds)

    def delete_session(self, key: str) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM sessions WHERE key = ?", key)

    def load(self, site: str, dump: Dump) -> None:
        with self.transaction() as db:
            db.execute("UPDATE claims SET epoch = epoch + 1")
            for table in ("entries", "logs", "cursors"):
                db.execute(f"DELETE FROM {table} WHERE site = ?", site)
            _configure(db, site, dump.config)
            _put(db, site, dump.entries)
            for log, records in dump.logs.items():
                if records:
                    _append(db, site, log, records[0][0] - 1, [record for _, record in records])
            db.execute_many("INSERT INTO cursors VALUES (?, ?, ?)", [(site, *item) for item in dump.cursors.items()])

    def close(self) -> None:
        self._database.close()


def _configure(db: Connection, site: str, config: bytes) -> None:
    db.execute("REPLACE INTO configs VALUES (?, ?)", site, config)
    db.execute("INSERT INTO settings VALUES ('catalog', 1) ON CONFLICT (name) DO UPDATE SET value = value + 1")


def _put(db: Connection, site: str, entries: Mapping[str, bytes]) -> None:
    db.execute_many(_PUT, [(site, key.startswith(BULK), key, value) for key, value in entries.items()])
    db.execute(_REVISE, site)


def _append(db: Connection, site: str, log: str, last: int, records: Sequence[bytes]) -> None:
    for count, block in blocks(records):
        last += count
        db.execute("INSERT INTO logs VALUES (?, ?, ?, ?)", site, log, last, block)
    db.execute("DELETE FROM logs WHERE site = ? AND log = ? AND last <= ?", site, log, last - LOGS[log])
