"""Finding the end of a scan, for the rules that weigh all the points together.

Such a rule costs time for every point, so it cannot run at every reading. A scan here begins with the first reading on
which a rule that needs a model reports. It ends when a point is read a second time, or when reports pause.
"""

from msgspec import Struct

from damstream.clock import FOREVER, NEVER, SECOND

PAUSE = 2 * SECOND  # a scan may come in many messages
LONGEST_WAIT = 30 * SECOND  # a gateway may take an hour to go round, and people must hear sooner


class Scan(Struct):
    since: int = FOREVER  # the times of its first and last readings that were reported on
    until: int = NEVER
    previous: int = NEVER  # the latest time at which any of their points was read before
    due: int = FOREVER  # when it ends for want of reports, by the engine's clock,
    latest_due: int = FOREVER  # and when in any case

    def extend(self, time: int, previous: int, now: int) -> None:
        if (self.until, self.due) == (time, now + PAUSE) and previous <= self.previous:
            return  # as for all but the first of a storm
        self.since, self.until = min(self.since, time), max(self.until, time)
        self.previous = max(self.previous, previous)
        self.latest_due = min(self.latest_due, now + LONGEST_WAIT)
        self.due = min(now + PAUSE, self.latest_due)
