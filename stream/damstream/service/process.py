"""A long-running process: its log, and its orderly end."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Coroutine


class _NoRepeats(logging.Filter):
    """While a server is down, its client library says so ten times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("damstream"):
            return True
        line = record.pathname, record.lineno
        if record.created - self._last.get(line, 0) < 10:
            return False
        self._last[line] = record.created
        return True


def start_log(level: str) -> None:
    handler = logging.StreamHandler()
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    handler.addFilter(_NoRepeats())
    # Libraries stay at warnings: below that they log whole requests, logins included.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("damstream").setLevel(level.upper())


def run_until_stopped(service: Coroutine[object, object, object]) -> None:
    """SIGTERM and Ctrl-C cancel the service, which is a normal end."""
    # A batch is tens of thousands of short-lived objects, none in a cycle: searching them would double their cost.
    gc.freeze()
    gc.set_threshold(200_000)

    async def main() -> None:
        task, loop = asyncio.create_task(service), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            # Not the loop's own signal handlers, which Windows lacks.
            signal.signal(number, lambda *_: task.done() or loop.call_soon_threadsafe(task.cancel))
        try:
            await task
        except asyncio.CancelledError as error:
            if not task.cancelling():  # status 0 would tell a supervisor that all is well
                raise RuntimeError("the service was cancelled, though nobody asked it to stop") from error

    asyncio.run(main())
