"""Keeps the owned sites' models fresh, one site at a time, in a child process that scoring never waits for."""

import asyncio
import logging
import os
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from damstream.backoff import Backoff
from damstream.engine import Engine, Output
from damstream.service.commit import Step
from damstream.service.lease import Lease
from damstream.service.metrics import Metrics
from damstream.service.refresh_process import HEADER, Job
from damstream.service.service_alarms import CLEAR, WARNING, alarm
from damstream.service.transaction import Transaction

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 30, 3600  # seconds after a failure, doubling from one to the other
_FAILURES_TO_ALARM = 3  # in a row; one may be no more than a restart of Redis
COMMAND = (sys.executable, "-P", "-m", "damstream.service.refresh_process")


class RefreshFailed(Exception):
    pass


class Refresher:
    def __init__(
        self, lease: Lease, commit: Callable[[Step], Awaitable[Transaction]], timeout: float, metrics: Metrics
    ) -> None:
        self._lease, self._commit, self._timeout, self._metrics = lease, commit, timeout, metrics
        self._due: dict[str, float] = {}  # when each may start, on the monotonic clock
        self._backoffs: dict[str, Backoff] = defaultdict(lambda: Backoff(FIRST_RETRY, LAST_RETRY))
        self._failures: Counter[str] = Counter()
        self._wake = asyncio.Event()
        self._process: asyncio.subprocess.Process | None = None

    def consider(self, site: str) -> None:
        """Note whether a site wants a refresh. Call it straight after a commit, before the next can begin."""
        engine = self._lease.engines[site]
        # A person who has sent a history is waiting for its model, so that site goes first, even after a failure.
        awaited = bool(engine.status.history_requests)
        if (awaited or site not in self._due) and engine.refresh_due():
            self._due[site] = 0 if awaited else time.monotonic()
            self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                site = min(self._due, key=self._due.__getitem__, default=None)
                delay = None if site is None else self._due[site] - time.monotonic()
                if site is not None and delay is not None and delay <= 0:
                    await self._refresh(site)
                    continue
                await self._stop_process()  # it holds torch and a copy of the windows
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), delay)
        finally:
            await self._stop_process()

    async def _refresh(self, site: str) -> None:
        engines, started = self._lease.engines, time.monotonic()
        if not await self._lease.compute(lambda: engines[site].refresh_due()):
            del self._due[site]
            return
        try:
            async with asyncio.timeout(self._timeout):
                version, why = await self._ask_process(site), ""
        except TimeoutError:
            version, why = b"", f"it took more than {self._timeout:g} s; see --refresh-timeout"
        except (RefreshFailed, OSError) as error:
            version, why = b"", str(error) or repr(error)
        seconds = time.monotonic() - started
        self._metrics.refresh_seconds.observe(seconds)

        if not why and not (why := await self._commit_call(site, lambda engine, now: engine.take_up(version, now))):
            in_use = engines[site].version
            log.info("%s: refreshed in %.1f s; model %s is in use", site, seconds, in_use and in_use.number)
            self._backoffs[site].succeeded()
            del self._due[site], self._failures[site]
            await self._alarm(site, CLEAR, f"The model of {site} can be refreshed again")
        else:
            await self._stop_process()
            delay = self._backoffs[site].failed()
            self._due[site] = time.monotonic() + delay
            log.error("%s: the refresh failed (%s). It is not tried again for %d s", site, why, delay)
            await self._commit_call(site, lambda engine, now: engine.refresh_failed(why, now))
            self._failures[site] += 1
            if self._failures[site] >= _FAILURES_TO_ALARM:
                message = f"The model of {site} cannot be refreshed: {why}. Its forecasts are ageing, or there are none"
                await self._alarm(site, WARNING, message)

    async def _alarm(self, site: str, level: int, message: str) -> None:
        await self._commit_call(site, lambda engine, now: alarm("refresh", level, message, now)(engine))

    async def _commit_call(self, site: str, call: Callable[[Engine, int], Output]) -> str:
        """Commit a call to the site's engine. Returns why it failed, or an empty string."""
        why = None

        async def step(transaction: Transaction) -> None:
            nonlocal why
            why = await self._lease.call(site, transaction, lambda engine: call(engine, transaction.now))

        await self._commit(step)
        return why or ""

    async def _ask_process(self, site: str) -> bytes:
        if not self._process:
            # One thread, unless the user says otherwise: scoring needs a core of its own.
            threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *COMMAND, stdin=pipe, stdout=pipe, env=threads | os.environ
            )
        process, store = self._process, self._lease.store
        assert process.stdin and process.stdout
        # Through the pipe, because a command line is public and the address may hold a password.
        process.stdin.write(msgspec.json.encode(Job(store.address, store.prefix, site)) + b"\n")
        try:
            ok, size = HEADER.unpack(await process.stdout.readexactly(HEADER.size))
            result = await process.stdout.readexactly(size)
        except asyncio.IncompleteReadError:
            raise RefreshFailed(f"its process ended with status {await process.wait()}") from None
        if not ok:
            raise RefreshFailed(result.decode())
        return result

    async def _stop_process(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
