"""What the operator's commands share: naming a site, and having a command carried out."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from damstream.cli.options import option
from damstream.cli.terminal import printable
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.client.base import Client
    from damstream.types.commands import Command
    from damstream.types.site import Site


who_option = option("--who", help="Your name, if not your login. A named credential's own name replaces it.")


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container that runs under a bare user id
        raise InputError("say who you are, with --who") from None


class NamedSite(NamedTuple):
    id: str
    config: "Site | None"  # known only from a site file


def named_site(name: str) -> NamedSite:
    """SITE is a site's id or its file."""
    if not name.lower().endswith(".toml"):
        return NamedSite(name, None)
    from damstream.site.file import load_site

    site = load_site(Path(name))
    return NamedSite(site.id, site)


def _check_why(context: click.Context, parameter: click.Parameter, why: str) -> str:
    if not why.strip():
        raise InputError("--why is empty; the audit trail needs a reason")
    return why


why_option = click.option("--why", required=True, callback=_check_why, help="The reason, for the audit trail.")


def carry_out(client: "Client", command: "Command") -> None:
    import asyncio

    import msgspec

    try:  # here, because through Kafka a malformed command would get no answer
        msgspec.json.decode(msgspec.json.encode(command), type=type(command))
    except ValueError as error:
        raise InputError(f"this cannot be sent: {error}") from error

    async def ask() -> None:
        async with client:
            answer = await client.command(command)
        if not answer.ok:
            raise InputError(printable(answer.message))
        click.echo(printable(answer.message))

    asyncio.run(ask())
