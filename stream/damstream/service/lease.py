"""A process's ownership of some partitions and their sites, from the claim until a rebalance or a failure."""

import asyncio
import logging
import uuid
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import ParamSpec, TypeVar

from damstream import clock
from damstream.archive import Archive
from damstream.engine import Engine, Output
from damstream.service import set_aside
from damstream.service.archiving import Archiving
from damstream.service.health import Health
from damstream.service.isolating_decoder import IsolatingDecoder
from damstream.service.loader import SiteLoader
from damstream.service.site_engines import SiteEngines
from damstream.service.transaction import Transaction
from damstream.state import DamagedState
from damstream.store import Claim, Fenced, Store, catalog
from damstream.types.commands import Answer, Command, Configure
from damstream.types.site import Site

log = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

GRACE = 4  # seconds. Well inside the ten that Docker and a Kafka rebalance allow


class Lease:
    """The claims, the engines of the claimed sites, and the tasks that work on them.

    A failed commit leaves the engines ahead of the store. So any failure ends the lease, and the host takes a new one.
    `home` gives a site's partition, or None for a site that this service does not run.
    """

    def __init__(
        self,
        store: Store,
        archive: Archive,
        claims: Iterable[Claim],
        home: Callable[[str], int | None],
        health: Health,
        engine_thread: Executor,
        found_damage: Mapping[str, DamagedState],
    ) -> None:
        self._engine_thread = engine_thread
        self.store, self.home, self._health = store, home, health
        self.claims = {claim.partition: claim for claim in claims}
        self.engines: dict[str, Engine] = {}
        self.sites: dict[str, Site] = {}  # those of other workers too
        self.decoder = IsolatingDecoder({}, health)
        self.archiving = Archiving(archive, store, self._claim_of, health)
        self.loader = SiteLoader(store, self.archiving, health, found_damage)
        self.refused: dict[str, str] = {}  # why, for each site whose engine will not take the file in the catalog
        self.damage: dict[str, DamagedState] = {}  # come upon while scoring, by site; it ends the lease
        self.site_engines = SiteEngines(self.engines, store, self.loader, self.archiving, health)
        self._warnings_reported = 0
        self.next_ticks: dict[str, int] = {}  # by site, as of its last commit
        self.lock = asyncio.Lock()  # held through each commit
        self.grace: float | None = GRACE  # how long `finish` waits for a commit under way; None for no limit
        self.ended = False
        self.error: BaseException | None = None
        self.catalog_revision = -1
        self._tasks: set[asyncio.Task[None]] = set()

    def _claim_of(self, site: str) -> Claim:
        partition = self.home(site)
        assert partition is not None
        return self.claims[partition]

    async def compute(
        self, function: Callable[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        """Run a function on the engine thread, so that heartbeats and /healthz go on however long it takes.

        Engines are changed only there, one call at a time, so a function that reads one never sees it half changed.
        On the event loop, read nothing of an engine but its `site`.
        """
        if self.ended:
            raise Fenced("the sites are being loaded again")
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._engine_thread, partial(function, *arguments, **options))

    async def call(self, site: str, transaction: Transaction, call: Callable[[Engine], Output | None]) -> str | None:
        """Add the output of a call to a site's engine to the transaction. If the call fails, undo it and say why."""
        return await self.compute(self.site_engines.call, site, transaction, call)

    async def conclude(self, transaction: Transaction) -> None:
        """After the steps: do the small rewinds, and give each site's alarm rules its rejections and warnings."""
        if sites := self.site_engines.awaiting_rewind(transaction):
            await self.compute(self.site_engines.rewind, sites, transaction)
        if transaction.rejected:
            await self.compute(self.site_engines.report_rejections, transaction)
        if self._warnings_unreported():
            self._warnings_reported = len(self._health.first_warnings)
            await self.compute(self.site_engines.report_warnings, list(self.engines), transaction)
        for site in self.loader.set_aside.keys() & transaction.outputs.keys():
            transaction.outputs[site] = list(map(set_aside.without_results, transaction.outputs[site]))

    def _warnings_unreported(self) -> bool:
        return self._warnings_reported < len(self._health.first_warnings)

    async def follow_catalog(self, transaction: Transaction) -> bool:
        """Load new sites and apply changed site files. Returns whether the catalog had changed."""
        revision = await asyncio.to_thread(catalog.revision, self.store)
        if revision == self.catalog_revision:
            return False
        configured = await asyncio.to_thread(self.loader.read_catalog)
        self.sites = {name: site for name, site in configured.items() if self.home(name) is not None}
        for name, site in self.sites.items():
            if self.home(name) not in self.claims:
                continue
            stand_in = None
            if name not in self.engines:
                self.engines[name], stand_in = await self.compute(self.loader.load, site, transaction)
                await self.compute(self.site_engines.resume, name, transaction)
            self.refused.pop(name, None)
            if self.engines[name].site != site:
                who, why, _ = await asyncio.to_thread(catalog.author, self.store, name)
                await self._carry_out(
                    Configure(site=name, id=uuid.uuid4().hex, config=site, who=who, why=why), transaction
                )
                _, answer = transaction.answers[-1]
                log.log(logging.INFO if answer.ok else logging.ERROR, "%s: %s", name, answer.message)
                if not answer.ok:
                    self.refused[name] = answer.message
            if stand_in:
                await self.compute(self.site_engines.take_over_from, stand_in, transaction)
        self.sites |= {name: engine.site for name, engine in self.engines.items()}
        self.decoder = await self.compute(self._new_decoder)
        self.catalog_revision = revision
        # An emptied or restored store shows here first. Using every claim makes this commit find it out.
        transaction.positions = {
            partition: claim.position for partition, claim in self.claims.items()
        } | transaction.positions
        return True

    def _new_decoder(self) -> IsolatingDecoder:
        decoder = IsolatingDecoder(self.sites, self._health)
        decoder.recall({name: engine.latest()["time"] for name, engine in self.engines.items()})
        return decoder

    async def check_claim(self, partition: int) -> None:
        """Raise `Fenced` if the partition has been taken over, by making a commit that changes nothing."""
        async with self.lock:
            claim = self.claims[partition]
            await asyncio.to_thread(self.store.commit, [claim], {})
            self.claims[partition] = claim._replace(commits=claim.commits + 1)

    async def command(self, command: Command, transaction: Transaction) -> None:
        if command.site not in self.engines:
            message = f"there is no site {command.site!r}; the service has {', '.join(sorted(self.sites))}"
            transaction.answers.append((command.site, Answer(command.id, False, message)))
            return
        if (why := self.loader.set_aside.get(command.site)) and not isinstance(command, set_aside.COMMANDS):
            transaction.answers.append((command.site, Answer(command.id, False, f"This is not possible now. {why}.")))
            return
        await self._carry_out(command, transaction)
        if isinstance(command, Configure) and (site := self.engines[command.site].site) != self.sites[command.site]:
            author = catalog.Author(command.who, command.why, by_command=True)
            await asyncio.to_thread(catalog.offer, self.store, site, author=author)
            await self.follow_catalog(transaction)

    async def _carry_out(self, command: Command, transaction: Transaction) -> None:
        if why := await self.call(command.site, transaction, lambda engine: engine.command(command, transaction.now)):
            message = f"The service failed on this command ({why}), and nothing has changed."
            transaction.answers.append((command.site, Answer(command.id, False, message)))

    async def tick(self, transaction: Transaction, behind: Collection[int] = ()) -> None:
        """Run the timers that are due, except in the partitions `behind`: the awaited readings may be unread there."""
        due = [site for site, time in self.next_ticks.items() if time <= transaction.now]
        if sites := [site for site in due if self.home(site) not in behind]:
            await self.compute(self.site_engines.tick, sites, transaction)

    def seconds_to_tick(self) -> float:
        """How long a commit can wait if no input comes."""
        if self._warnings_unreported():
            return 0
        return max(min(self.next_ticks.values(), default=clock.FOREVER) - clock.wall(), 0) / clock.SECOND

    def spawn(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        """Run a task for as long as the lease lasts. If it fails, the lease ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        if self.ended:
            task.cancel()
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.end(task.exception())

    def end(self, error: BaseException | None = None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            for task in self._tasks:
                task.cancel()

    async def finish(self) -> None:
        """End the lease, after waiting up to `grace` seconds for a commit that is under way."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self.ended else self.grace), self.lock:
                self.end()
        self.end()
        await self.finished()

    async def finished(self) -> None:
        """Wait until every spawned task has ended."""
        while self._tasks:
            await asyncio.wait(self._tasks)
