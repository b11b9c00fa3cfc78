"""An HTTP listener, and who may write through it."""

import errno
import hmac
import ipaddress
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

from damstream.errors import InputError, Unreachable
from damstream.http.replies import refusal

log = logging.getLogger(__name__)

MOST_BYTES = 16 << 20  # in a request's body


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _address(host)) else host == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


@dataclass(frozen=True)
class Listener:
    host: str = "127.0.0.1"
    port: int = 8080
    token: str | None = field(default=None, repr=False)
    names: tuple[str, ...] = ()  # host names under which the listener may be asked for, besides localhost
    any_port: bool = False  # if the port is taken

    def application(self, routes: Iterable[web.AbstractRouteDef]) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if (refused := self._refuse(request)) is not None:
                return refused
            try:
                return await handler(request)
            except web.HTTPRequestEntityTooLarge:
                return refusal(413, f"the body is over {MOST_BYTES >> 20} MB; send it in parts")
            except InputError as error:
                return refusal(400, str(error))
            except Unreachable as error:
                return refusal(503, f"{error}; try again")

        application = web.Application(middlewares=[guard], client_max_size=MOST_BYTES)
        application.add_routes(routes)
        return application

    def _refuse(self, request: web.Request) -> web.Response | None:
        local = is_loopback(self.host)
        # A web page can point its own name at 127.0.0.1, and is then of the same origin as we are.
        name = _host_name(request.host)
        if (local or self.names) and not (_address(name) or name in ("localhost", *self.names)):
            return refusal(403, "this listener is not known by that host name; behind a proxy, set --allow-host")
        if request.method in ("GET", "HEAD"):
            return None
        # Browsers name the page that a request comes from; other clients send no Origin.
        if origin := request.headers.get("Origin"):
            origin = origin.partition("://")[2]
            if origin != request.host and _host_name(origin) not in self.names:
                return refusal(403, "a page from another address may not post here; behind a proxy, set --allow-host")
        if self.token:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
                response = refusal(401, "this needs the service's token, as `Authorization: Bearer TOKEN` or --token")
                response.headers["WWW-Authenticate"] = "Bearer"
                return response
        elif not local:
            return refusal(403, "off loopback, readings and actions need a token: start with DAMSTREAM_TOKEN set")
        return None

    @asynccontextmanager
    async def serving(self, routes: Iterable[web.AbstractRouteDef]) -> AsyncIterator[str]:
        """Listen while in the block. Gives the URL."""
        runner = web.AppRunner(self.application(routes), access_log=None, shutdown_timeout=3)
        await runner.setup()
        try:
            await self._bind(runner, self.port)
            host = f"[{self.host}]" if ":" in self.host else self.host
            url = f"http://{host}:{runner.addresses[0][1]}"
            log.info("Listening on %s", url)
            if not (self.token or is_loopback(self.host)):
                log.warning("No token is set, so this listener refuses readings and actions")
            yield url
        finally:
            await runner.cleanup()

    async def _bind(self, runner: web.AppRunner, port: int) -> None:
        try:
            await web.TCPSite(runner, self.host, port).start()
        except OSError as error:
            if not (port and self.any_port and error.errno == errno.EADDRINUSE):
                raise InputError(f"cannot listen on {self.host}:{port} ({error.strerror}); change --listen") from error
            await self._bind(runner, 0)


def _host_name(authority: str) -> str:
    """The name in `name:port` or `[address]:port`."""
    return (authority[1:].partition("]") if authority.startswith("[") else authority.partition(":"))[0].lower()
