"""What a host runs to get its sites' alarms delivered. Each sink has its own cursor, so none holds up another."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Self

import aiohttp
from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from yarl import URL

from damstream import clock
from damstream.notify import cursors, own_alarms
from damstream.notify.alertmanager import RENEWALS
from damstream.notify.cursors import Cursor
from damstream.notify.delivery import Delivery
from damstream.notify.destinations import Destinations
from damstream.notify.endpoint import call
from damstream.notify.outbox import Numbered, Outbox
from damstream.notify.sink import Route, Undelivered
from damstream.outages import poll_outage
from damstream.store import Store
from damstream.types.records import AlarmChange

log = logging.getLogger(__name__)

_NO_ROUTE = "Alarms are sent to nobody: set --notify, --alertmanager or --webhook."
_LEFT_OUT = "the alarms of {} are sent to nobody, as each --notify is for other sites: add it to one with site=ID"
_GAUGES: dict[str, tuple[str, Callable[[Delivery], float]]] = {
    "backlog": ("Alarm changes not yet delivered.", lambda delivery: delivery.backlog),
    "failing": (
        "1 while a sink fails, refuses a record or inhibits an alert.",
        lambda delivery: bool(delivery.trouble),
    ),
    "inhibited": ("Alerts that an inhibition rule mutes.", lambda delivery: delivery.sink.inhibited),
}


class Notifier(Collector):
    """Use it as `async with`. For each site, `enrol` it before its first commit, and then `run` it."""

    def __init__(
        self, store: Store, registry: CollectorRegistry, destinations: Destinations, problems: Callable[[], list[str]]
    ) -> None:
        self._store, self._destinations, self._problems = store, destinations, problems
        self._interval = destinations.silent_after / RENEWALS / clock.SECOND
        self._routes: dict[str, Route] = {}
        self._deliveries: dict[str, list[Delivery]] = {}
        self._warnings: dict[str, str] = {}  # those that belong to no one site
        self._failures = Counter(
            "damstream_notify_failures", "Failed attempts to deliver.", ["sink"], registry=registry
        )
        registry.register(self)

    async def __aenter__(self) -> Self:
        to = self._destinations
        # No limit on connections, or a sink that hangs could hold them all.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        if not (routes := to.routes(self._session, lambda: not self._problems())):
            self._warn("routes", _NO_ROUTE)
        for route in routes:
            self.add(route)
        people = {audience.key for audience in to.audiences}
        self._tasks = [asyncio.create_task(self._report_outages(route)) for route in routes if route.key in people]
        if to.heartbeat:
            self._tasks.append(asyncio.create_task(self._beat(to.heartbeat)))
        return self

    async def __aexit__(self, *exception: object) -> None:
        for task in self._tasks:
            task.cancel()
        await self._session.close()

    def add(self, route: Route) -> None:
        """Add a route, or replace the one of its name, for the sites that are run from now on."""
        self._routes[route.name] = route

    async def enrol(self, sites: Collection[str]) -> None:
        """Store a cursor for each sink that has none, so that a crash cannot lose what the next commit adds."""
        if sites:
            await asyncio.to_thread(lambda: [self._cursors(site) for site in sites])
            await asyncio.to_thread(self._check_sites)

    def _cursors(self, site: str) -> dict[Route, Cursor]:
        routes = [route for route in self._routes.values() if route.takes(site)]
        found = cursors.enrol(Outbox(self._store, site), routes)
        return {route: found[route.key] for route in routes}

    def _check_sites(self) -> None:
        for route in self._routes.values():
            if unknown := route.sites and sorted(route.sites - self._store.configs().keys()):
                self._warn(route.name, f"{route.name} is for the site {unknown[0]!r}, but there is none of that id")
            else:
                self._warnings.pop(route.name, None)

    async def run(self, site: str) -> None:
        """Deliver a site's alarms until cancelled."""
        outbox, wake = Outbox(self._store, site), partial(self.wake, site)
        deliveries = self._deliveries[site] = [
            Delivery(outbox, route, cursor, self._failures.labels(route.name), self._interval, wake)
            for route, cursor in (await asyncio.to_thread(self._cursors, site)).items()
        ]
        if self._left_out(site):
            log.warning("%s", _LEFT_OUT.format(site))
        try:
            async with asyncio.TaskGroup() as tasks:
                for delivery in deliveries:
                    tasks.create_task(delivery.run())
                await asyncio.Future()
        finally:
            if self._deliveries.get(site) is deliveries:  # and not those of a later run
                del self._deliveries[site]

    def wake(self, site: str, news: Sequence[Numbered] = ()) -> None:
        """Say that the site's outbox has grown, and if it is known, by what."""
        for delivery in self._deliveries.get(site, ()):
            delivery.wake(news)

    def warnings(self) -> list[str]:
        """For /healthz. They do not fail it: the service still scores, and a restart would not help."""
        sites = defaultdict(list)
        for site, deliveries in self._deliveries.items():
            for delivery in deliveries:
                if trouble := delivery.trouble or delivery.sink.limitation:
                    sites[delivery.route.name, trouble].append(site)
        troubles = [f"{name}, for {', '.join(sorted(ids))}: {trouble}" for (name, trouble), ids in sites.items()]
        left_out = [_LEFT_OUT.format(site) for site in sorted(self._deliveries) if self._left_out(site)]
        return [*troubles, *left_out, *self._warnings.values()]

    def _left_out(self, site: str) -> bool:
        """Whether routes are given, but each is for other sites, as after a site is added."""
        routes = [route for route in self._routes.values() if not route.whole_log]
        return bool(routes) and not any(route.takes(site) for route in routes)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, (meaning, value) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"damstream_notify_{name}", meaning, labels=["site", "sink"])
            for site, deliveries in list(self._deliveries.items()):
                for delivery in deliveries:
                    gauge.add_metric([site, delivery.route.name], float(value(delivery)))
            yield gauge

    def _warn(self, name: str, message: str) -> None:
        if self._warnings.get(name) != message:
            log.warning("%s", message)
        self._warnings[name] = message

    def _cut_off(self) -> bool:
        """Whether all of some site's own routes are failing, so that only the heartbeat's monitor can tell people."""
        routes = ([each for each in deliveries if not each.route.whole_log] for deliveries in self._deliveries.values())
        return any(deliveries and all(each.alarmed for each in deliveries) for deliveries in routes)

    async def _report_outages(self, route: Route) -> None:
        """Tell people that the service runs but does not work. Not through the outbox: the store may be what fails."""
        sink, after = route.open(route.any_site, {}), self._destinations.silent_after / clock.SECOND
        told: AlarmChange | None = None
        async for why in poll_outage(lambda: "; ".join(self._problems()), after, self._interval):
            try:
                if why and not told:
                    await sink.deliver([alarm := own_alarms.outage(route.any_site, why)])
                    told = alarm
                elif told and not why:
                    await sink.deliver([own_alarms.following(told, "cleared", "damstream is working again.")])
                    told = None
            except Undelivered as error:
                log.warning("%s cannot be told how the service is: %s", route.name, error)

    async def _beat(self, url: URL) -> None:
        failures = self._failures.labels("heartbeat")
        while True:
            try:
                if not self._problems() and not self._cut_off():
                    await call(self._session, "GET", url)
                    self._warnings.pop("heartbeat", None)
            except Undelivered as error:
                failures.inc()
                self._warn("heartbeat", f"the heartbeat is not taken ({error})")
            await asyncio.sleep(self._interval)
