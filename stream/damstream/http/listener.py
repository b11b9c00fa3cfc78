"""The HTTP listener: its address, TLS, and the checks that come before any route."""

import errno
import ipaddress
import logging
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from damstream.errors import InputError, Unreachable
from damstream.http.access import NOT_CONFIGURED, AccessControl
from damstream.http.identity import Authenticator
from damstream.http.log_limit import LimitedLog
from damstream.http.replies import refusal
from damstream.http.sessions import AUTHENTICATOR, Sessions
from damstream.state import DamagedState

log = logging.getLogger(__name__)

MOST_BYTES = 16 << 20  # in a request's body


class _MalformedRequests(logging.Filter):
    """aiohttp logs the line that it cannot parse, which may be the one with the token."""

    def __init__(self) -> None:
        super().__init__()
        self._log = LimitedLog(log)

    def filter(self, record: logging.LogRecord) -> bool:
        if not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)):
            return True
        self._log.warning("%s: it is not valid HTTP; the reply tells its sender why", record.getMessage())
        return False


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    """Python's defaults for a server: TLS 1.2 or newer. Without `key`, the certificate's file holds it."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # or OpenSSL would wait at a prompt for one
    except OSError as error:
        raise InputError(
            f"cannot use {certificate} for TLS ({error.strerror}); --tls-cert is a PEM certificate, "
            "and --tls-key is its own PEM key, with no passphrase"
        ) from error
    return context


@dataclass(frozen=True)
class Listener:
    host: str = "127.0.0.1"
    port: int = 8080
    authenticator: Authenticator = field(default_factory=Authenticator)
    names: tuple[str, ...] = ()  # host names that requests may use, besides localhost
    tls: ssl.SSLContext | None = None
    any_port: bool = False  # take a free port if this one is in use

    @property
    def loopback(self) -> bool:
        return address.is_loopback if (address := _address(self.host)) else self.host == "localhost"

    def application(self, routes: Sequence[web.AbstractRouteDef]) -> web.Application:
        sessions = next((route for route in routes if isinstance(route, Sessions)), None)
        access = AccessControl(self.authenticator, sessions, loopback=self.loopback)

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if cause := self._from_another_site(request):
                return refusal(403, f"{cause}; if that name is the service's own, set --allow-host")
            try:
                response = await access.handle(request, handler)
            except web.HTTPRequestEntityTooLarge:
                return refusal(413, f"the body is over {MOST_BYTES >> 20} MB; send it in parts")
            except InputError as error:
                return refusal(400, str(error))
            except DamagedState as error:  # not 5xx, which tells clients to try again
                return refusal(409, str(error))
            except Unreachable as error:
                return refusal(503, f"{error}; try again")
            response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
            return response

        application = web.Application(middlewares=[guard], client_max_size=MOST_BYTES)
        application[AUTHENTICATOR] = self.authenticator
        application.add_routes(routes)
        return application

    def _from_another_site(self, request: web.Request) -> str | None:
        """Why the request may have been made by another site's page, in the browser of someone who has access."""
        # DNS rebinding: a page can point its own name at 127.0.0.1, and is then of the same origin as we are.
        name = _host_name(request.host)
        if (self.loopback or self.names) and not (_address(name) or name in ("localhost", *self.names)):
            return "this listener is not known by that host name"
        # Browsers name the page that a request comes from; other clients send no Origin.
        origin = request.headers.get("Origin")
        if request.method in ("GET", "HEAD") or not origin or (origin := origin.partition("://")[2]) == request.host:
            return None
        # A proxy may rewrite Host, so an allowed name passes too, on any port. A page on another of its ports cannot
        # send JSON: the browser would ask first (CORS), and we never agree.
        if _host_name(origin) in self.names and request.content_type == "application/json":
            return None
        return "a page from another address may not post here"

    @asynccontextmanager
    async def serving(self, routes: Sequence[web.AbstractRouteDef]) -> AsyncIterator[str]:
        """Listen while in the block. Gives the URL."""
        errors = log.getChild("server")
        errors.filters = [_MalformedRequests()]
        runner = web.AppRunner(self.application(routes), access_log=None, logger=errors, shutdown_timeout=3)
        await runner.setup()
        try:
            await self._bind(runner, self.port)
            host = f"[{self.host}]" if ":" in self.host else self.host
            url = f"{'https' if self.tls else 'http'}://{host}:{runner.addresses[0][1]}"
            log.info("Listening on %s", url)
            if not (self.loopback or self.authenticator.configured):
                log.warning("This listener refuses all requests: %s", NOT_CONFIGURED)
            yield url
        finally:
            await runner.cleanup()

    async def _bind(self, runner: web.AppRunner, port: int) -> None:
        try:
            await web.TCPSite(runner, self.host, port, ssl_context=self.tls).start()
        except OSError as error:
            if not (port and self.any_port and error.errno == errno.EADDRINUSE):
                raise InputError(f"cannot listen on {self.host}:{port} ({error.strerror}); change --listen") from error
            await self._bind(runner, 0)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _host_name(authority: str) -> str:
    """The name in `name:port` or `[address]:port`."""
    return (authority[1:].partition("]") if authority.startswith("[") else authority.partition(":"))[0].lower()
