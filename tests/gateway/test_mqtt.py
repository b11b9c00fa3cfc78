"""The subscriber on a real Mosquitto: gaps, retained messages and TLS."""

import asyncio
import json
from contextlib import asynccontextmanager

import click
import pytest
from paho.mqtt.publish import single

from damstream import clock
from damstream.cli.options.inputs import source_options
from damstream.errors import InputError
from damstream.gateway.sources import link_warnings
from damstream.intake.messages import Decoder
from tests.intake.dam import T, dam
from tests.intake.test_third_party import chirpstack, things_stack
from tests.servers.mosquitto import MosquittoServer

SITE = dam('device = "toe"\nchannel = "pressure"')


def reading(value):
    return {"site": "dam", "time": T, "point": "P1", "value": value}


async def until(check):
    async with asyncio.timeout(60):
        while not check():
            await asyncio.sleep(0.01)


def sources_of(*options):
    found = {}
    command = click.command("host")(source_options(lambda sources: found.update(sources=sources)))
    command.main(list(map(str, options)), standalone_mode=False)
    return found["sources"]


class Host:
    """Keeps what the subscriber takes in. Each `running` block is one run of the process."""

    def __init__(self, folder, broker, *options, url=None):
        self.folder, self.broker = folder, broker
        self.sources = sources_of("--mqtt", url or broker.address, *options)
        self.values, self.times, self.rejected = [], [], []

    @asynccontextmanager
    async def running(self, connects=True):
        self.links = self.sources.links([SITE], self.folder, self)
        task = asyncio.create_task(self.links["mqtt"].run())
        try:
            await until(lambda: not connects or not self.links["mqtt"].problem)
            yield
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def publish(self, message, qos=1, topic="dam/a", **options):
        single(topic, json.dumps(message), qos, hostname="127.0.0.1", port=self.broker.port, **options)

    async def receive(self, value, **options):
        """All that the broker had for us has been taken in once this reading has."""
        self.publish(reading(value), **options)
        await until(lambda: value in self.values)

    def reasons(self):
        return [each.reason for each in self.rejected]

    async def take_messages(self, payloads, source, received=None, origin=""):
        decoded = Decoder({"dam": SITE}).decode(payloads, clock.wall(), source, received=received)
        for batch in decoded.batches:
            self.values += batch.readings.value.tolist()
            self.times += batch.readings.time.tolist()
        self.rejected += decoded.rejected
        return decoded

    async def take_rejections(self, rejected):
        self.rejected += rejected


@pytest.fixture
def broker(tmp_path):
    with MosquittoServer(tmp_path / "mosquitto") as server:
        yield server


@pytest.fixture(params=["5", "3.1.1"])
def host(request, tmp_path, broker):
    return Host(tmp_path, broker, "--mqtt-version", request.param)


async def test_a_restart_is_reported_as_a_gap_for_as_long_as_qos_0_is_used(host):
    async with host.running():
        await host.receive(1, qos=0)
        assert link_warnings(host.links) == host.rejected == []
    host.publish(reading(2), qos=0)
    async with host.running():
        await host.receive(3)
    assert (host.values, host.reasons()) == ([1, 3], ["input_gap"])
    assert host.rejected[0].site == "dam" and "QoS 0, as on dam/a" in host.rejected[0].message

    host.publish(reading(4))
    async with host.running():
        await host.receive(5)
        assert link_warnings(host.links) == [f"mqtt: {host.rejected[0].message}"]
    assert (sorted(set(host.values)), host.reasons()) == ([1, 3, 4, 5], ["input_gap"])


async def test_a_broker_that_raises_the_qos_loses_nothing(tmp_path):
    with MosquittoServer(
        tmp_path / "mosquitto", settings=["upgrade_outgoing_qos true", "queue_qos0_messages true"]
    ) as broker:
        host = Host(tmp_path, broker)
        async with host.running():
            await host.receive(1, qos=0)
        host.publish(reading(2), qos=0)
        async with host.running():
            await until(lambda: 2 in host.values)
        assert host.rejected == []


