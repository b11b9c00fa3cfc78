"""All that a site remembers, and how it maps to the flat entries that a store keeps.

layout                  the format version, the channels, and each table's fields
doc/KEY                 a JSON document
blob/KEY                bytes
table/NAME/...          a table with one record a channel
page/NAME/...           a window; readers may leave these out
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from damstream.errors import InputError
from damstream.state.table import BULK, Changes, Recall, Table

__all__ = ["BULK", "FORMAT", "REWRITES", "Changes", "Recall", "State", "Table"]

FORMAT = 1
REWRITES = "doc/rewrites"  # while this entry stays the same, windows change only by additions to their journals


class _Format(msgspec.Struct):
    format: int


class _Layout(_Format):
    channels: list[str]
    tables: dict[str, tuple[int, list[list[Any]]]]  # width, and numpy's description of a record


class State:
    def __init__(self, channels: Sequence[str] = (), recall: Recall | None = None) -> None:
        self.channels, self._recall = list(channels), recall
        self._tables: dict[str, Table] = {}
        self._entries: dict[str, bytes] = {}
        self._changed: set[str] = set()
        self._layout_changed = True

    @classmethod
    def restore(cls, entries: Iterable[tuple[str, bytes]], recall: Recall | None = None) -> "State":
        """Entries may come in any order. Those after `layout` are not held in memory twice."""
        state, held, journals = cls((), recall), [], []

        def load(key: str, data: bytes) -> None:
            kind, *path = key.split("/")
            if kind in ("doc", "blob"):
                state._entries[key] = data
            elif len(path) == 3:
                journals.append((path[0], int(path[2]), data))
            elif len(path) == 2:
                state._tables[path[0]].load_page(int(path[1]), data)

        for key, data in entries:
            held.append((key, data))
            if key == "layout":
                state._load_layout(data)
            while held and not state._layout_changed:
                load(*held.pop())
        if state._layout_changed:
            raise InputError("the stored state has no layout, so it is incomplete; restore it from a backup")
        for name, _, entry in sorted(journals):
            state._tables[name].load_journal_entry(entry)
        return state

    def table(self, name: str, dtype: Any, width: int = 1) -> Table:
        """The table of that name, all zeros at first."""
        if name not in self._tables:
            self._tables[name] = Table(name, np.dtype(dtype), len(self.channels), width, self._recall)
            self._layout_changed = True
        table = self._tables[name]
        if table.dtype != dtype or table.width != width:
            raise InputError(f"the stored table {name!r} is not that of format {FORMAT}; use the release that wrote it")
        return table

    def get(self, key: str, type: Any) -> Any:
        data = self._entries.get(f"doc/{key}")
        return None if data is None else msgspec.json.decode(data, type=type)

    def put(self, key: str, document: Any) -> None:
        self._set(f"doc/{key}", msgspec.json.encode(document))

    def delete(self, key: str) -> None:
        self._set(f"doc/{key}", None)

    def keys(self, prefix: str, kind: str = "doc") -> list[str]:
        return sorted(key[len(kind) + 1 :] for key in self._entries if key.startswith(f"{kind}/{prefix}"))

    def get_blob(self, key: str) -> bytes | None:
        return self._entries.get(f"blob/{key}")

    def set_blob(self, key: str, data: bytes | None) -> None:
        self._set(f"blob/{key}", data)

    def arrange(self, channels: Sequence[str]) -> None:
        """Put these channels first, in this order. The others keep their data, in case they come back.

        Tables handed out before are no longer in use: ask for them again.
        """
        position = {channel: n for n, channel in enumerate(dict.fromkeys([*channels, *self.channels]))}
        if list(position) == self.channels:
            return
        moved_to = np.array([position[channel] for channel in self.channels], np.int64)
        for name, table in self._tables.items():
            self._changed.update(table.stored_keys())
            self._tables[name] = table.reordered(len(position), moved_to)
        self.channels, self._layout_changed = list(position), True

    def changes(self) -> Changes:
        """What has changed since the last call."""
        changes = Changes({}, [])
        if self._layout_changed:
            tables = {name: (table.width, table.dtype.descr) for name, table in self._tables.items()}
            changes.put["layout"] = msgspec.json.encode(_Layout(FORMAT, self.channels, tables))  # type: ignore[arg-type]
        for table in self._tables.values():
            if table.write(changes) and table.width > 1:
                self.put("rewrites", (self.get("rewrites", int) or 0) + 1)
        for key in self._changed:
            if key in self._entries:
                changes.put[key] = self._entries[key]
            elif key not in changes.put:
                changes.delete.append(key)
        self._changed.clear()
        self._layout_changed = False
        return changes

    def _set(self, key: str, data: bytes | None) -> None:
        if self._entries.get(key) == data:
            return
        if data is None:
            del self._entries[key]
        else:
            self._entries[key] = data
        self._changed.add(key)

    def _load_layout(self, data: bytes) -> None:
        found = msgspec.json.decode(data, type=_Format).format
        if found > FORMAT:
            raise InputError(f"the stored state has format {found} and this release reads up to {FORMAT}; upgrade it")
        layout = msgspec.json.decode(data, type=_Layout)
        self.channels = layout.channels
        for name, (width, fields) in layout.tables.items():
            self.table(name, np.lib.format.descr_to_dtype(fields), width)  # type: ignore[arg-type]
        self._layout_changed = False
