"""Watched files are parsed in a child process, with limits on memory and time.

The parsers are compiled code that ends its whole process when an allocation fails, and a small file can ask for any
amount. Here that costs only the file.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

from damstream.errors import InputError
from damstream.types.readings import Readings
from damstream.types.records import Rejection


class Addition(NamedTuple):
    """New bytes of a file, with enough of those before them to read them by."""

    name: str
    old: bytes
    new: bytes
    skipped_lines: int  # how many lines were cut out of `old`


class Added(NamedTuple):
    readings: Readings
    rejected: list[Rejection]
    notes: list[str]


class FileProcess:
    """The child starts at the first `read`, and again after it has died. `seconds` are for each `read`."""

    def __init__(self, memory: int = 2 << 30, seconds: float = 120) -> None:
        self._memory, self._seconds = memory, seconds
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False

    def read(self, site: bytes, addition: Addition) -> Added:
        """`site` is a `Site` as JSON. Raises InputError if the file cannot be read."""
        answer = self._ask(site, addition)
        if answer in (-9, -15):  # SIGKILL or SIGTERM from outside, so perhaps not the file's doing
            answer = self._ask(site, addition)
        if isinstance(answer, Added):
            return answer
        if isinstance(answer, InputError):
            raise answer
        raise InputError(
            f"reading it needs more than {self._memory >> 20} MB, or crashed the parser (status {answer}); "
            "try it with `damstream check`"
        )

    def _ask(self, site: bytes, addition: Addition) -> Added | InputError | int:
        """The child's answer, or its exit status."""
        if self._closed:
            raise InterruptedError("the service is stopping")
        if not self._child or self._child.poll() is not None:
            self._child = self._start()
        child = self._child
        assert child.stdin and child.stdout
        overdue = threading.Event()

        def give_up() -> None:
            overdue.set()
            child.kill()

        (timer := threading.Timer(self._seconds, give_up)).start()
        try:
            pickle.dump((site, addition), child.stdin)
            child.stdin.flush()
            answer: Added | InputError = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):  # closing flushes what the dead child never took
                child.stdin.close()
            child.stdout.close()
            status = child.wait()
            if overdue.is_set():
                return InputError(f"reading it takes more than {self._seconds} s; load it with `damstream send`")
            return status
        finally:
            timer.cancel()
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "damstream.gateway.increment", str(self._memory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Each thread's stack counts against the limit on memory, and the libraries start one for each core.
            env=os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C is for the parent. Each system passes over the other's way to say so.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def close(self) -> None:
        """It may be called while another thread waits in `read`."""
        self._closed = True
        if self._child:
            self._child.kill()
            self._child.wait()
