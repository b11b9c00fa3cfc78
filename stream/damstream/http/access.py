"""Which requests are let through. Every route of every listener is behind this check."""

import logging
from contextlib import suppress

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from damstream.errors import Unreachable
from damstream.http.credentials import Role, allows
from damstream.http.identity import ANYONE, IDENTITY, Authenticator, Identity
from damstream.http.log_limit import LimitedLog
from damstream.http.replies import refusal, reply
from damstream.http.sessions import Sessions
from damstream.views.routes import page

NOT_CONFIGURED = "off loopback, everything but /healthz and /readyz needs a credential: set --credentials or --token"

_HEALTH_CHECKS = ("/healthz", "/readyz")


class AccessControl:
    def __init__(self, authenticator: Authenticator, sessions: Sessions | None, *, loopback: bool) -> None:
        self._authenticator, self._sessions = authenticator, sessions
        self._open = loopback and not authenticator.configured
        self._log = LimitedLog(logging.getLogger(__name__))

    async def handle(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        route, reading = resource.canonical if resource else "", request.method in ("GET", "HEAD")
        if route in _HEALTH_CHECKS:
            return await self._health(request, handler)
        if not (self._open or self._authenticator.configured):
            response: web.StreamResponse = refusal(403, NOT_CONFIGURED)
        elif route == "/session" and not reading:  # logging in or out
            response = await handler(request)
        elif not (identity := await self._identify(request)):
            # The page's HTML holds nothing of any site. Its script asks for a login.
            response = page(401) if route == "/" else refusal(401, _why_unknown(request))
        elif route == "/session" or allows(identity.roles, needed := _role_for(route, reading)):
            request[IDENTITY] = identity
            response = await handler(request)
        else:
            response = refusal(403, f"{identity.name} lacks the role `{needed}`, which this needs")

        if response.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        # A GET with no token is only a browser that has yet to log in.
        if response.status in (401, 403) and (not reading or _bearer(request) is not None):
            self._log.warning("Refused %s %s from %s: no credential allows it", request.method, route, request.remote)
        return response

    async def _identify(self, request: web.Request) -> Identity | None:
        if self._open:
            return ANYONE
        if identity := self._authenticator.by_proxy(request):
            return identity
        if (token := _bearer(request)) is not None:
            return await self._authenticator.by_token(token, "token")
        return await self._sessions.identify(request) if self._sessions else None

    async def _health(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Anyone is told whether the check passes. The reasons name sites, files and servers, and are for readers."""
        identity = None
        with suppress(Unreachable):  # the check must answer while the store of sessions is down
            identity = await self._identify(request)
        response = await handler(request)
        if not (identity and allows(identity.roles, "read")):
            return reply({"ok": response.status == 200}, response.status)
        file = self._authenticator.file
        if file and file.problem and isinstance(response, web.Response) and isinstance(response.body, bytes):
            body = msgspec.json.decode(response.body)
            return reply(body | {"warnings": [*body.get("warnings", []), file.problem]}, response.status)
        return response


def _role_for(route: str, reading: bool) -> Role:
    """A route that changes anything needs `operate`, unless it is named here."""
    if reading:
        return "read"
    return "send" if route.split("/")[:2] == ["", "readings"] else "operate"


def _bearer(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _why_unknown(request: web.Request) -> str:
    if _bearer(request) is not None:
        return "the token was refused"
    return "this needs a token, as `Authorization: Bearer TOKEN`, --token or DAMSTREAM_TOKEN"
