"""Who a request is from, by its token or by the header that a proxy sets."""

import asyncio
import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
from aiohttp import web

from damstream.http.credentials import Credential, CredentialsFile, Role, digest, is_name
from damstream.types.commands import Action, Command, Configure

WRONG_TOKEN_DELAY = 0.5  # seconds: under the one second that a health check is commonly given

_SHARED_MARK = " (shared token)"
_LONGEST_WHO = 2000  # as `Action.who` allows


class Identity(msgspec.Struct, frozen=True):
    name: str | None  # None for the shared token, and on a listener that is open
    roles: list[Role]
    source: Literal["open", "token", "session", "proxy"]

    def sign(self, command: Command) -> Command:
        """The command with this identity as its `who`. The shared token names nobody, so what was typed is marked."""
        if self.source == "open" or not isinstance(command, Action | Configure):
            return command
        who = self.name or command.who[: _LONGEST_WHO - len(_SHARED_MARK)] + _SHARED_MARK
        return msgspec.structs.replace(command, who=who)


ANYONE = Identity(None, ["operate"], "open")
IDENTITY = web.RequestKey("identity", Identity)  # set on every request that needs a credential


class Proxy(NamedTuple):
    """A reverse proxy that logs people in, and passes on their names."""

    header: str
    networks: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...]  # from which the header is believed
    roles: tuple[Role, ...] = ()  # of a person who is not in the credentials file


@dataclass(frozen=True)
class Authenticator:
    token: str | None = field(default=None, repr=False)  # the shared token, which may do everything
    file: CredentialsFile | None = None
    proxy: Proxy | None = None

    @property
    def configured(self) -> bool:
        return bool(self.token or self.file or self.proxy)

    async def by_token(self, token: str, source: Literal["token", "session"]) -> Identity | None:
        """The holder of a token that a request presents.

        A wrong one is answered late. Nothing is counted, so no number of wrong ones can hold up a right one.
        """
        if not (identity := self.by_digest(digest(token), source)):
            await asyncio.sleep(WRONG_TOKEN_DELAY)
        return identity

    def by_digest(self, given: str, source: Literal["token", "session"]) -> Identity | None:
        """The holder of the token with this hash."""
        # Names first: clients and services read the same variable, so a person's token may be set as the shared one.
        for name, credential in self._named().items():
            if credential.sha256 and hmac.compare_digest(given, credential.sha256):
                return Identity(name, credential.roles, source)
        if self.token and hmac.compare_digest(given, digest(self.token)):
            return Identity(None, ["operate"], source)
        return None

    def by_proxy(self, request: web.Request) -> Identity | None:
        if not (self.proxy and request.remote):
            return None
        # The connection's own peer: X-Forwarded-For is whatever the sender wrote.
        peer = ipaddress.ip_address(request.remote)
        if not any(peer in network for network in self.proxy.networks):
            return None
        # With two, the proxy has added its own to the sender's, and we cannot tell which is which.
        names = request.headers.getall(self.proxy.header, [])
        if len(names) != 1 or not is_name(name := names[0]):
            return None
        listed = self._named().get(name)
        return Identity(name, listed.roles if listed else list(self.proxy.roles), "proxy")

    def _named(self) -> Mapping[str, Credential]:
        return self.file.current() if self.file else {}
