"""A client of the HTTP API."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import msgspec

from damstream.client.base import Client
from damstream.errors import InputError, Unreachable
from damstream.types.commands import Answer, Command
from damstream.types.records import Receipt


class HttpClient(Client):
    _PATIENCE = 60  # seconds: long enough to ride out a restart

    def __init__(self, url: str, token: str | None = None) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._reached = False

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(headers=self._headers)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    async def get(self, path: str) -> Any:
        return msgspec.json.decode((await self._request("GET", path))[1])

    async def log(self, site: str, log: str) -> list[Any]:
        """Every record that one of a site's logs still has."""
        records, after = [], 0
        while (page := await self.get(f"/sites/{quote(site, safe='')}/{log}?after={after}"))["records"]:
            records += page["records"]
            after = page["last"]
        return records

    async def send(self, site: str, payloads: Sequence[bytes]) -> Receipt:
        lines = {"Content-Type": "application/x-ndjson"}
        _, body = await self._request("POST", "/readings", data=b"\n".join(payloads), headers=lines)
        return msgspec.json.decode(body, type=Receipt)

    async def _ask(self, command: Command) -> Answer | None:
        status, body = await self._request("POST", "/commands", data=msgspec.json.encode(command))
        return None if status == 202 else msgspec.json.decode(body, type=Answer)

    async def _request(self, method: str, path: str, **options: Any) -> tuple[int, bytes]:
        where = self._url.rpartition("@")[2]  # without any password
        for _ in range(self._PATIENCE):
            try:
                async with self._session.request(
                    method, self._url + path, allow_redirects=False, **options
                ) as response:
                    status, body, ours = response.status, await response.read(), "json" in response.content_type
            except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
                raise InputError(f"{where} is not an HTTP address; write it as http://127.0.0.1:8080") from None
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = str(error) if isinstance(error, OSError) else type(error).__name__
                if not self._reached:
                    break
            else:
                self._reached = True
                if ours and (status < 300 or status == 422):
                    return status, body
                problem = msgspec.json.decode(body).get("message") if ours else f"status {status}; is it damstream?"
                if status < 500:
                    raise InputError(f"{where} says: {problem}")
            await asyncio.sleep(1)
        raise Unreachable(f"cannot reach the service at {where}: {problem}")
