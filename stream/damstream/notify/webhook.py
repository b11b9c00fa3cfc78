"""Delivered to a plain webhook: one POST for each alarm record, in order."""

from collections.abc import Sequence

import aiohttp
from yarl import URL

from damstream.notify.alerts import AlertSet
from damstream.notify.endpoint import call
from damstream.notify.sink import Delivered
from damstream.types.records import AlarmChange


class Webhook:
    batch = 1  # so that a retry repeats one record at most

    def __init__(self, session: aiohttp.ClientSession, url: URL) -> None:
        self._session, self._url = session, url

    async def deliver(self, site: str, changes: Sequence[AlarmChange], ledger: AlertSet) -> Delivered:
        for change in changes:
            await call(self._session, "POST", self._url, change)
        return Delivered()
