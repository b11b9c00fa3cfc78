"""Each site's configuration in force. It is kept in the store, so that workers cannot disagree about it."""

import hashlib
from typing import NamedTuple

import msgspec

from damstream.clock import FOREVER, wall
from damstream.store.base import Store
from damstream.types.site import Site


class SiteFile(NamedTuple):
    site: Site
    written: int  # when the file was last saved


class _Entry(msgspec.Struct):
    site: Site
    since: int
    versions: list[str]  # a digest of each configuration that has been in force, the present one last


def sites(store: Store) -> dict[str, Site]:
    return {name: msgspec.json.decode(entry, type=_Entry).site for name, entry in store.configs().items()}


def revision(store: Store) -> int:
    """Changes whenever any site's configuration does."""
    return store.setting("catalog", 0)


def offer(store: Store, site: Site, written: int = FOREVER) -> bool:
    """Put a configuration in force, and say whether it now is.

    One that was in force before comes back only if its file was `written` after it was replaced. So going back is
    possible, but a worker that restarts with its old file undoes nothing.
    """
    digest = hashlib.sha256(msgspec.json.encode(site, order="deterministic")).hexdigest()[:16]
    while True:
        old = store.configs().get(site.id)
        entry = msgspec.json.decode(old, type=_Entry) if old else _Entry(site, 0, [])
        if entry.versions[-1:] == [digest]:
            return True
        if digest in entry.versions and written <= entry.since:
            return False
        if store.swap_config(site.id, old, msgspec.json.encode(_Entry(site, wall(), [*entry.versions, digest]))):
            return True
