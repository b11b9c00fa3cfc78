"""Loading a site's engine from the store, or a stand-in if its state is damaged. See `set_aside`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import msgspec

from damstream.engine import Engine
from damstream.service.archiving import Archiving
from damstream.service.health import Health
from damstream.service.set_aside import Damage, fingerprint
from damstream.service.transaction import Transaction
from damstream.state import DamagedState
from damstream.store import Claim, Store, Write, catalog
from damstream.store.base import LogEnds
from damstream.store.stand_in import stand_in_name
from damstream.types.site import Site

log = logging.getLogger(__name__)

# A warning for the whole process, so that the alarms of its other sites carry it to people.
UNDELIVERABLE = "No alarm of {} can be delivered: {}"
_DAMAGE = "damage"  # the key of a `Damage`, among a stand-in's entries; `State` passes over it


class SiteLoader:
    """Its methods block. `found` is the damage that the previous lease came upon while it was scoring."""

    def __init__(self, store: Store, archiving: Archiving, health: Health, found: Mapping[str, DamagedState]) -> None:
        self._store, self._archiving, self._health, self._found = store, archiving, health, found
        self.set_aside: dict[str, str] = {}  # why, by site
        self._new_stand_ins: set[str] = set()  # those that are not to be loaded from what the store has

    def read_catalog(self) -> dict[str, Site]:
        """The site files in force. One that is damaged is replaced by the copy in its site's state."""
        for name, damage in catalog.read(self._store).damaged.items():
            try:
                catalog.offer(self._store, Engine.restore(self._store.snapshot(name, ()).items()).site)
            except DamagedState:
                self._health.warn("state_lost", f"{name} is not being watched: {damage}")
        return catalog.sites(self._store)

    def state_name(self, site: str) -> str:
        """The name under which the changes of a site's engine are stored."""
        return stand_in_name(site) if site in self.set_aside else site

    def load(self, site: Site, transaction: Transaction) -> tuple[Engine, Engine | None]:
        """The engine to run the site with. If the site has just come back into service, also its former stand-in."""
        name = stand_in_name(site.id)
        stored = self._store.snapshot(name, ())
        try:
            engine = self._load_own(site, stored)
        except DamagedState as error:
            return self._set_aside(site, error, transaction), None
        if not stored:
            return engine, None
        log.info("%s is back in service", site.id)
        transaction.writes[name] = Write(delete=self._keys(name))
        with suppress(DamagedState):
            return engine, Engine.restore(stored.items())
        return engine, None

    def reload(self, site: Site) -> Engine:
        """The engine that `load` gave, as of its last commit."""
        name = self.state_name(site.id)
        entries, recall = self._store.entries(name), partial(self._store.pages, name)
        archive = None if site.id in self.set_aside else self._archiving.writers[site.id]
        if site.id not in self._new_stand_ins and (first := next(entries, None)):
            return Engine.restore(chain([first], entries), recall, name, archive=archive)
        if name == site.id and self._store.revision(name):
            message = f"The state of {name} has gone from the store, and the archive has none: restore a backup"
            self._health.warn("state_lost", message, name)
        return Engine.create(site, recall, name, archive=archive)

    def commit(self, claims: Sequence[Claim], writes: dict[str, Write]) -> LogEnds:
        """Store a commit. If even the logs of a site that is set aside are damaged, do without them."""
        while True:
            try:
                ends = self._store.commit(claims, writes)
                break
            except DamagedState as error:
                if error.site not in self.set_aside or not writes.pop(error.site, None):
                    raise
                self._health.warn("state_lost", UNDELIVERABLE.format(error.site, error))
        self._new_stand_ins.clear()
        return ends

    def _load_own(self, site: Site, stand_in: Mapping[str, bytes]) -> Engine:
        if not stand_in:
            if site.id in self._found:
                raise self._found[site.id]
            self._archiving.claim(site.id)
            return self.reload(site)
        with suppress(KeyError, msgspec.DecodeError):
            damage = msgspec.json.decode(stand_in[_DAMAGE], type=Damage)
            if damage.fingerprint == self._fingerprint(site.id):
                raise DamagedState(site.id, damage.reason, damage.fix)
        entries, recall = self._store.entries(site.id), partial(self._store.pages, site.id)
        return Engine.restore(entries, recall, site.id, archive=self._archiving.claim(site.id))

    def _set_aside(self, site: Site, error: DamagedState, transaction: Transaction) -> Engine:
        damage = Damage(error.reason, error.fix, self._fingerprint(site.id))
        name, put = stand_in_name(site.id), {_DAMAGE: msgspec.json.encode(damage)}
        self.set_aside[site.id] = (
            f"{site.id} is set aside, as its stored state cannot be used: {error.reason}. To bring it back, "
            f"{error.fix}. Until then its readings are checked against their limits, but neither forecast nor kept"
        )
        transaction.writes[name] = Write(put)
        if site.id not in self._found:
            with suppress(DamagedState):
                return self.reload(site)
        # Whatever is stored of an earlier stand-in is damaged too.
        self._new_stand_ins.add(site.id)
        transaction.writes[name] = Write(put, self._keys(name))
        return self.reload(site)

    def _fingerprint(self, site: str) -> str:
        try:
            return fingerprint(self._store.entries(site))
        except DamagedState:  # the store cannot even list them
            return fingerprint([])

    def _keys(self, name: str) -> list[str]:
        return [key for key, _ in self._store.entries(name)]
