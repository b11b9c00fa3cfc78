"""A child process that takes work off this one. It only saves time: whatever it does not deliver is done here."""

import gc
import logging
import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from subprocess import PIPE, Popen
from typing import Any

from damstream.refresh.allocator import keep_freed_memory

log = logging.getLogger(__name__)

Work = Callable[[], Iterable[object]]  # it must pickle, and so must its results, none of which is None

_COMMAND = sys.executable, "-P", "-c", f"from {__name__} import main; main()"
_PIPE_BYTES = 2**20  # a large dam's record passes in a few turns


class SecondProcess:
    """It does one piece of work at a time, and hands over each result as it has it. It takes none unless `running`."""

    def __init__(self) -> None:
        self._busy, self._alive = False, False

    @contextmanager
    def running(self) -> Iterator[None]:
        try:  # in a session of its own, so that Ctrl-C is for this process alone
            self._process = Popen(_COMMAND, stdin=PIPE, stdout=PIPE, pipesize=_PIPE_BYTES, start_new_session=True)
        except OSError as error:
            log.warning("A second process could not be started (%s); going on without it", error)
            yield
            return
        assert self._process.stdout
        self._results, self._alive = Connection(os.dup(self._process.stdout.fileno()), writable=False), True
        try:
            yield
        finally:
            self._busy = self._alive = False
            self._results.close()
            self._process.kill()
            self._process.communicate()

    @property
    def busy(self) -> bool:
        """Whether `results` has yet to come to the end of the last work."""
        return self._busy

    def start(self, work: Work, *, wait: bool = False) -> bool:
        """Whether it has taken the work. It does not while it is still at the last, unless told to `wait` for that."""
        for _ in self.results(wait=wait):
            pass
        if self._busy or not self._alive:
            return False
        self._busy = True
        self._send(work)
        return True

    def stop(self) -> None:
        """No more results of the present work are wanted."""
        if self._busy:
            self._send(None)

    def results(self, *, wait: bool = False) -> Iterator[Any]:
        """Those that have come, or with `wait` all that are to come. Work that raises an error ends early."""
        while self._busy and (wait or self._results.poll()):
            try:
                result = self._results.recv()
            except (EOFError, OSError):
                log.warning("The second process ended with status %s; going on without it", self._process.wait())
                result, self._alive = None, False
            if result is None:
                self._busy = False
            else:
                yield result

    def _send(self, work: Work | None) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `results` reports it
            pickle.dump(work, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()


def _listen(orders: queue.SimpleQueue[Work | None]) -> None:
    try:
        while True:
            orders.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)  # the parent has gone, however it ended


def main() -> None:
    gc.set_threshold(200_000)  # as the commands do
    keep_freed_memory()
    results, orders = Connection(os.dup(1), readable=False), queue.SimpleQueue[Work | None]()
    os.dup2(2, 1)  # a library that prints must not spoil a result
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()
    while True:
        if work := orders.get():
            with suppress(Exception):  # the parent meets the same error when it does the rest, and reports it
                for result in work():
                    results.send(result)
                    if not orders.empty():
                        break
            with suppress(BrokenPipeError):
                results.send(None)
