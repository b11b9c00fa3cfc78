"""Stock Faust: a topic agent and a table in RocksDB with its changelog, on uvloop, with raw bytes and no web server."""

import asyncio
import sys

import faust
import uvloop

from benchmarks.speed.peers.job import Settings, Site, decode
from benchmarks.speed.peers.reading_log import ReadingLog

asyncio.set_event_loop(uvloop.new_event_loop())
settings = Settings.given()
log = ReadingLog(settings.folder)
app = faust.App(
    settings.prefix,
    broker=f"kafka://{settings.kafka}",
    store="rocksdb://",
    datadir=settings.folder,
    web_enabled=False,
    key_serializer="raw",
    value_serializer="raw",
    topic_partitions=8,
    producer_linger=0.05,
    producer_max_batch_size=500_000,
    broker_max_poll_records=2000,
    stream_recovery_delay=0,
)
readings = app.topic(settings.source)
forecasts, alarms = (app.topic(f"{settings.prefix}.{name}") for name in ("forecasts", "alarms"))
table = app.Table("state", key_type=bytes, value_type=bytes)
sites = {}


@app.agent(readings)
async def score(stream):
    async for key, payload in stream.items():
        message = decode(payload)
        if (site := sites.get(key)) is None:
            # The arrays stay in memory, and the table is only written to: reading it for each message would cost more.
            site = sites[key] = Site(message.site, settings, log)
            for page in site.keys():  # noqa: SIM118
                if data := table.get(b"%s/%d" % (key, page)):
                    site.load_page(page, data)
        records, page = site.take(message)
        table[b"%s/%d" % (key, page)] = site.page(page)
        log.write_if_full()
        for record in records:
            await forecasts.send(key=key, value=record)
        while site.alarms:
            await alarms.send(key=key, value=site.alarms.pop(0))


sys.exit(faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline())
