"""The options of an HTTP listener."""

import re
from typing import TYPE_CHECKING

import click

from damstream.cli.options import Decorator, group, option
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.http.listener import Listener


def _listener(listen: str, token: str | None, allow_host: tuple[str, ...]) -> "Listener":
    from damstream.http.listener import Listener

    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--listen {listen} is not HOST:PORT, as in 127.0.0.1:8080")
    return Listener(host.strip("[]") or "127.0.0.1", int(port), token, tuple(map(str.lower, allow_host)))


def _check_token(context: click.Context, parameter: click.Parameter, token: str | None) -> str | None:
    token = (token or "").strip()  # a secret read from a file ends in a newline
    if not re.fullmatch(r"[!-~]*", token):
        raise click.BadParameter("use ASCII letters, digits and punctuation")
    return token or None


token_option = option("--token", callback=_check_token, help="Needed to send readings and actions over HTTP.")


def listen_options(default: str = "127.0.0.1:8080") -> Decorator:
    return group(
        "listener",
        _listener,
        option("--listen", metavar="HOST:PORT", default=default, help="Where to serve HTTP."),
        token_option,
        option("--allow-host", metavar="NAME", multiple=True, help="A host name under which a proxy offers it."),
    )
