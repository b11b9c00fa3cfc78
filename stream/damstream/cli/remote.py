"""A site's views, read from a running service. It answers as `Reader` does, and a few channels at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import urlencode

import msgspec

from damstream.client.http import HttpClient
from damstream.views.overview import Overview
from damstream.views.reader import MOST_CHANNELS, Record
from damstream.views.traces import Period, Trace

_LONGEST_QUERY = 5000  # servers and proxies refuse an address of over 8 KB


class RemoteReader:
    def __init__(self, url: str, site: str) -> None:
        self._client, self._site = HttpClient(url), site

    def overview(self) -> Overview:
        return msgspec.convert(self._get("/page/overview", site=self._site), Overview)

    def traces(self, channels: Sequence[str], period: Period, rows: int) -> list[Trace]:
        traces: list[Trace] = []
        longest = max(len(urlencode({"channel": channel})) + 1 for channel in channels)
        at_once = min(MOST_CHANNELS, _LONGEST_QUERY // longest)
        for first in range(0, len(channels), at_once):
            some = channels[first : first + at_once]
            found = self._get("/page/traces", site=self._site, channel=some, start=period[0], end=period[1], rows=rows)
            traces += msgspec.convert(found, list[Trace])
        return traces

    def log(self, name: str, kind: type[Record]) -> list[Record]:
        return [msgspec.convert(record, kind) for record in self._ask(lambda: self._client.log(self._site, name))]

    def _get(self, path: str, **query: object) -> Any:
        return self._ask(lambda: self._client.get(f"{path}?{urlencode(query, doseq=True)}"))

    def _ask(self, request: Callable[[], Awaitable[Any]]) -> Any:
        async def ask() -> Any:
            async with self._client:
                return await request()

        return asyncio.run(ask())
