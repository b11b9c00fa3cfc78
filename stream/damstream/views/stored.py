"""A site's views, from the store and the archive and never from a running engine. So any host shows every site."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import msgspec

from damstream import clock
from damstream.archive import Archive
from damstream.engine import Engine
from damstream.errors import InputError
from damstream.state import DamagedState, decoding
from damstream.store import Store, catalog
from damstream.store.stand_in import state_name
from damstream.types.records import AlarmChange, AuditEntry
from damstream.views.alarm_history import AlarmHistory, history_of
from damstream.views.overview import Overview, overview_of
from damstream.views.traces import Period, Trace, reader_of, traces_of

T = TypeVar("T")

MOST_CHANNELS = 32  # in one request, or with their windows in memory at once
_RECENT = 400  # records of each log on the page


class SiteSummary(msgspec.Struct):
    """A record of GET /sites."""

    site: str
    points: int | None = None
    model: int | None = None
    alarms: int | None = None
    problem: str | None = None
    set_aside: bool = False
    retired: bool = False


class StoredViews:
    """One site's views. It keeps nothing between calls.

    Only `traces` reads the archive. For a site that release 0.1.0 stored, and that has none yet, it reads the windows.

    If the site's state is damaged, whatever shows standing alarms shows a critical one that says so, even if no host
    has noticed yet. `traces`, `recent` and `log` raise `DamagedState`.
    """

    def __init__(self, store: Store, site: str, archive: Archive | None = None) -> None:
        self._store, self._site, self._archive = store, site, archive

    def revision(self) -> int | None:
        """Changes whenever the site does. None if it cannot be read."""
        return _revision(self._store, self._site)

    def summary(self) -> SiteSummary:
        def read(engine: Engine, set_aside: bool) -> SiteSummary:
            if self.revision() == 0 and not set_aside:
                return SiteSummary(self._site, problem="no worker has loaded it yet")
            alarms, model = engine.alarms.standing(), engine.version.number if engine.version else None
            problem = _why_set_aside(alarms) if set_aside else engine.status.last_problem
            points, retired = len(engine.site.points), bool(engine.retired)
            return SiteSummary(self._site, points, model, len(alarms), problem, set_aside, retired)

        return self._read(read, lambda alarm: SiteSummary(self._site, alarms=1, problem=alarm.message))

    def standing(self) -> list[AlarmChange]:
        return self._read(lambda engine, _: engine.alarms.standing(), lambda alarm: [alarm])

    def overview(self) -> Overview:
        def read(engine: Engine, set_aside: bool) -> Overview:
            overview = overview_of(engine)
            overview.damage = _why_set_aside(overview.alarms) if set_aside else None
            return overview

        def unreadable(alarm: AlarmChange) -> Overview:
            return Overview(self._site, "", "UTC", None, None, None, [alarm], [], damage=alarm.message)

        return self._read(read, unreadable)

    def traces(self, channels: Sequence[str], period: Period, rows: int) -> Iterator[Trace]:
        name = state_name(self._store, self._site)
        archive = self._archive and self._archive.site(self._site)
        if archive and archive.last_batch():
            engine = stored_engine(self._store, self._site, [], name)
            yield from traces_of(
                engine, lambda id, start, end: archive.between([id], start, end + 1), channels, period, rows
            )
            return
        for first in range(0, len(channels), MOST_CHANNELS):
            some = channels[first : first + MOST_CHANNELS]
            engine = stored_engine(self._store, self._site, some, name)
            if name == self._site and engine.status.watermark != clock.NEVER and not engine.unarchived:
                raise DamagedState(self._site, "the archive has none of its readings")
            yield from traces_of(engine, reader_of(engine), some, period, rows)

    def recent(self) -> AlarmHistory:
        return history_of(self.log("alarms", AlarmChange, _RECENT), self.log("audit", AuditEntry, _RECENT))

    def log(self, name: str, kind: type[T], latest: int | None = None) -> list[T]:
        after = max(0, self._store.log_end(self._site, name) - latest) if latest else 0
        records = self._store.read_log(self._site, name, after)
        with decoding(self._site, f"its {name} log"):
            return [msgspec.json.decode(record, type=kind) for _, record in records]

    def _read(self, read: Callable[[Engine, bool], T], unreadable: Callable[[AlarmChange], T]) -> T:
        """`read` gets the engine, and whether the site is set aside. `unreadable` gets the alarm for any damage."""
        try:
            name = state_name(self._store, self._site)
            engine = stored_engine(self._store, self._site, name=name)
            with decoding(self._site, "an entry"):  # some are decoded only when first used
                return read(engine, name != self._site)
        except DamagedState as error:
            return unreadable(self._alarm_for(error))

    def _alarm_for(self, error: DamagedState) -> AlarmChange:
        now = clock.rfc3339(clock.wall())
        return AlarmChange(
            site=self._site,
            id="unreadable-state",
            seq=1,
            time=now,
            point=None,
            region=None,
            kind="service",
            level="critical",
            state="raised",
            value=None,
            expected=None,
            model=None,
            message=f"The alarms of {self._site} are not known, because {error}.",
            since=now,
            advice="Until it is restored, have the site's readings checked by hand.",
        )


def stored_engine(store: Store, site: str, windows: Sequence[str] | None = None, name: str = "") -> Engine:
    """A site's engine, for reading only. Of its windows it has none, or those of the loads and of these channels.

    `name` is the one that the state is stored under, if not the site's id.
    """
    committed = _revision(store, site) != 0  # asked first: the first commit may come between the two
    if entries := store.snapshot(name or site, ()):
        engine = Engine.restore(entries.items(), name=site)
        if windows is None:
            return engine
        wanted = set(windows)
        pages = engine.pages([number for number, id in enumerate(engine.stored_channels) if id in wanted])
        return Engine.restore(store.snapshot(name or site, pages).items(), name=site)
    if committed:
        raise DamagedState(site, "it has gone from the store")
    sites, damaged = catalog.read(store)
    if site in damaged:
        raise damaged[site]
    if site not in sites:
        raise InputError(f"there is no site {site!r}; the sites are: {', '.join(sorted(sites)) or 'none'}")
    return Engine.create(sites[site])


def _revision(store: Store, site: str) -> int | None:
    try:
        return store.revision(site)
    except DamagedState:
        return None


def _why_set_aside(alarms: Sequence[AlarmChange]) -> str:
    causes = [alarm.message for alarm in alarms if alarm.kind == "service" and alarm.level == "critical"]
    return " ".join(causes) or "The site is set aside, because its stored state cannot be used."
