"""`gateway`: input is decoded, put in the spool, and only then acknowledged."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

from damstream import clock
from damstream.gateway.forwarder import SpoolForwarder
from damstream.gateway.sources import Link, Sources, link_warnings, run_links
from damstream.gateway.spool import Spool, SpooledMessage
from damstream.http.readings import readings_route
from damstream.http.replies import reply
from damstream.intake.encoding import encode, encode_rejections
from damstream.intake.messages import Decoded, Decoder, Received, Source
from damstream.intake.rejections import Reason
from damstream.kafka.connection import Kafka
from damstream.site.watched import POLL, SiteFile
from damstream.types.records import Rejection

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, files: Sequence[SiteFile], sources: Sources, data: Path, spool: Spool, kafka: Kafka) -> None:
        self._files, sites = files, [file.site for file in files]
        self._sites, self._spool = {site.id: site for site in sites}, spool
        self._decoder = Decoder(self._sites, forwarding=True)
        self._decoding = asyncio.Lock()  # one input at a time, which bounds the memory
        self._forwarder = SpoolForwarder(kafka, spool)
        self._links: dict[str, Link] = {"kafka": self._forwarder, **sources.links(sites, data, self, self._sites.get)}
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._readings = Counter(
            "damstream_gateway_readings", "Readings put in the spool.", ["site"], registry=registry
        )
        self._rejected = Counter(
            "damstream_gateway_rejected", "Input that was rejected.", ["reason"], registry=registry
        )
        for site in sites:
            self._readings.labels(site.id)
        for reason in Reason:  # Prometheus sees no increase in a series that starts at 1
            self._rejected.labels(reason.name.lower())
        for name, meaning, value in [
            ("spool_bytes", "Size of the messages that wait for Kafka.", lambda: spool.bytes),
            ("spool_messages", "Messages that wait for Kafka.", lambda: spool.messages),
            ("spool_limit_bytes", "The size at which input is refused.", lambda: spool.limit),
        ]:
            Gauge(f"damstream_gateway_{name}", meaning, registry=registry).set_function(value)

    async def run(self) -> None:
        await asyncio.gather(run_links(self._links, self._registry), self._follow_site_files())

    async def _follow_site_files(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            for file in await asyncio.to_thread(lambda: [each for each in self._files if each.poll()]):
                if file.problem:
                    log.error("%s. The earlier site file stays", file.problem)
                    continue
                async with self._decoding:
                    self._sites[file.site.id] = file.site
                    self._decoder = await asyncio.to_thread(Decoder, self._sites, forwarding=True)
                log.info("%s has been read again", file.name)

    async def take_messages(
        self,
        payloads: Sequence[bytes],
        source: Source,
        received: Received | None = None,
        together: bool = False,
        live_only: bool = False,
        origin: str = "",
    ) -> Decoded:
        return await self._store(
            lambda: self._decoder.decode(
                payloads, clock.wall(), source, received=received, together=together, live_only=live_only
            )
        )

    async def take_rejections(self, rejected: list[Rejection]) -> None:
        await self._store(lambda: Decoded([], rejected))

    async def _store(self, decode: Callable[[], Decoded]) -> Decoded:
        def prepare() -> tuple[Decoded, list[SpooledMessage]]:
            decoded = decode()
            return decoded, list(self._messages(decoded))

        async with self._decoding:
            decoded, messages = await asyncio.to_thread(prepare)  # so that /healthz answers meanwhile
        await self._spool.append(messages)
        for batch in decoded.batches:
            self._readings.labels(batch.site).inc(batch.readings.size)
        for rejection in decoded.rejected:
            self._rejected.labels(rejection.reason).inc()
        return decoded

    def _messages(self, decoded: Decoded) -> Iterator[SpooledMessage]:
        """A site's rejections go with its readings, for its alarms; the worker then writes them to their topic."""
        for batch in decoded.batches:
            for payload in encode(self._sites[batch.site], batch.readings, history=batch.history):
                yield SpooledMessage("readings", batch.site, payload)
        by_site: dict[str, list[Rejection]] = defaultdict(list)
        for rejection in decoded.rejected:
            if rejection.site is None:
                yield SpooledMessage("rejected", "", msgspec.json.encode(rejection))
            else:
                by_site[rejection.site].append(rejection)
        for site, rejected in by_site.items():
            yield from (SpooledMessage("readings", site, payload) for payload in encode_rejections(site, rejected))

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            readings_route(self.take_messages),
            web.get("/healthz", self._healthz),
            web.get("/readyz", self._healthz),
            web.get("/metrics", self._metrics),
        ]

    async def _healthz(self, request: web.Request) -> web.Response:
        """A link that is down is only a warning: the spool is there for that, and a restart would not help."""
        problems = [each for each in (self._spool.problem, self._forwarder.blocked and self._forwarder.problem) if each]
        warnings = link_warnings(self._links) + [file.problem for file in self._files if file.problem]
        return reply({"ok": not problems, "problems": problems, "warnings": warnings}, 503 if problems else 200)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
