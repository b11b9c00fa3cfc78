from typing import TYPE_CHECKING

import click

from damstream.cli.operating import named_site
from damstream.cli.options.store import Place, archive_option, place_options
from damstream.cli.recovering import opened_to_write, request_options, require_state
from damstream.cli.terminal import ProgressBar
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.service.recovery import Request


@click.command("rebuild")
@click.argument("sites", metavar="[SITE]...", nargs=-1)
@click.option("--replace", is_flag=True, help="Rebuild a SITE although its state can be read.")
@place_options
@archive_option
@request_options
def command(sites: tuple[str, ...], replace: bool, place: Place, archive: str | None, request: "Request") -> None:
    """Make a site's lost or damaged state again from the archive, with its model, alarms and audit trail.

    SITE is a site's id, or its site file. With none, every site that needs it is rebuilt. Workers may be running.
    """
    from damstream.service import recovery

    if replace and not sites:
        raise InputError("--replace needs the sites to be named")
    require_state(place)
    with opened_to_write(place, archive, create=False) as (store, opened):
        archived, failures = opened.sites(), []
        wanted = [named_site(site).id for site in sites] or archived
        if not archived:
            raise InputError(f"the archive {opened.name} has no site; restore a backup")
        if unknown := [site for site in wanted if site not in archived]:
            raise InputError(f"the archive has nothing of {unknown[0]!r}; its sites are: {', '.join(archived)}")
        for site in wanted:
            if not replace and recovery.is_sound(store, site):
                click.echo(f"{site} is left as it is, since its state can be read.")
                continue
            try:
                with ProgressBar(f"Rebuilding {site}") as progress:
                    engine = recovery.rebuild(store, opened, site, request, progress)
            except InputError as error:  # the other dams must not wait for this one
                failures.append(str(error))
                continue
            model = f"model {engine.version.number}" if engine.version else "no model yet"
            click.echo(f"Rebuilt {site}, with {model}. Standing alarms: {len(engine.alarms.standing())}.")
    if failures:
        raise InputError(". ".join(failures))
