from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream import clock
from damstream.cli.options import FILE
from damstream.cli.options.store import Place, archive_option, place_options
from damstream.cli.recovering import opened_to_write, request_options
from damstream.cli.terminal import ProgressBar
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.service.recovery import Request


@click.command("restore")
@click.argument("file", type=FILE)
@click.option("--replace", is_flag=True, help="Replace the site's state, after saving it beside FILE.")
@click.option(
    "--discard-newer",
    is_flag=True,
    help="With --replace: also give up the readings, alarms and audit entries that the backup lacks.",
)
@place_options
@archive_option
@request_options
def command(
    file: Path, replace: bool, discard_newer: bool, place: Place, archive: str | None, request: "Request"
) -> None:
    """Load a site's state and archive from a backup, whichever databases it was taken from."""
    from damstream.service import backup, recovery

    with ProgressBar("Checking the backup") as progress:
        source = backup.BackupFile(file, progress)
    site = source.backup.site
    with opened_to_write(place, archive, create=True) as (store, opened):
        record, present = opened.site(site), backup.Backup(site, clock.wall(), store.dump(site, salvage=True))
        if present.dump.entries or any(present.dump.logs.values()) or record.last_batch():
            if not replace:
                raise InputError(
                    f"{site} is there already. To go back to the backup, add --replace; "
                    "if only its state is lost or damaged, `damstream rebuild` loses less"
                )
            if not discard_newer:
                recovery.check_fits(source.backup, record)
            kept = file.with_name(f"{file.name}.replaced-{clock.to_datetime(present.time):%Y%m%dT%H%M%S.%f}")
            with ProgressBar("Saving what is there") as progress:
                backup.write(present, record.dump() if discard_newer else (), kept, progress)
            click.echo(f"Saved {present}, {'and its readings, ' * discard_newer}to {kept}.")
        with ProgressBar("Restoring the archive") as progress:
            rewinds = recovery.restore(store, opened, source, request, progress, discard_newer=discard_newer)
    click.echo(f"Restored {source.backup}.")
    if rewinds:
        click.echo("Any later readings in the archive are kept. The service takes them in when it loads the site.")
