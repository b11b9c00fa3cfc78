"""What `worker` and `serve` both do around their engines: hold a lease, commit, refresh, rewind, notify and count."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from damstream.archive import Archive
from damstream.notify.destinations import Destinations
from damstream.notify.notifier import Notifier
from damstream.service import set_aside
from damstream.service.commit import HostOutput, Step, commit
from damstream.service.health import Health
from damstream.service.lease import Lease
from damstream.service.loader import UNDELIVERABLE
from damstream.service.metrics import Metrics
from damstream.service.refresher import Refresher
from damstream.service.rewinder import Rewinder
from damstream.service.site_files import SiteFiles
from damstream.service.transaction import Transaction
from damstream.service.warm_up import warm_up
from damstream.site.watched import SiteFile
from damstream.state import DamagedState
from damstream.store import Store
from damstream.types.site import Site

log = logging.getLogger(__name__)

_SCRAPE_WAIT = 3  # seconds; Prometheus gives a scrape ten


class Settings(NamedTuple):
    destinations: Destinations = Destinations()
    refresh_timeout: float = 1800  # seconds
    stall_timeout: float = 60


class Host:
    """The parts of a process that outlast its leases. Enter `notifier` before the first lease."""

    def __init__(self, files: Iterable[SiteFile], store: Store, archive: Archive, settings: Settings) -> None:
        warm_up()
        self.files, self.store, self.archive, self._settings = list(files), store, archive, settings
        self.lease: Lease | None = None
        self._engine_thread = ThreadPoolExecutor(1, "engine")  # see `Lease.compute`
        self._damage: dict[str, tuple[tuple[int, int], DamagedState]] = {}  # each with its partition and epoch
        self._site_series = b""  # as last rendered
        self.metrics = Metrics(lambda: list(self.lease.engines.values()) if self.lease else [])
        self.health = Health(settings.stall_timeout, self.metrics.registry)
        self._site_files = SiteFiles(self.files, store, self.health)
        self.metrics.healthy.set_function(self.health.ok)
        self.archive_answers = True  # at the last check
        self.metrics.archive_up.set_function(lambda: self.archive_answers)
        self.notifier = Notifier(store, self.metrics.registry, settings.destinations, self.health.problems)
        self.health.more_warnings.append(self.notifier.warnings)
        self.health.trouble("lease", "the sites have not been loaded")

    @asynccontextmanager
    async def owning(
        self, partitions: Iterable[int], home: Callable[[str], int | None], host_output: HostOutput
    ) -> AsyncIterator[Lease]:
        """Claim partitions and load their sites. On leaving, raises the error that ended the lease, if any."""
        await asyncio.to_thread(self.store.bind_archive, self.archive)  # again, in case the store has been emptied
        await asyncio.to_thread(self._site_files.offer_all)
        claims = await asyncio.to_thread(lambda: [self.store.claim(partition) for partition in partitions])
        # Had the site been restored since, or been run by another worker, its partition would have skipped an epoch.
        epochs = {(claim.partition, claim.epoch - 1) for claim in claims}
        found = {site: damage for site, (epoch, damage) in self._damage.items() if epoch in epochs}
        lease = Lease(self.store, self.archive, claims, home, self.health, self._engine_thread, found)
        self._host_output, self._notified = host_output, set[str]()
        self._background = [
            work(lease, partial(self.commit, lease), self._settings.refresh_timeout, self.metrics)
            for work in (Refresher, Rewinder)
        ]
        self.lease, loaded = lease, False
        try:
            await self.commit(lease, lease.follow_catalog)
            loaded = True
            for work in self._background:
                lease.spawn(work.run())
            lease.spawn(self._site_files.watch(lease, partial(self.commit, lease)))
            log.info("Scoring %s", ", ".join(lease.engines) or "no site for now")
            self.health.clear("lease")
            self.health.ready = True
            yield lease
        finally:
            self.lease, self.health.ready, self._site_series = None, False, b""
            self.health.trouble("lease", "the sites have not been loaded")
            await lease.finish()
            self.health.warnings.pop(set_aside.REASON, None)
            # For the next lease, with what this one was told of if it failed before it could set those sites aside.
            self._damage = {
                site: ((claim.partition, claim.epoch), damage)
                for site, damage in (found | lease.damage).items()
                for claim in claims
                if claim.partition == home(site) and (site in lease.damage or not loaded)
            }
            if not lease.lock.locked():  # free the engines before the next lease loads its own
                self._engine_thread.submit(lease.engines.clear)
                self._engine_thread.submit(gc.collect)
        if lease.error:
            raise lease.error

    @asynccontextmanager
    async def delivering(self, sites: Iterable[str]) -> AsyncIterator[None]:
        """Deliver these sites' alarms while there is no lease to do so."""
        tasks = [asyncio.create_task(self._despite_damage(site, self.notifier.run(site))) for site in sites]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def site_in_force(self, site: str) -> Site | None:
        return self.lease.sites.get(site) if self.lease else None

    async def render_metrics(self) -> bytes:
        """The body of /metrics. While a slow batch keeps the engines busy, the sites' series are the previous ones."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SCRAPE_WAIT):
                loop, aside = asyncio.get_running_loop(), self.lease.loader.set_aside if self.lease else {}
                self._site_series = await loop.run_in_executor(self._engine_thread, self.metrics.render_sites, aside)
        return self.metrics.render_service() + self._site_series

    async def commit(self, lease: Lease, step: Step, arrived: float | None = None) -> Transaction:
        """Commit, update the metrics, wake the background work and the notifier. `arrived` is in monotonic time."""

        async def step_and_enrol(transaction: Transaction) -> None:
            await step(transaction)
            for site in transaction.outputs.keys() - self._notified:
                await self._despite_damage(site, self.notifier.enrol([site]))

        try:
            transaction = await commit(lease, step_and_enrol, self._host_output)
        except Exception:
            self.metrics.commit_failures.inc()
            raise
        if arrived is not None:
            self.metrics.latency.observe(time.monotonic() - arrived)
        if transaction.rejected:
            self.metrics.reject(transaction.rejected)
        for site, outputs in transaction.outputs.items():
            for output in outputs:
                self.metrics.count(site, output.counts)
            if not lease.ended:
                self._follow_up(lease, site, transaction)
        return transaction

    async def _despite_damage(self, site: str, delivery: Awaitable[None]) -> None:
        """A site whose alarm log or cursors are damaged must not stop the others."""
        try:
            await delivery
        except DamagedState as error:
            self.health.warn("state_lost", UNDELIVERABLE.format(site, error))

    def _follow_up(self, lease: Lease, site: str, transaction: Transaction) -> None:
        if site not in lease.loader.set_aside:
            for work in self._background:
                work.consider(site)
        if site not in self._notified:
            self._notified.add(site)
            lease.spawn(self._despite_damage(site, self.notifier.run(site)))
        elif alarms := transaction.stored_alarms(site):
            self.notifier.wake(site, alarms)
