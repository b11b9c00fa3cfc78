"""Which channels are to be rewound, over what span and why."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dammodels.compiled import compiled
from dammodels.data import Indices
from damstream.clock import FOREVER, MINUTE, NEVER, SECOND
from damstream.engine.progress import Progress
from damstream.state import Records, State
from damstream.types.flags import CORRECTED

MARK = np.dtype(
    [
        ("why", "u1"),  # the bits below; 0 if the channel is not marked
        ("start", "i8"),  # the times of the first and last readings concerned
        ("end", "i8"),
        ("count", "u4"),  # of the readings that have marked it
        ("first_at", "i8"),  # when it was first and last marked, by the engine's clock
        ("last_at", "i8"),
        ("serial", "u4"),  # goes up with every mark, and is never reset
        ("outdated", "u4"),  # the refit request that the point awaits, as its model no longer fits its record; or 0
    ]
)
ADDED, CHANGED, VOIDED, RECALIBRATED, REPLACED, LOAD, MODEL, REBUILT = (1 << bit for bit in range(8))
OWN = ADDED | CHANGED | VOIDED  # the channel's own readings are no longer those in its windows
FROM_THE_START = VOIDED | RECALIBRATED | REBUILT  # a window that loses a reading takes an older one back in
_CAUSES = {
    RECALIBRATED: "its record has been recalibrated",
    VOIDED: "a reading has been voided",
    CHANGED: "readings have been corrected",
    REPLACED: "its replacement has been recorded",
    ADDED: "late readings have taken their place in the record",
    LOAD: "a load's late or corrected readings have been taken in",
    REBUILT: "the site has been rebuilt from its archive",
    MODEL: "its model has been fitted on the corrected record",
}

# More readings than this are part of a file. Half of a corrected file would look like a step, so the rest is awaited.
_BULK = 16
_QUIET, _LONGEST_WAIT = SECOND, MINUTE


def cause(why: int) -> str:
    return next(text for bit, text in _CAUSES.items() if why & bit)


class Marks:
    def __init__(self, state: State, status: Progress, channels: int) -> None:
        self._state, self._status = state, status
        self.rows = state.table("marks", MARK).rows[:channels]
        self.pending = int(np.count_nonzero(self.rows["why"]))

    @property
    def channels(self) -> Indices:
        return np.flatnonzero(self.rows["why"])

    @property
    def model_in_doubt(self) -> bool:
        """Whether some of the record may have changed under the model. Unlike the marks, this outlives the store."""
        return bool(self._state.get("model_in_doubt", bool))

    @model_in_doubt.setter
    def model_in_doubt(self, doubted: bool) -> None:
        self._state.put("model_in_doubt", doubted)

    def add(self, channel: ArrayLike, start: ArrayLike, end: ArrayLike, why: ArrayLike, now: int) -> None:
        columns = np.array(np.broadcast_arrays(np.atleast_1d(channel), start, end, why), np.int64)
        self.pending += _add(self.rows, columns[0], columns[1], columns[2], columns[3], now)
        self._status.rewind_at = now

    def add_late(self, entries: Records, now: int) -> None:
        why = np.where(entries["flags"] & CORRECTED, CHANGED, ADDED)
        self.add(entries["channel"], entries["time"], entries["time"], why, now)

    def remove(self, channels: Indices) -> None:
        self.rows["why"][channels] = 0
        self.pending = int(np.count_nonzero(self.rows["why"]))

    def arriving(self, channels: Indices, now: int) -> NDArray[np.bool_]:
        """Whether more of a file is likely to follow for these channels."""
        rows = self.rows[channels]
        return (rows["count"] > _BULK) & (now - rows["last_at"] < _QUIET) & ~self.overdue(channels, now)

    def overdue(self, channels: Indices, now: int) -> NDArray[np.bool_]:
        return abs(now - self.rows["first_at"][channels]) >= _LONGEST_WAIT


@compiled()
def _add(marks: Records, channel: Indices, start: Indices, end: Indices, why: Indices, now: int) -> int:
    """Returns how many channels were not marked before."""
    new = 0
    for i in range(len(channel)):
        mark = marks[channel[i]]
        if not mark.why:
            mark.start, mark.end, mark.count, mark.first_at, new = FOREVER, NEVER, 0, now, new + 1
        mark.start, mark.end = min(mark.start, start[i]), max(mark.end, end[i])
        mark.why, mark.last_at, mark.serial = mark.why | why[i], now, mark.serial + 1
        mark.count += 1 if why[i] & OWN else 0
    return new
