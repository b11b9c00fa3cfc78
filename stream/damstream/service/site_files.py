"""A process's own site files: offered to the catalog at the start of each lease, and whenever they change."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from damstream.clock import FOREVER
from damstream.engine import Engine
from damstream.errors import InputError
from damstream.service.commit import Step
from damstream.service.health import Health
from damstream.service.lease import Lease
from damstream.service.service_alarms import CLEAR, WARNING, alarm
from damstream.service.transaction import Transaction
from damstream.site.watched import POLL, SiteFile
from damstream.state import DamagedState
from damstream.store import Store, StoreError, catalog

log = logging.getLogger(__name__)

_SUBJECT = "site_file"  # of the warning and of the alarm


def check_site_files(files: Iterable[SiteFile], store: Store) -> None:
    """At start: raises InputError for a file that would be put in force, and that its site's engine would refuse."""
    for file in files:
        _check(file, store, file.written)


def _check(file: SiteFile, store: Store, written: int) -> None:
    if catalog.would_replace(store, file.site, written, only_copy=file.only_copy):
        with suppress(DamagedState):  # a new site has no state, and a damaged one is set aside
            engine = Engine.restore(store.snapshot(file.site.id, ()).items())
            try:
                engine.review_site(file.site)
            except InputError as error:
                raise InputError(f"{file.name}: {error}") from None


class SiteFiles:
    """A file that is wrong or refused leaves the one in force as it is, and gives a warning and an alarm."""

    def __init__(self, files: Iterable[SiteFile], store: Store, health: Health) -> None:
        self._files, self._store, self._health = {file.site.id: file for file in files}, store, health
        self._refused: dict[str, str] = {}  # why, by site
        self._edited: set[str] = set()  # the sites whose files have changed since they were last offered

    def offer_all(self) -> None:
        for site in self._files:
            self._offer(site)

    async def watch(self, lease: Lease, commit: Callable[[Step], Awaitable[Transaction]]) -> None:
        """Run for as long as the lease lasts."""
        told: dict[str, str | None] = {}  # what each site's alarm says. An earlier owner may have left one
        while True:
            with suppress(StoreError):  # the file stays among those edited
                if await asyncio.to_thread(self._poll):
                    await commit(lease.follow_catalog)
            problems = self._problems(lease)
            if problems:
                self._health.warn(_SUBJECT, ". ".join(problems.values()))
            else:
                self._health.warnings.pop(_SUBJECT, None)
            if news := {
                site: problems.get(site) for site in list(lease.engines) if told.get(site, "") != problems.get(site)
            }:
                await commit(partial(_tell, lease, news))
                told |= news
            await asyncio.sleep(POLL)

    def _poll(self) -> bool:
        """Offer the files that have changed. Returns whether there were any."""
        for site, file in self._files.items():
            before = file.site
            # A copy that is only touched must not displace a newer file that another worker has brought.
            if file.poll() and not file.problem and (file.site != before or site in self._refused):
                self._edited.add(site)
        edited = list(self._edited)
        for site in edited:
            self._offer(site)
        return bool(edited)

    def _offer(self, site: str) -> None:
        file, edited = self._files[site], site in self._edited
        written = FOREVER if edited else file.written  # an old file that is moved into place keeps its old time
        try:
            _check(file, self._store, written)
        except InputError as error:
            self._refused[site] = str(error)
        else:
            why = "the file was changed" if edited else "the service was started with this file"
            author = catalog.Author(f"{file.name} on {socket.gethostname()}", why)
            if not catalog.offer(self._store, file.site, written, author, only_copy=file.only_copy):
                log.warning("%s: a newer site file stays in force; to go back to this one, save it again", site)
            self._refused.pop(site, None)
        self._edited.discard(site)

    def _problems(self, lease: Lease) -> dict[str, str]:
        wrong = {site: file.problem for site, file in self._files.items() if file.problem}
        return {
            site: f"The new site file of {site} is not in force, and the earlier one stays: {why.rstrip('.')}"
            for site, why in (lease.refused | self._refused | wrong).items()
        }


async def _tell(lease: Lease, problems: dict[str, str | None], transaction: Transaction) -> None:
    for site, problem in problems.items():
        level, message = (WARNING, problem) if problem else (CLEAR, f"No site file of {site} is waiting to be mended")
        await lease.call(site, transaction, alarm(_SUBJECT, level, message, transaction.now))
