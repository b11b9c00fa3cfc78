"""Readings from an MQTT broker. A message is acknowledged only once it is on disk."""

import asyncio
import logging
import socket
import ssl
import sys
import threading
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from damstream import clock
from damstream.gateway.destination import Destination, keep_trying
from damstream.gateway.gaps import GapDetector
from damstream.intake.native import LARGEST_MESSAGE

log = logging.getLogger(__name__)

# In memory; beyond either, the socket is not read.
_MOST_WAITING = 2000  # messages
_MOST_WAITING_BYTES = 4 << 20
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


class _MqttMessage(NamedTuple):
    connection: int
    id: int
    qos: int
    topic: str
    payload: bytes
    received: int | None  # None for a retained message, which may be of any age


class _Connected(NamedTuple):
    session_present: bool


class Subscriber:
    """Reads an MQTT broker in a persistent session, so that the broker keeps what comes while we are away.

    The methods named `_on_...` run in paho's thread.
    """

    def __init__(self, broker: Broker, client_id: str, destination: Destination, gaps: GapDetector) -> None:
        self.problem: str | None = "not yet connected"
        self._broker, self._destination, self._gaps = broker, destination, gaps
        self._source = f"mqtt:{broker.host}:{broker.port}"
        self._take_retained = True
        self._waiting: list[_MqttMessage | _Connected] = []
        self._waiting_bytes = 0
        self._room = threading.Condition()  # guards those two
        self._arrived = asyncio.Event()
        self._connection = 0  # counts them, as a message's id means nothing on a later one
        self._reconnecting = threading.Lock()
        self._client = client = _persistent_client(broker, client_id)
        client.on_pre_connect, client.on_connect_fail = self._on_pre_connect, self._on_connect_fail
        client.on_socket_open, client.on_connect = self._on_socket_open, self._on_connect
        client.on_subscribe, client.on_message = self._on_subscribe, self._on_message
        client.on_disconnect = self._on_disconnect

    @property
    def warnings(self) -> list[str]:
        return self._gaps.warnings

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._client.loop_start()
        try:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                arrivals: list[_MqttMessage] = []
                for event in self._drain():
                    if isinstance(event, _MqttMessage):
                        arrivals.append(event)
                    else:
                        await self._store(arrivals)
                        arrivals = []
                        await self._note_connection(event.session_present)
                await self._store(arrivals)
        finally:
            self._client.on_message = self._client.on_disconnect = None
            self._client.disconnect()
            self._drain()  # frees paho's thread if it waits for room; the broker will send these again
            await asyncio.to_thread(self._client.loop_stop)

    def _drain(self) -> list[_MqttMessage | _Connected]:
        with self._room:
            events, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self._room.notify()
        return events

    async def _note_connection(self, session_present: bool) -> None:
        # A broker sends its retained messages at each subscription. They are taken only if we may have missed them.
        self._take_retained = self._gaps.connected(session_present)
        await self._save_gaps()
        if gap := self._gaps.unreported(self._source):
            await keep_trying(partial(self._destination.take_rejections, gap))
            self._gaps.reported()
            await self._save_gaps()

    async def _store(self, arrivals: list[_MqttMessage]) -> None:
        fresh = [each for each in arrivals if each.received is not None or self._take_retained]
        for each in fresh:
            if each.received is not None:
                self._gaps.note_qos(each.topic, each.qos, each.received)
        await self._save_gaps()  # first, so that a stop right after storing cannot hide the use of QoS 0
        if fresh:
            payloads = [each.payload for each in fresh]
            decoded = await keep_trying(
                lambda: self._destination.take_messages(
                    payloads,
                    lambda index: f"mqtt:{fresh[index].topic}",
                    lambda index: fresh[index].received,
                    origin="mqtt",
                )
            )
            if missed := self._gaps.missed_uplinks(decoded.frames, self._source):
                await keep_trying(partial(self._destination.take_rejections, missed))
            await self._save_gaps()
        with self._reconnecting:
            for each in arrivals:
                if each.connection == self._connection:
                    self._client.ack(each.id, each.qos)

    async def _save_gaps(self) -> None:
        if self._gaps.changed:
            await asyncio.to_thread(self._gaps.save)

    def _on_message(self, client: paho.Client, userdata: object, message: paho.MQTTMessage) -> None:
        payload = bytes(message.payload[: LARGEST_MESSAGE + 1])  # enough to be rejected as too large
        received = None if message.retain else clock.wall()
        self._hand_over(
            _MqttMessage(self._connection, message.mid, message.qos, message.topic, payload, received), len(payload)
        )

    def _hand_over(self, event: _MqttMessage | _Connected, size: int = 0) -> None:
        with self._room:
            self._room.wait_for(
                lambda: len(self._waiting) < _MOST_WAITING and self._waiting_bytes < _MOST_WAITING_BYTES
            )
            self._waiting.append(event)
            self._waiting_bytes += size
        if not self._arrived.is_set():
            self._loop.call_soon_threadsafe(self._arrived.set)

    def _on_pre_connect(self, *_: object) -> None:
        with self._reconnecting:
            self._connection += 1

    def _on_socket_open(self, client: paho.Client, userdata: object, link: object) -> None:
        # The broker sends no more until it has our acknowledgements, so they must not wait to fill a packet.
        if isinstance(link, socket.socket):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(
        self, client: paho.Client, userdata: object, flags: paho.ConnectFlags, reason: ReasonCode, properties: object
    ) -> None:
        if reason == "Unsupported protocol version":
            self._set_problem("the broker does not speak this version of MQTT; set --mqtt-version")
        elif reason.is_failure:
            self._set_problem(f"the broker refused us ({reason}); check the user and the password, or --mqtt-cert")
        else:
            self._hand_over(_Connected(flags.session_present))
            # Not QoS 2: there paho confirms receipt before it shows us the message.
            client.subscribe([(topic, 1) for topic in self._broker.topics])

    def _on_subscribe(
        self, client: paho.Client, userdata: object, mid: int, reasons: list[ReasonCode], properties: object
    ) -> None:
        refused = [topic for topic, reason in zip(self._broker.topics, reasons, strict=False) if reason.is_failure]
        self._set_problem(f"the broker refused the subscription to {', '.join(refused)}" if refused else None)

    def _on_connect_fail(self, *_: object) -> None:
        self._set_problem(f"cannot connect ({sys.exception()})")  # paho calls this while it handles the error

    def _on_disconnect(self, *_: object) -> None:
        if self.problem in (None, "not yet connected"):
            self._set_problem(
                "the connection was closed; if it recurs, check TLS, --mqtt-cert, --mqtt-version and --mqtt-client-id"
            )

    def _set_problem(self, problem: str | None) -> None:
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
