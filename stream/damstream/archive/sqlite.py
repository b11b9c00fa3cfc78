"""A SQLite file, which the threads and processes of one machine can share. The store of `serve` uses it too."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from damstream.archive.database import Column, Connection, Database, Dialect
from damstream.backoff import Backoff
from damstream.errors import InputError, NoArchive, StoreError
from damstream.types.revisions import Rows

FILE = "damstream.sqlite"  # in a data folder: the store of `serve`, and its archive
OLDEST = (3, 24)  # the first with ON CONFLICT (columns) DO UPDATE
_LOCK_WAIT = 30  # seconds
_MOST_PARAMETERS = 999  # of a statement, before SQLite 3.32
_SETTINGS = """
PRAGMA synchronous=FULL;  -- with anything less, a power cut can undo a commit that was acknowledged
PRAGMA wal_autocheckpoint=4000;  -- pages. Most are written many times over, and then copied only once
PRAGMA journal_size_limit=67108864;
PRAGMA cache_size=-8000;  -- KiB: the pages that a scan of 10,000 points changes
"""


def require_sqlite() -> None:
    """Python uses the system's SQLite library, however old."""
    if sqlite3.sqlite_version_info < OLDEST:
        raise InputError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and damstream needs {OLDEST[0]}.{OLDEST[1]} or later; "
            "upgrade the system's SQLite, or use a Python that brings its own, such as conda's or uv's"
        )


class SqliteConnection(Connection):
    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, timeout=_LOCK_WAIT, isolation_level=None, check_same_thread=False)
        try:
            self._use_wal()
            self._db.executescript(_SETTINGS)
        except sqlite3.Error:
            self.close()
            raise

    def _use_wal(self) -> None:
        """SQLite does not wait for this lock by itself, and processes that start together on a new file meet at it."""
        deadline, backoff = time.monotonic() + _LOCK_WAIT, Backoff(0.005, 0.2)
        while True:
            try:
                self.query("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(backoff.failed())

    def begin(self, *, write: bool) -> None:
        self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def execute(self, statement: str, *values: object) -> int:
        return self._db.execute(statement, values).rowcount

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        return self._db.executemany(statement, map(tuple, rows)).rowcount

    def query(self, query: str, *values: object) -> list[tuple]:
        return self._db.execute(query, values).fetchall()

    def query_each(self, query: str, given: Mapping[str, Column | Sequence[str]], dtype: np.dtype) -> Rows:
        for number, name in enumerate(given, 1):
            query = query.replace(f":{name}", f"?{number}")
        columns = [column.tolist() if isinstance(column, np.ndarray) else column for column in given.values()]
        cursor = self._db.cursor()
        results = (cursor.execute(query, values) for values in zip(*columns, strict=True))
        return np.fromiter(chain.from_iterable(results), dtype)  # NULL becomes NaN

    def insert(self, table: str, rows: Rows, on_conflict: str = "") -> None:
        if not len(rows):
            return
        # Many rows a statement: `executemany` gives up the GIL for each row, and then waits for any busy thread.
        # And a column that is the same in all rows, as most are, is bound only once.
        names = rows.dtype.names or ()
        varying = [name for name in names if rows[name].tobytes() != rows[name][:1].tobytes() * len(rows)] or names[:1]
        same = {name: rows[name][0].item() for name in names if name not in varying}
        values: list[object] = [None] * (len(rows) * len(varying))
        for place, name in enumerate(varying):
            values[place :: len(varying)] = rows[name].tolist()  # SQLite takes NaN as NULL
        start = f"INSERT INTO {table} ({','.join([*same, *varying])}) SELECT {'?,' * len(same)} * FROM (VALUES"
        marks, size = f"({','.join('?' * len(varying))})", (_MOST_PARAMETERS - len(same)) // len(varying) * len(varying)
        for first in range(0, len(values), size):
            part = values[first : first + size]
            statement = f"{start} {','.join([marks] * (len(part) // len(varying)))}) WHERE 1 {on_conflict}"
            self._db.execute(statement, [*same.values(), *part])

    def close(self) -> None:
        self._db.close()


class SqliteDatabase(Database):
    dialect = Dialect(
        blob="BLOB",
        clustered="WITHOUT ROWID",
        timestamp="strftime('%Y-%m-%dT%H:%M:%fZ', {0} / 1e6 / 86400 + 2440587.5)",  # from a Julian day
        lock_schema="SELECT 1",  # a transaction that writes has the whole file
        has_archive="SELECT count(*) FROM sqlite_master WHERE name = 'archive_about'",
    )

    def __init__(self, path: Path, *, create: bool = True) -> None:
        super().__init__()
        require_sqlite()
        self.address = self.name = str(path.resolve())
        try:
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
            elif not path.exists():
                raise NoArchive(f"there is no archive in {self.name}")
            self._idle.append(self._connect())
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot keep state in {path}: {error}") from error

    def _connect(self) -> Connection:
        return SqliteConnection(self.address)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"SQLite: {error}") from error
