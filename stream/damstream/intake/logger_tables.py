"""A logger's daily table has means under the same names as its hourly one. They are no corrections of it."""

import numpy as np
from numpy.typing import NDArray

from damstream.clock import SECOND
from damstream.intake.table_decoder import SheetReadings
from damstream.types.site import Site


class LoggerTables:
    def __init__(self, site: Site, most: int = 2**62) -> None:
        """It remembers the latest `most` readings of each TOA5 table."""
        self._channels, self._most = len(site.channels), most
        self._seen: dict[tuple[str, str], NDArray[np.int64]] = {}
        self._interval: dict[tuple[str, str], float] = {}

    def without_summaries(self, parts: list[SheetReadings]) -> list[SheetReadings]:
        """The parts without the readings that a finer table of the same station has too."""
        for table in {part.table for part in parts if any(part.table)}:
            keys = [self._keys(part) for part in parts if part.table == table]
            self._seen[table] = np.union1d(self._seen.get(table, keys[0]), np.concatenate(keys))[-self._most :]
            steps = np.diff(np.unique(self._seen[table] // self._channels))
            self._interval[table] = float(np.median(steps.astype(float))) if steps.size else np.inf
        return [self._thinned(part) if any(part.table) else part for part in parts]

    def _thinned(self, part: SheetReadings) -> SheetReadings:
        for (station, name), seen in self._seen.items():
            is_finer = station == part.table[0] and self._interval[station, name] < self._interval[part.table]
            if is_finer and (twice := np.isin(self._keys(part), seen)).any():
                notes = [*part.notes, f"{part.place}: where the finer table {name!r} has a reading too, that is used"]
                part = part._replace(readings=part.readings.take(~twice), line=part.line[~twice], notes=notes)
        return part

    def _keys(self, part: SheetReadings) -> NDArray[np.int64]:
        return part.readings.time // SECOND * self._channels + part.readings.channel
