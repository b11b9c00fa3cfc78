"""Where the sites' state outlives a process: one interface, on Redis or on SQLite."""

from pathlib import Path

from damstream.errors import Fenced, StoreError
from damstream.store.base import Claim, Dump, Store, Write

__all__ = ["Claim", "Dump", "Fenced", "Store", "StoreError", "Write", "open_store"]


def open_store(address: str | Path, prefix: str = "dam") -> Store:
    """Open a Redis URL, or a data folder for SQLite."""
    if "://" in str(address):
        from damstream.store.redis import RedisStore

        return RedisStore(str(address), prefix)
    from damstream.store.sqlite import SqliteStore

    return SqliteStore(Path(address))
