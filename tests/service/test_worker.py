"""Workers on Apache Kafka and Redis, when nothing fails."""

import asyncio

import redis

from damstream.client.kafka import KafkaClient
from damstream.kafka.connection import Kafka, home
from damstream.types.commands import TakeOutOfService
from tests.servers import RedisServer
from tests.servers.damstream import damstream, eventually
from tests.service.dams import START, action, identities, is_limit, reading, site_file

# With two partitions, these live on 0 and on 1.
SITES = [next(name for name in ("east", "west", "north", "south", "upper") if home(name, 2) == n) for n in (0, 1)]


def owned(service):
    return [site for site in SITES if service.metric(f'damstream_points{{site="{site}"}}')]


def test_bad_input_is_rejected_once_and_the_rest_goes_on(tmp_path, worker, topics):
    service = worker(site_file(tmp_path))
    mixed = {"site": "weir", "time": START + 1, "values": {"P1": 5, "P9": 5}}
    bad = [
        b"{not json",
        None,
        reading(2, site="nowhere"),
        {"site": "weir", "point": "P1", "value": 1},
        reading(3, "NaN"),
    ]
    topics.send([*bad, mixed, reading(4)], partition=1 - home("weir", 2))
    topics.send([b"nonsense", None], "commands")

    assert [forecast["value"] for forecast in topics.await_records("forecasts", 2)] == [5, 54]
    rejected = topics.await_records("rejected", 8)
    assert len(rejected) == len({each["source"] for each in rejected}) == 8
    assert {"unknown_site", "unknown_point", "bad_command"} < {each["reason"] for each in rejected}
    eventually(lambda: service.metric('damstream_rejections_total{reason="bad_command"}') == 2)
    assert service.metric("damstream_forwarded_messages_total") == service.metric("damstream_messages_total") - 7 > 0
    assert service.stop() == 0
    assert "Traceback" not in service.output()


def test_a_message_with_no_time_has_that_of_its_record_even_if_forwarded(tmp_path, worker, topics):
    asyncio.run(Kafka(topics.address, topics.prefix).create_topics(partitions=2))
    for seconds in (0, 60):
        senml = [{"bn": "weir/", "n": "P1", "v": seconds}]
        topics.send([senml], partition=1 - home("weir", 2), timestamp_ms=(START + seconds) * 1000)
    worker(site_file(tmp_path))
    times = [forecast["time"] for forecast in topics.await_records("forecasts", 2)]
    assert times == ["2023-11-15T00:00:00Z", "2023-11-15T00:01:00Z"]


def test_an_unsafe_redis_is_refused_unless_meant_and_a_limited_user_is_healthy(tmp_path, worker, topics):
    site = site_file(tmp_path)
    with RedisServer(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as client:
        client.execute_command("ACL SETUSER limited on >secret ~* +@all -@dangerous")
        service = worker(site, "--redis", server.url.replace("//", "//limited:secret@"), "--stall-timeout", "4s")
        topics.send([reading(0)])
        topics.await_records("forecasts", 1)
        assert (service.request("/healthz")[0], service.warnings()) == (200, [])
        assert service.stop() == 0

        client.config_set("appendonly", "no")
        refused = damstream("worker", site, *topics.options, "--redis", server.url, timeout=120)
        assert refused.returncode == 2 and "--allow-unsafe-redis" in refused.stderr
        assert worker(site, "--redis", server.url, "--allow-unsafe-redis").request("/healthz")[0] == 200


def test_two_workers_share_sites_whatever_the_partitioner(tmp_path, worker, topics):
    files = [site_file(tmp_path, site) for site in SITES]
    workers = [worker(*files), worker(*files)]

    eventually(lambda: sorted(map(owned, workers)) == sorted([site] for site in SITES))
    for partition, point in enumerate(["P1", "P2"]):
        topics.send([[reading(n, site=site, point=point) for site in SITES] for n in range(50)], partition=partition)
    topics.send([reading(50, 120, site) for site in SITES], partition=0)
    forecasts = topics.await_records("forecasts", 202)
    assert len(forecasts) == len(identities(forecasts)) == 202

    for alarm in topics.await_records("alarms", 2, is_limit):
        # Either worker answers for either site.
        status, answer = workers[0].request("/commands", action("acknowledge", alarm["site"], alarm=alarm["id"]))
        assert (status, answer["ok"]) == (200, True)
        (standing,) = filter(is_limit, workers[1].records(f"/sites/{alarm['site']}/alarms"))
        assert standing["acknowledged_by"] == "Duty engineer"

    assert workers[0].stop() == 0
    eventually(lambda: owned(workers[1]) == SITES)
    topics.send([reading(51, site=site) for site in SITES])
    assert len(topics.await_records("forecasts", 204)) == 204


def test_a_command_is_carried_out_once_and_answered_over_kafka(tmp_path, worker, topics):
    service = worker(site_file(tmp_path))
    topics.send([action("out_of_service", point="P1", id="once")], "commands", partition=1 - home("weir", 2))
    (first,) = topics.await_records("answers", 1)

    async def ask(site):
        async with KafkaClient(Kafka(topics.address, topics.prefix)) as client:
            return await client.command(TakeOutOfService(site=site, id="once", who="a", why="b", point="P1"))

    assert asyncio.run(ask("weir")).message == first["message"]
    assert len(service.records("/sites/weir/audit")) == 1
    assert "no site 'nowhere'" in asyncio.run(ask("nowhere")).message
    assert "--kafka" in service.request("/readings", reading(0))[1]["message"]


def test_a_reading_whose_load_never_comes_is_scored_after_the_wait(tmp_path, worker, topics):
    worker(site_file(tmp_path, load_wait="1s"))
    topics.send([{"site": "weir", "time": START, "values": {"level": 200}}, reading(1)])
    assert topics.await_records("forecasts", 1)[0]["value"] == 51


def test_a_new_site_file_keeps_the_state_and_an_old_worker_does_not_undo_it(tmp_path, worker, topics):
    old_file, new_file = site_file(tmp_path / "old"), site_file(tmp_path / "new", points=["P0", "P1", "P2"])
    old = worker(old_file)
    topics.send([reading(0, 120)])
    topics.await_records("alarms", 1, is_limit)
    assert old.stop() == worker(new_file).stop() == 0

    old.start()
    assert "newer site file stays in force" in old.output()
    topics.send([reading(0, 120), reading(1, point="P0")])
    assert [each["point"] for each in topics.await_records("forecasts", 2)] == ["P1", "P0"]
    assert [each["point"] for each in old.records("/sites/weir/alarms") if is_limit(each)] == ["P1"]
