"""Where the sites' state outlives a process: one interface, on Redis or on SQLite."""

from damstream.store.base import Claim, Dump, Fenced, Store, StoreError, Write, open_store

__all__ = ["Claim", "Dump", "Fenced", "Store", "StoreError", "Write", "open_store"]
