"""Messages on their way to Kafka, on disk and in order."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from damstream.archive.sqlite import require_sqlite
from damstream.errors import InputError, Unreachable

FORMAT = 1
_TOTALS = "SELECT count(*), coalesce(sum(length(value)), 0) FROM spool"
T = TypeVar("T")


class SpooledMessage(NamedTuple):
    topic: str  # without the prefix
    site: str  # empty if not known
    value: bytes


class SpoolError(Unreachable):
    """SQLite failed, as on a full or damaged disk."""


class Full(SpoolError):
    """There is no room. Nothing is dropped to make some: the sender keeps what it has and tries again."""


class Spool:
    def __init__(self, folder: Path, limit: int) -> None:
        require_sqlite()
        self.limit = limit
        self.filled = asyncio.Event()
        self._failures: dict[str, str] = {}  # by operation, until it next succeeds
        self._thread = ThreadPoolExecutor(1)  # keeps fsync off the event loop, and the writes in order
        path = folder / "spool.sqlite"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
            self._prepare(path)
        except (OSError, sqlite3.DatabaseError) as error:
            busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            problem = "another gateway is using it; give each its own --data" if busy else error
            raise InputError(f"cannot open the spool {path}: {problem}") from error
        self.messages, self.bytes = self._db.execute(_TOTALS).fetchone()

    def _prepare(self, path: Path) -> None:
        self._db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        self._db.execute("PRAGMA secure_delete=FAST")  # or some builds write every removed page once more
        if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise InputError(f"the spool {path} has format {found}, and this damstream reads {FORMAT}; upgrade it")
        self._db.executescript(
            "CREATE TABLE IF NOT EXISTS spool (id INTEGER PRIMARY KEY, topic TEXT, site TEXT, value BLOB);"
            f"PRAGMA user_version={FORMAT}"
        )

    @property
    def problem(self) -> str | None:
        """Why readings cannot enter or leave."""
        return self._fullness() or next(iter(self._failures.values()), None)

    def _fullness(self) -> str | None:
        return f"the spool is full, at {self.bytes} bytes" if self.bytes >= self.limit else None

    async def append(self, messages: Sequence[SpooledMessage]) -> None:
        """Returns once they are all on disk. The last batch may pass the limit, so that none is too big to enter."""
        await self._run("written", lambda: self._append(messages))
        self.filled.set()

    async def oldest(self, most_bytes: int) -> tuple[int, list[SpooledMessage]]:
        """The first messages, and the mark to `remove` them by."""
        return await self._run("read", lambda: self._oldest(most_bytes))

    async def remove(self, mark: int) -> None:
        await self._run("emptied", lambda: self._remove(mark))

    def close(self) -> None:
        self._thread.shutdown()
        self._db.close()

    async def _run(self, done: str, job: Callable[[], T]) -> T:
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, job)
        except sqlite3.Error as error:
            self._failures[done] = f"the spool cannot be {done}: {error}"
            raise SpoolError(self._failures[done]) from error
        self._failures.pop(done, None)
        return result

    def _append(self, messages: Sequence[SpooledMessage]) -> None:
        if full := self._fullness():
            raise Full(full)
        with self._db:
            self._db.executemany("INSERT INTO spool (topic, site, value) VALUES (?, ?, ?)", messages)
        self.messages += len(messages)
        self.bytes += sum(len(message.value) for message in messages)

    def _oldest(self, most_bytes: int) -> tuple[int, list[SpooledMessage]]:
        mark, messages = 0, []
        for number, topic, site, value in self._db.execute("SELECT * FROM spool ORDER BY id"):
            mark = number
            messages.append(SpooledMessage(topic, site, value))
            if (most_bytes := most_bytes - len(value)) <= 0:
                break
        return mark, messages

    def _remove(self, mark: int) -> None:
        # Not DELETE with RETURNING, which needs SQLite 3.35.
        count, size = self._db.execute(f"{_TOTALS} WHERE id <= ?", (mark,)).fetchone()
        with self._db:
            self._db.execute("DELETE FROM spool WHERE id <= ?", (mark,))
        self.messages -= count
        self.bytes -= size
