import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.operating import carry_out, login, who_option
from damstream.cli.options import FILE
from damstream.cli.options.client import client_options

if TYPE_CHECKING:
    from damstream.client.base import Client


@click.command("configure")
@click.argument("site_file", metavar="SITE", type=FILE)
@click.option("--why", help="The reason, for the audit trail.")
@who_option
@client_options
def command(site_file: Path, why: str | None, who: str | None, client: "Client") -> None:
    """Put a changed site file in force in a running service, and say what it changes.

    A service that reads this very file needs no command: it takes a change up by itself.
    """
    from damstream.site.file import load_site
    from damstream.types.commands import Configure

    site, why = load_site(site_file), why or f"{site_file.name} was sent"
    carry_out(client, Configure(site=site.id, id=uuid.uuid4().hex, config=site, who=who or login(), why=why))
