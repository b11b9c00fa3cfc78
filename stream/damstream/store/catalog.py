"""Each site's configuration in force. It is kept in the store, so that workers cannot disagree about it."""

import hashlib
import logging
from contextlib import suppress
from typing import NamedTuple

import msgspec

from damstream.clock import FOREVER, wall
from damstream.state import DamagedState, decoding
from damstream.store.base import Store
from damstream.types.site import Site

log = logging.getLogger(__name__)


class Author(NamedTuple):
    """Who or what brought a configuration, for the audit trail."""

    who: str = "the service"
    why: str = "this site file was found in the store"
    by_command: bool = False


class _Entry(msgspec.Struct):
    site: Site
    since: int
    versions: list[str]  # a digest of each configuration that has been in force, the present one last
    author: Author = Author()


class Catalog(NamedTuple):
    sites: dict[str, Site]
    damaged: dict[str, DamagedState]  # the sites whose entry cannot be read


def read(store: Store) -> Catalog:
    catalog = Catalog({}, {})
    for name, stored in store.configs().items():
        try:
            catalog.sites[name] = decode(name, stored).site
        except DamagedState as error:
            catalog.damaged[name] = error
    return catalog


def sites(store: Store) -> dict[str, Site]:
    """The sites whose entry can be read."""
    return read(store).sites


def decode(name: str, stored: bytes) -> _Entry:
    with decoding(name, "its configuration", "start with its site file, or run `damstream rebuild`"):
        entry = msgspec.json.decode(stored, type=_Entry)
        if entry.site.id != name:
            raise ValueError(f"it is that of {entry.site.id}")
        return entry


def revision(store: Store) -> int:
    """Changes whenever any site's configuration does."""
    return store.setting("catalog", 0)


def author(store: Store, name: str) -> Author:
    with suppress(KeyError, DamagedState):
        return decode(name, store.configs()[name]).author
    return Author()


def would_replace(store: Store, site: Site, written: int, *, only_copy: bool = False) -> bool:
    """Whether `offer` would change the catalog."""
    with suppress(KeyError, DamagedState):
        entry, digest = decode(site.id, store.configs()[site.id]), _digest(site)
        return entry.versions[-1:] != [digest] and not _is_superseded(entry, digest, written, only_copy)
    return True


def offer(
    store: Store, site: Site, written: int = FOREVER, author: Author | None = None, *, only_copy: bool = False
) -> bool:
    """Put a configuration in force, and say whether it now is.

    One that was in force before comes back only if its file was `written` after it was replaced. So going back is
    possible, but a worker that restarts with its old file undoes nothing. The `only_copy` of a service with one process
    gives way only to a command. A damaged entry is replaced.
    """
    digest = _digest(site)
    while True:
        old = store.configs().get(site.id)
        entry = _Entry(site, 0, [])
        try:
            entry = entry if old is None else decode(site.id, old)
        except DamagedState as error:
            log.error("%s: %s, so the site file takes its place", site.id, error.reason)
        if entry.versions[-1:] == [digest]:
            return True
        if _is_superseded(entry, digest, written, only_copy):
            return False
        versions = [*(each for each in entry.versions if each != digest), digest]
        if store.swap_config(site.id, old, msgspec.json.encode(_Entry(site, wall(), versions, author or Author()))):
            return True


def _digest(site: Site) -> str:
    return hashlib.sha256(msgspec.json.encode(site, order="deterministic")).hexdigest()[:16]


def _is_superseded(entry: _Entry, digest: str, written: int, only_copy: bool) -> bool:
    return digest in entry.versions and written <= entry.since and (entry.author.by_command or not only_copy)
