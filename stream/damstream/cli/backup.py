from pathlib import Path

import click

from damstream.cli.operating import named_site
from damstream.cli.options.store import Place, place_options
from damstream.errors import InputError


@click.command("backup")
@click.argument("site")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite FILE if it exists.")
@place_options
def command(site: str, file: Path, replace: bool, place: Place) -> None:
    """Save a site's windows, model, alarms and audit trail to FILE. The service may be running.

    SITE is the site's id, or its site file.
    """
    from damstream.service import backup
    from damstream.state import DamagedState
    from damstream.store import open_store, sqlite

    site = named_site(site).id
    if file.exists() and not replace:
        raise InputError(f"{file} exists; choose another name, or add --replace")
    if isinstance(place.address, Path) and not (place.address / sqlite.FILE).exists():
        raise InputError(f"{place.address} holds no state; give the folder that `serve` has as --data")
    with open_store(*place) as store:
        if not store.revision(site):
            raise InputError(
                f"nothing is stored of {site!r}; the sites there are: {', '.join(store.configs()) or 'none'}"
            )
        copy = backup.take(store, site)
    try:
        backup.verify(copy)  # or a good backup could be replaced by one that cannot be restored
    except DamagedState as error:
        raise InputError(f"nothing was saved, because {error}") from error
    backup.write(copy, file)
    click.echo(f"Saved {copy}, to {file}.")
