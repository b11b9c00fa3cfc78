"""Options that several commands share. Each can also be set as DAMSTREAM_<OPTION>.

A group of options reaches the command as one object.
"""

import functools
import logging
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.kafka import Kafka
    from damstream.service.client import Client
    from damstream.service.listener import Listener

Decorator = Callable[[Any], Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def option(flag: str, *names: str, **settings: Any) -> Decorator:
    variable = "DAMSTREAM_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_default=True, **settings)


def group(name: str, build: Callable[..., Any], *options: Decorator) -> Decorator:
    """Add `options` to a command. Those that `build` has parameters for are replaced by its result, as `name`."""
    parameters = build.__code__.co_varnames[: build.__code__.co_argcount]

    def decorate(command: Any) -> Any:
        @functools.wraps(command)
        def bundled(**given: Any) -> Any:
            built = build(*[given.pop(parameter) for parameter in parameters])
            return command(**given, **{name: built})

        for add in reversed(options):
            bundled = add(bundled)
        return bundled

    return decorate


def _check_prefix(context: click.Context, parameter: click.Parameter, prefix: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", prefix):
        raise click.BadParameter("use letters, digits, and . _ -")
    return prefix.rstrip(".")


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
    from damstream.kafka import Kafka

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


def _listener(listen: str, token: str | None, allow_host: tuple[str, ...]) -> "Listener":
    from damstream.service.listener import Listener

    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--listen {listen} is not HOST:PORT, as in 127.0.0.1:8080")
    return Listener(host.strip("[]") or "127.0.0.1", int(port), token, tuple(map(str.lower, allow_host)))


def _client(url: str | None, token: str | None, kafka: "Kafka | None") -> "Client":
    if url and kafka:  # one on the command line outranks one in the environment
        source = click.get_current_context().get_parameter_source
        if source("url") == source("kafka"):
            raise InputError("give --url or --kafka, not both")
        url = url if source("url") == click.core.ParameterSource.COMMANDLINE else None
    if url:
        from damstream.service.http_client import HttpClient

        return HttpClient(url, token)
    if kafka:
        from damstream.service.kafka_client import KafkaClient

        logging.getLogger("aiokafka").setLevel(logging.ERROR)  # it warns of retries that then succeed
        return KafkaClient(kafka)
    raise InputError("say where the service is, with --url URL or --kafka HOST:PORT")


class Place(NamedTuple):
    """Where a store is: the arguments of `open_store`."""

    address: Path | str
    prefix: str


def _place(data: Path | None, redis: str | None, prefix: str) -> Place:
    if bool(data) == bool(redis):
        raise InputError("say where the state is, with either --data DIR or --redis URL")
    return Place(data or redis or "", prefix)


def _check_redis(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    return url if not url or "://" in url else f"redis://{url}"


def _check_token(context: click.Context, parameter: click.Parameter, token: str | None) -> str | None:
    token = (token or "").strip()  # a secret read from a file ends in a newline
    if not re.fullmatch(r"[!-~]*", token):
        raise click.BadParameter("use ASCII letters, digits and punctuation")
    return token or None


sites_argument = click.argument(
    "sites", metavar="SITE...", nargs=-1, required=True, type=FILE, envvar="DAMSTREAM_SITES"
)
prefix_option = option("--prefix", default="dam", callback=_check_prefix, help="Of the topics and the Redis keys.")
redis_option = option(
    "--redis", metavar="URL", callback=_check_redis, help="redis://[USER:PASSWORD@]HOST:PORT, or rediss://"
)
token_option = option("--token", callback=_check_token, help="Needed to send readings and actions over HTTP.")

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
client_options = group(
    "client", _client, option("--url", help="The service's HTTP address."), token_option, kafka_options
)
place_options = group(
    "place", _place, option("--data", type=FOLDER, help="The data folder of `serve`."), redis_option, prefix_option
)


def listen_options(default: str = "127.0.0.1:8080") -> Decorator:
    return group(
        "listener",
        _listener,
        option("--listen", metavar="HOST:PORT", default=default, help="Where to serve HTTP."),
        token_option,
        option("--allow-host", metavar="NAME", multiple=True, help="A host name under which a proxy offers it."),
    )
