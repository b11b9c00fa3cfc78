from contextlib import ExitStack
from pathlib import Path

import click

from damstream import clock
from damstream.cli.options import FILE
from damstream.cli.options.store import Place, place_options
from damstream.errors import InputError


@click.command("restore")
@click.argument("file", type=FILE)
@click.option("--replace", is_flag=True, help="Replace what is stored of the site, after saving it beside FILE.")
@place_options
def command(file: Path, replace: bool, place: Place) -> None:
    """Load a site's whole state from a backup, whether it was taken from SQLite or from Redis."""
    from damstream.serve.standalone import sole_user
    from damstream.service import backup
    from damstream.store import open_store

    copy = backup.read(file)
    with open_store(*place) as store, ExitStack() as locks:
        if isinstance(place.address, Path):
            locks.enter_context(sole_user(place.address))
        else:
            copy.dump = backup.without_results(copy.dump)
        present = backup.salvage(store, copy.site)
        if present.dump.entries or any(present.dump.logs.values()):
            if not replace:
                raise InputError(f"{copy.site} already has state there; to go back to the backup, add --replace")
            kept = file.with_name(f"{file.name}.replaced-{clock.to_datetime(present.time):%Y%m%dT%H%M%S.%f}")
            backup.write(present, kept)
            click.echo(f"Saved {present}, to {kept}.")
        store.load(copy.site, copy.dump)
    click.echo(f"Restored {copy}.")
