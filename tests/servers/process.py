"""A server in a child process, which can be stopped and started again on the same port and data."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "damstream"


class Unavailable(Exception):
    """A server cannot be had on this machine. The message says what to install."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name, install):
    if path := shutil.which(name):
        return path
    raise Unavailable(f"`{name}` is not on the PATH: install {install}")


def from_conda_forge(package, folder, file, *options):
    """The path of a package's file, fetched into the folder unless it is there; None if it cannot be had."""
    channel = ("--override-channels", "-c", "conda-forge")
    for conda in filter(shutil.which, ("micromamba", "mamba", "conda")):
        if not (folder / file).exists():
            subprocess.run([conda, "create", "-qy", "-p", folder, *channel, *options, package])
    return folder / file if (folder / file).exists() else None


class Server:
    """Subclasses give `command()`, and `ready()` if an open port is not enough."""

    def __init__(self, folder, port=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = self.folder / "output.log"
        self.process = None
        self.environment = {}
        self.options = {}  # more arguments of `subprocess.Popen`

    def command(self):
        raise NotImplementedError

    def listening(self):
        return listening(self.port)

    def ready(self):
        return self.listening()

    def output(self):
        """What it has printed since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def spawn(self, command, log):
        environment = os.environ | self.environment
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, **self.options
        )

    def start(self, timeout=180):
        name = type(self).__name__
        if self.listening():
            raise Unavailable(f"{name} cannot start: something already listens on {self.address}")
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = self.spawn(list(map(str, self.command())), log)
        deadline = time.monotonic() + timeout
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise Unavailable(f"{name} did not start:\n{self.output()[-3000:]}")
            time.sleep(0.05)
        return self

    def stop(self, timeout=60):
        """Ask it to stop, and give its exit status."""
        self.process.terminate()
        try:
            return self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()
