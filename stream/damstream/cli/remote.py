"""A site's views, read from a running service over HTTP. The methods are those of `StoredViews`."""

from collections.abc import Iterator, Sequence
from typing import TypeVar
from urllib.parse import urlencode

from damstream.client.http import LONGEST_QUERY, HttpClient
from damstream.views.overview import Overview
from damstream.views.stored import MOST_CHANNELS
from damstream.views.traces import Period, Trace

T = TypeVar("T")


class RemoteViews:
    def __init__(self, client: HttpClient, site: str) -> None:
        self._client, self._site = client, site

    def overview(self) -> Overview:
        return self._get("/page/overview", Overview)

    def traces(self, channels: Sequence[str], period: Period, rows: int) -> Iterator[Trace]:
        longest = max(len(urlencode({"channel": channel})) + 1 for channel in channels)
        at_once = min(MOST_CHANNELS, LONGEST_QUERY // longest)
        for first in range(0, len(channels), at_once):
            some = channels[first : first + at_once]
            yield from self._get("/page/traces", list[Trace], channel=some, start=period[0], end=period[1], rows=rows)

    def log(self, name: str, kind: type[T]) -> list[T]:
        return self._client.run(lambda: self._client.log(self._site, name, kind))

    def _get(self, path: str, kind: type[T], **query: object) -> T:
        return self._client.run(
            lambda: self._client.get(f"{path}?{urlencode({'site': self._site, **query}, True)}", kind)
        )
