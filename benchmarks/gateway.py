"""The gateway's CPU time for each reading, from each source into Kafka. Run it with `make bench-gateway`.

MQTT is set beside a bare paho subscriber that acknowledges at once and stores nothing.
"""

import json
import os
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from paho.mqtt import client as paho
from paho.mqtt.publish import multiple

from tests.servers import KafkaServer
from tests.servers.damstream import Service, eventually
from tests.servers.mosquitto import MosquittoServer
from tests.service.dams import START, site_file

POINTS = [f"P{number}" for number in range(50)]


def scans(first, count):
    return [{"time": START + 60 * row, "values": dict.fromkeys(POINTS, row / 7)} for row in range(first, first + count)]


def singles(first, count):
    return [{"time": START + row, "point": "P1", "value": row / 7} for row in range(first, first + count)]


def publish(broker, topic, messages):
    multiple([(topic, json.dumps({"site": "weir"} | message), 1) for message in messages], "127.0.0.1", broker.port)


def bare_subscriber(broker, messages):
    """CPU seconds of paho's own thread."""
    clock, subscribed = [], []
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
    client.on_message = lambda *_: clock.append(time.thread_time())
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("bare", 1)
    client.loop_start()
    eventually(lambda: subscribed)
    publish(broker, "bare", messages)
    eventually(lambda: len(clock) == len(messages))
    client.disconnect()
    return clock[-1] - clock[0]


def cost(gateway, readings, feed, *arguments):
    """CPU seconds until Kafka has everything that `feed` sends."""
    taken, cpu = 'damstream_gateway_readings_total{site="weir"}', "process_cpu_seconds_total"
    wanted, before = gateway.metric(taken) + readings, gateway.metric(cpu)
    feed(*arguments)
    eventually(lambda: gateway.metric(taken) == wanted and not gateway.metric("damstream_gateway_spool_messages"))
    return gateway.metric(cpu) - before


def measure(gateway, broker, log):
    def post(messages):
        for start in range(0, len(messages), 20):
            gateway.request("/readings", [{"site": "weir"} | message for message in messages[start : start + 20]])

    def append(messages):
        with log.open("a") as file:
            file.write("".join(f"{each['time']},{','.join(map(str, each['values'].values()))}\n" for each in messages))

    log.write_text(f"time,{','.join(POINTS)}\n")
    cost(gateway, len(POINTS), append, scans(0, 1))  # loads the readers
    print(f"{'source':34}{'readings':>10}{'CPU µs a reading':>18}")
    for count in (2_000, 20_000):
        single, scan, many = singles(count, count), scans(count, count), count * len(POINTS)
        for name, readings, seconds in [
            ("bare paho, 1 reading a message", count, bare_subscriber(broker, single)),
            ("MQTT, 1 reading a message", count, cost(gateway, count, publish, broker, "dam", single)),
            ("MQTT, 50 a message", many, cost(gateway, many, publish, broker, "dam", scan)),
            ("HTTP, 1,000 a request", many, cost(gateway, many, post, scan)),
            ("folder, 50 a line", many, cost(gateway, many, append, scan)),
        ]:
            print(f"{name:34}{readings:>10,}{1e6 * seconds / readings:>18.2f}")
    seconds = cost(gateway, len(POINTS), append, scans(50_000, 1))
    print(f"One more line in a file of {log.stat().st_size / 1e6:.0f} MB: {1e3 * seconds:.0f} ms")


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        (loggers := folder / "loggers").mkdir()
        kafka = os.environ.get("TEST_KAFKA") or stack.enter_context(KafkaServer(folder / "kafka")).address
        broker = stack.enter_context(MosquittoServer(folder / "mosquitto", settings=["max_queued_messages 0"]))
        options = ["--kafka", kafka, "--prefix", f"bench-{uuid.uuid4().hex[:8]}", "--data", folder / "spool"]
        options += ["--mqtt", broker.address, "--watch", loggers]
        gateway = stack.enter_context(Service(folder, "gateway", site_file(folder, points=POINTS), *options))
        eventually(lambda: gateway.metric('damstream_gateway_link_up{link="mqtt"}'))
        measure(gateway, broker, loggers / "log.csv")


if __name__ == "__main__":
    main()
