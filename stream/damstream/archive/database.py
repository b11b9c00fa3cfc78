"""What the archive needs of a database: transactions, and statements that take or give many rows at once."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.types.revisions import Rows

Column = NDArray[np.integer] | NDArray[np.floating]


class Dialect(NamedTuple):
    """The words in which the two databases' schemas differ."""

    blob: str
    clustered: str  # ends a CREATE TABLE, to keep the rows in the order of their key
    timestamp: str  # makes a time that people can read from the microseconds in `{0}`
    lock_schema: str  # a statement that keeps a second process from making the tables at the same time
    has_archive: str  # a query that is true once they are made


class Connection(ABC):
    """A connection in a transaction. A statement's parameters are written `?`."""

    @abstractmethod
    def begin(self, *, write: bool) -> None:
        """A transaction that only reads sees one moment throughout."""

    @abstractmethod
    def execute(self, statement: str, *values: object) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        """Returns the number of rows changed in all."""

    @abstractmethod
    def query(self, query: str, *values: object) -> list[tuple]: ...

    @abstractmethod
    def query_each(self, query: str, given: Mapping[str, Column | Sequence[str]], dtype: np.dtype) -> Rows:
        """Run a query for each row of the columns `given`, which it names as `:name`. Returns all results."""

    @abstractmethod
    def insert(self, table: str, rows: Rows, on_conflict: str = "") -> None:
        """Add rows whose fields are named as the table's columns."""

    @abstractmethod
    def close(self) -> None: ...


class Database(ABC):
    """A pool of connections. Its transactions raise `StoreError` for whatever the database reports."""

    address: str  # may hold a password, so never show it
    name: str  # safe to show
    dialect: Dialect

    def __init__(self) -> None:
        self._idle: list[Connection] = []
        self._thread = threading.local()
        self._closed = False

    @abstractmethod
    def _connect(self) -> Connection: ...

    @abstractmethod
    def _translating_errors(self) -> AbstractContextManager[None]: ...

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Connection]:
        """A transaction, or a part of the one that this thread is in already."""
        if current := getattr(self._thread, "connection", None):
            with self._translating_errors():
                yield current
            return
        with self.separate_transaction(write=write) as self._thread.connection:
            try:
                yield self._thread.connection
            finally:
                self._thread.connection = None

    @contextmanager
    def separate_transaction(self, *, write: bool = False) -> Iterator[Connection]:
        """A transaction that nothing else joins, so that a generator can keep it open."""
        with self._translating_errors():
            connection = self._take_idle() or self._connect()
            try:
                connection.begin(write=write)
                yield connection
                connection.execute("COMMIT")
            except BaseException:
                connection.close()  # which rolls back, and unlike ROLLBACK cannot fail
                raise
        self._idle.append(connection)
        if self._closed:
            self.close()

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def interrupt(self) -> None:
        """Make the calls that wait for a server fail. A database with no server has none."""
        return

    def close(self) -> None:
        self._closed = True
        while connection := self._take_idle():
            connection.close()
