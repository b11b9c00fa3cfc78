"""The readings that formulas are worked out from: each channel's latest two, and the archive for the rest."""

import numpy as np

from dammodels.data import Floats, Indices, Mask
from damstream.clock import FOREVER, NEVER
from damstream.engine.archived import Archived
from damstream.engine.marks import ADDED, LOAD, MODEL, Marks
from damstream.engine.windows import Windows
from damstream.formulas.columns import InputValues
from damstream.formulas.pairing import NO_READINGS, RECENT, note
from damstream.formulas.resolving import resolve
from damstream.state import Records, State
from damstream.types.flags import HISTORY, LATE, OUT_OF_SERVICE
from damstream.types.site import Site

ALTERING = 0xFF & ~(ADDED | LOAD | MODEL)  # marks that may take a reading out of a channel's record, or change it


class FormulaInputs:
    def __init__(self, site: Site, state: State, windows: Windows, marks: Marks, archived: Archived) -> None:
        self._windows, self._marks, self._archived = windows, marks, archived
        self.formulas, self._values = resolve(site), InputValues(site)
        self.derived = self._values.derived
        self.recent = state.table("recent_inputs", RECENT).rows[: len(site.channels)]
        self.recent[self.recent["time"] == self.recent["previous"]] = NO_READINGS  # the rows of a new table are zeros

    def values(self, rows: Records) -> tuple[Floats, Mask]:
        """See `InputValues.of`. What a channel reads while it is out of service does not count."""
        value, counts = self._values.of(rows["channel"], rows["value"], rows["status"])
        return value, counts & (rows["flags"] & (OUT_OF_SERVICE | LATE | HISTORY) != OUT_OF_SERVICE)

    def flag(self, entries: Records, out_of_service: Mask) -> None:
        """Flag the entries in time order of channels that are out of service. Screening would do so too late."""
        if np.count_nonzero(flagged := out_of_service[entries["channel"]]):
            heads = self._windows.heads[entries["channel"]]
            entries["flags"][flagged & (entries["time"] > heads["read_at"]) & ~heads["held"]] |= OUT_OF_SERVICE

    def columns(self, rows: Records) -> tuple[Indices, tuple[np.ndarray, Indices, Floats]]:
        """Which of the rows count as readings; and their channels, times and values."""
        value, counts = self.values(rows)
        counted = np.flatnonzero(counts)
        return counted, (rows["channel"][counted], rows["time"][counted], value[counted])

    def time_before(self, channel: np.ndarray, time: Indices, readings: int) -> Indices:
        """A time from which each channel has this many readings before `time`; NEVER if the windows cannot say."""
        found = self._windows.time_before(channel.astype(np.int64), time, readings)
        return np.where(
            self._windows.heads["held"][channel] | (self._marks.rows["why"][channel] & ALTERING != 0), NEVER, found
        )

    def reload(self, channels: Indices) -> None:
        """Take these channels' latest readings from the archive."""
        since = self.time_before(channels, np.full(len(channels), FOREVER), 2)
        rows, before = self._archived.after(channels.astype(np.int32), since - 1), self.recent[channels]
        self.recent[channels] = NO_READINGS
        note(self.recent, *self.columns(rows)[1])
        latest = self.recent["time"][channels]
        self.recent["dated"][channels] = latest
        self.recent["paired"][channels] = np.where(before["dated"] == latest, before["paired"], latest)
