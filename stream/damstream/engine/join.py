"""The event-time join: a point's reading waits, for a bounded time, for the loads that belong to it.

A reading at time t is ready when every load has been read at t or later, or is not yet due to be read again. The join's
`ready_until` is the time up to which all readings are ready.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Indices
from damstream.clock import DAY, FOREVER, HOUR, NEVER, duration
from damstream.engine.rings import ENTRY, LOAD_READINGS, Channels
from damstream.state import Records, State
from damstream.state.fields import copy_fields
from damstream.types.flags import LATE
from damstream.types.readings import Readings
from damstream.types.site import Site

# Whether a load was ever read, its latest reading's time, the usual gap, and how many waits in a row have run out.
_LOAD = np.dtype([("heard", "?"), ("time", "i8"), ("cadence", "i8"), ("missed", "i4")])
# After this many waits in a row have run out, a load holds nothing up until it is read again.
_MOST_MISSED = 5
# A load read less often than daily keeps no schedule that could be relied on.
_LONGEST_CADENCE = 23 * HOUR


@compiled()
def _covered(loads: Records, most_missed: int) -> int:
    """The time up to which no load is awaited."""
    until = FOREVER
    for load in loads:
        if load.missed < most_missed:
            until = min(until, load.time + min(load.cadence // 10 * 9, _LONGEST_CADENCE) if load.heard else NEVER)
    return until


@compiled()
def _advance(
    loads: Records, most_missed: int, channel: Channels, time: Indices, ready: int, newest: int, end: int, cut: bool
) -> tuple[Indices, int]:
    """The loop of `Join.advance`. Returns `ready_until` after each row taken, and the latest time of any point."""
    ready_untils, covered, released, load_rows = np.empty(len(time), np.int64), _covered(loads, most_missed), NEVER, 0
    for i, t in enumerate(time):
        is_load = channel[i] < len(loads)
        load_rows += is_load
        if cut and i > 0 and (t >= end or (is_load and (t <= released or load_rows > LOAD_READINGS // 4))):
            return ready_untils[:i], newest
        if not is_load:
            newest = max(newest, t)
        elif not loads[channel[i]].heard or t > loads[channel[i]].time:
            load = loads[channel[i]]
            # Too short a cadence costs a wait; too long a one joins an old load. So it grows slowly after a gap.
            gap = t - load.time if load.heard else 0
            load.cadence = min(gap, load.cadence * 2) if load.cadence else gap
            load.heard, load.time, load.missed = True, t, 0
            covered = _covered(loads, most_missed)
        if min(covered, newest) > ready:
            released = ready = min(covered, newest)
        elif not is_load and t <= ready:
            released = max(released, t)
        ready_untils[i] = ready
    return ready_untils, newest


class _WaitingBatch(NamedTuple):
    """Readings that began to wait together. Stored as the blob `waiting/NUMBER`: the deadline, then the entries."""

    deadline: int  # by the host's clock
    entries: Records
    earliest: int  # of the times of the entries that are not late


class Join:
    def __init__(self, site: Site, state: State) -> None:
        self._state, self._wait = state, duration(site.model.load_wait)
        self._most_missed = _MOST_MISSED if self._wait else 0
        self._loads = state.table("join", _LOAD).rows[: len(site.loads)]
        self._ready_until, self._newest = state.get("join", tuple[int, int]) or (NEVER, NEVER)
        self._batches: dict[int, _WaitingBatch] = {}  # in order of arrival
        dtype = state.stored_dtype("waiting", ENTRY)
        for key in state.keys("waiting/", "blob"):
            data = state.get_blob(key) or b""
            stored = np.frombuffer(data[8:], dtype)
            entries = np.zeros(len(stored), ENTRY)
            copy_fields(stored, entries)
            self._store(int(key.split("/")[1]), int.from_bytes(data[:8], "little"), entries)
        self._earliest = self._find_earliest()

    @property
    def waiting(self) -> int:
        return sum(len(batch.entries) for batch in self._batches.values())

    def advance(self, readings: Readings, *, day: int | None, cut: bool = True) -> Indices:
        """Take note of the first rows of `readings`, and return `ready_until` after each of them, for `release`.

        The caller stores those rows together and only then scores them, which must give the same result as taking them
        one at a time. So, if `cut`, they stop short of any of these:

        - a load's reading that is no later than a point's reading that is already ready, as it would be joined to it;
        - so many loads' readings that they could push one that is needed out of its ring;
        - a reading from after `day`.
        """
        end = FOREVER if day is None else (day + 1) * DAY
        ready_untils, self._newest = _advance(
            self._loads, self._most_missed, readings.channel, readings.time, self._ready_until, self._newest, end, cut
        )
        self._ready_until = int(ready_untils[-1])
        self._state.put("join", (self._ready_until, self._newest))
        return ready_untils

    def release(self, entries: Records, rows: Indices, ready_untils: Indices, now: int) -> tuple[Records, Records]:
        """The entries, new or waiting, that can now be scored, in the order in which they became ready; and the rest.

        `entries` are the points' readings among the rows that `advance` took, and `rows` says which row each one is.
        The rest begin to wait.
        """
        times = entries["time"]
        if self._earliest > self._ready_until and not np.count_nonzero(times > ready_untils[rows]):
            return entries, entries[:0]
        ready = times <= self._ready_until
        earlier, waiting = self._take_ready(), entries.compress(~ready)
        self.hold(waiting, now)
        released = np.concatenate([earlier, entries.compress(ready)])
        arrived_at = np.concatenate([np.zeros(len(earlier), np.int64), rows[ready]])
        ready_at = np.maximum(arrived_at, np.searchsorted(ready_untils, released["time"]))
        return released.take(np.argsort(ready_at, kind="stable")), waiting

    def hold(self, entries: Records, now: int) -> None:
        """Let entries wait. Late ones wait for their rewind, which brings in the loads that came late with them."""
        if len(entries):
            self._store(number := next(reversed(self._batches), 0) + 1, now + self._wait, entries)
            self._earliest = min(self._earliest, self._batches[number].earliest)

    def take(self, channels: Indices) -> Records:
        """Remove and return these channels' waiting entries."""
        return _late_last(self._take(lambda batch: np.isin(batch.entries["channel"], channels)))

    def waiting_channels(self) -> Channels:
        return np.concatenate([np.empty(0, np.int32), *(batch.entries["channel"] for batch in self._batches.values())])

    def go_back(self, heads: Records, watermark: int) -> None:
        """A wrongly dated reading may have been voided. `heads` are the windows'."""
        loads, heads = self._loads, heads[: len(self._loads)]
        ahead = loads["heard"] & (loads["time"] > heads["read_at"])
        loads["time"][ahead], loads["heard"][ahead] = heads["read_at"][ahead], heads["read_at"][ahead] > NEVER
        self._ready_until, self._newest = min(self._ready_until, watermark), min(self._newest, watermark)
        self._state.put("join", (self._ready_until, self._newest))

    def next_deadline(self) -> int:
        return next(iter(self._batches.values())).deadline if self._batches else FOREVER

    def expire(self, now: int) -> Records:
        """Return the entries whose wait has run out, in order of arrival, and count a miss for each load they lack."""
        due = [np.empty(0, ENTRY)]
        while self._batches and self.next_deadline() <= now:
            number, batch = next(iter(self._batches.items()))
            due.append(batch.entries)
            self._store(number, 0, due[0])
        entries = _late_last(np.concatenate(due))
        if len(times := _in_order_times(entries)):
            latest, loads = times.max(), self._loads
            loads["missed"] += [_covered(loads[n : n + 1], _MOST_MISSED) < latest for n in range(len(loads))]
            self._earliest = self._find_earliest()
        return entries

    def postpone(self, now: int) -> None:
        """Start every wait again. After a pause, the awaited loads may be next in the backlog."""
        for number, batch in list(self._batches.items()):
            self._store(number, now + self._wait, batch.entries)

    def _take_ready(self) -> Records:
        """Remove and return the waiting entries that are ready."""
        if self._earliest > self._ready_until:
            return np.empty(0, ENTRY)

        def ready(batch: _WaitingBatch) -> NDArray[np.bool_] | None:
            if batch.earliest > self._ready_until:
                return None
            return (batch.entries["time"] <= self._ready_until) & (batch.entries["flags"] & LATE == 0)

        return self._take(ready)

    def _take(self, chosen: Callable[[_WaitingBatch], NDArray[np.bool_] | None]) -> Records:
        taken = [np.empty(0, ENTRY)]
        for number, batch in list(self._batches.items()):
            if (rows := chosen(batch)) is not None and rows.any():
                taken.append(batch.entries[rows])
                self._store(number, batch.deadline, batch.entries[~rows])
        self._earliest = self._find_earliest()
        return np.concatenate(taken)

    def _find_earliest(self) -> int:
        """The earliest time of any waiting entry."""
        return min((batch.earliest for batch in self._batches.values()), default=FOREVER)

    def _store(self, number: int, deadline: int, entries: Records) -> None:
        """Set a batch, or delete it if there are no `entries`."""
        if len(entries):
            self._batches[number] = _WaitingBatch(deadline, entries, int(_in_order_times(entries).min(initial=FOREVER)))
        else:
            del self._batches[number]
        data = deadline.to_bytes(8, "little") + entries.tobytes() if len(entries) else None
        self._state.set_blob(f"waiting/{number:012}", data)


def _in_order_times(entries: Records) -> Indices:
    return entries["time"][entries["flags"] & LATE == 0]


def _late_last(entries: Records) -> Records:
    """Late entries wait in batches of their own, so their places among the others would depend on the batches."""
    return entries[np.argsort(entries["flags"] & LATE, kind="stable")]
