"""A real engine with a model, committed and restarted as a host would."""

import copy
import itertools

import numpy as np
from msgspec.structs import replace

from damstream.archive import Batch
from damstream.clock import DAY, SECOND, to_datetime
from damstream.engine import Engine, outlives_the_store
from damstream.engine.archived import MemoryArchive
from damstream.engine.rings import UNUSABLE
from damstream.refresh import refresh
from damstream.simulate import END
from damstream.types.commands import Configure, EndHistory, Void
from damstream.types.site import ModelSettings


class InMemory:
    def __init__(self):
        self.reader = MemoryArchive()

    def write(self, revisions, renames):
        self.reader.rename(renames)
        self.reader.add(*revisions)

    def reopen(self):
        pass


class InDatabase:
    def __init__(self, archive, site="dam"):
        self._archive, self._site, self._committed = archive, site, 0
        self.reopen()

    def write(self, revisions, renames):
        if not (batch := Batch(revisions, renames)).empty:
            self._archive.write({self.reader: batch})
            self._committed = self.reader.batch

    def reopen(self):
        self.reader = self._archive.claim(self._site, lambda: self._committed)


class Host:
    def __init__(self, site, archive=None):
        self.site, self.archive = replace(site, model=ModelSettings(regions="one")), archive or InMemory()
        self.engine, self.stored = Engine.create(self.site, archive=self.archive.reader), {}
        self.now, self._ids = END + DAY, itertools.count()
        self.alarms, self.forecasts, self.audit = [], [], []

    def copy(self):
        self.commit()
        other = copy.copy(self)
        other.archive, other.stored, other._ids = copy.deepcopy(self.archive), dict(self.stored), copy.copy(self._ids)
        other.alarms, other.forecasts, other.audit = [], [], []
        other.restart(commit=False)
        return other

    def load(self, history, version=None):
        self.send(history, history=True)
        self.command(EndHistory)
        self.settle()
        self.version = version or refresh(self.engine)
        self._note(self.engine.take_up(self.version, self.now))
        return self

    def send(self, readings, *, history=False, rewind=True):
        self.now += SECOND // 100
        out = self._note(self.engine.step(readings, self.now, history=history, source="test"))
        if rewind:
            self._note(self.engine.rewind(self.now))
        return out

    def command(self, kind, **fields):
        command = kind(site=self.site.id, id=str(next(self._ids)), **fields)
        return next(iter(self._note(self.engine.command(command, self.now)).answers), None)

    def act(self, kind, **fields):
        times = {name: to_datetime(fields[name]) for name in ("since", "time") if name in fields}
        answer = self.command(kind, who="Ada", why="checked", **fields | times)
        assert answer.ok, answer.message

    def void(self, channel, time):
        self.act(Void, point=self.site.channels[channel].id, time=time)

    def configure(self, site):
        answer = self.command(Configure, config=site)
        assert answer.ok, answer.message
        self.site = site

    def rewind_once(self, meanwhile=lambda: None):
        self.commit()
        if self.engine.rewind_due(self.now):
            job = self.engine.plan_rewind(self.now)
            job.run()
            meanwhile()
            self._note(self.engine.finish_rewind(job, self.now))

    def settle(self):
        """Let every wait for a load run out, and do the large rewinds."""
        self.now += 31 * SECOND
        self._note(self.engine.tick(self.now))
        while self.engine.rewinds_pending:
            self.now += SECOND
            self.rewind_once()
        self.now += 3 * SECOND
        self._note(self.engine.tick(self.now))

    def refit(self):
        self._note(self.engine.take_up(refresh(self.engine), self.now))
        self.settle()

    def settle_and_refit(self):
        self.settle()
        while self.engine.refresh_due():
            self.refit()

    def commit(self):
        put, delete = self.engine.changes()
        self.archive.write(self.engine.take_revisions(), self.engine.take_renames())
        self.stored = {key: data for key, data in (self.stored | put).items() if key not in delete}

    def restart(self, commit=True):
        if commit:
            self.commit()
        self.archive.reopen()
        self.engine = Engine.restore(self.stored.items(), archive=self.archive.reader)
        self.engine.resume(self.now)

    def rebuild(self):
        self.commit()
        kept = {key: data for key, data in self.stored.items() if outlives_the_store(key)}
        self.engine, self.stored = Engine.rebuild(kept.items(), self.archive.reader, self.now), {}
        self.settle()

    @property
    def standing(self):
        return sorted((a.kind, a.point or "", a.level, a.since) for a in self.engine.alarms.standing())

    @property
    def kinds(self):
        return [f"{kind} {point}".strip() for kind, point, _, _ in self.standing]

    def windows(self):
        """All that they hold, but for the forecasts as issued, which depend on what was known at the time."""
        windows, held = self.engine._windows, []
        for channel in range(len(self.site.channels)):
            raw, (days, times) = windows.raw(channel), windows.days(channel)
            held += [raw["time"], raw["value"], raw["flags"] & UNUSABLE, times, days["value"], days["used"]]
        return np.concatenate([*held, windows.swing()])

    def _note(self, out):
        self.alarms += out.alarms
        self.forecasts += out.forecasts.records()
        self.audit += out.audit
        return out
