"""One notice when the loads leave the range that the models were fitted on: wide bands must not pass for calm."""

import numpy as np
from numpy.typing import NDArray

from damstream.alarms.ledger import Finding, Ledger
from damstream.alarms.wording import span, when
from damstream.clock import DAY, FOREVER
from damstream.state import State
from damstream.types.site import Site

# A flood comes in waves, and a refit between them widens the range: one notice is to cover them all.
HOLD = 30 * DAY
ACTIVE = 90 * DAY  # a point not read for longer has no say


class ModelRange:
    def __init__(self, site: Site, state: State, ledger: Ledger) -> None:
        self._site, self._state, self._ledger = site, state, ledger
        self.back_at: int = state.get("alarms/back_in_range_at", int) or FOREVER

    def review(self, rows: NDArray[np.void], time: int) -> None:
        """Out of range is when most points are: each has its own record, and so its own range."""
        active = rows["extrapolated"][rows["time"] > time - ACTIVE]
        standing = self._ledger.get("range", "")
        if 2 * np.count_nonzero(active) > len(active):
            self.back_at = FOREVER
            if not standing:
                message = (
                    f"The models are out of range: since {when(time, self._site)} the reservoir level or the rain has "
                    "been beyond what they were fitted on, so bands are wider and small departures may be missed; "
                    "limits still apply."
                )
                self._ledger.report("range", "", 1, time, Finding(time, message))
        elif time > self.back_at:
            self.back_at = FOREVER
            self._ledger.clear(
                "range", "", Finding(time, f"The loads have been in the models' range for {span(HOLD)}.")
            )
        elif standing:
            self.back_at = min(self.back_at, time + HOLD)
        self._state.put("alarms/back_in_range_at", self.back_at)
