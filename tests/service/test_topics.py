"""The topics' settings, and other producers' transactions."""

import asyncio

import pytest
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource

from damstream.errors import InputError
from damstream.kafka.connection import TOPICS, Kafka, topic_settings
from tests.servers.damstream import damstream
from tests.service.dams import site_file


def create(topics, name, policy):
    topics.administer(
        "create_topics", [NewTopic(f"{topics.prefix}.{name}", 2, 1, topic_configs={"cleanup.policy": policy})]
    )


def test_new_topics_take_none_of_their_safety_from_the_broker(topics):
    asyncio.run(Kafka(topics.address, topics.prefix).create_topics(partitions=1))
    resources = [ConfigResource("topic", f"{topics.prefix}.{name}") for name in TOPICS]
    (response,) = topics.administer("describe_configs", resources)
    own = [{name: value for name, value, _, source, *_ in each[-1] if source == 1} for each in response.resources]
    wanted = {
        "cleanup.policy": "delete",
        "min.insync.replicas": "1",
        "retention.ms": "2592000000",
        "retention.bytes": "-1",
    }
    assert own == [wanted] * len(TOPICS)
    assert [topic_settings(replicas)["min.insync.replicas"] for replicas in (2, 3, 5)] == ["2", "2", "3"]


@pytest.mark.parametrize("name", [name for name in TOPICS if name != "answers"])
def test_a_compacted_topic_is_refused(topics, name):
    create(topics, name, "delete,compact")
    with pytest.raises(InputError, match=f"Compaction is on for {topics.prefix}.{name}. .*cleanup.policy=delete"):
        asyncio.run(Kafka(topics.address, topics.prefix).create_topics([name]))


def test_neither_a_worker_nor_send_starts_on_compacted_readings(tmp_path, topics, redis_url):
    create(topics, "readings", "compact")
    site, file = site_file(tmp_path), tmp_path / "readings.csv"
    file.write_text("time,P1\n2024-01-01T00:00:00Z,5\n")
    for command in (("send", site, file), ("worker", site, "--redis", redis_url, "--listen", "127.0.0.1:0")):
        refused = damstream(*command, *topics.options, timeout=120)
        assert refused.returncode == 2 and "Compaction is on" in refused.stderr and "Traceback" not in refused.stderr
    assert not topics.read("readings")
