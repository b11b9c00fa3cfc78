"""All that a site remembers, and how it maps to the flat entries that a store keeps.

layout                  the format version, the channels, and each table's fields
inventory               how many entries of each kind there are, so that a missing one is noticed
doc/KEY                 a JSON document
blob/KEY                bytes
table/NAME/...          a table with one record a channel
page/NAME/...           a wide table; readers may leave these out
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

import msgspec
import numpy as np

from damstream.state.errors import DamagedState, decoding
from damstream.state.fields import Records, copy_fields, lost_fields, lost_keys
from damstream.state.migrations import STEPS
from damstream.state.pages import Changes, Convert, PagedArray
from damstream.state.table import Table
from damstream.state.wide_table import BULK, Recall, WideTable, possible_keys

__all__ = [
    "BULK",
    "FORMAT",
    "REWRITES",
    "Changes",
    "DamagedState",
    "Recall",
    "Records",
    "State",
    "Table",
    "WideTable",
    "decoding",
]

T = TypeVar("T")

FORMAT = max(STEPS)
REWRITES = "doc/rewrites"  # while this entry stays the same, windows change only by additions to their journals
_DOCUMENTS = "documents and blobs"  # in the inventory, beside the tables


class _Format(msgspec.Struct):
    format: int


class _Layout(_Format):
    channels: list[str]
    tables: dict[str, tuple[int, list[list[object]]]]  # width, and numpy's description of a record


class State:
    def __init__(self, channels: Sequence[str] = (), recall: Recall | None = None, site: str = "") -> None:
        self.channels, self._recall, self.site = list(channels), recall, site
        self._stored_widths: dict[str, int] = {}
        self._tables: dict[str, PagedArray] = {}
        self._entries: dict[str, bytes] = {}
        self._inventory: dict[str, int] = {}  # as stored
        self._changed: set[str] = set()
        self._layout_changed = True

    @classmethod
    def restore(
        cls, entries: Iterable[tuple[str, bytes]], recall: Recall | None = None, site: str = "", *, whole: bool = True
    ) -> "State":
        """Load stored entries, in any order, and migrate them to the present format.

        `recall` is for the site's owner, who gives every entry. Those that come after `layout` are not held in memory
        twice. `site` is only for naming it in errors. If the entries are not `whole`, what they lack starts empty.
        """
        state, found = cls((), recall, site), 0
        held: list[tuple[str, bytes]] = []
        journals: dict[tuple[str, int], tuple[str, bytes]] = {}

        def load(key: str, data: bytes) -> None:
            match key.split("/"):
                case ["doc", *_]:
                    msgspec.json.decode(data, type=msgspec.Raw)  # some are not used for weeks, and damage must show now
                    state._entries[key] = data
                case ["blob", *_]:
                    if not data:
                        raise ValueError("it is empty")
                    state._entries[key] = data
                case ["inventory"]:
                    state._inventory = msgspec.json.decode(data, type=dict[str, int])
                case [_, name, "journal", number]:
                    journals[name, int(number)] = key, data
                case [_, name, page]:
                    state._tables[name].load_page(int(page), data)

        for key, data in entries:
            held.append((key, data))
            if key == "layout":
                with decoding(site, "its layout"):
                    found = state._load_layout(data)
            while held and found:
                with decoding(site, f"the entry {held[-1][0]}"):
                    load(*held.pop())
        if not found:
            raise DamagedState(site, "it has no layout, so it is incomplete")
        for (name, _), (key, data) in sorted(journals.items()):
            with decoding(site, f"the entry {key}"):
                state._tables[name].load_journal_entry(data)
        if whole and found > 1:  # format 1 had no inventory
            state._check_inventory()
        state._layout_changed = found < FORMAT
        if not whole:
            state.rewrite_documents()
        for number in range(found + 1, FORMAT + 1):
            with decoding(site, f"format {number - 1}"):
                STEPS[number](state)
        return state

    # Tables

    def table(self, name: str, dtype: np.dtype) -> Table:
        """The table of that name, all zeros at first. So are the fields that `dtype` has gained since it was stored."""
        return cast(Table, self._open(name, dtype, 1))

    def wide_table(self, name: str, dtype: np.dtype, width: int) -> WideTable:
        """The same, with `width` records for each channel."""
        return cast(WideTable, self._open(name, dtype, width))

    def stored_rows(self, name: str) -> Records | None:
        """For migrations: a table's rows with the fields that they were stored with, if there is such a table."""
        return self.table(name, self._tables[name].dtype).rows if name in self._tables else None

    def copy_table(
        self, source: str, target: str, dtype: np.dtype | None = None, convert: Convert = copy_fields
    ) -> None:
        """For migrations: make `target`, which may be `source` itself, by `convert(old records, new records)`.

        By default the fields that both have are copied. The new records are zero at first. A wide table is converted
        a page at a time, empty records and all.
        """
        if table := self._tables.get(source):
            dtype = table.dtype if dtype is None else dtype
            self._replace(target, table.copy(target, dtype, len(self.channels), np.arange(len(self.channels)), convert))

    def drop_table(self, name: str) -> None:
        self._replace(name, None)

    def window_keys(self, channels: list[int]) -> list[str]:
        """Every key that may hold part of these channels' windows, before a migration is written back or after."""
        widths = [*self._stored_widths.items(), *((name, table.width) for name, table in self._tables.items())]
        return [
            key for name, width in dict.fromkeys(widths) if width > 1 for key in possible_keys(name, width, channels)
        ]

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
        self._set(f"blob/{key}", data or None)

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

    def rename_channels(self, channels: Sequence[str]) -> None:
        """Give the tables' rows these ids, in the same order. See `damstream.state.renaming` for the rest."""
        self.channels, self._layout_changed = list(channels), True

    def rewrite_documents(self) -> None:
        """Have the next `changes` include the layout and every document and blob."""
        self._changed.update(self._entries)
        self._layout_changed = True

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
        if (changes.put or changes.delete) and (inventory := self._take_inventory()) != self._inventory:
            changes.put["inventory"], self._inventory = msgspec.json.encode(inventory), inventory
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

    def _open(self, name: str, dtype: np.dtype, width: int) -> PagedArray:
        stored, channels = self._tables.get(name), len(self.channels)
        if stored is None and width == 1:
            self._replace(name, Table(name, dtype, channels))
        elif stored is None:
            self._replace(name, WideTable(name, dtype, channels, width, self._recall, self.site))
        elif stored.width != width:
            raise self._unmigrated(f"the table {name} is {stored.width} records wide, not {width}")
        elif stored.dtype != dtype:
            self._refuse_loss(f"the table {name}", lost_fields(stored.dtype, dtype))
            self.copy_table(name, name, dtype)
        return self._tables[name]

    def _take_inventory(self) -> dict[str, int]:
        return {_DOCUMENTS: len(self._entries)} | {name: table.count_stored() for name, table in self._tables.items()}

    def _check_inventory(self) -> None:
        if not self._inventory:
            raise DamagedState(self.site, "it has no inventory, so it is incomplete")
        for name, count in self._take_inventory().items():
            partly = not self._recall and isinstance(self._tables.get(name), WideTable)
            if not partly and count != (written := self._inventory.get(name)):
                raise DamagedState(self.site, f"it has {count} entries of {name}, where {written} were written")

    def _replace(self, name: str, table: PagedArray | None) -> None:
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
            self._open(name, np.lib.format.descr_to_dtype(fields), width)  # type: ignore[arg-type]
            self._stored_widths[name] = width
        return found
