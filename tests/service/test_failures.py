"""A worker under each failure. Tests that stop or reconfigure a server have their own."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest
import redis
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import NewPartitions, NewTopic, RecordsToDelete

from damstream.archive import open_archive
from damstream.kafka.connection import Kafka, consuming, home
from damstream.store import StoreError, Write, open_store
from tests.faults.victim import Victim
from tests.servers import KafkaServer, PostgresServer, RedisServer
from tests.servers.damstream import damstream, eventually
from tests.service.dams import START, identities, is_limit, reading, site_file
from tests.service.topics import Topics
from tests.terminal import run

HOME = home("weir", 2)


class ForkedWorker(Victim):
    def start(self):
        super().start()
        eventually(lambda: self.ask("/readyz") == 200 or not self.process.is_alive())
        return self


@pytest.fixture
def worker(tmp_path, topics, redis_url):
    """As in conftest.py, but forked with its code loaded, which saves seconds at each start."""
    numbers = count()
    with ExitStack() as stack:

        def worker(*arguments, fault=None, topics=topics):
            options = *topics.options, "--redis", redis_url, "--partitions", 2
            service = ForkedWorker(tmp_path / f"worker-{next(numbers)}", "worker", *options, *arguments)
            service.fault = fault
            stack.callback(lambda: print(service.log.read_text()))
            return stack.enter_context(service)

        yield worker


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as server.client:
        yield server


def await_forecasts(topics, number):
    eventually(lambda: len(identities(topics.read("forecasts"))) == number)


def warnings(service):
    return " ".join(service.warnings())


def test_a_crash_after_each_step_loses_nothing_and_counts_nothing_twice(tmp_path, worker, kafka, prefix, redis_url):
    site = site_file(tmp_path)

    def crash_after(step):
        topics = Topics(kafka, f"{prefix}-{step}")
        crashing = worker(site, fault=f"crash-after-step-{step}", topics=topics)
        # A value and its correction: were the pair taken in twice, it would give further revisions.
        topics.send([[reading(0, 120), reading(0, 121)]], partition=HOME)
        assert crashing.ended() == -signal.SIGKILL
        service = worker(site, topics=topics)
        topics.send([reading(1, 121)], partition=HOME)
        await_forecasts(topics, 3)
        published = {each["id"] for each in topics.await_records("alarms", 1, is_limit)}
        assert service.stop() == 0

        assert {each["revision"] for each in topics.read("forecasts")} == {0, 1}
        with open_store(redis_url, topics.prefix) as store:
            stored = [
                line for _, line in store.read_log("weir", "alarms") if b'"raised"' in line and b'"limit"' in line
            ]
        assert len(published) == len(stored) == 1

    with ThreadPoolExecutor(4) as steps:  # side by side, since most of each is the wait for a session to time out
        list(steps.map(crash_after, (1, 2, 3, 4)))


def test_a_message_forwarded_twice_is_taken_once(tmp_path, worker, topics):
    service = worker(site_file(tmp_path))
    message, mark = [reading(0, 1), reading(0, 2)], [("damstream-origin", b"%d 0 7 %d" % (1 - HOME, HOME))]
    topics.send([message, message], partition=HOME, headers=mark)
    topics.send([reading(1, 3)], partition=HOME)
    topics.await_records("forecasts", 1, lambda forecast: forecast["value"] == 3)
    assert [each["value"] for each in topics.read("forecasts")] == [1, 2, 3]
    assert not warnings(service)


def test_a_frozen_worker_wakes_without_harm(tmp_path, worker, topics):
    frozen = worker(site_file(tmp_path))
    topics.send([reading(0, 120)])
    topics.await_records("alarms", 1, is_limit)
    frozen.signal(signal.SIGSTOP)
    topics.send([reading(n) for n in range(1, 20)])
    worker(site_file(tmp_path))
    await_forecasts(topics, 20)
    frozen.signal(signal.SIGCONT)
    topics.send([reading(20)])
    await_forecasts(topics, 21)
    changes = {(each["id"], each["seq"]): each["state"] for each in topics.read("alarms") if is_limit(each)}
    assert list(changes.values()) == ["raised", "cleared"]


def test_a_stalled_consumer_fails_its_health_check_and_blames_no_instrument(tmp_path, worker, topics):
    def stale():
        return [alarm for alarm in topics.read("alarms") if alarm["kind"] == "stale"]

    site = site_file(tmp_path, points=["P1"], cadence="1s")
    service = worker(site)
    topics.send([reading(0)], partition=HOME)
    await_forecasts(topics, 1)
    assert service.stop() == 0
    before = stale()
    topics.send([reading(1)], partition=HOME)

    deaf = worker(site, "--stall-timeout", "6s", fault="deaf")
    eventually(lambda: deaf.request("/healthz")[0] == 503)
    assert "the lag is 1" in deaf.request("/healthz")[1]["problems"][0]
    assert (deaf.metric("damstream_healthy"), deaf.request("/readyz")[0]) == (0, 503)
    assert deaf.stop() == 0
    assert stale() == before

    service.start()
    eventually(lambda: stale() != before, timeout=30)  # once there really is nothing to read


def test_a_worker_that_loads_its_sites_but_commits_no_input_fails_its_health_check(tmp_path, worker, topics):
    service = worker(site_file(tmp_path), "--stall-timeout", "3s", fault="output-refused")
    topics.send([reading(0)], partition=HOME)
    eventually(lambda: "TopicAuthorizationFailedError" in str(service.request("/healthz")[1]["problems"]), timeout=30)


def test_a_reading_that_trips_the_engine_stops_no_other(tmp_path, worker, topics):
    service = worker(site_file(tmp_path), fault="engine-trips")
    topics.send([[reading(0), reading(1, 66), reading(2)], reading(3)])
    await_forecasts(topics, 3)
    assert [each["reason"] for each in topics.await_records("rejected", 1)] == ["engine_fault"]
    assert "ZeroDivisionError" in warnings(service)

    topics.send([reading(4, 166)])
    assert topics.await_records("alarms", 1, is_limit)[0]["value"] == 166
    assert [each["value"] for each in topics.await_records("rejected", 2)] == [66, 166]
    assert service.stop() == 0


def test_a_damaged_site_stops_no_other_and_a_restore_brings_it_back(tmp_path, worker, topics, redis_url):
    def service_alarms(number):
        found = topics.await_records("alarms", number, lambda alarm: alarm["kind"] == "service")
        return [(each["site"], each["level"], each["state"]) for each in found]

    service = worker(site_file(tmp_path), site_file(tmp_path, "sound"))
    with open_store(redis_url, topics.prefix) as store:
        run("backup", "weir", tmp_path / "weir.backup", "--redis", redis_url, "--prefix", topics.prefix)
        assert service.stop() == 0
        store.commit([], {"weir": Write({"layout": b"junk"})})
    service.start()
    assert service_alarms(1) == [("weir", "critical", "raised")]
    assert "weir is set aside" in warnings(service)
    assert {each["site"]: each["set_aside"] for each in service.records("/sites")} == {"sound": False, "weir": True}

    topics.send([reading(0, 120), reading(0, site="sound")])
    assert [each["site"] for each in topics.await_records("forecasts", 1)] == ["sound"]
    assert [(each["reason"], each["value"]) for each in topics.await_records("rejected", 1)] == [
        ("site_set_aside", 120)
    ]
    topics.await_records("alarms", 1, is_limit)
    assert {each["kind"] for each in service.records("/sites/weir/alarms")} == {"service", "limit"}

    restored = damstream(
        "restore", tmp_path / "weir.backup", "--replace", "--redis", redis_url, "--prefix", topics.prefix
    )
    assert restored.returncode == 0, restored.stderr
    topics.send([reading(1, 120)])
    eventually(lambda: service_alarms(2)[-1] == ("weir", "critical", "cleared"))
    assert [each["kind"] for each in service.records("/sites/weir/alarms")] == ["limit"]
    assert not warnings(service) and service.stop() == 0


def test_a_slow_output_slows_the_intake(tmp_path, worker, topics):
    names = [f"P{number}" for number in range(500)]
    service = worker(site_file(tmp_path, points=names), fault="slow-output")
    service.signal(signal.SIGSTOP)
    scans = [{"site": "weir", "time": START + n, "values": dict.fromkeys(names, n % 7)} for n in range(400)]
    topics.send(scans, partition=HOME)
    service.signal(signal.SIGCONT)
    taken = eventually(lambda: service.metric('damstream_readings_total{site="weir",outcome="accepted"}'))
    assert taken < 60_000  # of 200,000


def test_redis_failures_are_ridden_out_and_losses_are_said(tmp_path, worker, topics, own_redis):
    service = worker(site_file(tmp_path), "--redis", own_redis.url, "--stall-timeout", "2s")

    own_redis.client.config_set("maxmemory", 1)
    topics.send([reading(0, 120)], partition=HOME)
    eventually(lambda: "maxmemory" in service.output() and service.request("/healthz")[0] == 503)
    assert not topics.read("alarms")  # it is not stored, so it must not be out
    own_redis.client.config_set("maxmemory", 0)
    topics.await_records("alarms", 1, is_limit)

    own_redis.kill()
    topics.send([reading(1, 120)], partition=HOME)
    eventually(lambda: service.request("/healthz")[0] == 503)
    own_redis.start()
    await_forecasts(topics, 2)
    eventually(lambda: topics.group_offset() == 2)  # for lag tools
    assert (service.request("/healthz")[0], service.warnings()) == (200, [])

    own_redis.client.config_set("maxmemory-policy", "allkeys-lru", "appendfsync", "everysec")
    eventually(lambda: "noeviction" in warnings(service) and "appendfsync always" in warnings(service))

    own_redis.client.flushall()
    eventually(lambda: service.metric('damstream_site_set_aside{site="weir"}'))
    assert "run `damstream rebuild`" in warnings(service)


def test_an_archive_that_is_down_or_frozen_loses_nothing_and_hides_no_breach(tmp_path, worker, topics):
    def outage(count):
        return topics.await_records("alarms", count, lambda alarm: alarm["kind"] == "outage")[-1]

    with PostgresServer(tmp_path / "postgres") as postgres:
        service = worker(site_file(tmp_path), "--archive", f"{postgres.url}?connect_timeout=2", "--stall-timeout", "2s")
        postgres.kill()
        eventually(lambda: "the archive has not answered" in str(service.request("/healthz")[1]["problems"]))
        assert service.metric("damstream_archive_up") == 0

        topics.send([reading(0), reading(1, 120)], partition=1 - HOME)
        alarm = eventually(lambda: "beyond a limit" in (latest := outage(1))["message"] and latest)
        assert alarm["level"] == "critical" and "P1" in alarm["message"]

        postgres.start()
        assert topics.await_records("alarms", 1, is_limit)[0]["value"] == 120
        assert outage(1)["state"] == "cleared"
        with open_archive(postgres.url) as archive:
            assert archive.site("weir").between(["P1"])[["revision", "value"]].tolist() == [(0, 50), (0, 120)]
        eventually(lambda: service.request("/healthz")[0] == 200)

        with postgres.frozen():
            topics.send([reading(2, 130, point="P2")], partition=HOME)
            eventually(lambda: "P2" in outage(1)["message"])
        assert [each["value"] for each in topics.await_records("alarms", 2, is_limit)] == [120, 130]
        assert service.stop() == 0

    refused = damstream(*service.arguments, "--archive", tmp_path / "other.sqlite", timeout=120)
    assert refused.returncode == 2 and "the same --archive" in refused.stderr


def test_a_redis_that_is_loading_is_not_called_unsafe(own_redis):
    with open_store(own_redis.url) as store:
        own_redis.client.mset({f"key-{number}": os.urandom(2000) for number in range(200)})
        own_redis.client.bgrewriteaof()  # only keys in this form are slowed by the delay
        eventually(lambda: not own_redis.client.info()["aof_rewrite_in_progress"])
        own_redis.kill()
        own_redis.settings |= {"key-load-delay": 20_000, "loading-process-events-interval-bytes": 1024}
        own_redis.ready = own_redis.listening
        own_redis.start()
        for _ in range(2):  # the first may only find its connection closed
            with pytest.raises(StoreError) as refusal:
                store.dangers()
        assert "loading" in str(refusal.value)


def test_a_kafka_restart_is_ridden_out(tmp_path, worker, prefix):
    with KafkaServer(tmp_path / "kafka") as kafka:
        topics = Topics(kafka.address, prefix)
        service = worker(site_file(tmp_path), "--stall-timeout", "2s", topics=topics)
        topics.send([reading(n) for n in range(10)])
        kafka.kill()
        eventually(lambda: service.request("/healthz")[0] == 503)
        kafka.start()
        topics.send([reading(n) for n in range(10, 20)])
        await_forecasts(topics, 20)
        eventually(lambda: service.request("/healthz")[0] == 200)

        kafka.kill()
        assert service.stop() == 0


async def test_a_consumer_stopped_during_an_outage_does_not_cancel_the_worker(kafka, prefix):
    await Kafka(kafka, prefix).create_topics(["readings"], 1)
    async with consuming(AIOKafkaConsumer(bootstrap_servers=kafka)) as consumer:
        consumer.assign([source := TopicPartition(f"{prefix}.readings", 0)])
        await consumer.position(source)
        # As a fetch that waits to try again.
        consumer._fetcher._pending_tasks.add(asyncio.create_task(asyncio.sleep(60)))
    assert not any(connection.connected() for connection in consumer._client._conns.values())


def test_offsets_that_kafka_has_dropped_are_said(tmp_path, worker, topics):
    service = worker(site_file(tmp_path))
    topics.send([reading(0)], partition=HOME)
    await_forecasts(topics, 1)
    assert service.stop() == 0
    topics.send([reading(n) for n in range(1, 10)], partition=HOME)
    topics.administer("delete_records", {TopicPartition(f"{topics.prefix}.readings", HOME): RecordsToDelete(6)})

    service.start()
    await_forecasts(topics, 5)
    assert "dropped offsets 1 to 5" in warnings(service)
    assert service.stop() == 0

    grown = {f"{topics.prefix}.{name}": NewPartitions(3) for name in ("readings", "commands")}
    topics.administer("create_partitions", grown)
    refused = damstream(*service.arguments, "--listen", "127.0.0.1:0", timeout=120)
    assert refused.returncode == 2 and "the state in Redis is for 2" in refused.stderr


def test_a_record_that_kafka_can_never_take_stops_nothing(tmp_path, worker, topics):
    narrow = NewTopic(f"{topics.prefix}.forecasts", 1, 1, topic_configs={"max.message.bytes": "400"})
    topics.administer("create_topics", [narrow])
    service = worker(site_file(tmp_path, points=["P1", long := "P" * 120 + "é" * 70]))
    topics.send([[reading(0), reading(0, point=long), reading(1), reading(2)]])
    await_forecasts(topics, 3)
    assert [each["reason"] for each in topics.await_records("rejected", 1)] == ["too_large"]
    assert "max.message.bytes" in warnings(service)
