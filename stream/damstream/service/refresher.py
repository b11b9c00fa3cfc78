"""Keeps the owned sites' models fresh, one site at a time, in a child process that scoring never waits for."""

import asyncio
import logging
import math
import sys
import time
from contextlib import suppress

import msgspec

from damstream.backoff import Backoff
from damstream.service.background import BackgroundWork
from damstream.service.refresh_process import HEADER, Job
from damstream.service.service_alarms import WARNING

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 30, 3600  # seconds after a failure, doubling from one to the other
COMMAND = (sys.executable, "-P", "-m", "damstream.service.refresh_process")


class RefreshFailed(Exception):
    pass


class Refresher(BackgroundWork):
    subject = "refresh"
    _process: asyncio.subprocess.Process | None = None

    def _new_backoff(self) -> Backoff:
        return Backoff(FIRST_RETRY, LAST_RETRY)

    def consider(self, site: str) -> None:
        engine = self._lease.engines[site]
        # A person who has sent a history is waiting for its model, so that site goes first, even after a failure.
        awaited = bool(engine.status.history_requests)
        if (awaited or site not in self._due) and engine.refresh_due():
            self._schedule(site, -math.inf if awaited else 0)

    async def _work_on(self, site: str) -> None:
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

        cleared = f"The model of {site} can be refreshed again"
        why = why or await self._commit_call(site, lambda engine, now: engine.take_up(version, now), cleared)
        if not why:
            in_use = engines[site].version
            log.info("%s: refreshed in %.1f s; model %s is in use", site, seconds, in_use and in_use.number)
            self._succeeded(site)
            del self._due[site]
            self.consider(site)
            return
        await self._rest()
        await self._commit_call(site, lambda engine, now: engine.refresh_failed(why, now))
        if self._failed(site, why):
            message = f"The model of {site} cannot be refreshed: {why}. Its forecasts are ageing, or there are none"
            await self._alarm(site, WARNING, message)

    async def _ask_process(self, site: str) -> bytes:
        if not self._process:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(*COMMAND, stdin=pipe, stdout=pipe)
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

    async def _rest(self) -> None:
        """End the child process, which holds torch and a copy of the windows."""
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
