"""A batch of one site's readings, as columns."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

EXPORT_COLUMNS = ("time", "point", "value", "status", "revision")  # the first of every export, by which one is known
LONGEST_NOTE = 500  # characters of a reading's remark that are kept


class Status(IntEnum):
    MEASURED = 0
    DRY = 1
    NOT_READ = 2
    VOID = 3  # withdrawn by a person; only the archive has these
    # Bounds, such as ">50" and "artesian". Like NOT_READ they are in no window or fit, but limits apply to them.
    ABOVE = 4
    BELOW = 5


class Outcome(IntEnum):
    """What became of a reading, as its sender is told."""

    NEW = 0
    DUPLICATE = 1
    LATE = 2
    CORRECTED = 3
    HISTORY = 4  # new, in a history load
    REJECTED = 5


class Readings(NamedTuple):
    """Calibrated readings in order of arrival.

    `value` is finite if `status` is MEASURED. A bound has its number there, if it has one. Any other is NaN.
    """

    channel: NDArray[np.int32]  # index into `Site.channels`
    time: NDArray[np.int64]  # see `damstream.clock`
    value: NDArray[np.float64]
    status: NDArray[np.uint8]
    # What the calibration was applied to, so that it can be put right later. NaN for a value that none applies to.
    raw: NDArray[np.float64]
    temperature: NDArray[np.float64]
    note: NDArray[np.object_] | None = None  # each one's remark or None; left out, at no cost, where none has any

    @classmethod
    def of(cls, channel: ArrayLike, time: ArrayLike, value: ArrayLike, status: ArrayLike | None = None) -> "Readings":
        """Readings whose raw values are the values themselves."""
        return cls(
            np.ascontiguousarray(channel, np.int32),
            np.ascontiguousarray(time, np.int64),
            np.ascontiguousarray(value, np.float64),
            np.zeros(np.size(channel), np.uint8) if status is None else np.ascontiguousarray(status, np.uint8),
            np.ascontiguousarray(value, np.float64),
            np.full(np.size(channel), np.nan),
        )

    @classmethod
    def join(cls, batches: Sequence["Readings"]) -> "Readings":
        if not batches:
            return cls.of([], [], [])
        joined = cls(*map(np.concatenate, zip(*(each.numbers for each in batches), strict=True)))
        if all(each.note is None for each in batches):
            return joined
        return joined._replace(note=np.concatenate([each.notes() for each in batches]))

    @property
    def numbers(self) -> tuple[NDArray, ...]:
        """Every column but `note`."""
        return self[:-1]

    def notes(self) -> NDArray[np.object_]:
        return np.empty(self.size, object) if self.note is None else self.note

    @property
    def size(self) -> int:
        return len(self.time)

    def take(self, rows: slice | Sequence[int] | NDArray[np.integer] | NDArray[np.bool_]) -> "Readings":
        """The rows picked by a slice, a mask or indices."""
        return Readings._make([None if column is None else column[rows] for column in self])

    def in_time_order(self) -> "Readings":
        """Sorted by time, then channel. Loads are the first channels, so they precede the points they explain."""
        return self.take(np.lexsort((self.channel, self.time)))
