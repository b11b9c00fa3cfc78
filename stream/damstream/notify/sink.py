"""What the delivery asks of a place that alarms go to."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from damstream import clock
from damstream.notify.alerts import AlertSet
from damstream.types.records import AlarmChange


class Delivered(NamedTuple):
    again_in: int = clock.FOREVER  # when to call again, even with no new change
    trouble: str | None = None  # something went wrong, but the changes were delivered


class Sink(Protocol):
    batch: int  # the most changes to hand over at once

    async def deliver(self, site: str, changes: Sequence[AlarmChange], ledger: AlertSet) -> Delivered:
        """Deliver them all, or raise `Undelivered`. The ledger is stored with the cursor after a success."""
