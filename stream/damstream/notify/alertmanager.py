"""Delivered to one Alertmanager instance, through API v2."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

import aiohttp
import yaml
from msgspec import Struct
from yarl import URL

from damstream import clock
from damstream.notify import deadman, silences
from damstream.notify.alerts import AlertSet
from damstream.notify.endpoint import Undelivered, call, fetch
from damstream.notify.sink import Delivered
from damstream.types.records import AlarmChange

_MARGIN = 2 * clock.SECOND  # an HTTP date is cut to whole seconds
_ROUTE_DEFAULTS = {"group_wait": "30s", "group_interval": "5m"}
_RENEWALS = 5  # within `silent_after`, so that a few may fail without setting off the dead-man alert


class _ServerStatus(Struct):
    config: dict[str, str]
    uptime: datetime  # when it started


class _Present(Struct):
    labels: dict[str, str]


class Alertmanager:
    """Keeps an instance's alerts equal to each site's ledger, with shelved alarms silenced and a dead man armed."""

    batch = 5000

    def __init__(
        self, session: aiohttp.ClientSession, url: URL, healthy: Callable[[], bool], silent_after: int
    ) -> None:
        self._session, self._api = session, (url / "api/v2")
        self._healthy, self._silent_after = healthy, silent_after

    async def deliver(self, site: str, changes: Sequence[AlarmChange], ledger: AlertSet) -> Delivered:
        """Send everything that fires, new or not: Alertmanager forgets its alerts when it restarts."""
        now, started, hold = await self._timing()
        ledger.enter(changes, now)
        # What it took before a restart may never have been passed on.
        resolved = ledger.resolvable(now - hold if started <= now - hold else clock.NEVER)
        alerts, trouble = ledger.postable(resolved, now), None
        try:
            alerts += await self._silence(site, ledger, now)  # first, or what they cover would be notified
        except Undelivered as error:
            trouble = f"its silences cannot be set ({error}), so shelving and the dead-man alert do not work"
        if alerts:
            await call(self._session, "POST", self._api / "alerts", alerts)
        ledger.settle(resolved, now)

        ends = [max(alert.accepted or now, started) + hold for alert in ledger.alerts.values() if alert.over]
        return Delivered(min([self._silent_after // _RENEWALS, *(end - now for end in ends)]), trouble)

    async def _timing(self) -> tuple[int, int, int]:
        """Its clock, when it started, and how long an alert must fire to be sure of a notification.

        Its clock and not ours, because it ignores a resolution that is dated a moment ahead of it.
        """
        try:
            status, now = await fetch(self._session, self._api / "status", _ServerStatus)
        except Undelivered:  # a proxy may let nothing but alerts through
            return clock.wall() - _MARGIN, clock.NEVER, _hold("")
        return now, clock.from_datetime(status.uptime), _hold(status.config.get("original", ""))

    async def _silence(self, site: str, ledger: AlertSet, now: int) -> list[dict[str, Any]]:
        """Set the site's silences, and give the dead-man alerts to post under them."""
        found = await silences.in_force(self._session, self._api, site)
        url = (self._api / "alerts").update_query(filter=f'alertname="{deadman.NAME}"')
        present, _ = await fetch(self._session, url, list[_Present])
        ours = [alert.labels for alert in present if alert.labels.get("site") == site]
        dead_man = deadman.dead_man(site, found, ours, healthy=self._healthy(), now=now, until=now + self._silent_after)
        shelves = [
            silences.WantedSilence(alert.labels, alert.shelved_until, "Shelved by an operator: see the audit trail.")
            for alert in ledger.alerts.values()
            if alert.shelved_until > now + _MARGIN
        ]
        await silences.reconcile(self._session, self._api, found, dead_man.silences + shelves, now)
        return dead_man.alerts


@lru_cache(maxsize=16)
def _hold(config: str) -> int:
    root = (yaml.safe_load(config) or {}).get("route", {})
    return max(_delays(_ROUTE_DEFAULTS | root)) + _MARGIN


def _delays(route: dict[str, Any]) -> Iterator[int]:
    for key in _ROUTE_DEFAULTS.keys() & route.keys():
        # Written as in 1h30m. Milliseconds are within the margin.
        yield sum(clock.duration(part) for part in re.findall(r"\d+[smhdwy](?!s)", route[key]))
    for child in route.get("routes", []):
        yield from _delays(child)
