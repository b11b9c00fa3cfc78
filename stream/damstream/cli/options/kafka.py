"""The options that say how to reach Kafka."""

import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.options import FILE, group, option, prefix_option
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.kafka.connection import Kafka


def _kafka(
    kafka: str | None,
    prefix: str,
    kafka_tls: bool | None,
    kafka_ca: Path | None,
    kafka_cert: Path | None,
    kafka_key: Path | None,
    kafka_user: str | None,
    kafka_password: str | None,
    kafka_mechanism: str,
) -> "Kafka | None":
    if not kafka:
        return None
    from damstream.kafka.connection import Kafka

    if not all(re.fullmatch(r"([\w.-]+|\[[\w:.]+\])(:\d{1,5})?", server) for server in kafka.split(",")):
        raise InputError("write --kafka as HOST:PORT, or several with commas between them")
    if bool(kafka_user) != bool(kafka_password):
        raise InputError("give both --kafka-user and DAMSTREAM_KAFKA_PASSWORD, or neither")
    tls = None
    if kafka_tls or (kafka_tls is None and (kafka_user or kafka_ca or kafka_cert)):
        try:
            tls = ssl.create_default_context(cafile=kafka_ca)
            if kafka_cert:
                tls.load_cert_chain(kafka_cert, kafka_key)
        except ssl.SSLError as error:
            raise InputError(f"--kafka-ca, --kafka-cert and --kafka-key must be PEM files: {error}") from error
    return Kafka(kafka, prefix, tls, kafka_user, kafka_password, kafka_mechanism)


kafka_options = group(
    "kafka",
    _kafka,
    option("--kafka", metavar="HOST:PORT", help="Kafka's bootstrap servers."),
    prefix_option,
    option("--kafka-tls/--no-kafka-tls", default=None, help="On by default with a user, a CA or a certificate."),
    option("--kafka-ca", type=FILE, help="The CA to trust, if not the system's."),
    option("--kafka-cert", type=FILE, help="A client certificate."),
    option("--kafka-key", type=FILE, help="Its key."),
    option("--kafka-user", help="For SASL."),
    option("--kafka-password", help="Better set as DAMSTREAM_KAFKA_PASSWORD."),
    option(
        "--kafka-mechanism", type=click.Choice(["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"]), default="SCRAM-SHA-512"
    ),
)
