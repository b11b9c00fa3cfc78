"""An HTTP address that may hold secrets. No part of it gets into an error."""

from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec
from yarl import URL

from damstream import clock
from damstream.errors import InputError
from damstream.notify.sink import RecordRefused, Undelivered

TIMEOUT = aiohttp.ClientTimeout(total=15)
_OF_THE_BODY = {400, 409, 413, 415, 422}  # statuses that object to what was sent, and not to the sender or the URL
T = TypeVar("T")


class EndpointReply(NamedTuple):
    body: bytes
    date: str


def parse_url(text: str, option: str) -> URL:
    refusal = InputError(f"{option} needs a URL such as http://127.0.0.1:9093 or https://user:password@host/path")
    try:
        url = URL(text)
    except ValueError:
        raise refusal from None
    if url.scheme not in ("http", "https") or not url.host:
        raise refusal
    return url


async def call(session: aiohttp.ClientSession, method: str, url: URL, body: object = None) -> EndpointReply:
    try:
        async with session.request(
            method,
            url,
            data=None if body is None else msgspec.json.encode(body),
            headers={"Content-Type": "application/json"},
            timeout=TIMEOUT,
            allow_redirects=False,  # a redirected POST becomes a GET, which succeeds and delivers nothing
        ) as response:
            if not 200 <= response.status < 300:
                failure = RecordRefused if body and response.status in _OF_THE_BODY else Undelivered
                raise failure(f"HTTP status {response.status}")
            return EndpointReply(await response.read(), response.headers.get("Date", ""))
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Undelivered(type(error).__name__) from None  # aiohttp's own messages quote the URL


async def fetch(session: aiohttp.ClientSession, url: URL, shape: type[T]) -> tuple[T, int]:
    """A JSON document, and the time by its server's clock."""
    reply = await call(session, "GET", url)
    try:
        return msgspec.json.decode(reply.body, type=shape), clock.from_datetime(parsedate_to_datetime(reply.date))
    except (msgspec.DecodeError, ValueError):
        raise Undelivered("the reply is not in the expected form") from None
