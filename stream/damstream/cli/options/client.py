"""The options that say how to reach a running service."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.options import FILE, group, option
from damstream.cli.options.kafka import kafka_options
from damstream.cli.options.listener import token_option
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.client.base import Client
    from damstream.client.http import HttpClient
    from damstream.kafka.connection import Kafka


def http_client(url: str, token: str | None, tls_ca: Path | None) -> "HttpClient":
    from damstream.client.http import HttpClient

    return HttpClient(url, token, tls_ca)


def _client(url: str | None, token: str | None, tls_ca: Path | None, kafka: "Kafka | None") -> "Client":
    if url and kafka:  # one on the command line outranks one in the environment
        source = click.get_current_context().get_parameter_source
        if source("url") == source("kafka"):
            raise InputError("give --url or --kafka, not both")
        url = url if source("url") == click.core.ParameterSource.COMMANDLINE else None
    if url:
        return http_client(url, token, tls_ca)
    if kafka:
        from damstream.client.kafka import KafkaClient

        logging.getLogger("aiokafka").setLevel(logging.ERROR)  # it warns of retries that then succeed
        return KafkaClient(kafka)
    raise InputError("say where the service is, with --url URL or --kafka HOST:PORT")


url_option = option("--url", help="The address of `serve`, or of any worker.")
own_token_option = token_option("Your token, if the service asks for one.")
ca_option = option("--tls-ca", type=FILE, help="For an https address: the certificate of a private CA to trust.")
data_option = option(
    "--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The data folder of `serve`."
)

client_options = group("client", _client, url_option, own_token_option, ca_option, kafka_options)
http_client_options = group(
    "client",
    http_client,
    option("--url", default="http://127.0.0.1:8080", help="The address of `serve`, or of any worker."),
    own_token_option,
    ca_option,
)
