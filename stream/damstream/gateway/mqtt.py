"""Readings from an MQTT broker. A message is acknowledged only once it is on disk."""

import asyncio
import logging
import queue
import socket
import ssl
import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from damstream.gateway.destination import Destination, retry_until_stored

log = logging.getLogger(__name__)

_MOST_WAITING = 2000  # messages in memory; beyond it the socket is not read
_LAST_RETRY = 10  # seconds


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    topics: tuple[str, ...]
    version: str
    tls: ssl.SSLContext | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)


class Subscriber:
    """A persistent session, so that the broker keeps what is published while we are away.

    The methods named `_on_...` run in paho's thread.
    """

    def __init__(self, broker: Broker, client_id: str, destination: Destination) -> None:
        self.problem: str | None = "not yet connected"
        self._broker, self._destination = broker, destination
        self._waiting: queue.Queue[tuple[int, paho.MQTTMessage]] = queue.Queue(_MOST_WAITING)
        self._arrived = asyncio.Event()
        self._connection = 0  # counts them, as a message's id means nothing on a later one
        self._reconnecting = threading.Lock()
        self._client = client = _persistent_client(broker, client_id)
        client.on_pre_connect, client.on_connect_fail = self._on_pre_connect, self._on_connect_fail
        client.on_socket_open, client.on_connect = self._on_socket_open, self._on_connect
        client.on_subscribe, client.on_message = self._on_subscribe, self._on_message
        client.on_disconnect = self._on_disconnect

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._client.loop_start()
        try:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                if batch := self._drain():
                    await self._store(batch)
        finally:
            self._client.on_message = self._client.on_disconnect = None
            self._client.disconnect()
            self._drain()  # frees paho's thread if it waits for room; the broker will send these again
            await asyncio.to_thread(self._client.loop_stop)

    def _drain(self) -> list[tuple[int, paho.MQTTMessage]]:
        return [self._waiting.get() for _ in range(self._waiting.qsize())]

    async def _store(self, batch: list[tuple[int, paho.MQTTMessage]]) -> None:
        payloads = [message.payload for _, message in batch]
        await retry_until_stored(
            self._destination.take_messages, payloads, lambda number: f"mqtt:{batch[number][1].topic}"
        )
        with self._reconnecting:
            for connection, message in batch:
                if connection == self._connection:
                    self._client.ack(message.mid, message.qos)

    def _on_message(self, client: paho.Client, userdata: Any, message: paho.MQTTMessage) -> None:
        self._waiting.put((self._connection, message))
        if not self._arrived.is_set():
            self._loop.call_soon_threadsafe(self._arrived.set)

    def _on_pre_connect(self, *_: Any) -> None:
        with self._reconnecting:
            self._connection += 1

    def _on_socket_open(self, client: paho.Client, userdata: Any, link: Any) -> None:
        # The broker sends no more until it has our acknowledgements, so they must not wait to fill a packet.
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, client: paho.Client, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason == "Unsupported protocol version":
            self._note("the broker does not speak this version of MQTT; set --mqtt-version")
        elif reason.is_failure:
            self._note(f"the broker refused us ({reason}); check the user and the password")
        else:
            # Not QoS 2: there paho confirms receipt before it shows us the message.
            client.subscribe([(topic, 1) for topic in self._broker.topics])

    def _on_subscribe(self, client: paho.Client, userdata: Any, mid: int, reasons: list[Any], properties: Any) -> None:
        refused = [topic for topic, reason in zip(self._broker.topics, reasons, strict=False) if reason.is_failure]
        self._note(f"the broker refused the subscription to {', '.join(refused)}" if refused else None)

    def _on_connect_fail(self, *_: Any) -> None:
        self._note(f"cannot connect ({sys.exception()})")  # paho calls this while it handles the error

    def _on_disconnect(self, *_: Any) -> None:
        if self.problem in (None, "not yet connected"):
            self._note("the connection was closed; if this goes on, check TLS, --mqtt-version and --mqtt-client-id")

    def _note(self, problem: str | None) -> None:
        if problem != self.problem:
            level = logging.WARNING if problem else logging.INFO
            log.log(level, "MQTT at %s:%d: %s", self._broker.host, self._broker.port, problem or "subscribed")
        self.problem = problem


def _persistent_client(broker: Broker, client_id: str) -> paho.Client:
    """It connects, and goes on reconnecting, once its loop is started."""
    old = broker.version == "3.1.1"
    protocol, clean_session = (paho.MQTTv311, False) if old else (paho.MQTTv5, None)
    client = paho.Client(CallbackAPIVersion.VERSION2, client_id, clean_session, protocol=protocol, manual_ack=True)
    client.username, client.password = broker.user, broker.password
    if broker.tls:
        client.tls_set_context(broker.tls)
    client.reconnect_delay_set(1, _LAST_RETRY)
    if old:
        client.connect_async(broker.host, broker.port)
        return client
    session = Properties(PacketTypes.CONNECT)
    session.SessionExpiryInterval = 2**32 - 1  # never
    # The most there is. Under 3.1.1 Mosquitto holds 1,020 messages for us by default, and drops the rest of a burst.
    session.ReceiveMaximum = 2**16 - 1
    client.connect_async(broker.host, broker.port, clean_start=False, properties=session)
    return client
