"""Python on an old SQLite library, as on RHEL 9 and Debian 11 (3.34). It is fetched from conda-forge."""

import os
import subprocess
import sys

import pytest

from tests.servers.process import CACHE, from_conda_forge

# Python's module names a few newer functions, which we never call. Bound lazily, they need not be there.
_PRELUDE = """
import os, sys
flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)
import sqlite3
sys.setdlopenflags(flags)
assert sqlite3.sqlite_version == {version!r}, sqlite3.sqlite_version
"""


def run_with_sqlite(version, code, *arguments):
    """Run Python code in a process that has that version of SQLite, and give the finished process."""
    folder = CACHE / f"sqlite-{version}"
    linux = sys.platform == "linux"
    if not (library := linux and from_conda_forge(f"sqlite={version}", folder, "lib/libsqlite3.so.0", "--no-deps")):
        pytest.skip(f"SQLite {version} could not be fetched: it needs Linux, and micromamba, mamba or conda")
    command = [sys.executable, "-c", _PRELUDE.format(version=version) + code, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(library)}, capture_output=True, text=True)
