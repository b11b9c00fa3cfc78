"""Delivery to a plain webhook: one POST for each alarm record."""

from collections.abc import Mapping, Sequence

import aiohttp
from msgspec import Raw
from yarl import URL

from damstream.notify.endpoint import call
from damstream.notify.sink import Sink
from damstream.types.records import AlarmChange


class Webhook(Sink):
    def __init__(self, session: aiohttp.ClientSession, url: URL, site: str, memory: Mapping[str, Raw]) -> None:
        self._session, self._url = session, url

    async def deliver(self, changes: Sequence[AlarmChange]) -> None:
        for change in changes:
            await call(self._session, "POST", self._url, change)
