"""Services forked from a process that has their code loaded, which spares each start over a second of CPU.

Such a start shows nothing about imports or memory. For those, and in benchmarks, use a plain `Service`.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
from contextlib import chdir
from functools import cache
from pathlib import Path

from tests.servers.damstream import Service

FORKS = multiprocessing.get_context("forkserver")
PRELOADED = ["pytest", "tests.servers.preloaded"]  # a fork imports its parent's main program again
FORKS.set_forkserver_preload(PRELOADED)


class ForkedService(Service):
    def spawn(self, command, log):
        # A wrapper needs a new process, and so may a variable that is read on import.
        if command[:2] != [sys.executable, "-m"] or not all(name.startswith("DAMSTREAM_") for name in self.environment):
            return super().spawn(command, log)
        return _Fork(command[2:], log.name, os.environ | self.environment)


class _Fork:
    """As much of `subprocess.Popen` as the tests use, for `python -m ARGUMENTS`."""

    def __init__(self, arguments, log, environment):
        _start_fork_server()
        self._process = FORKS.Process(target=_run_module, args=(arguments, log, environment))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


@cache
def _start_fork_server():
    with chdir(Path(__file__).parents[2]):  # it finds `tests` only through its working directory
        multiprocessing.forkserver.ensure_running()


def write_output_to(log):
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)


def _run_module(arguments, log, environment):
    write_output_to(log)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
