"""The options that say how to reach a running service."""

import logging
from typing import TYPE_CHECKING

import click

from damstream.cli.options import group, option
from damstream.cli.options.kafka import kafka_options
from damstream.cli.options.listener import token_option
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.client.base import Client
    from damstream.kafka.connection import Kafka


def _client(url: str | None, token: str | None, kafka: "Kafka | None") -> "Client":
    if url and kafka:  # one on the command line outranks one in the environment
        source = click.get_current_context().get_parameter_source
        if source("url") == source("kafka"):
            raise InputError("give --url or --kafka, not both")
        url = url if source("url") == click.core.ParameterSource.COMMANDLINE else None
    if url:
        from damstream.client.http import HttpClient

        return HttpClient(url, token)
    if kafka:
        from damstream.client.kafka import KafkaClient

        logging.getLogger("aiokafka").setLevel(logging.ERROR)  # it warns of retries that then succeed
        return KafkaClient(kafka)
    raise InputError("say where the service is, with --url URL or --kafka HOST:PORT")


client_options = group(
    "client", _client, option("--url", help="The service's HTTP address."), token_option, kafka_options
)
