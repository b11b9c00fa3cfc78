"""The MQTT broker and the watched folders that the gateway or `serve` fetches readings from."""

import asyncio
import hashlib
import math
import os
import time
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from prometheus_client import CollectorRegistry, Gauge

from damstream.errors import InputError
from damstream.gateway.destination import Destination, SiteInForce, keep_trying
from damstream.intake.rejections import Reason, reject
from damstream.outages import poll_outage
from damstream.types.site import Site
from damstream.writers.atomic import write_whole

if TYPE_CHECKING:
    from damstream.gateway.mqtt import Broker

OUTAGE_AFTER = 300.0  # seconds: longer than a broker's restart
_REPORT_AGAIN = 12 * 3600  # seconds. The alarm clears a day after the latest report


class Link(Protocol):
    """A connection to Kafka or to an MQTT broker, or a watched folder."""

    @property
    def problem(self) -> str | None:
        """Why it cannot be used at all."""

    @property
    def warnings(self) -> list[str]:
        """What it has missed, or cannot read, although it works."""

    async def run(self) -> None: ...


class ReportedSource(NamedTuple):
    """A source of readings whose lasting outage raises an alarm at its sites."""

    name: str
    source: Link
    sites: Sequence[str]
    destination: Destination

    @property
    def problem(self) -> str | None:
        return self.source.problem

    @property
    def warnings(self) -> list[str]:
        return self.source.warnings

    async def run(self) -> None:
        reporting = asyncio.create_task(self._report_outages())
        try:
            await self.source.run()
        finally:
            reporting.cancel()

    async def _report_outages(self) -> None:
        """A report is a rejection, which reaches the site's alarms from a gateway too."""
        due = -math.inf
        async for why in poll_outage(lambda: self.problem, OUTAGE_AFTER, OUTAGE_AFTER / 20):
            if not why:
                due = -math.inf
            elif time.monotonic() >= due:
                message = f"No reading can be fetched from the source {self.name}: {why}"
                gaps = [reject(site, Reason.INPUT_GAP, self.name, "", message) for site in self.sites]
                await keep_trying(partial(self.destination.take_rejections, gaps))
                due = time.monotonic() + _REPORT_AGAIN


class Sources(NamedTuple):
    broker: "Broker | None" = None
    client_id: str | None = None
    folders: Sequence[str] = ()  # each DIR or SITE=DIR

    def links(
        self, sites: Sequence[Site], data: Path, destination: Destination, in_force: SiteInForce | None = None
    ) -> dict[str, Link]:
        """The configured links, by name. A link's module is imported only if it is used, to save memory."""
        links: dict[str, Link] = {}
        if self.broker:
            from damstream.gateway.gaps import GapDetector
            from damstream.gateway.mqtt import Subscriber

            gaps = GapDetector(data / "mqtt-gaps.json", [site.id for site in sites])
            subscriber = Subscriber(self.broker, self.client_id or _client_id(data), destination, gaps)
            links["mqtt"] = ReportedSource("mqtt", subscriber, [site.id for site in sites], destination)
        for number, given in enumerate(dict.fromkeys(self.folders), 1):
            from damstream.gateway.folder import Folder

            site, path = _watched(given, sites, data)
            digest = hashlib.sha256(os.fsencode(f"{site.id}={path.resolve()}")).hexdigest()[:12]
            name, folder = (
                f"folder-{number}",
                Folder(site, path, data / f"bookmarks-{digest}.json", destination, in_force=in_force),
            )
            links[name] = ReportedSource(name, folder, [site.id], destination)
        return links


async def run_links(links: dict[str, Link], registry: CollectorRegistry) -> None:
    """Run them until cancelled."""
    up = Gauge("damstream_gateway_link_up", "1 while Kafka, MQTT or a folder can be used.", ["link"], registry=registry)
    warnings = Gauge(
        "damstream_gateway_link_warnings",
        "Unreadable files and recent gaps; see /healthz.",
        ["link"],
        registry=registry,
    )

    async def run(name: str, link: Link) -> None:
        up.labels(name).set_function(lambda: not link.problem)
        warnings.labels(name).set_function(lambda: len(link.warnings))
        await link.run()

    async with asyncio.TaskGroup() as tasks:
        for name, link in links.items():
            tasks.create_task(run(name, link))


def link_warnings(links: dict[str, Link]) -> list[str]:
    """For /healthz."""
    return [f"{name}: {text}" for name, link in links.items() for text in (link.problem, *link.warnings) if text]


def _client_id(data: Path) -> str:
    """The MQTT client id, which is made once and kept in the data folder.

    The broker keeps our session under this id, so it must outlast a restart and be no other gateway's.
    """
    path = data / "mqtt-client-id"
    if not (path.exists() and path.read_text().strip()):
        write_whole(path, f"damstream{uuid.uuid4().hex[:14]}".encode())  # every broker must take 23 letters and digits
    return path.read_text().strip()


def _watched(given: str, sites: Sequence[Site], data: Path) -> tuple[Site, Path]:
    site = next((site for site in sites if given.startswith(f"{site.id}=")), None)
    if not site and len(sites) > 1:
        raise InputError(f"say whose files are in --watch {given}, as in --watch {sites[0].id}=DIR")
    path = Path(given.removeprefix(f"{site.id}=") if site else given).expanduser()
    if not path.is_dir():
        raise InputError(f"--watch {given}: there is no folder {path}")
    if data.resolve().is_relative_to(path.resolve()):
        raise InputError(f"--data {data} is inside the watched folder {path}; keep it elsewhere")
    return site or sites[0], path
