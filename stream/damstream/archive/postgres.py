"""A PostgreSQL database, which workers on several machines can share."""

import re
import socket
import struct
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from weakref import WeakSet

import numpy as np
import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.postgres import types
from psycopg.pq import Format

from damstream.archive.database import Column, Connection, Database, Dialect
from damstream.errors import InputError, StoreError
from damstream.types.revisions import Rows

# The URL may set these otherwise. With them, a server that has dropped off the network is noticed in half a minute.
_DEFAULTS = {
    "application_name": "damstream",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
# Every statement here follows a key. A plan that was made while a table was small would read all of it.
_SETTINGS = """
SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; SET lock_timeout = '30s';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
# The timeout frees a site's row from an owner that froze while it held it.
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '20s'"
# That timeout does not run in the middle of a statement or a COPY, so whoever has waited in vain ends such a session.
_END_FROZEN_WRITERS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE (datname, usename, wait_event) = (current_database(), current_user, 'ClientRead')
    AND xact_start < now() - current_setting('lock_timeout')::interval
    AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'archive_sites'::regclass AND mode = 'RowExclusiveLock')"""
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
# Waiting does not mend these. libpq gives no code for a failure to connect.
_REFUSALS = ("authentication failed", "no password supplied", "pg_hba.conf", "does not exist", "bad value", "invalid ")
# Of a binary array: its dimensions, whether it has nulls, its items' type, their number, and the first one's index.
_ARRAY_HEAD = struct.Struct(">5i")


class _ArrayDumper(Dumper):
    """Sends a column of numbers in PostgreSQL's binary form of an array, with no Python object for each."""

    format = Format.BINARY

    def dump(self, column: Column) -> bytes:
        items = np.empty(len(column), _array_item(column.dtype))
        items["length"], items["value"] = 8, column
        return _ARRAY_HEAD.pack(1, 0, types[_type_of(column.dtype)].oid, len(column), 1) + items.tobytes()


def _array_item(kind: np.dtype) -> np.dtype:
    return np.dtype([("length", ">i4"), ("value", ">f8" if kind.kind == "f" else ">i8")])


def _type_of(kind: np.dtype) -> str:
    return "float8" if kind.kind == "f" else "int8"


def _unnested(columns: Mapping[str, Column | Sequence[str]]) -> str:
    """A query that turns the columns, given as parameters, into rows."""
    return "SELECT " + ", ".join(
        f"unnest(%s::{_type_of(column.dtype) if isinstance(column, np.ndarray) else 'text'}[]) AS {name}"
        for name, column in columns.items()
    )


def _copy_data(rows: Rows) -> bytes:
    """Rows in COPY's binary format. An unsigned field is for a SMALLINT, and any other for a column of its own size."""
    names = rows.dtype.names or ()
    fields = [("count", ">i2")]
    for name in names:
        kind = rows.dtype[name]
        fields += (f"{name} length", ">i4"), (name, ">i2" if kind.kind == "u" else f">{kind.kind}{kind.itemsize}")
    tuples = np.empty(len(rows), fields)
    tuples["count"] = len(names)
    for name in names:
        tuples[f"{name} length"], tuples[name] = tuples[name].itemsize, rows[name]
    return b"PGCOPY\n\xff\r\n\0" + bytes(8) + tuples.tobytes() + b"\xff\xff"


class PostgresConnection(Connection):
    def __init__(self, conninfo: str) -> None:
        self._conninfo = conninfo
        self._open()

    def _open(self) -> None:
        self._db = psycopg.connect(self._conninfo, autocommit=True)
        self._db.adapters.register_dumper(np.ndarray, _ArrayDumper)
        self._cursor = self._db.cursor()
        self._cursor.execute(_SETTINGS)

    def begin(self, *, write: bool) -> None:
        statement = _BEGIN_WRITE if write else _BEGIN_READ
        try:
            self._cursor.execute(statement)
        except psycopg.OperationalError:  # the server may have been restarted while this connection lay idle
            self.close()
            self._open()
            self._cursor.execute(statement)

    def execute(self, statement: str, *values: object) -> int:
        return self._cursor.execute(statement.replace("?", "%s"), values or None).rowcount

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        rows = list(rows)
        if len(rows) <= 1:  # a pipeline would cost another round trip
            return sum(self.execute(statement, *row) for row in rows)
        self._cursor.executemany(statement.replace("?", "%s"), rows)
        return self._cursor.rowcount

    def query(self, query: str, *values: object) -> list[tuple]:
        return self._cursor.execute(query.replace("?", "%s"), values or None, binary=True).fetchall()

    def query_each(self, query: str, given: Mapping[str, Column | Sequence[str]], dtype: np.dtype) -> Rows:
        for name in given:
            query = query.replace(f":{name}", f"given.{name}")
        fields = {f"column{place}": name for place, name in enumerate(dtype.names or ())}
        # OFFSET keeps the planner from turning it into a join.
        source = f"""FROM ({_unnested(given)}) AS given,
            LATERAL (SELECT * FROM ({query}) AS one OFFSET 0) AS found ({", ".join(fields)})"""
        columns = [column if isinstance(column, np.ndarray) else list(column) for column in given.values()]
        if dtype.hasobject:
            return np.array(self._cursor.execute(f"SELECT found.* {source}", columns).fetchall(), dtype)
        # As one array for each field, which takes a fraction of the time that a tuple for each row does.
        arrays = [f"array_send(array_agg({alias}::{_type_of(dtype[name])}))" for alias, name in fields.items()]
        [found] = self._cursor.execute(f"SELECT {', '.join(arrays)} {source}", columns, binary=True).fetchall()
        if found[0] is None:
            return np.empty(0, dtype)
        rows = np.empty(_ARRAY_HEAD.unpack_from(found[0])[3], dtype)
        for name, array in zip(fields.values(), found, strict=True):
            rows[name] = np.frombuffer(array, _array_item(dtype[name]), offset=_ARRAY_HEAD.size)["value"]
        return rows

    def insert(self, table: str, rows: Rows, on_conflict: str = "") -> None:
        columns = {name: rows[name] for name in rows.dtype.names or ()}
        if len(rows) and on_conflict:
            statement = f"INSERT INTO {table} ({', '.join(columns)}) {_unnested(columns)} {on_conflict}"
            self._cursor.execute(statement, list(columns.values()))
        elif len(rows):
            with self._cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT BINARY)") as copy:
                copy.write(_copy_data(rows))

    def interrupt(self) -> None:
        """Cancelling the statement would need an answer from the server."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(self._db.fileno())) as link:
            link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._db.close()


class PostgresDatabase(Database):
    dialect = Dialect(
        blob="BYTEA",
        clustered="",  # its rows lie in the order in which they were added
        timestamp="to_timestamp({0} / 1000000) + {0} % 1000000 * interval '1 microsecond'",
        lock_schema="SELECT pg_advisory_xact_lock(hashtext('damstream archive'))",
        has_archive="SELECT count(*) FROM pg_tables WHERE (schemaname, tablename) = (current_schema, 'archive_about')",
    )

    def __init__(self, url: str) -> None:
        super().__init__()
        self._connections, self._listing = WeakSet[PostgresConnection](), threading.Lock()
        parts = _parse(url)
        self.address = url
        server = ":".join(filter(None, (parts.get("host"), parts.get("port"))))
        self.name = f"postgresql://{server}/{parts.get('dbname', '')}"
        self._conninfo = make_conninfo(**_DEFAULTS | parts | {"client_encoding": "utf8"})
        try:
            with self.transaction() as db:
                [(encoding,)] = db.query("SHOW server_encoding")
        except StoreError as error:
            if any(refusal in str(error) for refusal in _REFUSALS):
                raise InputError(f"{error}; check the archive's URL") from None
            raise
        if encoding not in ("UTF8", "SQL_ASCII"):
            self.close()
            raise InputError(f"{self.name} has the encoding {encoding}, which cannot hold every id; create it as UTF8")

    def _connect(self) -> Connection:
        connection = PostgresConnection(self._conninfo)
        with self._listing:
            self._connections.add(connection)
        return connection

    def interrupt(self) -> None:
        with self._listing:
            for connection in self._connections:
                connection.interrupt()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, psycopg.errors.LockNotAvailable):
                with suppress(psycopg.Error), closing(self._connect()) as db:
                    db.query(_END_FROZEN_WRITERS)
            reason = str(error).partition("\n")[0].rstrip(".")
            raise StoreError(f"PostgreSQL: {reason}") from error


def _parse(url: str) -> dict[str, str]:
    """libpq's own messages quote the URL. And after a stray / or @, it takes part of the password for the host."""
    with suppress(psycopg.Error, UnicodeError):
        parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        if re.fullmatch(r"\w+://([^@/]*@)?[^@]*", url) and re.fullmatch(r"[\d,]*", parts.get("port", "")):
            return parts
    raise InputError(
        "the archive's URL is not understood; write postgresql://[USER:PASSWORD@]HOST[:PORT]/DATABASE, "
        "and percent-encode any of / ? % @ in the password"
    )
