"""All that a site remembers, and how it maps to the flat entries that a store keeps.

layout                  the format version, the channels, and each table's fields
doc/KEY                 a JSON document
blob/KEY                bytes
table/NAME/...          a table with one record a channel
page/NAME/...           a window; readers may leave these out
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from damstream.state.errors import DamagedState, decoding
from damstream.state.fields import Records, copy_fields, lost_fields, lost_keys
from damstream.state.migrations import STEPS
from damstream.state.table import BULK, Changes, Convert, Recall, Table, window_keys

__all__ = ["BULK", "FORMAT", "REWRITES", "Changes", "DamagedState", "Recall", "Records", "State", "Table", "decoding"]

T = TypeVar("T")

FORMAT = max(STEPS)
REWRITES = "doc/rewrites"  # while this entry stays the same, windows change only by additions to their journals


class _Format(msgspec.Struct):
    format: int


class _Layout(_Format):
    channels: list[str]
    tables: dict[str, tuple[int, list[list[Any]]]]  # width, and numpy's description of a record


class State:
    def __init__(self, channels: Sequence[str] = (), recall: Recall | None = None, site: str = "") -> None:
        self.channels, self._recall, self.site = list(channels), recall, site
        self._stored_widths: dict[str, int] = {}
        self._tables: dict[str, Table] = {}
        self._entries: dict[str, bytes] = {}
        self._changed: set[str] = set()
        self._layout_changed = True

    @classmethod
    def restore(cls, entries: Iterable[tuple[str, bytes]], recall: Recall | None = None, site: str = "") -> "State":
        """Load stored entries, in any order, and migrate them to the present format.

        Entries that come after `layout` are not held in memory twice. `site` is only for naming it in errors.
        """
        state, found = cls((), recall, site), 0
        held: list[tuple[str, bytes]] = []
        journals: list[tuple[str, int, bytes]] = []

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
                found = state._load_layout(data)
            while held and found:
                load(*held.pop())
        if not found:
            raise DamagedState(site, "it has no layout, so it is incomplete")
        for name, _, entry in sorted(journals):
            state._tables[name].load_journal_entry(entry)
        state._layout_changed = found < FORMAT
        for number in range(found + 1, FORMAT + 1):
            with decoding(site, f"format {number - 1}"):
                STEPS[number](state)
        return state

    # Tables

    def table(self, name: str, dtype: np.dtype, width: int = 1) -> Table:
        """The table of that name, all zeros at first. So are the fields that `dtype` has gained since it was stored."""
        stored = self._tables.get(name)
        if stored is None:
            self._replace(name, Table(name, dtype, len(self.channels), width, self._recall))
        elif stored.width != width:
            raise self._unmigrated(f"the table {name} is {stored.width} records wide, not {width}")
        elif stored.dtype != dtype:
            self._refuse_loss(f"the table {name}", lost_fields(stored.dtype, dtype))
            self.copy_table(name, name, dtype)
        return self._tables[name]

    def stored_rows(self, name: str) -> Records | None:
        """For migrations: a table's rows with the fields that they were stored with, if there is such a table."""
        return self._tables[name].all_rows() if name in self._tables else None

    def copy_table(
        self, source: str, target: str, dtype: np.dtype | None = None, convert: Convert = copy_fields
    ) -> None:
        """For migrations: make `target`, which may be `source` itself, by `convert(old records, new records)`.

        By default the fields that both have are copied. The new records are zero at first.
        """
        if table := self._tables.get(source):
            dtype = table.dtype if dtype is None else dtype
            self._replace(target, table.copy(target, dtype, len(self.channels), np.arange(len(self.channels)), convert))

    def drop_table(self, name: str) -> None:
        self._replace(name, None)

    def window_keys(self, channels: list[int]) -> list[str]:
        """Every key that may hold part of these channels' windows, before a migration is written back or after."""
        widths = [*self._stored_widths.items(), *((name, table.width) for name, table in self._tables.items())]
        return [key for name, width in dict.fromkeys(widths) if width > 1 for key in window_keys(name, width, channels)]

    # Documents and blobs

    def get(self, key: str, type: type[T]) -> T | None:
        data = self._entries.get(f"doc/{key}")
        if data is None:
            return None
        with decoding(self.site, f"the document {key}"):
            document = msgspec.json.decode(data, type=type)
        if msgspec.json.encode(document) != data:
            self._refuse_loss(f"the document {key}", lost_keys(msgspec.json.decode(data), document))
        return document

    def put(self, key: str, document: object) -> None:
        self._set(f"doc/{key}", msgspec.json.encode(document))

    def delete(self, key: str) -> None:
        self._set(f"doc/{key}", None)

    def keys(self, prefix: str, kind: str = "doc") -> list[str]:
        return sorted(key[len(kind) + 1 :] for key in self._entries if key.startswith(f"{kind}/{prefix}"))

    def get_blob(self, key: str) -> bytes | None:
        return self._entries.get(f"blob/{key}")

    def set_blob(self, key: str, data: bytes | None) -> None:
        self._set(f"blob/{key}", data)

    def stored_dtype(self, name: str, dtype: np.dtype) -> np.dtype:
        """For records kept in blobs: the type that they were stored with. The caller stores them again as `dtype`."""
        fields = self.get(f"fields/{name}", list)
        with decoding(self.site, f"the document fields/{name}"):
            stored = dtype if fields is None else np.lib.format.descr_to_dtype(fields)
        self._refuse_loss(f"the blob {name}", lost_fields(stored, dtype))
        self.put(f"fields/{name}", dtype.descr)
        return stored

    # All of it

    def arrange(self, channels: Sequence[str]) -> None:
        """Put these channels first, in this order. The others keep their data, in case they come back.

        Tables handed out before are no longer in use: ask for them again.
        """
        position = {channel: n for n, channel in enumerate(dict.fromkeys([*channels, *self.channels]))}
        if list(position) == self.channels:
            return
        moved_to = np.array([position[channel] for channel in self.channels], np.int64)
        for name, table in self._tables.items():
            self._replace(name, table.copy(name, table.dtype, len(position), moved_to, copy_fields))
        self.channels, self._layout_changed = list(position), True

    def changes(self) -> Changes:
        """What has changed since the last call."""
        changes = Changes({}, [])
        if self._layout_changed:
            tables = {name: (table.width, table.dtype.descr) for name, table in self._tables.items()}
            changes.put["layout"] = msgspec.json.encode(_Layout(FORMAT, self.channels, tables))  # type: ignore[arg-type]
        rewritten = [table.write(changes) and table.width > 1 for table in self._tables.values()]
        if any(rewritten) or self._layout_changed:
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

    def _replace(self, name: str, table: Table | None) -> None:
        if old := self._tables.get(name):
            self._changed.update(old.stored_keys())
        if table:
            self._tables[name] = table
        else:
            self._tables.pop(name, None)
        self._layout_changed = True

    def _refuse_loss(self, what: str, lost: Iterable[str]) -> None:
        if names := ", ".join(dict.fromkeys(lost)):
            raise self._unmigrated(f"{what} has fields that this release would drop or narrow ({names})")

    def _unmigrated(self, reason: str) -> DamagedState:
        return DamagedState(self.site, reason, "use the release that wrote it, or add a migration")

    def _load_layout(self, data: bytes) -> int:
        """Make the tables that the layout describes, and return its format."""
        found = msgspec.json.decode(data, type=_Format).format
        if found > FORMAT:
            reason = f"it has format {found} and this release reads up to {FORMAT}"
            raise DamagedState(self.site, reason, "upgrade damstream")
        layout = msgspec.json.decode(data, type=_Layout)
        self.channels = layout.channels
        for name, (width, fields) in layout.tables.items():
            self.table(name, np.lib.format.descr_to_dtype(fields), width)  # type: ignore[arg-type]
            self._stored_widths[name] = width
        return found
