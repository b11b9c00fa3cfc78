"""Filling, counting and reading topics."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from benchmarks.speed.fleet import PARTITIONS


async def fill(address, topic, batches):
    """`batches` are (key, partition, messages). Each goes as one record batch, as from a gateway that sends a scan."""
    async with AIOKafkaProducer(bootstrap_servers=address, max_batch_size=1_000_000) as producer:
        sent = defaultdict(list)
        for key, partition, messages in batches:
            batch, key = producer.create_batch(), key.encode()
            for message in messages:
                assert batch.append(key=key, value=message, timestamp=None)
            sent[partition].append(await producer.send_batch(batch, topic, partition=partition))
        await asyncio.gather(*(future for futures in sent.values() for future in futures))


@asynccontextmanager
async def counting(address, topic):
    """Gives a coroutine function that says how many records the topic has had."""
    partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
    async with AIOKafkaConsumer(bootstrap_servers=address) as consumer:

        async def count():
            return sum((await consumer.end_offsets(partitions)).values())

        yield count


def read(address, topic):
    """Lists of all the values that the topic has now, each partition's in order."""
    lists = _read(address, topic)
    with asyncio.Runner() as runner:
        while (values := runner.get_loop().run_until_complete(anext(lists, None))) is not None:
            yield values


async def _read(address, topic):
    async with AIOKafkaConsumer(bootstrap_servers=address, max_partition_fetch_bytes=8 << 20) as consumer:
        for partition in (TopicPartition(topic, number) for number in range(PARTITIONS)):
            consumer.assign([partition])
            consumer.seek(partition, 0)
            end = (await consumer.end_offsets([partition]))[partition]
            while await consumer.position(partition) < end:
                yield [record.value for record in (await consumer.getmany(timeout_ms=1000)).get(partition, ())]


async def delete(address, prefix):
    """A run leaves a gigabyte of forecasts."""
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        await admin.delete_topics([topic for topic in await admin.list_topics() if topic.startswith(prefix)])
    finally:
        await admin.close()
