"""The control: the peers' job in a loop on aiokafka, with no engine. Readings, state and offsets commit together."""

import asyncio
from collections import defaultdict

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.speed.peers.job import Settings, Site, decode
from benchmarks.speed.peers.reading_log import BATCH_READINGS, ReadingLog

settings = Settings.given()
log = ReadingLog(settings.folder)
log.db.execute("CREATE TABLE state (owner TEXT, key INTEGER, value, PRIMARY KEY (owner, key))")
sites = {}


async def send(producer, topic, partition, key, values):
    """As whole record batches, since `producer.send` costs more than all the rest. Returns what to wait for."""
    topic, batch, sent = f"{settings.prefix}.{topic}", producer.create_batch(), []
    for value in values:
        while not batch.append(key=key, value=value, timestamp=None):
            sent.append(await producer.send_batch(batch, topic, partition=partition))
            batch = producer.create_batch()
    return [*sent, await producer.send_batch(batch, topic, partition=partition)] if values else []


async def take(producer, partition, records):
    by_site, sent, state = defaultdict(list), [], [(settings.source, partition, records[-1].offset)]
    for record in records:
        by_site[record.key].append(decode(record.value))
    for key, messages in by_site.items():
        site = sites[key] = sites.get(key) or Site(key.decode(), settings, log)
        sent += await send(producer, "forecasts", partition, key, site.take_batch(messages))
        sent += await send(producer, "alarms", partition, key, site.alarms)
        site.alarms.clear()
        state += [(key.decode(), page, site.page(page)) for page in site.keys()]  # noqa: SIM118
    await asyncio.gather(*sent)
    log.db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", state)


async def main():
    consumer = AIOKafkaConsumer(
        settings.source,
        bootstrap_servers=settings.kafka,
        auto_offset_reset="earliest",
        max_partition_fetch_bytes=4 << 20,
    )
    producer = AIOKafkaProducer(bootstrap_servers=settings.kafka, acks="all", max_batch_size=1_000_000)
    async with consumer, producer:
        while True:
            found = await consumer.getmany(timeout_ms=1000, max_records=BATCH_READINGS // settings.per_message)
            for source, records in found.items():
                await take(producer, source.partition, records)
            log.write()


asyncio.run(main())
