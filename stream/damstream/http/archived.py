"""GET /sites/SITE/readings and /points, from the archive."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import msgspec
from aiohttp import web

from damstream.archive import Archive, SiteArchive
from damstream.errors import InputError
from damstream.export.selection import Contents, select
from damstream.http.replies import refusal, reply
from damstream.store import Store, catalog
from damstream.types.site import Site

Respond = Callable[[web.Request, Site, SiteArchive], web.Response]

_LIMIT = 1000  # readings in a reply, by default
_CHOICES = {"revisions": ("false", "true", "0", "1"), "format": ("json", "parquet")}
_PARAMETERS = ("point", "from", "to", "limit", "cursor", *_CHOICES)


def archive_routes(store: Store, archive: Archive) -> list[web.RouteDef]:
    thread = ThreadPoolExecutor(1, "readings")  # so that only one page is in memory, however many are asked for

    def route(name: str, respond: Respond) -> web.RouteDef:
        def of_site(request: web.Request) -> web.Response:
            site = request.match_info["site"]
            if (config := store.configs().get(site)) is None:
                return refusal(404, f"there is no site {site!r}; see /sites")
            if store.revision(site) and not archive.site(site).last_batch():
                return refusal(409, f"{site} has no archive until this release has loaded it; start it with its file")
            return respond(request, catalog.decode(site, config).site, archive.site(site))

        async def handler(request: web.Request) -> web.Response:
            return await asyncio.get_running_loop().run_in_executor(thread, of_site, request)

        return web.get(f"/sites/{{site:[^/]+}}/{name}", handler)

    return [route("points", _points), route("readings", _readings)]


def _points(request: web.Request, site: Site, archive: SiteArchive) -> web.Response:
    return reply(Contents.of_archive(site, archive))


def _readings(request: web.Request, site: Site, archive: SiteArchive) -> web.Response:
    # Only now: polars takes 50 MB that a worker has no other use for.
    import polars as pl

    from damstream.archive.frames import page
    from damstream.export.table import NEXT_CURSOR, PAGE_ROWS, exported
    from damstream.writers.frames import with_times_as_text

    query, limit = request.query, request.query.get("limit", str(_LIMIT))
    for name, text in query.items():
        if name not in _PARAMETERS:  # a mistyped `point` would give every point's readings
            raise InputError(f"`{name}` is not a parameter; they are {', '.join(_PARAMETERS)}")
        if text not in _CHOICES.get(name, [text]):
            raise InputError(f"`{name}` must be {' or '.join(_CHOICES[name][:2])}")
    if not (limit.isdecimal() and len(limit) < 10 and 0 < int(limit) <= PAGE_ROWS):
        raise InputError(f"`limit` must be a whole number from 1 to {PAGE_ROWS}; follow `next` for the rest")

    asked, revisions = query.getall("point", []), query.get("revisions") in ("true", "1")
    contents = Contents.of(site) if site.index.keys() >= set(asked) else Contents.of_archive(site, archive)
    points, start, end, _ = select(contents, asked, query.get("from"), query.get("to"), revisions)
    frame, cursor = page(archive, points, start, end, revisions=revisions, cursor=query.get("cursor"), limit=int(limit))
    frame = exported(frame, revisions=revisions)
    if query.get("format") == "parquet":
        frame.write_parquet(body := BytesIO())
        headers = {NEXT_CURSOR: cursor} if cursor else {}
        return web.Response(body=body.getvalue(), content_type="application/vnd.apache.parquet", headers=headers)
    if revisions:
        frame = frame.with_columns(pl.col("flags").str.split(" ").fill_null([]))
    return reply({"records": msgspec.Raw(with_times_as_text(frame).write_json()), "next": cursor})
