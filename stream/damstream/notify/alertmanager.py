"""Delivery to one Alertmanager instance, through API v2."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import aiohttp
import msgspec
import yaml
from msgspec import Raw, Struct
from yarl import URL

from damstream import clock
from damstream.notify import alerts, deadman, silences
from damstream.notify.alerts import Alert, AlertSet, Labels, PostableAlert
from damstream.notify.backlog import urgency
from damstream.notify.endpoint import call, fetch
from damstream.notify.silences import StoredSilence, WantedSilence
from damstream.notify.sink import RecordRefused, Sink, Undelivered
from damstream.types.records import AlarmChange

RENEWALS = 5  # within `silent_after`, so that a few may fail without setting off the dead-man alert
_MARGIN = 2 * clock.SECOND  # an HTTP date is cut to whole seconds
_GATHER = 0.1  # seconds between batches, so that a burst of alarms is not one batch each
_AT_ONCE = 500  # alerts in a request: under the megabyte that proxies commonly allow


class _ServerStatus(Struct):
    config: dict[str, str]
    uptime: datetime  # when it started


class _Timing(NamedTuple):
    now: int  # by its clock and not ours, because it ignores a resolution that is dated a moment ahead of it
    started: int
    hold: int  # how long an alert must fire to be sure of a notification


class _AlertStatus(Struct, rename="camel"):
    state: str
    inhibited_by: list[str]


class _ReceiverName(Struct):
    name: str


class _PresentAlert(Struct):
    labels: Labels
    status: _AlertStatus
    receivers: list[_ReceiverName]


class _RoutingTree(Struct):
    group_wait: str = ""
    group_interval: str = ""
    routes: list["_RoutingTree"] = []


class Alertmanager(Sink):
    """Keeps a site's alerts equal to its alarms, with shelved ones silenced and the dead-man alert armed."""

    batch = 5000

    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: URL,
        healthy: Callable[[], bool],
        silent_after: int,
        site: str,
        memory: Mapping[str, Raw],
    ) -> None:
        self._session, self._api, self._site = session, url / "api/v2", site
        self._healthy, self._silent_after = healthy, silent_after
        self._set = AlertSet(memory)
        self._deliver_at = self._renew_at = 0.0  # monotonic times
        self._resolve_at = self._inspect_at = math.inf
        self._silences_due, self._old_labels_sought = True, False
        self._refused: set[str] = set()

    def memory(self) -> Mapping[str, Alert]:
        return self._set.alerts

    def trouble(self) -> str | None:
        if self.inhibited:
            return "it inhibits some of the site's alerts; change its `inhibit_rules` so that they leave those alone"
        return "it refuses some of the site's alerts; its log says why" if self._refused else None

    def delay(self, most_urgent: AlarmChange) -> float:
        return self._deliver_at - time.monotonic()

    async def deliver(self, changes: Sequence[AlarmChange]) -> None:
        try:
            timing = await self._timing()
            shelved = self._set.shelved()
            keys = self._set.enter(changes, timing.now)
            self._silences_due |= shelved != self._set.shelved()
            await self._update(keys, timing)
        finally:
            self._deliver_at = time.monotonic() + _GATHER
        # Listing alerts costs Alertmanager the square of their number, so a storm is left to the next renewal.
        self._inspect_at = min(self._inspect_at, time.monotonic() + 1 + len(self._set.alerts) / 100)

    async def maintain(self) -> float:
        if time.monotonic() >= self._renew_at:
            # All that fires, new or not: Alertmanager forgets its alerts when it restarts.
            keys = sorted(self._set.alerts, key=lambda key: urgency(self._set.alerts[key].change))
            self._silences_due = True
            await self._update(keys, await self._timing())
            self._renew_at = time.monotonic() + self._silent_after / RENEWALS / clock.SECOND
            self._inspect_at = 0
        elif time.monotonic() >= self._resolve_at:
            await self._update([], await self._timing())
        if time.monotonic() >= self._inspect_at:
            self._inspect_at = math.inf
            await self._inspect()
        return min(self._renew_at, self._resolve_at, self._inspect_at) - time.monotonic()

    async def test(self, alarm: AlarmChange) -> str:
        now, _, hold = await self._timing()
        alert = Alert(alarm, now)
        expiring = PostableAlert(alert.labels, alert.annotations, clock.rfc3339(now), clock.rfc3339(now + 2 * hold))
        await self._post([expiring])
        try:
            present = await self._present(f'alarm="{alarm.id}"')
        except Undelivered as error:
            raise Undelivered(f"it took the alert, but its alerts cannot be read ({error})") from None
        if not present:
            raise Undelivered("it took the alert, but does not list it")
        if (status := present[0].status).state == "suppressed":
            raise Undelivered(
                f"it took the alert, but {'an inhibition rule' if status.inhibited_by else 'a silence'} mutes it"
            )
        receivers = ", ".join(receiver.name for receiver in present[0].receivers)
        return f"it is firing there, for the receiver {receivers}; check that it reaches a person"

    async def _timing(self) -> _Timing:
        try:
            status, now = await fetch(self._session, self._api / "status", _ServerStatus)
        except Undelivered:  # a proxy may let nothing but alerts through
            return _Timing(clock.wall() - _MARGIN, clock.NEVER, _hold(""))
        return _Timing(now, clock.from_datetime(status.uptime), _hold(status.config.get("original", "")))

    async def _update(self, keys: list[str], timing: _Timing) -> None:
        """Post these alerts, and resolve those that are due."""
        now, started, hold = timing
        dead_man: list[PostableAlert] = []
        unwanted: list[StoredSilence] = []
        if self._silences_due:  # first, or what the silences cover would be notified
            try:
                dead_man, unwanted = await self._silence(now)
                self.limitation = None
            except Undelivered as error:
                self.limitation = f"silences cannot be set ({error}), so shelving and the dead-man alert do not work"
                if not keys:
                    await self._post([])  # raises if it is down altogether
        # What it took before a restart may never have been passed on.
        resolved = self._set.resolvable(now - hold if started <= now - hold else clock.NEVER)
        keys = list(dict.fromkeys([*keys, *resolved]))
        for first in range(0, len(keys), _AT_ONCE):
            await self._post_alarms(keys[first : first + _AT_ONCE], resolved, now)
        if dead_man:
            await self._post(dead_man)
        await silences.expire(self._session, self._api, unwanted)  # last, as one may cover an alert just resolved
        self._silences_due = False

        over = [alert for key, alert in self._set.alerts.items() if alert.over and key not in self._refused]
        due = min((max(alert.accepted or now, started) + hold for alert in over), default=math.inf)
        self._resolve_at = time.monotonic() + (due - now) / clock.SECOND

    async def _post_alarms(self, keys: list[str], resolved: set[str], now: int) -> None:
        """An alert that is refused holds up no other, and is tried again at each renewal."""
        try:
            await self._post(
                [each for key in keys for each in self._set.postable(key, now, firing=key not in resolved)]
            )
        except RecordRefused:
            if len(keys) == 1:
                self._refused.update(keys)
            else:
                await self._post_alarms(keys[: len(keys) // 2], resolved, now)
                await self._post_alarms(keys[len(keys) // 2 :], resolved, now)
            return
        self._refused.difference_update(keys)
        for key in keys:
            self._set.taken(key, now, firing=key not in resolved)

    async def _post(self, postable: list[PostableAlert]) -> None:
        await call(self._session, "POST", self._api / "alerts", postable)

    async def _present(self, *filters: str, **options: str) -> list[_PresentAlert]:
        """The site's alerts. Its id is not put in a filter, whose quoting differs between Alertmanager's versions."""
        url = (self._api / "alerts").extend_query([*(("filter", each) for each in filters), *options.items()])
        present, _ = await fetch(self._session, url, list[_PresentAlert])
        return [alert for alert in present if alert.labels.get("site") == self._site]

    async def _silence(self, now: int) -> tuple[list[PostableAlert], list[StoredSilence]]:
        """Set the site's silences. Gives the dead-man alerts to post under them, and the silences to end."""
        found = await silences.in_force(self._session, self._api, self._site)
        present = [alert.labels for alert in await self._present(f'alertname="{deadman.NAME}"')]
        until = now + self._silent_after
        dead_man = deadman.dead_man(self._site, found, present, healthy=self._healthy(), now=now, until=until)
        shelves = [
            WantedSilence(alert.labels, alert.shelved_until, "Shelved by an operator: see the audit trail.")
            for alert in self._set.alerts.values()
            if alert.shelved_until > now + _MARGIN
        ]
        return dead_man.alerts, await silences.renew(self._session, self._api, found, dead_man.silences + shelves, now)

    async def _inspect(self) -> None:
        """Count our inhibited alerts. The first time, also resolve any that 0.1.0 left and no cursor tells of."""
        with suppress(Undelivered):  # the next renewal reports that
            ours = f'alertname=~"{alerts.NAME}|{deadman.NAME}"'
            self.inhibited = sum(bool(alert.status.inhibited_by) for alert in await self._present(ours, active="false"))
            if not self._old_labels_sought:
                if old := await self._present(f'alertname="{alerts.NAME}"', 'service=""'):
                    now = (await self._timing()).now
                    await self._post([alerts.relabelled(alert.labels, now) for alert in old])
                self._old_labels_sought = True


@lru_cache(maxsize=16)
def _hold(config: str) -> int:
    defaults = {"group_wait": "30s", "group_interval": "5m"}
    root = msgspec.convert(defaults | (yaml.safe_load(config) or {}).get("route", {}), _RoutingTree)
    return max(_delays(root)) + _MARGIN


def _delays(route: _RoutingTree) -> Iterator[int]:
    for span in (route.group_wait, route.group_interval):
        # Written as in 1h30m. Milliseconds are within the margin.
        yield sum(clock.duration(part) for part in re.findall(r"\d+[smhdwy](?!s)", span))
    for child in route.routes:
        yield from _delays(child)
