"""The store of `serve`: one SQLite file in a data folder."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from damstream.errors import InputError
from damstream.state import BULK, DamagedState
from damstream.store.base import LOGS, Claim, Dump, Fenced, Store, StoreError, Write, blocks

FILE = "damstream.sqlite"
OLDEST = (3, 24)  # the first with ON CONFLICT (columns) DO UPDATE

_SCHEMA = """
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value INTEGER);
CREATE TABLE IF NOT EXISTS configs (site TEXT PRIMARY KEY, config BLOB);
CREATE TABLE IF NOT EXISTS claims (part INTEGER PRIMARY KEY, epoch INTEGER, commits INTEGER, position BLOB);
CREATE TABLE IF NOT EXISTS revisions (site TEXT PRIMARY KEY, revision INTEGER);
CREATE TABLE IF NOT EXISTS entries (site TEXT, page INTEGER, key TEXT, value BLOB, PRIMARY KEY (site, page, key));
CREATE TABLE IF NOT EXISTS logs (site TEXT, log TEXT, last INTEGER, block BLOB, PRIMARY KEY (site, log, last));
CREATE TABLE IF NOT EXISTS cursors (site TEXT, sink TEXT, cursor BLOB, PRIMARY KEY (site, sink));
CREATE TABLE IF NOT EXISTS sessions (key TEXT PRIMARY KEY, value BLOB, expires REAL);
"""
_PUT = "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT (site, page, key) DO UPDATE SET value = excluded.value"
_REVISE = "INSERT INTO revisions VALUES (?, 1) ON CONFLICT (site) DO UPDATE SET revision = revision + 1"
_LOG_END = "SELECT coalesce(max(last), 0) FROM logs WHERE site = ? AND log = ?"


def require_sqlite() -> None:
    """Python uses the system's SQLite library, however old."""
    if sqlite3.sqlite_version_info < OLDEST:
        raise InputError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and damstream needs {OLDEST[0]}.{OLDEST[1]} or later; "
            "upgrade the system's SQLite, or use a Python that brings its own, such as conda's or uv's"
        )


