"""Where alarms are sent: the options, and the routes that they give."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import aiohttp
from yarl import URL

from damstream import clock
from damstream.errors import InputError
from damstream.notify.alertmanager import Alertmanager
from damstream.notify.endpoint import parse_url
from damstream.notify.sink import Route
from damstream.notify.webhook import Webhook
from damstream.types.records import Level

if TYPE_CHECKING:
    from damstream.notify.people import Messenger

_LEVELS: dict[str, Level] = {"warning": "warning", "critical": "critical"}


class Audience(NamedTuple):
    """One `--notify`."""

    key: str
    messenger: "Messenger"
    lowest: Level
    sites: frozenset[str]


@dataclass(frozen=True)
class Destinations:
    alertmanagers: Sequence[URL] = field(default=(), repr=False)
    webhooks: Sequence[URL] = field(default=(), repr=False)
    heartbeat: URL | None = field(default=None, repr=False)
    silent_after: int = 5 * clock.MINUTE
    audiences: Sequence[Audience] = field(default=(), repr=False)

    @classmethod
    def parse(
        cls,
        alertmanagers: Sequence[str],
        webhooks: Sequence[str],
        heartbeat: str | None,
        silent_after: str = "5m",
        notify: Sequence[str] = (),
    ) -> "Destinations":
        if not 5 * clock.SECOND <= (span := clock.duration(silent_after)) <= clock.DAY:
            raise InputError(f"--silent-after is {silent_after}; it must be between 5s and 1d")
        return cls(
            list(dict.fromkeys(parse_url(url, "--alertmanager") for url in alertmanagers)),
            list(dict.fromkeys(parse_url(url, "--webhook") for url in webhooks)),
            parse_url(heartbeat, "--heartbeat") if heartbeat else None,
            span,
            [_audience(text) for text in dict.fromkeys(notify)],
        )

    def routes(self, session: aiohttp.ClientSession, healthy: Callable[[], bool]) -> list[Route]:
        routes = []
        for number, url in enumerate(self.alertmanagers, 1):
            instance = partial(Alertmanager, session, url, healthy, self.silent_after)
            routes.append(Route(f"alertmanager-{number}", _key("alertmanager", str(url)), instance))
        for number, url in enumerate(self.webhooks, 1):
            routes.append(Route(f"webhook-{number}", _key("webhook", str(url)), partial(Webhook, session, url)))
        for number, (key, messenger, lowest, sites) in enumerate(self.audiences, 1):
            from damstream.notify.people import People

            routes.append(Route(f"notify-{number}", key, partial(People, messenger, lowest, key), sites, lowest))
        return routes


def _key(kind: str, url: str) -> str:
    """A slow hash, because backups hold it, and the only unknown part of the URL may be a short password."""
    digest = hashlib.scrypt(url.encode(errors="surrogateescape"), salt=b"damstream", n=2**13, r=8, p=1, dklen=8)
    return f"{kind}/{digest.hex()}"


def _audience(text: str) -> Audience:
    """Read `level=critical,site=weir,site=arch,URL`. The choices come first, as any query may belong to Apprise."""
    from damstream.notify.people import Messenger  # Apprise is slow to load

    url, sites = text, set()
    lowest: Level = "warning"
    while choice := re.match(r"(\w+)=([^,]*),", url):
        name, value, url = choice[1], unquote(choice[2]), url[choice.end() :]
        if name == "level" and value in _LEVELS:
            lowest = _LEVELS[value]
        elif name == "site" and value:
            sites.add(value)
        else:
            raise InputError("before its URL, --notify takes only level=warning, level=critical and site=ID")
    return Audience(_key("notify", text), Messenger(url), lowest, frozenset(sites))
