"""The least that a worker could do with the same round trips: no Faust, no model, no state but an offset.

Each batch's messages are copied to the forecasts, then the offset and any alarms go to Redis in one script. Another
task reads the alarms back, publishes them and stores its cursor.
"""

import asyncio
import sys

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from redis.asyncio import Redis

_COMMIT = """
redis.call('HSET', KEYS[1], 'offset', ARGV[1])
for at = 2, #ARGV do redis.call('XADD', KEYS[2], '*', 'alarm', ARGV[at]) end
"""


class Reading(msgspec.Struct):
    site: str
    point: str


def is_limited(point):
    """One point in twenty has a limit."""
    return point[-2:] in ("00", "20", "40", "60", "80")


async def relay(kafka, url, prefix):
    redis, raised, decode = Redis.from_url(url), asyncio.Event(), msgspec.json.Decoder(Reading).decode
    commit, state, outbox = redis.register_script(_COMMIT), f"{prefix}:state", f"{prefix}:outbox"
    consumer = AIOKafkaConsumer(f"{prefix}.readings", bootstrap_servers=kafka, auto_offset_reset="earliest")

    async def publish(topic, partition, values):
        batch = producer.create_batch()
        for value in values:
            batch.append(key=None, value=value, timestamp=None)
        await (await producer.send_batch(batch, f"{prefix}.{topic}", partition=partition))

    async def deliver():
        cursor = b"0"
        while await raised.wait():
            raised.clear()
            if found := await redis.xrange(outbox, b"(" + cursor):
                await publish("alarms", 0, [fields[b"alarm"] for _, fields in found])
                await redis.hset(state, "cursor", cursor := found[-1][0])

    async with AIOKafkaProducer(bootstrap_servers=kafka, acks="all", max_batch_size=1 << 20) as producer, consumer:
        delivering = asyncio.create_task(deliver())
        while not delivering.done():
            if not (found := await consumer.getmany(timeout_ms=1000)):
                continue
            lanes = {source.partition: [record.value for record in records] for source, records in found.items()}
            readings = [decode(value) for values in lanes.values() for value in values]
            alarms = [{"site": r.site, "point": r.point, "kind": "limit"} for r in readings if is_limited(r.point)]
            await asyncio.gather(*(publish("forecasts", *lane) for lane in lanes.items()))
            offset = max(records[-1].offset for records in found.values())
            await commit([state, outbox], [offset, *map(msgspec.json.encode, alarms)])
            if alarms:
                raised.set()


if __name__ == "__main__":
    asyncio.run(relay(*sys.argv[1:]))
