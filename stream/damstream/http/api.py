"""The HTTP API that `worker` and `serve` share. Reads come from the store, so any worker answers for every site."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

import msgspec
from aiohttp import web

from damstream.errors import InputError
from damstream.http.archived import archive_routes
from damstream.http.identity import IDENTITY
from damstream.http.replies import refusal, reply
from damstream.http.sessions import Sessions
from damstream.service import metrics
from damstream.service.host import Host
from damstream.state import DamagedState
from damstream.store import Store
from damstream.store.base import LOGS, NO_SITE
from damstream.types.commands import Action, Answer, Command, Configure, read_command
from damstream.views.routes import routes as page_routes
from damstream.views.stored import StoredViews

_LIMIT, _MOST = 1000, 100_000  # records in a reply: by default, and at most


class Api:
    """The routes for health, metrics, commands and the sites' records.

    `ask` has a command carried out, and gives None if the answer takes too long. `logs` are those in the store.
    """

    def __init__(self, host: Host, ask: Callable[[Command], Awaitable[Answer | None]], logs: Collection[str]) -> None:
        self._host, self._store, self._ask, self._logs = host, host.store, ask, logs

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.get("/healthz", self._healthz),
            web.get("/readyz", self._readyz),
            web.get("/metrics", self._metrics),
            web.post("/commands", self._command),
            web.get("/sites", self._sites),
            web.get(f"/sites/{{site:[^/]+}}/{{log:{'|'.join(LOGS)}}}", self._records),
            web.get("/{log:rejected}", self._records),
            Sessions(self._store),
            *archive_routes(self._store, self._host.archive),
            *page_routes(self._store, self._host.archive),
        ]

    async def _healthz(self, request: web.Request) -> web.Response:
        health = self._host.health
        problems = health.problems()
        body = {"ok": not problems, "problems": problems, "warnings": health.all_warnings()}
        return reply(body, 503 if problems else 200)

    async def _readyz(self, request: web.Request) -> web.Response:
        ready = self._host.health.ready and self._host.health.ok()
        return reply({"ok": ready}, 200 if ready else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=await self._host.render_metrics(), headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _command(self, request: web.Request) -> web.Response:
        # No browser sends this type to another site without asking it first, and we never say yes.
        if request.content_type != "application/json":
            return refusal(415, "send a command with `Content-Type: application/json`")
        identity = request[IDENTITY]
        command = identity.sign(read_command(await request.read()))
        if identity.name and not isinstance(command, Action | Configure):  # those are in the audit trail
            logging.getLogger(__name__).info("%s sent %s for %r", identity.name, type(command).__name__, command.site)
        if answer := await self._ask(command):
            return reply(answer, 200 if answer.ok else 422)
        return reply(Answer(command.id, False, "There is no answer yet: send the same command again."), 202)

    async def _sites(self, request: web.Request) -> web.Response:
        sites = [StoredViews(self._store, site) for site in sorted(await asyncio.to_thread(self._store.configs))]
        return reply({"records": [await asyncio.to_thread(site.summary) for site in sites]})

    async def _records(self, request: web.Request) -> web.Response:
        site, log = request.match_info.get("site", NO_SITE), request.match_info["log"]
        if log not in self._logs:
            return refusal(404, f"workers publish these on Kafka: read the topic {self._store.prefix}.{log}")
        if site != NO_SITE and site not in await asyncio.to_thread(self._store.configs):
            return refusal(404, f"there is no site {site!r}; see /sites")
        after, limit = _number(request, "after"), min(_number(request, "limit") or _LIMIT, _MOST)
        return reply(await asyncio.to_thread(_read, self._store, site, log, after, limit))


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name)
    if text is not None and not (text.isdecimal() and len(text) < 16):
        raise InputError(f"`{name}` must be a whole number of up to 15 digits")
    return None if text is None else int(text)


def _read(store: Store, site: str, log: str, after: int | None, limit: int) -> dict[str, object]:
    """Without `after`: the standing alarms, or another log's latest records. `last` is the `after` to ask with next."""
    if after is None and log == "alarms":
        end = 0
        with suppress(DamagedState):  # a damaged log must not hide the standing alarms
            end = store.log_end(site, log)
        return {"records": StoredViews(store, site).standing(), "last": end}
    if after is None:
        after = max(store.log_end(site, log) - limit, 0)
    records = store.read_log(site, log, after, limit)
    return {
        "records": [msgspec.Raw(record) for _, record in records],
        "last": records[-1][0] if records else after,
        "missed": records[0][0] - after - 1 if records else 0,  # no longer kept
    }
