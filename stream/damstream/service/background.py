"""Work that a lease does for its sites beside scoring: one site at a time, and again later if it fails."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from damstream.backoff import Backoff
from damstream.engine import Engine, Output
from damstream.service.commit import Step
from damstream.service.lease import Lease
from damstream.service.metrics import Metrics
from damstream.service.service_alarms import CLEAR, alarm
from damstream.service.transaction import Transaction

log = logging.getLogger(__name__)

Commit = Callable[[Step], Awaitable[Transaction]]

_FAILURES_TO_ALARM = 3  # in a row; one may be no more than a restart of a server


class BackgroundWork(ABC):
    subject: str  # what the work is called, in the log and as the subject of its alarm

    def __init__(self, lease: Lease, commit: Commit, timeout: float, metrics: Metrics) -> None:
        self._lease, self._commit, self._timeout, self._metrics = lease, commit, timeout, metrics
        self._due: dict[str, float] = {}  # when each site's may start, on the monotonic clock
        self._backoffs: dict[str, Backoff] = defaultdict(self._new_backoff)
        self._failures: Counter[str] = Counter()
        self._wake = asyncio.Event()

    @abstractmethod
    def consider(self, site: str) -> None:
        """Note whether a site wants this work. Call it straight after a commit, before the next can begin."""

    @abstractmethod
    def _new_backoff(self) -> Backoff: ...

    @abstractmethod
    async def _work_on(self, site: str) -> None:
        """It must take the site out of `_due`, or give it a new time there."""

    async def _rest(self) -> None:
        """Called when no site's work is due, and at the end."""
        return

    async def run(self) -> NoReturn:
        try:
            while True:
                self._wake.clear()
                site = min(self._due, key=self._due.__getitem__, default=None)
                delay = None if site is None else self._due[site] - time.monotonic()
                if site is not None and delay is not None and delay <= 0:
                    await self._work_on(site)
                    continue
                await self._rest()
                with suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await self._wake.wait()
        finally:
            await self._rest()

    def _schedule(self, site: str, delay: float = 0) -> None:
        self._due[site] = time.monotonic() + delay
        self._wake.set()

    def _succeeded(self, site: str) -> None:
        self._backoffs[site].succeeded()
        del self._failures[site]

    def _failed(self, site: str, why: str) -> bool:
        """Schedule the next try. Returns whether people should now be told."""
        self._schedule(site, delay := self._backoffs[site].failed())
        log.error("%s: the %s failed (%s). It is not tried again for %d s", site, self.subject, why, delay)
        self._failures[site] += 1
        return self._failures[site] >= _FAILURES_TO_ALARM

    async def _alarm(self, site: str, level: int, message: str) -> None:
        await self._commit_call(site, lambda engine, now: alarm(self.subject, level, message, now)(engine))

    async def _commit_call(self, site: str, call: Callable[[Engine, int], Output], cleared: str = "") -> str:
        """Commit a call to the site's engine. Returns why it failed, or an empty string.

        If it works, the message `cleared` ends this work's alarm, which an earlier lease may have raised.
        """
        why = None

        async def step(transaction: Transaction) -> None:
            nonlocal why
            why = await self._lease.call(site, transaction, lambda engine: call(engine, transaction.now))
            if cleared and not why:
                await self._lease.call(site, transaction, alarm(self.subject, CLEAR, cleared, transaction.now))

        await self._commit(step)
        return why or ""
