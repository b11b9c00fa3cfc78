"""`worker` or `serve` in a process of its own, which can be given a fault while it runs."""

import os
import re
import resource
import signal
from http.client import HTTPException

from damstream.cli import main
from damstream.service import refresher
from damstream.service.refresher import Refresher
from damstream.worker import member
from tests.servers.damstream import Service, eventually
from tests.servers.forked import FORKS, PRELOADED, write_output_to
from tests.service import faulty

FORKS.set_forkserver_preload([*PRELOADED, "tests.faults.warm"])
_ARMED = "Armed: "


class Victim(Service):
    """`process` is a `multiprocessing.Process`, and None while it is meant to be down."""

    fault = None  # one of `faulty`, to have from its start

    def start(self):
        """As a supervisor would: it ends at once if Redis or PostgreSQL is down, and is then started again."""
        self.log.touch()
        self._log_start = self.log.stat().st_size
        while True:
            arguments = [*self.arguments, "--listen", self.address]
            process = FORKS.Process(target=_run, args=(self.log, arguments, self.fault))
            process.daemon = True  # so that none outlives a failed run
            process.start()
            eventually(lambda process=process: self.ask("/healthz") or not process.is_alive())
            if process.is_alive():
                self.process = process
                return self
            assert re.search("Redis|PostgreSQL", self.output().splitlines()[-1]), self.output()[-3000:]

    def ask(self, path, *body, **headers):
        """The status, or None if there is no answer."""
        try:
            return self.request(path, *body, **headers)[0]
        except (OSError, HTTPException):
            return None

    def arm(self, fault):
        before = self.output().count(_ARMED)
        self.log.with_name("fault").write_text(fault)
        self.signal(signal.SIGUSR1)
        eventually(lambda: self.output().count(_ARMED) > before)

    def signal(self, number):
        os.kill(self.process.pid, number)

    def ended(self):
        """Wait for its end, and give its exit status."""
        eventually(lambda: not self.process.is_alive())
        process, self.process = self.process, None
        return process.exitcode

    def stop(self):
        self.process.terminate()
        return self.ended()

    def kill(self):
        if self.process:
            self.process.kill()
            self.ended()


def _run(log, arguments, fault):
    write_output_to(log)
    member.SESSION_TIMEOUT, refresher.FIRST_RETRY, refresher.LAST_RETRY = faulty.SESSION, 2, 2
    signal.signal(signal.SIGUSR1, lambda *_: _arm(log.with_name("fault").read_text()))
    if fault:
        faulty.inject(fault)
    main([*map(str, arguments)])


def _arm(fault):
    os.write(2, f"{_ARMED}{fault}\n".encode())
    match fault.split("-"):
        case ["refresh", _]:
            _spoil_one_refresh(fault)
        case ["disk", "full"]:
            # No file can be written for two seconds, not even the log.
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            signal.signal(signal.SIGALRM, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, limits))
            signal.alarm(2)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        case _:
            faulty.inject(fault)


def _spoil_one_refresh(fault, refresh=Refresher._work_on, command=refresher.COMMAND):
    async def spoiled(self, site):
        await self._rest()
        faulty.inject(fault)
        timeout, self._timeout = self._timeout, 1
        try:
            await refresh(self, site)
            Refresher._work_on = refresh
        finally:
            refresher.COMMAND, self._timeout = command, timeout

    Refresher._work_on = spoiled
