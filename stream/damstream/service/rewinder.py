"""Runs the rewinds that are too large to be done within a batch, so that scoring never waits for the archive's past."""

import asyncio
import logging
import time

from damstream import clock
from damstream.backoff import Backoff
from damstream.engine import RewindJob
from damstream.service.background import BackgroundWork
from damstream.service.service_alarms import CLEAR, CRITICAL
from damstream.store import StoreError

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 2, 300  # seconds after a failure, doubling from one to the other
_POLL = 0.1  # seconds. A rewind becomes due once its late readings have stopped coming


class Rewinder(BackgroundWork):
    """A large rewind is done in parts. Each is read from the archive on another thread, and then has a commit."""

    subject = "rewind"

    def _new_backoff(self) -> Backoff:
        return Backoff(FIRST_RETRY, LAST_RETRY)

    def consider(self, site: str) -> None:
        if site not in self._due and self._lease.engines[site].rewinds_pending:
            self._schedule(site)

    async def _work_on(self, site: str) -> None:
        lease, started = self._lease, time.monotonic()
        cleared = f"The changed readings of {site} can be taken in again"
        if not await lease.compute(lambda: lease.engines[site].rewinds_pending):
            del self._due[site]
            if site in self._failures:  # what failed here has since been done within a batch
                self._succeeded(site)
                await self._alarm(site, CLEAR, cleared)
            return
        try:
            async with lease.lock:
                job = await lease.compute(self._plan, site)
            if job is None:
                self._schedule(site, _POLL)
                return
            async with asyncio.timeout(self._timeout):
                await asyncio.to_thread(job.run)
        except TimeoutError:
            why = f"it took more than {self._timeout:g} s; see --refresh-timeout"
        except Exception as error:  # neither call changes the engine, so scoring can go on
            if not isinstance(error, StoreError):
                log.exception("%s: a fault in a rewind", site)
            why = f"{type(error).__name__}: {error}"[:200]
        else:
            why = await self._commit_call(site, lambda engine, now: engine.finish_rewind(job, now), cleared)
        self._metrics.rewind_seconds.observe(time.monotonic() - started)
        if not why:
            self._succeeded(site)
            self._schedule(site)  # behind the other sites
            return
        self._metrics.rewind_failures.inc()
        if self._failed(site, why):
            message = (
                f"Late, corrected or recalibrated readings of {site} are in the archive, but cannot be worked into "
                f"its windows: {why}. Until they are, its forecasts and alarms may rest on the old values, and its "
                "model is not refreshed"
            )
            await self._alarm(site, CRITICAL, message)

    def _plan(self, site: str) -> RewindJob | None:
        engine, now = self._lease.engines[site], clock.wall()
        return engine.plan_rewind(now) if engine.rewind_due(now) else None
