from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.options import option
from damstream.cli.options.listener import ROLES
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.http.credentials import Role

_file_option = option(
    "--credentials",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The file that the service is given.",
)


@click.group("credentials")
def command() -> None:
    """Say who may read, send and operate. A running service follows each change at once."""


@command.command("add")
@click.argument("name")
@click.option("--role", "roles", type=ROLES, multiple=True, required=True, help="`operate` includes the others.")
@click.option("--no-token", is_flag=True, help="For a person who comes only through a proxy.")
@click.option("--replace", is_flag=True, help="If the name exists, withdraw its token and roles.")
@_file_option
def add(name: str, roles: "tuple[Role, ...]", no_token: bool, replace: bool, path: Path) -> None:
    """Make a credential, and print its token. Only a hash is stored, so the token cannot be shown again."""
    from damstream.http import credentials

    if not credentials.is_name(name):
        raise InputError(f"a name is 1 to {credentials.LONGEST_NAME} printable characters, with no space at its ends")
    named = credentials.read_credentials(path) if path.exists() else {}
    if name in named and not replace:
        raise InputError(f"{path} already has {name}; to give it a new token or other roles, add --replace")
    token = None if no_token else credentials.new_token()
    named[name] = credentials.Credential(sorted(set(roles)), token and credentials.digest(token))
    credentials.write_credentials(path, named)
    click.echo(f"Added {name} to {path}." + (" Keep this token: it is not shown again." if token else ""), err=True)
    if token:
        click.echo(token)


@command.command("list")
@_file_option
def list_credentials(path: Path) -> None:
    """Show each name and its roles."""
    from damstream.http.credentials import read_credentials

    for name, credential in sorted(read_credentials(path).items()):
        click.echo(f"{name}: {', '.join(credential.roles)}{'' if credential.sha256 else ' (no token)'}")


@command.command("remove")
@click.argument("name")
@_file_option
def remove(name: str, path: Path) -> None:
    """Withdraw a credential. Its logins on the page end too."""
    from damstream.http.credentials import read_credentials, write_credentials

    named = read_credentials(path)
    if not named.pop(name, None):
        raise InputError(f"{path} has no {name!r}; see `damstream credentials list`")
    write_credentials(path, named)
    click.echo(f"Removed {name}.")
