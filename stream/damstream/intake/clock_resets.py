"""Loggers whose clocks have lost power, and count again from the start of 1980, 1990 or 2000."""

import numpy as np
from numpy.typing import NDArray

from damstream.clock import DAY, YEAR

_EPOCHS = np.array(["1980-01-01", "1990-01-01", "2000-01-01"], "M8[us]").astype(np.int64)
_FIRST_READING = 7 * DAY  # after the epoch, at the latest. GPS counts from 6 January 1980
_LONGEST = 120 * DAY  # until somebody visits the logger
_GAP = 5 * YEAR  # to the rest of the record. One that really began then has no such gap
LAST_RESET = int(_EPOCHS[-1]) + _LONGEST


class ClockResets:
    """Remembers when each tag has had readings, since a message has no neighbours to be judged by."""

    def __init__(self, tags: int) -> None:
        self._recent = np.zeros(tags, bool)  # long after every epoch
        self._began, self._real, self._later = np.zeros((3, len(_EPOCHS), tags), bool)

    def find(self, tag: NDArray[np.intp], time: NDArray[np.int64]) -> NDArray[np.intp]:
        """The rows of a run that begins at an epoch, with nothing near it and the tag's other readings years later."""
        if not time.size or time.min() >= _EPOCHS[-1] + _GAP:
            self._recent[tag] = True
            return tag[:0]
        reset = np.zeros(len(time), bool)
        for epoch, began, real, later in zip(_EPOCHS, self._began, self._real, self._later, strict=True):
            inside = (time >= epoch - DAY) & (time < epoch + _LONGEST)  # local midnight may be on the day before
            began[tag[inside & (time < epoch + _FIRST_READING)]] = True
            real[tag[~inside & (time > epoch - YEAR) & (time < epoch + _GAP)]] = True
            later[tag[time >= epoch + _GAP]] = True
            reset |= inside & (began & ~real & (later | self._recent))[tag]
        return np.flatnonzero(reset)
