"""Redis, set up as the workers need it: every write on disk, and nothing evicted."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.servers.process import CACHE, Server, Unavailable, from_conda_forge


def executable():
    """The machine's own `redis-server`, or else one fetched into the cache by a package manager that is at hand."""
    if path := shutil.which("redis-server"):
        return path
    folder = CACHE / "redis"
    path = folder / "bin" / "redis-server"
    if not from_conda_forge("redis-server", folder, "bin/redis-server") and shutil.which("apt-get"):
        _unpack_debian_packages(path)
    if not path.exists():
        raise Unavailable("no `redis-server` could be found or fetched: apt install redis-server; brew install redis")
    return path


def _unpack_debian_packages(path):
    """Needs no root, and installs nothing on the machine."""
    root = path.parents[1] / "debian"
    with tempfile.TemporaryDirectory() as downloads:
        packages = ["redis-server", "redis-tools", "libjemalloc2", "liblzf1", "libatomic1"]
        if subprocess.run(["apt-get", "-qq", "download", *packages], cwd=downloads).returncode:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        for package in Path(downloads).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    libraries = ":".join(map(str, root.glob("usr/lib/*-linux-*")))
    path.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{root}/usr/bin/redis-server" "$@"\n')
    path.chmod(0o755)


class RedisServer(Server):
    """`settings` are those of redis.conf."""

    def __init__(self, folder, port=None, *, settings=None):
        super().__init__(folder, port)
        self.url = f"redis://{self.address}"
        self.settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "dir": self.folder,
            "save": "",
            "appendonly": "yes",
            "appendfsync": "always",
            "rdbcompression": "no",  # the state comes compressed
            "maxmemory-policy": "noeviction",
        } | (settings or {})

    def command(self):
        return [executable(), *(word for name, value in self.settings.items() for word in (f"--{name}", value))]

    def ready(self):
        return "Ready to accept connections" in self.output()
