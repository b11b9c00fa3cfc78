"""The engines of a lease's sites, and all that is done to them. Every method here runs on the engine thread."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from damstream.clock import MINUTE
from damstream.engine import Engine, Output
from damstream.intake.messages import SiteBatch
from damstream.service import outage_alarm, service_alarms, set_aside
from damstream.service.archiving import Archiving
from damstream.service.fault_isolation import FaultIsolation, rejections
from damstream.service.health import Health
from damstream.service.loader import SiteLoader
from damstream.service.receipts import Taken, runs, share_out
from damstream.service.service_alarms import CLEAR, CRITICAL, alarm
from damstream.service.transaction import Transaction
from damstream.state import DamagedState
from damstream.store import Store
from damstream.types.readings import Outcome, Readings
from damstream.types.records import Rejection

TICK_RETRY = MINUTE  # after a timer has failed


class SiteEngines:
    def __init__(
        self, engines: dict[str, Engine], store: Store, loader: SiteLoader, archiving: Archiving, health: Health
    ) -> None:
        self._engines, self._store, self._loader, self._health = engines, store, loader, health
        self._archiving = archiving
        self._isolation = FaultIsolation(engines, loader.reload, health)
        self._tick_retries: dict[str, int] = {}

    def call(self, site: str, transaction: Transaction, call: Callable[[Engine], Output | None]) -> str | None:
        return self._isolation.attempt(site, transaction, call)

    def resume(self, site: str, transaction: Transaction) -> None:
        """Start on a site that has just been loaded."""
        now, call = transaction.now, partial(self.call, site, transaction)
        transaction.outputs.setdefault(site, [])
        if site not in self._loader.set_aside:
            self._catch_up(site, transaction)
        call(partial(Engine.resume, now=now))
        call(Engine.warm_up)
        call(alarm("timers", CLEAR, f"{site} has been loaded again, and its timers are tried afresh", now))
        call(alarm("rewind", CLEAR, f"{site} has been loaded again, and its rewinds are tried afresh", now))
        outage_alarm.end(self._store, site, transaction)
        self.report_warnings([site], transaction)
        if why := self._loader.set_aside.get(site):
            call(alarm("set_aside", CRITICAL, why, now))
            self._health.warn(set_aside.REASON, ". ".join(self._loader.set_aside.values()))

    def _catch_up(self, site: str, transaction: Transaction) -> None:
        """Give the archive what only the windows have, or have the windows made again from an archive that is ahead."""
        writer, now = self._archiving.writers[site], transaction.now
        is_new = writer.behind and not writer.last_batch()  # it takes the place of one that is lost

        def catch_up(engine: Engine) -> None:
            engine.status.unarchived |= is_new
            engine.seed_archive(now)
            if writer.ahead:
                engine.rewind_all(now)

        if why := self.call(site, transaction, catch_up):
            reason = f"it cannot be brought into step with the archive ({why})"
            raise DamagedState(site, reason, "report this fault, and upgrade damstream once it is mended")

    def take_over_from(self, stand_in: Engine, transaction: Transaction) -> None:
        """Clear a stand-in's alarms, but first give the site's own engine the breaches that go on."""
        site = self._engines[stand_in.site.id].site
        breaching = set_aside.breaching_readings(stand_in, site)
        self._isolation.step(site.id, transaction, breaching, history=False, source="while set aside")
        if others := set_aside.other_breaches(stand_in, self._engines[site.id]):
            self.call(site.id, transaction, partial(Engine.reject, rejections=others, now=transaction.now))
        logged = b"".join(record for _, record in self._store.read_log(site.id, "alarms"))
        records = set_aside.closing_records(stand_in.alarms.standing(), logged, transaction.now)
        transaction.add(site.id, Output(alarms=records))

    def step(self, batches: Sequence[SiteBatch], transaction: Transaction, source: str) -> list[Taken]:
        """Give each batch to its site's engine, in order. `source` is where they came from, for the archive."""
        taken: dict[int, Taken] = {}
        for run in runs(batches):  # joined, since a step has a fixed cost
            site, history, *_ = batches[run[0]]
            parts = [batches[index].readings for index in run]
            readings = Readings.join(parts) if len(parts) > 1 else parts[0]
            engine, rejected = self._engines[site], None
            if engine.retired:
                message = f"{engine.retired}, so this reading was not kept. See `damstream retire --undo`."
                rejected = rejections(engine.site, readings, "site_retired", message)
            else:
                whole = self._isolation.step(site, transaction, readings, history=history, source=source)
                if site in self._loader.set_aside:
                    rejected = set_aside.rejected_readings(engine.site, readings)
            if rejected is not None:
                whole = Taken(np.full(readings.size, Outcome.REJECTED, np.uint8), rejected)
                transaction.rejected += rejected
            taken.update(zip(run, share_out(self._engines[site].site, whole, parts), strict=True))
        return [taken[index] for index in range(len(batches))]

    def rewind(self, sites: Iterable[str], transaction: Transaction) -> None:
        """Do the small rewinds at once, so that a sender's reply follows their forecasts and alarms."""
        for site in sites:
            self.call(site, transaction, partial(Engine.rewind, now=transaction.now))

    def awaiting_rewind(self, transaction: Transaction) -> list[str]:
        """Timers rewind too, so a site whose timers have failed is left to their next try."""
        sites = transaction.outputs.keys() - self._tick_retries.keys()
        return [site for site in sites if self._engines[site].rewinds_pending]

    def tick(self, sites: Iterable[str], transaction: Transaction) -> None:
        now = transaction.now
        for site in sites:
            if why := self.call(site, transaction, partial(Engine.tick, now=now)):
                self._tick_retries[site] = now + TICK_RETRY
                transaction.outputs.setdefault(site, [])  # so that the commit schedules the retry
                message = (
                    f"The timers of {site} have failed ({why}), and are tried again each minute. Meanwhile a silent "
                    "instrument raises no alarm, and a reading whose load is late is not scored"
                )
                self.call(site, transaction, alarm("timers", CRITICAL, message, now))
            elif self._tick_retries.pop(site, None):
                self.call(site, transaction, alarm("timers", CLEAR, f"The timers of {site} work again", now))

    def next_tick(self, site: str) -> int:
        return self._tick_retries.get(site) or self._engines[site].next_tick()

    def report_rejections(self, transaction: Transaction) -> None:
        """Give each site's rejections to its alarm rules."""
        by_site: dict[str, list[Rejection]] = defaultdict(list)
        for rejection in transaction.rejected:
            # A stand-in has had its site's readings already.
            if rejection.site and rejection.site in self._engines and rejection.reason != set_aside.REASON:
                by_site[rejection.site].append(rejection)
        for site, rejected in by_site.items():
            self.call(site, transaction, partial(Engine.reject, rejections=rejected, now=transaction.now))

    def report_warnings(self, sites: Iterable[str], transaction: Transaction) -> None:
        """Make the sites' alarms match the warnings of this process."""
        warnings, now = self._health.first_warnings, transaction.now
        for site in sites:
            for kind, level in service_alarms.WARNINGS.items():
                if message := warnings.get((kind, site)) or warnings.get((kind, None)):
                    self.call(site, transaction, alarm(kind, level, message, now))
                else:
                    self.call(site, transaction, alarm(kind, CLEAR, service_alarms.RESTARTED, now))
