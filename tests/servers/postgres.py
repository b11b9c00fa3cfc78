"""PostgreSQL, with its own defaults: every commit is on disk."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg.sql
from yarl import URL

from tests.servers.process import CACHE, Server, Unavailable, from_conda_forge

USER = "damstream"


def programs():
    """The folder of the machine's own `postgres`, or else of one fetched into the cache."""
    if path := shutil.which("postgres"):
        return Path(path).resolve().parent
    if debian := list(Path("/usr/lib/postgresql").glob("*/bin/postgres")):
        return max(debian, key=lambda path: float(path.parts[-3])).parent
    if path := from_conda_forge("postgresql", CACHE / "postgresql", "bin/postgres"):
        return path.parent
    raise Unavailable("no `postgres` could be found or fetched: apt install postgresql; brew install postgresql")


class PostgresServer(Server):
    """`url` is that of an empty database. `settings` are those of postgresql.conf."""

    def __init__(self, folder, port=None, *, settings=None, password=None):
        super().__init__(folder, port)
        self.url = str(URL(f"postgresql://{USER}@{self.address}/postgres").with_password(password))
        self.password = password
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
        } | (settings or {})
        self.data = self.folder / "data"
        self._outside = ExitStack()
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root, and no other user can enter pytest's folders. So the data is elsewhere.
            nobody = pwd.getpwnam("nobody")
            self.options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": "/"}
            if not self.data.exists() and not all(each.stat().st_mode & 1 for each in self.data.resolve().parents):
                self.data.unlink(missing_ok=True)
                self.data.symlink_to(self._outside.enter_context(tempfile.TemporaryDirectory(prefix="postgres-")))
            self.data.mkdir(exist_ok=True)
            os.chown(self.data, nobody.pw_uid, nobody.pw_gid)

    def command(self):
        data = self.data.resolve()
        if not (data / "PG_VERSION").exists():
            self._initialise(data)
        return [programs() / "postgres", "-D", data, *(f"--{name}={value}" for name, value in self.settings.items())]

    def _initialise(self, data):
        command = [programs() / "initdb", "-D", data, "-U", USER, "--encoding=UTF8", "--locale=C", "--no-sync"]
        done = subprocess.run([*command, "--auth=trust"], capture_output=True, text=True, **self.options)
        if self.password and not done.returncode:
            (data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
            alone = [programs() / "postgres", "--single", "-D", data, "postgres"]
            statement = psycopg.sql.SQL(f"ALTER ROLE {USER} PASSWORD {{}}\n").format(self.password).as_string()
            done = subprocess.run(alone, input=statement, capture_output=True, text=True, **self.options)
        if done.returncode:
            raise Unavailable(f"PostgreSQL's data could not be made:\n{done.stderr}")

    def ready(self):
        return "ready to accept connections" in self.output()

    def processes(self):
        """The server's first process, and all that it has started."""
        first = psutil.Process(self.process.pid)
        return [first, *first.children()]

    @contextmanager
    def frozen(self):
        """Its connections stay open, and new ones are accepted, but nothing is answered."""
        self.process.send_signal(signal.SIGSTOP)  # so that it starts no more
        processes = self.processes()
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in reversed(processes):
                process.resume()

    def stop(self, timeout=60):
        self.process.send_signal(signal.SIGINT)  # on SIGTERM it waits for its clients to leave
        try:
            return self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        """Kill all of its processes, as a crash of its machine would."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)  # so that it starts no more
            processes = self.processes()
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            # The next server refuses to start while one of them holds the shared memory.
            while any(map(_runs, processes)):
                time.sleep(0.01)
        self.process.wait()

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)  # as quick as a kill, but it frees its shared memory
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        self.kill()
        self._outside.close()


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def empty_schema(url):
    """A URL that leads to a new schema of that database, and so to an archive of its own."""
    schema = f"test_{uuid.uuid4().hex[:10]}"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"CREATE SCHEMA {schema}")
    yield f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}"
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(f"DROP SCHEMA {schema} CASCADE")
