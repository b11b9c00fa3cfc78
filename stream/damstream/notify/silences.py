"""The silences that the service keeps in Alertmanager for one site."""

from datetime import datetime
from typing import NamedTuple

import aiohttp
from msgspec import Struct
from yarl import URL

from damstream import clock
from damstream.notify.endpoint import call, fetch

AUTHOR = "damstream"


class WantedSilence(NamedTuple):
    labels: dict[str, str]
    until: int
    comment: str


class _Matcher(Struct):
    name: str
    value: str


class _SilenceStatus(Struct):
    state: str


class StoredSilence(Struct, rename="camel"):
    id: str
    created_by: str
    starts_at: str
    ends_at: datetime
    status: _SilenceStatus
    matchers: list[_Matcher]

    @property
    def labels(self) -> dict[str, str]:
        return {matcher.name: matcher.value for matcher in self.matchers}

    @property
    def until(self) -> int:
        return clock.from_datetime(self.ends_at)


async def in_force(session: aiohttp.ClientSession, api: URL, site: str) -> list[StoredSilence]:
    """Ours only: people's own silences are left alone."""
    silences, _ = await fetch(session, api / "silences", list[StoredSilence])
    ours = [silence for silence in silences if silence.created_by == AUTHOR and silence.labels.get("site") == site]
    # Sorted, so that the members of a cluster agree on which of two equal silences to keep.
    return sorted((silence for silence in ours if silence.status.state != "expired"), key=lambda silence: silence.id)


async def renew(
    session: aiohttp.ClientSession, api: URL, found: list[StoredSilence], wanted: list[WantedSilence], now: int
) -> list[StoredSilence]:
    """Set those that are wanted, and give the rest of those found."""
    by_labels = {frozenset(silence.labels.items()): silence for silence in reversed(found)}
    kept = set()
    for labels, until, comment in wanted:
        body = {
            "matchers": [{"name": name, "value": value, "isRegex": False} for name, value in labels.items()],
            "startsAt": clock.rfc3339(now),
            "endsAt": clock.rfc3339(until),
            "createdBy": AUTHOR,
            "comment": comment,
        }
        if silence := by_labels.get(frozenset(labels.items())):
            kept.add(silence.id)
            if abs(silence.until - until) < clock.SECOND:
                continue
            # With the same id and start it is extended in place. Otherwise each renewal leaves an expired one behind.
            body |= {"id": silence.id, "startsAt": silence.starts_at}
        await call(session, "POST", api / "silences", body)
    return [silence for silence in found if silence.id not in kept]


async def expire(session: aiohttp.ClientSession, api: URL, silences: list[StoredSilence]) -> None:
    for silence in silences:
        await call(session, "DELETE", api / "silence" / silence.id)
