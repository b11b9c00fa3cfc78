"""Logging in and out on the page. Sessions are kept in the store, so every worker knows of both at once.

The cookie is a random id. The store maps the id's hash to the token's hash, so it holds nothing that can be used as
either, and a session ends when its credential is removed.
"""

import asyncio
import logging
import secrets

import msgspec
from aiohttp import web

from damstream.errors import InputError
from damstream.http.credentials import allows, digest
from damstream.http.identity import IDENTITY, Authenticator, Identity
from damstream.http.replies import refusal, reply
from damstream.store import Store

log = logging.getLogger(__name__)

AUTHENTICATOR = web.AppKey("authenticator", Authenticator)

_COOKIE = "damstream_session"
_LIFETIME = 30 * 86_400  # seconds; long, because a screen in a control room shows no alarms while logged out
_MOST_BYTES = 4096  # in a login, which anyone may send


class _Login(msgspec.Struct):
    token: str


class Sessions(web.AbstractRouteDef):
    """The routes of /session. A listener that is given them also accepts their cookie."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def register(self, router: web.UrlDispatcher) -> list[web.AbstractRoute]:
        path = "/session"
        return router.add_routes([web.get(path, self._show), web.post(path, self._start), web.delete(path, self._end)])

    async def identify(self, request: web.Request) -> Identity | None:
        if not (cookie := request.cookies.get(_COOKIE)):
            return None
        token_digest = await asyncio.to_thread(self._store.session, digest(cookie))
        return request.app[AUTHENTICATOR].by_digest(token_digest.decode(), "session") if token_digest else None

    async def _show(self, request: web.Request) -> web.Response:
        return reply(request[IDENTITY])

    async def _start(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":
            return refusal(415, "send a login with `Content-Type: application/json`")
        if not 0 < (request.content_length or 0) <= _MOST_BYTES:
            return refusal(413, f"a login needs a Content-Length, of at most {_MOST_BYTES}")
        try:
            token = msgspec.json.decode(await request.read(), type=_Login).token.strip()
        except (ValueError, RecursionError):
            raise InputError('a login is {"token": "..."}') from None
        if not (identity := await request.app[AUTHENTICATOR].by_token(token, "session")):
            return refusal(401, "the token was refused")
        if not allows(identity.roles, "read"):
            return refusal(403, f"{identity.name} lacks the role `read`, which the page needs")

        cookie = secrets.token_urlsafe(32)
        await asyncio.to_thread(self._store.set_session, digest(cookie), digest(token).encode(), _LIFETIME)
        log.info("%s logged in from %s", identity.name or "The shared token", request.remote)
        response = reply(identity)
        # Behind a proxy that ends TLS, only the browser's Origin shows that the page came over HTTPS.
        secure = request.secure or request.headers.get("Origin", "").startswith("https://")
        response.set_cookie(_COOKIE, cookie, httponly=True, samesite="Strict", secure=secure)
        return response

    async def _end(self, request: web.Request) -> web.Response:
        if cookie := request.cookies.get(_COOKIE):
            await asyncio.to_thread(self._store.delete_session, digest(cookie))
        response = reply({"ok": True})
        response.del_cookie(_COOKIE)
        return response
