"""The event-time join: a point's reading waits, for a bounded time, for the loads that belong to it.

A reading at time t is ready when every load has been read at t or later, or is not yet due to be read again.
"""

from typing import NamedTuple

import numpy as np

from dammodels.compiled import compiled
from damstream.clock import DAY, FOREVER, HOUR, NEVER, duration
from damstream.engine.rings import ENTRY, LOAD_READINGS, Array
from damstream.state import State
from damstream.state.fields import copy_fields
from damstream.types.readings import Readings
from damstream.types.site import Site

_LOAD = np.dtype([("heard", "?"), ("time", "i8"), ("cadence", "i8"), ("missed", "i4")])
# After this many waits in a row have run out, a load holds nothing up until it is heard from again.
_PATIENCE = 5
# A load read less often than daily keeps no schedule that could be relied on.
_LONGEST_CADENCE = 23 * HOUR


@compiled()
def _covered(loads: Array, patience: int) -> int:
    """The time up to which no load is awaited."""
    until = FOREVER
    for load in loads:
        if load.missed < patience:
            until = min(until, load.time + min(load.cadence // 10 * 9, _LONGEST_CADENCE) if load.heard else NEVER)
    return until


@compiled()
def _advance(
    loads: Array, patience: int, channel: Array, time: Array, ready: int, newest: int, end: int, cut: bool
) -> tuple[Array, int]:
    """For each row of the next stretch, the time up to which readings are then ready; and the newest point's time."""
    marks, covered, released, load_rows = np.empty(len(time), np.int64), _covered(loads, patience), NEVER, 0
    for i, t in enumerate(time):
        is_load = channel[i] < len(loads)
        load_rows += is_load
        if cut and i > 0 and (t >= end or (is_load and (t <= released or load_rows > LOAD_READINGS // 4))):
            return marks[:i], newest
        if not is_load:
            newest = max(newest, t)
        elif not loads[channel[i]].heard or t > loads[channel[i]].time:
            load = loads[channel[i]]
            # Too short a cadence costs a wait; too long a one joins an old load. So it grows slowly after a gap.
            gap = t - load.time if load.heard else 0
            load.cadence = min(gap, load.cadence * 2) if load.cadence else gap
            load.heard, load.time, load.missed = True, t, 0
            covered = _covered(loads, patience)
        if min(covered, newest) > ready:
            released = ready = min(covered, newest)
        elif not is_load and t <= ready:
            released = max(released, t)
        marks[i] = ready
    return marks, newest


class _Chunk(NamedTuple):
    deadline: int
    entries: Array
    earliest: int


class Join:
    def __init__(self, site: Site, state: State) -> None:
        self._state, self._wait = state, duration(site.model.load_wait)
        self._patience = _PATIENCE if self._wait else 0
        self._loads, self._load_rows = state.table("join", _LOAD).rows[: len(site.loads)], np.arange(len(site.loads))
        marks: tuple[int, int] = state.get("join", tuple[int, int]) or (NEVER, NEVER)
        self._ready, self._newest = marks
        self._earliest: int = FOREVER  # of those waiting
        self._chunks: dict[int, _Chunk] = {}
        dtype = state.stored_dtype("waiting", ENTRY)
        for key in state.keys("waiting/", "blob"):
            data = state.get_blob(key) or b""
            stored = np.frombuffer(data[8:], dtype)
            entries = np.zeros(len(stored), ENTRY)
            copy_fields(stored, entries)
            self._store(int(key.split("/")[1]), int.from_bytes(data[:8], "little"), entries)
        self._survey()

    @property
    def waiting(self) -> int:
        return sum(len(chunk.entries) for chunk in self._chunks.values())

    def advance(self, readings: Readings, *, day: int | None, cut: bool = True) -> Array:
        """Note the loads in the next stretch of `readings`; returns one mark for each of its rows, for `release`.

        A stretch can be stored whole and then scored, with the same result as one reading at a time. So it ends
        before a load that an earlier reading went without, before a load's ring could wrap, and with the `day`.
        """
        end = FOREVER if day is None else (day + 1) * DAY
        marks, self._newest = _advance(
            self._loads, self._patience, readings.channel, readings.time, self._ready, self._newest, end, cut
        )
        self._ready = int(marks[-1])
        self._state.put("join", (self._ready, self._newest))
        return marks

    def release(self, entries: Array, rows: Array, marks: Array, now: int) -> Array:
        """Of `entries`, which are those `rows` of the stretch, and those waiting: the ready ones, as they became so."""
        times = entries["time"]
        if self._earliest > self._ready and (times <= marks[rows]).all():
            return entries
        ready = times <= self._ready
        earlier = self._take_ready()
        if not ready.all():
            self._store(next(reversed(self._chunks), 0) + 1, now + self._wait, entries.compress(~ready))
            self._earliest = min(self._earliest, int(times[~ready].min()))
        released = np.concatenate([earlier, entries.compress(ready)])
        arrived = np.concatenate([np.zeros(len(earlier), np.int64), rows[ready]])
        return released.take(np.argsort(np.maximum(arrived, np.searchsorted(marks, released["time"])), kind="stable"))

    def next_deadline(self) -> int:
        return next(iter(self._chunks.values())).deadline if self._chunks else FOREVER

    def expire(self, now: int) -> Array:
        """The entries that have waited long enough, in order of arrival."""
        due = [np.empty(0, ENTRY)]
        while self._chunks and self.next_deadline() <= now:
            number, chunk = next(iter(self._chunks.items()))
            due.append(chunk.entries)
            self._store(number, 0, due[0])
        entries = np.concatenate(due)
        if len(entries):
            latest = entries["time"].max()
            self._loads["missed"] += [_covered(self._loads[n : n + 1], _PATIENCE) < latest for n in self._load_rows]
            self._survey()
        return entries

    def postpone(self, now: int) -> None:
        """After a pause the awaited loads may be next in the backlog, so every wait starts again."""
        for number, chunk in list(self._chunks.items()):
            self._store(number, now + self._wait, chunk.entries)

    def _take_ready(self) -> Array:
        taken = [np.empty(0, ENTRY)]
        if self._earliest <= self._ready:
            for number, chunk in list(self._chunks.items()):
                if chunk.earliest <= self._ready:
                    ready = chunk.entries["time"] <= self._ready
                    taken.append(chunk.entries[ready])
                    self._store(number, chunk.deadline, chunk.entries[~ready])
            self._survey()
        return np.concatenate(taken)

    def _survey(self) -> None:
        self._earliest = min((chunk.earliest for chunk in self._chunks.values()), default=FOREVER)

    def _store(self, number: int, deadline: int, entries: Array) -> None:
        if len(entries):
            self._chunks[number] = _Chunk(deadline, entries, int(entries["time"].min()))
        else:
            del self._chunks[number]
        data = deadline.to_bytes(8, "little") + entries.tobytes() if len(entries) else None
        self._state.set_blob(f"waiting/{number:012}", data)
