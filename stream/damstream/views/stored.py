"""A site's views, read from the store and never from a running engine. So any host can show every site."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from damstream.engine import Engine
from damstream.errors import InputError
from damstream.store import Store, catalog
from damstream.types.records import AlarmChange, AuditEntry
from damstream.views.alarm_history import AlarmHistory, history_of
from damstream.views.overview import Overview, overview_of
from damstream.views.traces import Period, Trace, numbers_of, traces_of

Record = TypeVar("Record")

MOST_CHANNELS = 32  # whose windows are in memory at once
_RECENT = 400  # records of each log on the page


class StoredViews:
    """Keeps nothing between calls, and loads only the windows that a call draws."""

    def __init__(self, store: Store, site: str) -> None:
        self._store, self._site = store, site

    def overview(self) -> Overview:
        return overview_of(self._engine())

    def traces(self, channels: Sequence[str], period: Period, rows: int) -> list[Trace]:
        bare, traces = self._engine(), []
        for first in range(0, len(channels), MOST_CHANNELS):
            some = channels[first : first + MOST_CHANNELS]
            traces += traces_of(self._engine(bare.pages(numbers_of(bare, some))), some, period, rows)
        return traces

    def recent(self) -> AlarmHistory:
        return history_of(self.log("alarms", AlarmChange, _RECENT), self.log("audit", AuditEntry, _RECENT))

    def log(self, name: str, kind: type[Record], latest: int | None = None) -> list[Record]:
        after = max(0, self._store.log_end(self._site, name) - latest) if latest else 0
        return [msgspec.json.decode(record, type=kind) for _, record in self._store.read_log(self._site, name, after)]

    def _engine(self, pages: Sequence[str] = ()) -> Engine:
        if entries := self._store.snapshot(self._site, pages):
            return Engine.restore(entries.items())
        sites = catalog.sites(self._store)
        if self._site not in sites:
            raise InputError(f"there is no site {self._site!r}; the sites are: {', '.join(sorted(sites)) or 'none'}")
        return Engine.create(sites[self._site])
