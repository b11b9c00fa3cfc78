"""Delivery to Kafka's alarm topic."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence

import msgspec

from damstream.notify.batcher import Batcher
from damstream.notify.sink import Route, Sink, Undelivered
from damstream.types.records import AlarmChange

Publish = Callable[[Mapping[str, Sequence[bytes]]], Awaitable[None]]  # takes each site's records


class AlarmTopic(Sink):
    """The sink for Kafka's alarm topic. One serves all sites, so that their alarms share a request."""

    batch = 2000
    cursor_interval = 0.25  # each write holds up a commit, and a topic's readers expect repeats

    def __init__(self, publish: Publish) -> None:
        self._publish, self._batcher = publish, Batcher(self._send)

    async def deliver(self, changes: Sequence[AlarmChange]) -> None:
        await self._batcher.send(changes)

    async def _send(self, changes: list[AlarmChange]) -> None:
        records = defaultdict(list)
        for change in changes:
            records[change.site].append(msgspec.json.encode(change))
        try:
            await self._publish(records)
        except Exception as error:
            raise Undelivered(type(error).__name__) from error


def topic_route(publish: Publish) -> Route:
    sink = AlarmTopic(publish)
    return Route("kafka", "kafka", lambda site, memory: sink, whole_log=True)
