"""Kafka as another program sees it, with none of damstream's code."""

import asyncio
import json

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from tests.servers.damstream import eventually


class Topics:
    def __init__(self, address, prefix):
        self.address, self.prefix = address, prefix
        self.options = "--kafka", address, "--prefix", prefix

    def send(self, messages, topic="readings", **placing):
        """Each message is bytes, None for a tombstone, or anything that JSON can hold."""

        async def send():
            async with AIOKafkaProducer(bootstrap_servers=self.address, linger_ms=5) as producer:
                values = [each if isinstance(each, bytes | None) else json.dumps(each).encode() for each in messages]
                options = {"key": b"gateway"} | placing
                await asyncio.gather(*[await producer.send(f"{self.prefix}.{topic}", v, **options) for v in values])

        asyncio.run(send())

    def read(self, topic):
        """Every record that the topic has now."""

        async def read():
            name, records = f"{self.prefix}.{topic}", []
            async with AIOKafkaConsumer(
                name, bootstrap_servers=self.address, auto_offset_reset="earliest", fetch_max_wait_ms=20
            ) as consumer:
                parts = [TopicPartition(name, number) for number in consumer.partitions_for_topic(name)]
                for part, end in (await consumer.end_offsets(parts)).items():
                    while await consumer.position(part) < end:
                        for batch in (await consumer.getmany(timeout_ms=100)).values():
                            records += [json.loads(record.value) for record in batch]
            return records

        return asyncio.run(read())

    def await_records(self, topic, count, where=lambda record: True):
        return eventually(lambda: len(found := list(filter(where, self.read(topic)))) >= count and found)

    def group_offset(self):
        offsets = self.administer("list_consumer_group_offsets", f"{self.prefix}.workers")
        return sum(each.offset for each in offsets.values())

    def administer(self, method, *arguments):
        async def call():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
            await admin.start()
            try:
                return await getattr(admin, method)(*arguments)
            finally:
                await admin.close()

        return asyncio.run(call())
