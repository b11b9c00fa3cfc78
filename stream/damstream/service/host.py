"""What `worker` and `serve` both do around their engines: own sites, commit, refresh, notify and keep count."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from damstream.metrics import Metrics
from damstream.notify.notifier import Destinations, Notifier
from damstream.service.commit import Outlet, Step, commit
from damstream.service.footprint import give_memory_back, load_numba, reuse_memory
from damstream.service.health import Health
from damstream.service.refresher import Refresher
from damstream.service.rehearsal import rehearse
from damstream.service.tenure import Tenure
from damstream.service.turn import Turn
from damstream.store import Store, catalog
from damstream.store.catalog import SiteFile

log = logging.getLogger(__name__)


class Settings(NamedTuple):
    destinations: Destinations = Destinations()
    refresh_timeout: float = 1800  # seconds
    stall_timeout: float = 60


class Host:
    """Enter `notifier` before owning any site."""

    def __init__(self, files: Iterable[SiteFile], store: Store, settings: Settings) -> None:
        reuse_memory()
        load_numba()
        rehearse()
        self.files, self.store, self._settings = list(files), store, settings
        self.tenure: Tenure | None = None
        self.metrics = Metrics(lambda: list(self.tenure.engines.values()) if self.tenure else [])
        self.health = Health(settings.stall_timeout, self.metrics.registry)
        self.metrics.healthy.set_function(self.health.ok)
        self.notifier = Notifier(store, self.metrics.registry, settings.destinations, self.health.ok)
        self.health.trouble("tenure", "the sites have not been loaded")

    @asynccontextmanager
    async def owning(
        self, partitions: Iterable[int], home: Callable[[str], int | None], outlet: Outlet
    ) -> AsyncIterator[Tenure]:
        """Claim partitions and load their sites. On leaving, raises whatever ended the tenure, wherever it happened."""
        await asyncio.to_thread(self._offer_files)
        claims = await asyncio.to_thread(lambda: [self.store.claim(partition) for partition in partitions])
        tenure = Tenure(self.store, claims, home, self.health)
        self._outlet, self._notified = outlet, set[str]()
        self._refresher = Refresher(
            tenure, lambda step: self.commit(tenure, step), self._settings.refresh_timeout, self.metrics
        )
        self.tenure = tenure
        try:
            await self.commit(tenure, tenure.follow_catalog)
            tenure.spawn(self._refresher.run())
            tenure.spawn(give_memory_back())
            log.info("Scoring %s", ", ".join(tenure.engines) or "no site for now")
            self.health.clear("tenure")
            self.health.ready = True
            yield tenure
        finally:
            self.tenure, self.health.ready = None, False
            self.health.trouble("tenure", "the sites have not been loaded")
            await tenure.finish()
            if not tenure.lock.locked():  # free the engines before the next tenure loads its own
                tenure.engines.clear()
                gc.collect()
        if tenure.error:
            raise tenure.error

    def _offer_files(self) -> None:
        for site, written in self.files:
            if not catalog.offer(self.store, site, written):
                log.warning("%s: a newer site file stays in force; to go back to this one, save it again", site.id)

    async def commit(self, tenure: Tenure, step: Step, arrived: float | None = None) -> Turn:
        """Commit, then count it and set off what follows from it. `arrived` is the input's monotonic time."""
        try:
            turn = await commit(tenure, step, self._outlet)
        except Exception:
            self.metrics.commit_failures.inc()
            raise
        if arrived is not None:
            self.metrics.latency.observe(time.monotonic() - arrived)
        if turn.rejected:
            self.metrics.reject(turn.rejected)
        for site, outputs in turn.outputs.items():
            for output in outputs:
                self.metrics.count(site, output.counts)
            if not tenure.ended:
                self._follow_up(tenure, site, any(output.alarms for output in outputs))
        return turn

    def _follow_up(self, tenure: Tenure, site: str, alarms: bool) -> None:
        self._refresher.consider(site)
        if site not in self._notified:
            self._notified.add(site)
            tenure.spawn(self.notifier.run(site))
        elif alarms:
            self.notifier.wake(site)
