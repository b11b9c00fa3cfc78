"""The live page, and the JSON that it asks for."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from aiohttp import web

from damstream.errors import InputError
from damstream.store import Store
from damstream.views import shell
from damstream.views.reader import MOST_CHANNELS, Reader
from damstream.views.traces import ALWAYS

_ALL_ROWS = 8000  # more than a channel's windows hold
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def routes(store: Store) -> list[web.RouteDef]:
    # One thread, however many people are looking: scoring never waits for a view, and only one is in memory.
    thread = ThreadPoolExecutor(1, "views")

    def document(path: str, read: Callable[[Any], object]) -> web.RouteDef:
        def encoded(request: web.Request) -> bytes:
            asker_left = request.transport is None  # while it waited its turn
            return b"" if asker_left else msgspec.json.encode(read(request.query))

        async def handler(request: web.Request) -> web.Response:
            body = await asyncio.get_running_loop().run_in_executor(thread, encoded, request)
            return web.Response(body=body, content_type="application/json", headers=_HEADERS)

        return web.get(path, handler)

    def reader(query: Mapping[str, str]) -> Reader:
        return Reader(store, query.get("site", ""))

    def traces(query: Any) -> object:
        channels = query.getall("channel", [])
        if len(channels) > MOST_CHANNELS:
            raise InputError(f"ask for at most {MOST_CHANNELS} channels at a time")
        period = _whole(query, "start", ALWAYS[0]), _whole(query, "end", ALWAYS[1])
        return reader(query).traces(channels, period, max(2, _whole(query, "rows", _ALL_ROWS)))

    return [
        web.get("/", _page),
        document(
            "/page/sites", lambda _: [{"id": id, "revision": store.revision(id)} for id in sorted(store.configs())]
        ),
        document("/page/overview", lambda query: reader(query).overview()),
        document("/page/journal", lambda query: reader(query).recent()),
        document("/page/traces", traces),
    ]


async def _page(request: web.Request) -> web.Response:
    # Framed in another site's page, its buttons could be pressed by a trick.
    headers = _HEADERS | {"Content-Security-Policy": f"{shell.policy('page')}; frame-ancestors 'none'"}
    return web.Response(body=shell.html("page", "damstream"), content_type="text/html", headers=headers)


def _whole(query: Mapping[str, str], name: str, default: int) -> int:
    try:
        return min(ALWAYS[1], max(ALWAYS[0], int(query.get(name, default))))
    except ValueError:
        raise InputError(f"{name} must be a whole number") from None
