"""The options of an HTTP listener."""

import ipaddress
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.options import FILE, Decorator, group, option
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.http.credentials import Role
    from damstream.http.identity import Authenticator, Proxy
    from damstream.http.listener import Listener

ROLES = click.Choice(["read", "send", "operate"])


def _check_token(context: click.Context, parameter: click.Parameter, token: str | None) -> str | None:
    token = (token or "").strip()  # a secret read from a file ends in a newline
    if not re.fullmatch(r"[!-~]*", token):
        raise click.BadParameter("use ASCII letters, digits and punctuation")
    return token or None


def token_option(help: str) -> Decorator:
    return option("--token", callback=_check_token, help=help)


def _proxy(proxy_header: str | None, proxy_address: tuple[str, ...], proxy_role: "tuple[Role, ...]") -> "Proxy | None":
    from damstream.http.identity import Proxy

    if not (proxy_header or proxy_address or proxy_role):
        return None
    if not (proxy_header and proxy_address):
        raise InputError("give both --proxy-header and --proxy-address: the header is believed only from the proxy")
    if not re.fullmatch(r"[A-Za-z0-9_-]+", proxy_header):
        raise InputError(f"--proxy-header {proxy_header} is not a header's name, such as X-Forwarded-User")
    try:
        networks = tuple(map(ipaddress.ip_network, proxy_address))
    except ValueError as error:
        raise InputError(f"--proxy-address takes an IP address or a network such as 10.0.0.0/28: {error}") from error
    if any(network.prefixlen == 0 for network in networks):
        raise InputError("--proxy-address takes in every address, so anyone could give any name; give the proxy's own")
    return Proxy(proxy_header, networks, proxy_role)


def _authenticator(token: str | None, credentials: Path | None, proxy: "Proxy | None") -> "Authenticator":
    from damstream.http.credentials import CredentialsFile
    from damstream.http.identity import Authenticator

    if proxy and not (proxy.roles or credentials):
        raise InputError("nobody who comes through the proxy would have a role: give --proxy-role or --credentials")
    return Authenticator(token, CredentialsFile(credentials) if credentials else None, proxy)


def _plain_listener(listen: str, token: str | None, allow_host: tuple[str, ...]) -> "Listener":
    return _listener(listen, _authenticator(token, None, None), allow_host, None, None)


def _listener(
    listen: str,
    authenticator: "Authenticator",
    allow_host: tuple[str, ...],
    tls_cert: Path | None,
    tls_key: Path | None,
) -> "Listener":
    from damstream.http.listener import Listener, tls_context

    host, _, port = listen.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--listen {listen} is not HOST:PORT, as in 127.0.0.1:8080")
    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    tls = tls_context(tls_cert, tls_key) if tls_cert else None
    return Listener(host.strip("[]") or "127.0.0.1", int(port), authenticator, tuple(map(str.lower, allow_host)), tls)


def _listen(default: str) -> Decorator:
    return option("--listen", metavar="HOST:PORT", default=default, help="Where to serve HTTP.")


_shared_token = token_option("A shared token, which may do everything. Once set, every request needs a credential.")
_allow_host = option("--allow-host", metavar="NAME", multiple=True, help="A host name by which others reach it.")
_proxy_options = group(
    "proxy",
    _proxy,
    option("--proxy-header", metavar="NAME", help="The header in which a proxy names who has logged in."),
    option("--proxy-address", metavar="IP", multiple=True, help="The address or network of that proxy."),
    option("--proxy-role", type=ROLES, multiple=True, help="For those it names who are not in --credentials."),
)

plain_listen_options = group("listener", _plain_listener, _listen("127.0.0.1:8080"), _shared_token, _allow_host)


def listen_options(default: str = "127.0.0.1:8080") -> Decorator:
    return group(
        "listener",
        _listener,
        _listen(default),
        group(
            "authenticator",
            _authenticator,
            option("--credentials", type=click.Path(path_type=Path), help="The file of `damstream credentials`."),
            _shared_token,
            _proxy_options,
        ),
        _allow_host,
        option("--tls-cert", type=FILE, help="Serve HTTPS, with this PEM certificate chain."),
        option("--tls-key", type=FILE, help="Its key, if that is in another file."),
    )
