"""`damstream check`"""

from pathlib import Path

import click

from damstream.errors import InputError


@click.command()
@click.argument("site_file", metavar="SITE", type=click.Path(path_type=Path))
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--rejected", type=click.Path(path_type=Path), help="Write every rejected reading to this CSV file.")
def command(site_file: Path, files: tuple[Path, ...], rejected: Path | None) -> None:
    """Say what is understood of a SITE file and of its FILES of readings."""
    from damstream.intake.summary import describe_channels, describe_site, describe_table
    from damstream.site.file import load_site

    site = load_site(site_file)
    if not files:
        click.echo("\n".join([*describe_site(site), "", *describe_channels(site)]))
        return

    from damstream.intake.files import read_files
    from damstream.records import Rejection
    from damstream.tables import write_csv

    table = read_files(site, files)
    click.echo("\n".join([*describe_site(site), "", *describe_table(site, table)]))
    if rejected:
        try:
            write_csv(rejected, Rejection, table.rejected)
        except OSError as error:
            raise InputError(f"{rejected}: {error.strerror}") from error
