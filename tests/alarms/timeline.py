"""A real engine, driven like a host would drive it, and what its operators were told."""

import copy
import itertools

import numpy as np

from damstream.clock import DAY, to_datetime
from damstream.engine import Engine
from damstream.engine.archived import MemoryArchive
from damstream.refresh import refresh
from damstream.types.readings import Readings, Status
from damstream.types.records import Rejection
from damstream.types.site import Load, Point, Site

START = 18_262 * DAY  # 2020-01-01
DRY, NOT_READ = Status.DRY, Status.NOT_READ


def site_of(*channels, **settings):
    loads = tuple(channel for channel in channels if isinstance(channel, Load))
    points = tuple(channel for channel in channels if isinstance(channel, Point))
    return Site(id="dam", structure="gravity", loads=loads, points=points, **settings)


def point(id="P", **settings):
    return Point(id=id, quantity="piezometric_level", unit="m", **settings)


def level(**settings):
    return Load(id="H", role="reservoir_level", unit="m", **settings)


def wavy(count, mean=100.0, seed=0):
    """Healthy readings: a slow swing of ±5, and noise of 0.05."""
    return mean + 5 * np.sin(np.arange(count) / 20) + np.random.default_rng(seed).normal(0, 0.05, count)


class Timeline:
    def __init__(self, site, now=START):
        self.archive = MemoryArchive()
        self.engine, self.now = Engine.create(site, archive=self.archive), now
        self.changes, self.audit = [], []
        self.stored, self._told, self._ids = {}, 0, itertools.count()

    def __copy__(self):
        """With an archive of its own. Reload it, to give it an engine of its own too."""
        other = object.__new__(Timeline)
        other.__dict__.update(self.__dict__, archive=copy.deepcopy(self.archive))
        return other

    def wait(self, span):
        end = self.now + span
        while (tick := self.engine.next_tick()) <= end:
            self._note(self.engine.tick(tick))
        self.now = end

    def read(self, after=DAY, *, taken=None, history=False, **values):
        """After a wait, these channels' readings arrive; they were `taken` just then unless a time is given."""
        self.wait(after)
        status = [value if isinstance(value, Status) else Status.MEASURED for value in values.values()]
        numbers = [np.nan if isinstance(value, Status) else value for value in values.values()]
        channels = [self.engine.site.index[name] for name in values]
        self.step(Readings.of(channels, [taken or self.now] * len(values), numbers, status), history=history)

    def series(self, every=DAY, *, history=False, **columns):
        for values in zip(*columns.values(), strict=True):
            self.read(every, history=history, **dict(zip(columns, values, strict=True)))

    def step(self, readings, *, history=False):
        self._note(self.engine.step(readings, self.now, history=history))
        self._note(self.engine.rewind(self.now))

    def settle(self):
        self._note(self.engine.settle(self.now))

    def reject(self, point, reason="future", **known):
        rejection = Rejection(self.engine.site.id, reason, "test", "{}", "check the logger's clock", point, **known)
        self._note(self.engine.reject([rejection], self.now))

    def service_alarm(self, level, message):
        self._note(self.engine.service_alarm("refresh", level, message, self.now))

    def live(self, readings, until):
        """Feed a record's days from now to `until`, refitting whenever that is due."""
        for day in range(self.now // DAY + 1, until // DAY + 1):
            self.now = day * DAY
            self.step(readings.take(readings.time // DAY == day))
            if self.engine.refresh_due():
                self.refit()

    def refit(self):
        self._note(self.engine.take_up(refresh(self.engine), self.now))

    def command(self, kind, **fields):
        out = self.engine.command(kind(site=self.engine.site.id, id=str(next(self._ids)), **fields), self.now)
        self._note(out)
        return out.answers[0]

    def act(self, kind, **fields):
        times = {name: to_datetime(fields[name]) for name in ("since", "until") if name in fields}
        return self.command(kind, who="Ada", why="inspected", **fields | times)

    def reload(self):
        if self.engine:
            changes = self.engine.changes()
            self.archive.rename(self.engine.take_renames())
            self.archive.add(*self.engine.take_revisions())
            self.stored = {key: data for key, data in self.stored.items() if key not in changes.delete} | changes.put
        self.engine = Engine.restore(self.stored.items(), archive=self.archive)

    def restart(self, after=0):
        self.reload()
        self.now += after
        self.engine.resume(self.now)

    def told(self):
        """What is new since the last call, as in "limit P raised warning"."""
        new, self._told = self.changes[self._told :], len(self.changes)
        return [" ".join(filter(None, [c.kind, c.point, c.state, c.state != "cleared" and c.level])) for c in new]

    @property
    def last(self):
        return self.changes[-1]

    @property
    def standing(self):
        return [f"{alarm.kind} {alarm.point}" for alarm in self.engine.alarms.standing()]

    def _note(self, out):
        self.changes += out.alarms
        self.audit += out.audit
