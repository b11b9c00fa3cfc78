"""What the outbox's delivery asks of a destination."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Raw

from damstream.notify import own_alarms
from damstream.types.records import AlarmChange, Level


class Undelivered(Exception):
    """Worth another try. The message holds no part of the URL, so it is safe to log."""


class RecordRefused(Undelivered):
    """The destination works, and objects to what it was sent."""


class Sink(ABC):
    """Takes one site's alarm changes to one destination."""

    batch = 1  # the most changes to hand over at once
    longest_retry = 15.0  # seconds
    cursor_interval = 0.0  # seconds, at least, between writes of its cursor. A restart repeats what was sent since
    limitation: str | None = None  # a feature that does not work there, though alarms get through
    inhibited = 0  # alerts that the destination holds back

    @abstractmethod
    async def deliver(self, changes: Sequence[AlarmChange]) -> None:
        """Deliver them all, or raise `Undelivered`. Any of them may be handed over again later."""

    async def test(self, alarm: AlarmChange) -> str:
        """Send a test alarm that leaves nothing standing. Say what became of it, or raise `Undelivered`."""
        await self.deliver([alarm, own_alarms.following(alarm, "cleared", "The test is over.")])
        return "it took the alarm and its clearing"

    def trouble(self) -> str | None:
        """Why people may not hear of changes that it has taken."""
        return None

    def delay(self, most_urgent: AlarmChange) -> float:
        """Seconds until it takes another batch."""
        return 0.0

    async def maintain(self) -> float:
        """Do any periodic work that is due, and give the seconds until there is more."""
        return math.inf

    def memory(self) -> Mapping[str, object]:
        """Stored with the cursor, and given to `Route.open` after a restart."""
        return {}


@dataclass(frozen=True)
class Route:
    """One destination, for all sites."""

    name: str  # in logs and metrics, such as `webhook-2`
    key: str  # of its cursors: the kind of sink, and for a URL a slash and the URL's hash
    open: Callable[[str, Mapping[str, Raw]], Sink]  # from a site's id and the sink's memory
    sites: frozenset[str] = frozenset()  # the only ones that it takes; empty for all
    lowest: Level = "warning"  # the lowest level that its sinks pass on
    whole_log: bool = False  # it starts with the site's past, and not only with the alarms that stand

    def takes(self, site: str) -> bool:
        return not self.sites or site in self.sites

    @property
    def any_site(self) -> str:
        """A site that it takes, for an alarm that concerns none in particular."""
        return min(self.sites, default="damstream")
