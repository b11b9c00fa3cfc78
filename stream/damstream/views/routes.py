"""The live page, and the JSON that it asks for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

import msgspec
from aiohttp import web

from damstream.archive import Archive
from damstream.errors import InputError
from damstream.store import Store
from damstream.views import html_file
from damstream.views.stored import MOST_CHANNELS, StoredViews
from damstream.views.traces import ALWAYS

_ROWS, _MOST_ROWS = 6000, 10_000  # of a trace: by default, and at most


def routes(store: Store, archive: Archive) -> list[web.RouteDef]:
    # Two threads, however many people are looking: scoring never waits for a view, nor the alarms for a long chart.
    for_alarms, for_charts = ThreadPoolExecutor(1, "views"), ThreadPoolExecutor(1, "charts")

    def document(path: str, read: Callable[[web.Request], object], thread: Executor = for_alarms) -> web.RouteDef:
        def encoded(request: web.Request) -> bytes:
            disconnected = request.transport is None  # while the request was queued
            return b"" if disconnected else msgspec.json.encode(read(request))

        async def handler(request: web.Request) -> web.Response:
            body = await asyncio.get_running_loop().run_in_executor(thread, encoded, request)
            # 10,000 alarms are 8 MB, which a slow link would not carry before the page gives up.
            response = web.Response(body=body, content_type="application/json", zlib_executor_size=1 << 16)
            response.enable_compression()
            return response

        return web.get(path, handler)

    def views(request: web.Request) -> StoredViews:
        return StoredViews(store, request.query.get("site", ""), archive)

    def revisions(request: web.Request) -> object:
        return [{"id": site, "revision": StoredViews(store, site).revision()} for site in sorted(store.configs())]

    def traces(request: web.Request) -> object:
        channels = request.query.getall("channel", [])
        if len(channels) > MOST_CHANNELS:
            raise InputError(f"ask for at most {MOST_CHANNELS} channels at a time")
        period = _integer(request, "start", ALWAYS[0]), _integer(request, "end", ALWAYS[1])
        rows = min(max(2, _integer(request, "rows", _ROWS)), _MOST_ROWS)
        return list(views(request).traces(channels, period, rows))

    return [
        web.get("/", _page),
        document("/page/sites", revisions),
        document("/page/overview", lambda request: views(request).overview()),
        document("/page/history", lambda request: views(request).recent()),
        document("/page/traces", traces, for_charts),
    ]


async def _page(request: web.Request) -> web.Response:
    return page(200)


def page(status: int) -> web.Response:
    # No other site may frame the page, which rules out clickjacking.
    headers = {"Content-Security-Policy": f"{html_file.policy('page')}; frame-ancestors 'none'"}
    return web.Response(
        status=status, body=html_file.html("page", "damstream"), content_type="text/html", headers=headers
    )


def _integer(request: web.Request, name: str, default: int) -> int:
    try:
        return min(ALWAYS[1], max(ALWAYS[0], int(request.query.get(name, default))))
    except ValueError:
        raise InputError(f"{name} must be a whole number") from None
