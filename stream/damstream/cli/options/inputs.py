"""The options for MQTT and watched folders, which `gateway` and `serve` share."""

import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn
from urllib.parse import unquote, urlsplit

import click

from damstream.cli.options import FILE, group, option
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.gateway.mqtt import Broker
    from damstream.gateway.sources import Sources

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_TOPIC_FILTER = re.compile(r"(([^/#+]*|\+)/)*([^/#+]*|\+|#)")


class _TlsFiles(NamedTuple):
    ca: Path | None
    cert: Path | None
    key: Path | None


def _sources(
    mqtt: str | None,
    mqtt_topic: tuple[str, ...],
    mqtt_version: str,
    mqtt_password: str | None,
    mqtt_ca: Path | None,
    mqtt_cert: Path | None,
    mqtt_key: Path | None,
    mqtt_client_id: str | None,
    watch: tuple[str, ...],
) -> "Sources":
    from damstream.gateway.sources import Sources

    files = _TlsFiles(mqtt_ca, mqtt_cert, mqtt_key)
    broker = _broker(mqtt, mqtt_topic, mqtt_version, mqtt_password, files) if mqtt else None
    return Sources(broker, mqtt_client_id, watch)


def _broker(address: str, topics: tuple[str, ...], version: str, password: str | None, files: _TlsFiles) -> "Broker":
    from damstream.gateway.mqtt import Broker

    try:
        url = urlsplit(address if "://" in address else f"mqtt://{address}")
        usual_port = _PORTS[url.scheme]
        port = url.port or usual_port
        if not url.hostname or url.path.strip("/") or url.query or url.fragment:
            raise ValueError
    except (ValueError, KeyError):  # their messages may quote a password
        raise InputError("write --mqtt as mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS; see --mqtt-topic") from None
    if any(files) and url.scheme != "mqtts":
        raise InputError("--mqtt-ca, --mqtt-cert and --mqtt-key are for TLS: start --mqtt with mqtts://")
    if password and not url.username:
        raise InputError("an MQTT password needs a user, as in --mqtt mqtts://USER@HOST")
    for topic in topics:
        if not (topic and _TOPIC_FILTER.fullmatch(topic)):
            raise InputError(f"--mqtt-topic {topic!r} is no topic filter: + and # stand for whole levels, # only last")
    tls = _tls(files) if url.scheme == "mqtts" else None
    user, password = unquote(url.username or ""), password or unquote(url.password or "")
    return Broker(url.hostname, port, topics, version, tls, user or None, password or None)


def _tls(files: _TlsFiles) -> ssl.SSLContext:
    def refuse_password() -> NoReturn:  # OpenSSL would otherwise wait for it at the terminal
        raise InputError("the key of --mqtt-cert is encrypted; give a copy without a passphrase")

    try:
        context = ssl.create_default_context(cafile=files.ca)
    except ssl.SSLError as error:
        raise InputError(f"--mqtt-ca {files.ca} must be a PEM file: {error}") from error
    if files.key and not files.cert:
        raise InputError("--mqtt-key needs its certificate, as --mqtt-cert")
    try:
        if files.cert:
            context.load_cert_chain(files.cert, files.key, refuse_password)
    except ssl.SSLError as error:
        why = "must be a PEM certificate whose key is in the same file or in --mqtt-key"
        raise InputError(f"--mqtt-cert {files.cert} {why}: {error}") from error
    return context


source_options = group(
    "sources",
    _sources,
    option("--mqtt", metavar="URL", help="A broker: mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS."),
    option("--mqtt-topic", metavar="FILTER", multiple=True, default=["dam/#"], help="What to subscribe to."),
    option("--mqtt-version", type=click.Choice(["5", "3.1.1"]), default="5", help="3.1.1 is for brokers without 5."),
    option("--mqtt-password", help="Better set as DAMSTREAM_MQTT_PASSWORD."),
    option("--mqtt-ca", type=FILE, help="The CA to trust, if not the system's."),
    option("--mqtt-cert", type=FILE, help="A client certificate, as PEM, for a broker that asks for one."),
    option("--mqtt-key", type=FILE, help="Its private key, if that is not in the same file."),
    option("--mqtt-client-id", help="Names the session. By default one is made up and kept in the data folder."),
    # As a path, so that in the environment only a colon parts two folders, and a space does not.
    option("--watch", metavar="[SITE=]DIR", multiple=True, type=click.Path(), help="A folder of logger files."),
)
