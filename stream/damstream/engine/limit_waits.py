"""Points whose latest reading waits, for at most `load_wait`, for the inputs of its moving limits.

A level often comes a moment after the points of its scan. Judged by the level before, a reading could raise an alarm
that is cleared a second later. A reading that has waited is judged by a rewind.
"""

import numpy as np

from dammodels.data import Indices, Mask
from damstream.clock import FOREVER
from damstream.engine.marks import LOAD, Marks
from damstream.state import State

_WAIT = np.dtype([("waiting", "?"), ("since", "i8"), ("deadline", "i8")])  # a reading's time, and the host's


class LimitWaits:
    def __init__(self, state: State, marks: Marks, wait: int) -> None:
        self._rows, self._marks, self.wait = state.table("limit_waits", _WAIT).rows[: len(marks.rows)], marks, wait
        self._find_deadline()

    def has(self, points: Indices) -> Mask:
        return self._rows["waiting"][points]

    def begin(self, points: Indices, time: Indices, now: int) -> None:
        """A point that waits already keeps its deadline."""
        if (new := ~self.has(points)).any():
            for name, value in (("waiting", True), ("since", time[new]), ("deadline", now + self.wait)):
                self._rows[name][points[new]] = value
            self._find_deadline()

    def end(self, points: Indices, now: int) -> None:
        if len(points := points[self.has(points)]):
            self._marks.add(points, self._rows["since"][points], FOREVER, LOAD, now)
            self._rows[points] = 0
            self._find_deadline()

    def expire(self, now: int, *, every: bool = False) -> None:
        if every or self.next_deadline <= now:
            self.end(np.flatnonzero((self._rows["deadline"] <= now) | every), now)

    def _find_deadline(self) -> None:
        self.next_deadline = int(self._rows["deadline"][self._rows["waiting"]].min(initial=FOREVER))