async def test_a_lost_session_is_a_gap(host):
    async with host.running():
        await host.receive(1)
    host.broker.kill()  # before it has saved anything
    host.broker.start()
    host.publish(reading(2))
    async with host.running():
        await host.receive(3)
    assert (host.values, host.reasons()) == ([1, 3], ["input_gap"])
    assert "has not kept our session" in host.rejected[0].message


async def test_a_retained_message_is_not_a_new_reading_at_each_restart(host):
    async with host.running():
        host.publish([{"n": "P1", "v": 1}], retain=True)
        await host.receive(2)
    for value in (3, 4):
        async with host.running():
            await host.receive(value, topic="dam/b")
    assert (host.values.count(1), host.rejected) == (1, [])


async def test_a_retained_message_that_was_missed_is_taken_only_with_a_time_of_its_own(host):
    host.publish(reading(1), retain=True)
    host.publish([{"n": "P1", "v": 2}], retain=True, topic="dam/b")
    async with host.running():
        await host.receive(3)
    assert (host.values, host.reasons()) == ([1, 3], ["no_time"])


@pytest.mark.parametrize("server", ["chirpstack", "things_stack"])
async def test_a_jump_of_the_frame_counter_is_reported_across_a_restart(tmp_path, broker, server):
    host = Host(tmp_path, broker)

    def uplink(counter, fields):
        if server == "chirpstack":
            return chirpstack(fields) | {"fCnt": counter}
        event = things_stack(fields)
        event["uplink_message"]["f_cnt"] = counter
        return event

    for value, counters in ((1, [7, 8]), (2, [12, 12, 13, 0, 1])):
        async with host.running():
            for counter in counters:
                host.publish(uplink(counter, None if counter == 13 else {"pressure": 9}))
            await host.receive(value)
            await host.receive(-value)  # the counters of the batch before it are saved by now
    [missed] = [each for each in host.rejected if each.reason != "no_codec"]
    assert missed.reason == "missed_uplinks" and missed.message.startswith("3 of the uplinks of the device 'toe'")


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mosquitto")
    with MosquittoServer(folder, secure=("dam", "right"), settings=["require_certificate true"]) as broker:
        client = broker.authority.issue_cert("gateway")
        client.cert_chain_pems[0].write_to_path(folder / "client.pem")
        client.private_key_pem.write_to_path(folder / "client.key")
        yield broker


def tls_options(broker):
    return {
        "--mqtt-ca": broker.certificate,
        "--mqtt-cert": broker.folder / "client.pem",
        "--mqtt-key": broker.folder / "client.key",
    }


async def test_a_client_certificate_lets_us_in(tmp_path, strict):
    files = tls_options(strict)
    host = Host(tmp_path, strict, *sum(files.items(), ()), url=f"mqtts://dam:right@{strict.address}")
    tls = dict(zip(("ca_certs", "certfile", "keyfile"), map(str, files.values()), strict=True))
    async with host.running():
        await host.receive(1, tls=tls, auth={"username": "dam", "password": "right"})


@pytest.mark.parametrize(
    ("password", "without", "complaint"),
    [
        ("s3cret", [], "check the user and the password"),
        ("right", ["--mqtt-ca"], "CERTIFICATE"),
        ("right", ["--mqtt-cert", "--mqtt-key"], "--mqtt-cert"),
    ],
)
async def test_what_the_broker_refuses_is_named(tmp_path, strict, password, without, complaint):
    options = [each for pair in tls_options(strict).items() if pair[0] not in without for each in pair]
    host = Host(tmp_path, strict, *options, url=f"mqtts://dam:{password}@{strict.address}")
    async with host.running(connects=False):
        await until(lambda: complaint in str(link_warnings(host.links)))


def test_a_certificate_without_its_key_is_refused_at_once(strict):
    with pytest.raises(InputError, match="--mqtt-key"):
        sources_of("--mqtt", "mqtts://127.0.0.1", "--mqtt-cert", strict.folder / "client.pem")
