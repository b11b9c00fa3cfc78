"""The archive's rows, as the engine writes and reads them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.void]

BAND = 1.959964  # standard deviations either side of `expected` that hold 95%

# One revision of one reading. The first is number 0, and the highest is the one in force.
REVISION = np.dtype(
    [
        ("channel", "i4"),
        ("time", "i8"),
        ("revision", "i4"),
        ("raw", "f8"),  # this and the next three as in `Readings`; a void keeps those of the reading that it withdraws
        ("temperature", "f8"),
        ("value", "f8"),
        ("status", "u1"),
        ("flags", "u2"),  # see `damstream.types.flags`
        ("expected", "f8"),  # the forecast as issued; NaN if there was none
        ("sd", "f8"),
        ("predicted", "f8"),
        ("model", "i4"),  # 0 if there was none
    ]
)


class Revisions(NamedTuple):
    """Rows to add to the archive.

    A reading that waits for its loads comes twice under one revision number: at once, and again with its forecast. The
    second fills in `flags` and the forecast, and changes nothing else.
    """

    channels: Sequence[str]  # the ids that `rows["channel"]` indexes
    rows: Rows
    arrived: int
    source: str
    note: str | None = None


class ArchiveReader(Protocol):
    """What an engine reads of its site's archive: revisions in force, voids too, as of the last commit.

    In the rows returned, `channel` indexes the `channels` given. Calls block, and are safe in any thread.
    """

    def find(self, channels: Sequence[str], channel: NDArray[np.int32], time: NDArray[np.int64]) -> Rows:
        """The readings that exist at these distinct places, in any order."""

    def after(self, channels: Sequence[str], channel: NDArray[np.int32], time: NDArray[np.int64], most: int) -> Rows:
        """For each of these distinct channels, its first `most` readings later than its time, by channel and time."""
