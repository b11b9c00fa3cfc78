"""Quix Streams: at least once, with state in RocksDB and a changelog topic, committed every 5 s (its default)."""

from quixstreams import Application

from benchmarks.speed.peers.job import Settings, Site, decode
from benchmarks.speed.peers.reading_log import ReadingLog

settings = Settings.given()
log = ReadingLog(settings.folder)
app = Application(
    settings.kafka,
    consumer_group=settings.prefix,
    auto_offset_reset="earliest",
    state_dir=settings.folder,
    loglevel="WARNING",
    consumer_extra_config={"fetch.queue.backoff.ms": 10},  # or a backlog is read in bursts a second apart
    producer_extra_config={"acks": "all", "linger.ms": 50, "queue.buffering.max.messages": 1_000_000},
)
readings = app.topic(settings.source, value_deserializer="bytes")
forecasts, alarms = (
    app.topic(f"{settings.prefix}.{name}", value_serializer="bytes") for name in ("forecasts", "alarms")
)
alarm_producer = app.get_producer()
sites = {}


def score(payload, state):
    message = decode(payload)
    if (site := sites.get(message.site)) is None:
        # The arrays stay in memory, and the store is only written to: reading it for each message would cost more.
        site = sites[message.site] = Site(message.site, settings, log)
        for key in site.keys():  # noqa: SIM118
            if page := state.get_bytes(key):
                site.load_page(key, page)
    records, key = site.take(message)
    state.set_bytes(key, site.page(key))
    log.write_if_full()
    while site.alarms:  # rare, and a branch of the dataframe would copy every forecast
        alarm_producer.produce(alarms.name, site.alarms.pop(0), message.site.encode())
    return records


app.dataframe(readings).apply(score, stateful=True, expand=True).to_topic(forecasts)
app.run()
