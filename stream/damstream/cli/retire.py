import uuid
from typing import TYPE_CHECKING

import click

from damstream.cli.operating import carry_out, login, named_site, who_option, why_option
from damstream.cli.options.client import client_options
from damstream.types.commands import Recommission, Retire

if TYPE_CHECKING:
    from damstream.client.base import Client


@click.command("retire")
@click.argument("site")
@click.option("--undo", is_flag=True, help="Watch a retired site again. The alarms that stood are raised anew.")
@why_option
@who_option
@client_options
def command(site: str, undo: bool, why: str, who: str | None, client: "Client") -> None:
    """Stop watching a site: its alarms clear, and its readings are rejected. Its record stays, to export and report.

    SITE is the site's id, or its site file.
    """
    kind = Recommission if undo else Retire
    carry_out(client, kind(site=named_site(site).id, id=uuid.uuid4().hex, who=who or login(), why=why))
