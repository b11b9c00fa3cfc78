"""The topics' settings, and other producers' transactions."""

import asyncio
import json
import time
from contextlib import contextmanager

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource

from damstream.errors import InputError
from damstream.kafka.connection import TOPICS, Kafka, home, topic_settings
from tests.servers.damstream import damstream, eventually
from tests.service.dams import action, is_limit, reading, site_file

HOME = home("weir", 2)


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


def service_alarms(topics, count):
    """Each alarm of the kind `service` at its latest, once there have been so many changes."""
    changes = topics.await_records("alarms", count, lambda alarm: alarm["kind"] == "service")
    return list({change["id"]: change for change in changes}.values())


def test_a_running_worker_goes_on_when_compaction_is_turned_on_and_tells_people(tmp_path, worker, topics):
    def set_policy(policy):
        topics.administer("alter_configs", [ConfigResource("topic", topic, {"cleanup.policy": policy})])

    service, topic = worker(site_file(tmp_path), "--stall-timeout", "2s"), f"{topics.prefix}.readings"
    set_policy("compact")
    (alarm,) = service_alarms(topics, 1)
    assert alarm["level"] == "critical" and f"Compaction is on for {topic}" in alarm["message"]
    assert service.metric('damstream_warning{kind="topic_compacted"}') == 1
    topics.send([reading(0)], partition=HOME)
    topics.await_records("forecasts", 1)

    set_policy("delete")
    assert [alarm["state"] for alarm in service_alarms(topics, 2)] == ["cleared"]
    assert not service.warnings()


@contextmanager
def open_transaction(topics, topic, partition, message):
    """It is aborted on leaving."""

    async def begin():
        producer = AIOKafkaProducer(
            bootstrap_servers=topics.address,
            transactional_id=f"{topics.prefix}.{topic}",
            transaction_timeout_ms=600_000,
        )
        await producer.start()
        await producer.begin_transaction()
        await producer.send_and_wait(f"{topics.prefix}.{topic}", json.dumps(message).encode(), partition=partition)
        return producer

    with asyncio.Runner() as runner:
        producer = runner.run(begin())
        try:
            yield
        finally:
            runner.run(producer.abort_transaction())
            runner.run(producer.stop())


def test_a_breach_behind_an_open_transaction_reaches_people_and_nothing_is_lost(tmp_path, worker, topics):
    service = worker(site_file(tmp_path), "--stall-timeout", "2s")
    with open_transaction(topics, "readings", HOME, reading(0, 77)):
        topics.send([reading(1, 120)], partition=HOME)
        alarms = service_alarms(topics, 2)
        assert {alarm["level"] for alarm in alarms} == {"critical"}
        breach, blind = sorted(alarm["message"] for alarm in alarms)
        assert "weir is not being watched" in blind and f"readings, partition {HOME}" in blind
        assert "beyond a limit" in breach and "P1" in breach and "120" in breach
        eventually(lambda: "open transaction; the lag is 2" in str(service.request("/healthz")[1]["problems"]))
        assert service.metric("damstream_lag_messages") == 2
        assert not topics.read("forecasts")

    assert topics.await_records("alarms", 1, is_limit)[0]["value"] == 120
    assert [forecast["value"] for forecast in topics.read("forecasts")] == [120]  # and not the aborted reading
    assert [alarm["state"] for alarm in service_alarms(topics, 4)] == ["cleared"] * 2
    eventually(lambda: service.request("/healthz")[0] == 200 and service.metric("damstream_lag_messages") == 0)


def test_a_site_held_up_on_another_partition_is_told_so_and_no_instrument_is_blamed(tmp_path, worker, topics):
    def stale():
        return [alarm for alarm in service.records("/sites/weir/alarms") if alarm["kind"] == "stale"]

    service = worker(site_file(tmp_path, points=["P1"], cadence="1s"), "--stall-timeout", "2s")
    with open_transaction(topics, "readings", 1 - HOME, reading(0)):
        assert f"readings, partition {1 - HOME}" in service_alarms(topics, 1)[0]["message"]
        topics.send([reading(1)], partition=HOME)
        eventually(lambda: topics.read("forecasts") and not stale())
        time.sleep(4)  # more than the silence that makes a point stale
        assert not stale()
    eventually(stale)


def test_an_open_transaction_on_the_commands_is_told_once_through_a_restart(tmp_path, worker, topics):
    service = worker(site_file(tmp_path), "--stall-timeout", "2s")
    with open_transaction(topics, "commands", HOME, action("out_of_service", point="P1")):
        assert "Commands for weir wait" in service_alarms(topics, 1)[0]["message"]
        assert service.stop() == 0
        service.start()
        eventually(lambda: "open transaction" in str(service.request("/healthz")[1]["problems"]))
    service_alarms(topics, 2)
    assert [alarm["state"] for alarm in topics.read("alarms") if alarm["kind"] == "service"] == ["raised", "cleared"]
