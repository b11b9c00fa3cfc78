"""The gateway as a process, between a real Mosquitto and Apache Kafka."""

import json
import signal
import sqlite3
from contextlib import closing
from datetime import datetime
from threading import Thread

import pytest
from click.testing import CliRunner
from paho.mqtt.publish import multiple

from damstream.cli import main
from tests.gateway import harmful
from tests.servers import KafkaServer, free_port
from tests.servers.damstream import eventually
from tests.servers.mosquitto import MosquittoServer
from tests.service.dams import START, is_limit, reading, site_file
from tests.service.topics import Topics

SPOOLED = 'damstream_gateway_readings_total{site="weir"}'


def linked(service, link):
    return service.metric(f'damstream_gateway_link_up{{link="{link}"}}') == 1


def publish(broker, numbers, **options):
    """Returns once the broker has acknowledged every message."""
    multiple([("dam/weir", json.dumps(reading(number)), 1) for number in numbers], "127.0.0.1", broker.port, **options)


def arrived(topics):
    """The numbers of the readings in Kafka, in the order of their first arrival."""
    times = [message["time"] for record in topics.read("readings") for message in record]
    return list(dict.fromkeys(int(datetime.fromisoformat(time).timestamp()) - START for time in times))


@pytest.fixture
def broker(tmp_path):
    with MosquittoServer(tmp_path / "mosquitto", settings=["max_queued_messages 0", "log_type all"]) as server:
        yield server


@pytest.fixture
def gateway(start, tmp_path):
    return lambda *options, **more: start(
        "gateway", site_file(tmp_path), "--data", tmp_path / "spool", *options, **more
    )


def test_nothing_is_lost_or_reordered_through_a_kafka_outage_and_a_kill(gateway, broker, tmp_path):
    with KafkaServer(tmp_path / "kafka") as kafka:
        topics = Topics(kafka.address, "dam")
        service = gateway(*topics.options, "--mqtt", broker.address)
        eventually(lambda: linked(service, "mqtt") and linked(service, "kafka"))
        publish(broker, range(1000))
        eventually(lambda: len(arrived(topics)) == 1000)

        kafka.kill()
        publishing = Thread(target=publish, args=(broker, range(1000, 9000)))
        publishing.start()
        eventually(lambda: service.metric(SPOOLED) > 1100)
        assert service.request("/healthz")[0] == 200
        service.kill()
        publishing.join()
        publish(broker, range(9000, 10_000))

        service.start()
        assert service.metric("damstream_gateway_spool_messages") > 0
        eventually(lambda: service.metric(SPOOLED) >= 1000)
        broker.stop()
        eventually(lambda: not linked(service, "mqtt"))
        broker.start()
        publish(broker, range(10_000, 11_000))

        kafka.start()
        eventually(lambda: linked(service, "kafka") and 10_999 in arrived(topics))
        assert arrived(topics) == list(range(11_000))
        eventually(lambda: service.metric("damstream_gateway_spool_bytes") == 0)
        assert service.stop() == 0


def test_a_burst_beyond_the_brokers_default_queue_is_not_dropped(gateway, tmp_path):
    with MosquittoServer(tmp_path / "mosquitto") as broker:
        service = gateway("--kafka", f"127.0.0.1:{free_port()}", "--mqtt", broker.address)
        eventually(lambda: linked(service, "mqtt"))
        service.process.send_signal(signal.SIGSTOP)  # as if it were far slower than the publisher
        publish(broker, range(3000))
        service.process.send_signal(signal.SIGCONT)
        eventually(lambda: service.metric(SPOOLED) == 3000)


def test_a_full_spool_leaves_messages_with_their_senders(gateway, broker, topics):
    options = "--mqtt", broker.address, "--mqtt-version", "3.1.1", "--spool-mb", 0.005
    full = gateway("--kafka", f"127.0.0.1:{free_port()}", *options)
    eventually(lambda: linked(full, "mqtt"))
    publish(broker, range(500))
    eventually(lambda: "Readings must wait" in full.output())
    assert full.request("/readings", reading(999))[0] == full.request("/healthz")[0] == 503
    eventually(lambda: broker.output().count("Received PUBACK") == full.metric(SPOOLED) < 500)
    full.kill()

    service = gateway(*topics.options, *options)
    eventually(lambda: linked(service, "kafka") and 499 in arrived(topics))
    assert arrived(topics) == list(range(500))


