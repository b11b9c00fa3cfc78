"""What the courier asks of a place that alarms go to."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from damstream import clock
from damstream.notify.ledger import Ledger
from damstream.types.records import AlarmChange


class Delivery(NamedTuple):
    again_in: int = clock.FOREVER  # when to call again, even with no new change
    trouble: str | None = None  # something went wrong, but the changes were delivered


class Sink(Protocol):
    batch: int  # the most changes to hand over at once

    async def deliver(self, site: str, changes: Sequence[AlarmChange], ledger: Ledger) -> Delivery:
        """Deliver them all, or raise `Undelivered`. The ledger is stored with the cursor after a success."""
