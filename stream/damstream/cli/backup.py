from pathlib import Path

import click

from damstream.cli.operating import named_site
from damstream.cli.options.store import Place, archive_option, place_options
from damstream.cli.recovering import open_beside, require_state
from damstream.cli.terminal import ProgressBar
from damstream.errors import InputError


@click.command("backup")
@click.argument("site")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Overwrite FILE if it exists.")
@place_options
@archive_option
def command(site: str, file: Path, replace: bool, place: Place, archive: str | None) -> None:
    """Save a site's readings, model, alarms and audit trail to FILE. The service may be running.

    SITE is the site's id, or its site file.
    """
    from damstream.service import backup
    from damstream.state import DamagedState
    from damstream.store import open_store

    site = named_site(site).id
    if file.exists() and not replace:
        raise InputError(f"{file} exists; choose another name, or add --replace")
    require_state(place)
    with open_store(*place) as store:
        if not store.revision(site):
            raise InputError(
                f"nothing is stored of {site!r}; the sites there are: {', '.join(store.configs()) or 'none'}"
            )
        # Release 0.1.0 left no archive, and then an empty one will do.
        with open_beside(store, archive, create=True) as opened, ProgressBar(f"Saving {site}") as progress:
            try:
                saved = backup.save(store, opened.site(site), file, progress)
            except DamagedState as error:
                raise InputError(f"nothing was saved, because {error}") from error
    click.echo(f"Saved {saved}, to {file}.")
