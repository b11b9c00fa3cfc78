"""A client of the HTTP API."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec

from damstream.backoff import Backoff
from damstream.client.base import Client
from damstream.errors import InputError, Unreachable
from damstream.types.commands import Answer, Command
from damstream.types.records import Receipt

T = TypeVar("T")

LONGEST_QUERY = 5000  # servers and proxies refuse an address of over 8 KB

_RETRY_SECONDS = 60  # long enough for the service to restart


class ServiceReply(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


class _RecordsReply(msgspec.Struct):
    records: list[msgspec.Raw]
    last: int = 0

    def decoded(self, kind: type[T]) -> list[T]:
        return [msgspec.json.decode(record, type=kind) for record in self.records]


class _ListedSite(msgspec.Struct):
    site: str


class _Caller(msgspec.Struct):
    roles: list[str]


def site_path(site: str) -> str:
    return f"/sites/{quote(site, safe='')}"


class HttpClient(Client):
    """A client over HTTP. It retries failures only once the service has answered: before, the URL may be wrong."""

    def __init__(self, url: str, token: str | None = None, ca: Path | None = None) -> None:
        self._url = (url if "://" in url else f"{'https' if ca else 'http'}://{url}").rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._reached = False
        if token and "@" in self._url:
            raise InputError("a token and a user in --url would need the same header; give one of them")
        try:
            self._tls: ssl.SSLContext | bool = ssl.create_default_context(cafile=ca) if ca else True
        except OSError as error:
            raise InputError(f"{ca} is not a PEM certificate ({error.strerror}); check --tls-ca") from error

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(headers=self._headers, connector=aiohttp.TCPConnector(ssl=self._tls))
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    def run(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a request from code that has no event loop."""

        async def connected() -> T:
            async with self:
                return await request()

        return asyncio.run(connected())

    async def get(self, path: str, kind: type[T]) -> T:
        body = (await self.request("GET", path)).body
        try:
            return msgspec.json.decode(body, type=kind)
        except ValueError as error:  # a log's records are passed on unread, even if they are damaged
            raise Unreachable(f"the service's reply to {path} cannot be read: {error}") from error

    async def may_operate(self) -> bool:
        return "operate" in (await self.get("/session", _Caller)).roles

    async def sites(self) -> list[str]:
        return [each.site for each in (await self.get("/sites", _RecordsReply)).decoded(_ListedSite)]

    async def latest(self, site: str, log: str, kind: type[T]) -> list[T]:
        """The standing alarms, or another log's latest records."""
        return (await self.get(f"{site_path(site)}/{log}", _RecordsReply)).decoded(kind)

    async def log(self, site: str, log: str, kind: type[T]) -> list[T]:
        """Every record that one of a site's logs still has."""
        records, after = [], 0
        while (page := await self.get(f"{site_path(site)}/{log}?after={after}", _RecordsReply)).records:
            records += page.decoded(kind)
            after = page.last
        return records

    async def send(self, site: str, payloads: Sequence[bytes]) -> Receipt:
        reply = await self.request("POST", "/readings", b"\n".join(payloads), "application/x-ndjson")
        return msgspec.json.decode(reply.body, type=Receipt)

    async def _ask(self, command: Command) -> Answer | None:
        status, body, _ = await self.request("POST", "/commands", msgspec.json.encode(command))
        return None if status == 202 else msgspec.json.decode(body, type=Answer)

    async def request(
        self, method: str, path: str, data: bytes | None = None, content_type: str = "application/json"
    ) -> ServiceReply:
        where = self._url.rpartition("@")[2]  # without any password
        backoff, deadline = Backoff(0.25, 4), time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                async with self._session.request(
                    method, self._url + path, data=data, headers={"Content-Type": content_type}, allow_redirects=False
                ) as response:
                    status, body, ours = response.status, await response.read(), "json" in response.content_type
            except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
                raise InputError(f"{where} is not an HTTP address; write it as http://127.0.0.1:8080") from None
            except aiohttp.ClientConnectorCertificateError as error:
                raise Unreachable(
                    f"the certificate of {where} is not trusted ({error.certificate_error}); "
                    "if a private CA signed it, give --tls-ca"
                ) from None
            except aiohttp.ServerDisconnectedError:
                problem = "it closed the connection" + ("" if self._reached else "; if it uses TLS, write https://")
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = str(error) if isinstance(error, OSError) else type(error).__name__
            else:
                self._reached = True
                if (ours or "parquet" in response.content_type) and (status < 300 or status == 422):
                    return ServiceReply(status, body, response.headers)
                problem = msgspec.json.decode(body).get("message") if ours else f"status {status}; is it damstream?"
                if status == 409:  # the site's state is damaged: no fault of the user, and no use retrying
                    raise Unreachable(f"{where} says: {problem}")
                if status < 500:
                    raise InputError(f"{where} says: {problem}")
            # A first try that took the whole time to fail is still followed by a second.
            if not self._reached or (backoff.delay and time.monotonic() > deadline):
                raise Unreachable(f"cannot reach the service at {where}: {problem}")
            await asyncio.sleep(backoff.failed())