def test_http_and_files_reach_a_worker_and_what_is_unreadable_is_rejected(gateway, worker, topics, tmp_path):
    (loggers := tmp_path / "loggers").mkdir()
    (loggers / "weir.csv").write_text("time,P2\n2023-11-15 00:00,7\n2023-11-15 01:00,seven\n")
    worker(site_file(tmp_path))
    service = gateway(*topics.options, "--watch", loggers)
    status, receipt = service.request("/readings", [reading(0, 5), reading(1, point="P9")])
    assert (status, receipt["readings"], receipt["rejected"]) == (200, 1, 1)
    assert service.request("/readings", b"{")[0] == 422
    # Telegraf would send these again for ever after any status but 2xx.
    cpu = {"metrics": [{"name": "cpu", "fields": {"idle": 99}, "timestamp": START}]}
    for status, receipt in (
        service.request("/readings", cpu),
        service.request("/readings", reading(2, 600) | {"time": "2999-01-01"}, User_Agent="Telegraf/1.32.0 Go/1.23.1"),
    ):
        assert (status, receipt["readings"], receipt["rejected"]) == (200, 0, 1)

    assert {(each["point"], each["value"]) for each in topics.await_records("forecasts", 2)} == {("P1", 5), ("P2", 7)}
    rejected = [
        (each["reason"], each["source"], each["point"], each["value"]) for each in topics.await_records("rejected", 5)
    ]
    assert sorted(rejected) == [
        ("bad_value", f"{loggers / 'weir.csv'}:3", "P2", None),
        ("future", "POST from 127.0.0.1", "P1", 600),
        ("not_json", "POST from 127.0.0.1", None, None),
        ("unknown_point", "POST from 127.0.0.1", None, None),
        ("unknown_point", "POST from 127.0.0.1", None, None),
    ]
    relayed = [each for record in topics.read("readings") if "site" in record for each in record["gateway_rejections"]]
    assert len(relayed) == 4
    assert topics.await_records("alarms", 1, is_limit)[0]["value"] == 600  # from the reading that the gateway rejected
    assert service.metric('damstream_gateway_rejected_total{reason="not_json"}') == 1

    second = CliRunner().invoke(main, [*map(str, service.arguments)])
    assert second.exit_code == 2 and "another gateway" in second.output


def test_serve_takes_mqtt_over_tls_and_a_folder(serve, tmp_path):
    (loggers := tmp_path / "loggers").mkdir()
    (loggers / "weir.csv").write_text("time,P2\n2023-11-15 00:00,7\n2023-11-15 01:00,seven\n")
    (loggers / "stray.xlsx").write_bytes(harmful.workbook("XFD1048576"))  # which must stop neither start
    with MosquittoServer(tmp_path / "mosquitto", secure=("dam", "s3cret")) as broker:
        options = (
            "--mqtt",
            f"mqtts://dam@{broker.address}",
            "--mqtt-ca",
            broker.certificate,
            "--watch",
            f"weir={loggers}",
        )
        service = serve(site_file(tmp_path), *options, environment={"DAMSTREAM_MQTT_PASSWORD": "s3cret"})
        eventually(lambda: linked(service, "mqtt"))
        assert service.stop() == 0
        publish(
            broker, range(50), auth={"username": "dam", "password": "s3cret"}, tls={"ca_certs": str(broker.certificate)}
        )
        service.start()
        eventually(lambda: len(service.records("/sites/weir/forecasts")) == 51)
        assert eventually(lambda: service.records("/sites/weir/rejected"))[0]["reason"] == "bad_value"


def test_serve_shows_its_broken_sources_and_keeps_the_password_secret(serve, tmp_path):
    (loggers := tmp_path / "loggers").mkdir()
    with MosquittoServer(tmp_path / "mosquitto", secure=("dam", "right")) as broker:
        options = "--mqtt", f"mqtts://dam:s3cret@{broker.address}", "--mqtt-ca", broker.certificate, "--watch", loggers
        service = serve(site_file(tmp_path), *options)
        loggers.rmdir()
        for complaint in ("check the user and the password", "No such file"):
            eventually(lambda: complaint in str(service.request("/healthz")[1]["warnings"]))  # noqa: B023
        assert not linked(service, "mqtt") and not linked(service, "folder-1")
        assert "s3cret" not in service.output() + str(service.request("/healthz")) + service.request("/metrics")[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mqtt", "http://dam:s3cret@127.0.0.1"], "write --mqtt as"),
        (["--mqtt", "mqtt://dam:s3cret/@127.0.0.1"], "write --mqtt as"),
        (["--mqtt", "127.0.0.1", "--mqtt-topic", "dam/#/x"], "no topic filter"),
        (["--mqtt", "127.0.0.1", "--mqtt-ca", "weir.toml"], "mqtts://"),
        (["--watch", "absent"], "no folder"),
        (["--watch", "."], "inside the watched folder"),
        (["--watch", ".", "other.toml"], "--watch weir=DIR"),
        (["--data", "newer"], "upgrade"),
    ],
)
def test_wrong_options_are_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    site_file(tmp_path), site_file(tmp_path, "other"), (tmp_path / "newer").mkdir()
    with closing(sqlite3.connect("newer/spool.sqlite")) as spool:
        spool.execute("PRAGMA user_version=2")
    result = CliRunner().invoke(main, ["gateway", "weir.toml", "--kafka", f"127.0.0.1:{free_port()}", *options])
    assert result.exit_code == 2 and message in result.output and "s3cret" not in result.output