class SqliteStore(Store):
    def __init__(self, folder: Path) -> None:
        require_sqlite()
        self.address = str(folder.resolve())
        # A connection a thread, so that a reader never waits for a commit.
        self._connections: dict[int, sqlite3.Connection] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._connection().executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot keep state in {folder / FILE}: {error}") from error
        self._check_format()

    def _connection(self) -> sqlite3.Connection:
        thread = threading.get_ident()
        if thread not in self._connections:
            db = sqlite3.connect(Path(self.address, FILE), timeout=30, isolation_level=None, check_same_thread=False)
            # With anything less than FULL, a power cut can undo a commit that was acknowledged.
            db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit=67108864")
            self._connections[thread] = db
        return self._connections[thread]

    @contextmanager
    def _transaction(self, site: str | None = None, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Name the `site` if only its own rows are read."""
        try:
            with self._connection() as db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
        except sqlite3.Error as error:
            if site is not None and getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                raise DamagedState(
                    site, f"SQLite says: {error}", "restore its backup into a new data folder"
                ) from error
            raise StoreError(f"SQLite: {error}") from error

    def _rows(self, query: str, *values: object) -> list[tuple]:
        with self._transaction() as db:
            return db.execute(query, values).fetchall()

    def setting(self, name: str, value: int) -> int:
        if rows := self._rows("SELECT value FROM settings WHERE name = ?", name):
            return rows[0][0]
        with self._transaction(write=True) as db:
            db.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", (name, value))
        return self.setting(name, value)

    def configs(self) -> dict[str, bytes]:
        return dict(self._rows("SELECT site, config FROM configs"))

    def swap_config(self, site: str, old: bytes | None, new: bytes) -> bool:
        with self._transaction(write=True) as db:
            if db.execute("SELECT (SELECT config FROM configs WHERE site = ?)", (site,)).fetchone()[0] != old:
                return False
            _configure(db, site, new)
            return True

    def claim(self, partition: int) -> Claim:
        with self._transaction(write=True) as db:
            db.execute(
                "INSERT INTO claims VALUES (?, 1, 0, x'') ON CONFLICT (part) DO UPDATE SET epoch = epoch + 1",
                (partition,),
            )
            return Claim(*db.execute("SELECT * FROM claims WHERE part = ?", (partition,)).fetchone())

    def commit(self, claims: Sequence[Claim], writes: Mapping[str, Write]) -> None:
        with self._transaction(write=True) as db:
            for claim in claims:
                moved = db.execute(
                    "UPDATE claims SET commits = commits + 1, position = ? WHERE (part, epoch, commits) = (?, ?, ?)",
                    (claim.position, claim.partition, claim.epoch, claim.commits),
                )
                if not moved.rowcount:
                    raise Fenced(f"partition {claim.partition} is no longer held under epoch {claim.epoch}")
            for site, write in writes.items():
                db.executemany(
                    "DELETE FROM entries WHERE (site, page, key) = (?, ?, ?)",
                    [(site, key.startswith(BULK), key) for key in write.delete],
                )
                _put(db, site, write.put)
                for log, records in write.append.items():
                    _append(db, site, log, db.execute(_LOG_END, (site, log)).fetchone()[0], records)

    def entries(self, site: str) -> Iterator[tuple[str, bytes]]:
        # No transaction is open at a yield: a caller that gave up there would block this thread's connection.
        yield from self.snapshot(site, ()).items()
        query = "SELECT key, value FROM entries WHERE site = ? AND page = 1 AND key > ? ORDER BY key LIMIT 500"
        last = ""
        while True:
            with self._transaction(site) as db:
                rows = db.execute(query, (site, last)).fetchall()
            if not rows:
                return
            yield from rows
            last = rows[-1][0]

    def snapshot(self, site: str, pages: Iterable[str] | None = None) -> dict[str, bytes]:
        with self._transaction(site) as db:
            if pages is None:
                return dict(db.execute("SELECT key, value FROM entries WHERE site = ? ORDER BY page, key", (site,)))
            found = dict(db.execute("SELECT key, value FROM entries WHERE site = ? AND page = 0", (site,)))
            for key in pages:
                found.update(
                    db.execute("SELECT key, value FROM entries WHERE (site, page, key) = (?, 1, ?)", (site, key))
                )
            return found

    def _pages(self, site: str, keys: Sequence[str]) -> list[bytes | None]:
        query = "SELECT max(value) FROM entries WHERE (site, page, key) = (?, 1, ?)"
        with self._transaction(site) as db:
            return [db.execute(query, (site, key)).fetchone()[0] for key in keys]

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
        with self._transaction(write=True) as db:
            db.execute("REPLACE INTO cursors VALUES (?, ?, ?)", (site, sink, cursor))

    def session(self, key: str) -> bytes | None:
        rows = self._rows("SELECT value FROM sessions WHERE key = ? AND expires > ?", key, time.time())
        return rows[0][0] if rows else None

    def set_session(self, key: str, value: bytes, seconds: int) -> None:
        with self._transaction(write=True) as db:
            db.execute("DELETE FROM sessions WHERE expires <= ?", (time.time(),))
            db.execute("REPLACE INTO sessions VALUES (?, ?, ?)", (key, value, time.time() + seconds))

    def delete_session(self, key: str) -> None:
        with self._transaction(write=True) as db:
            db.execute("DELETE FROM sessions WHERE key = ?", (key,))

    def load(self, site: str, dump: Dump) -> None:
        with self._transaction(write=True) as db:
            db.execute("UPDATE claims SET epoch = epoch + 1")
            for table in ("entries", "logs", "cursors"):
                db.execute(f"DELETE FROM {table} WHERE site = ?", (site,))
            _configure(db, site, dump.config)
            _put(db, site, dump.entries)
            for log, records in dump.logs.items():
                if records:
                    _append(db, site, log, records[0][0] - 1, [record for _, record in records])
            db.executemany("INSERT INTO cursors VALUES (?, ?, ?)", [(site, *item) for item in dump.cursors.items()])

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()


def _configure(db: sqlite3.Connection, site: str, config: bytes) -> None:
    db.execute("REPLACE INTO configs VALUES (?, ?)", (site, config))
    db.execute("INSERT INTO settings VALUES ('catalog', 1) ON CONFLICT (name) DO UPDATE SET value = value + 1")


def _put(db: sqlite3.Connection, site: str, entries: Mapping[str, bytes]) -> None:
    db.executemany(_PUT, [(site, key.startswith(BULK), key, value) for key, value in entries.items()])
    db.execute(_REVISE, (site,))


def _append(db: sqlite3.Connection, site: str, log: str, last: int, records: Sequence[bytes]) -> None:
    for count, block in blocks(records):
        last += count
        db.execute("INSERT INTO logs VALUES (?, ?, ?, ?)", (site, log, last, block))
    db.execute("DELETE FROM logs WHERE site = ? AND log = ? AND last <= ?", (site, log, last - LOGS[log]))
