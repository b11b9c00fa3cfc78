"""Delivery to Kafka's alarm topic."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

import msgspec

from damstream.notify.alerts import AlertSet
from damstream.notify.sink import Delivered
from damstream.types.records import AlarmChange

Publish = Callable[[Mapping[str, Sequence[bytes]]], Awaitable[None]]  # each site's records


class AlarmTopic:
    batch = 2000

    def __init__(self, publish: Publish) -> None:
        self._publish = publish

    async def deliver(self, site: str, changes: Sequence[AlarmChange], ledger: AlertSet) -> Delivered:
        if changes:
            await self._publish({site: [msgspec.json.encode(change) for change in changes]})
        return Delivered()
