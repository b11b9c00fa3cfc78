from pathlib import Path

import click

from damstream.cli.files import protect_inputs
from damstream.errors import writing_to


@click.command()
@click.argument("site_file", metavar="SITE", type=click.Path(path_type=Path))
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--rejected", type=click.Path(path_type=Path), help="Write every rejected reading to this CSV file.")
def command(site_file: Path, files: tuple[Path, ...], rejected: Path | None) -> None:
    """Say what is understood of a SITE file and of its FILES of readings."""
    from damstream.intake.summary import describe_channels, describe_site, describe_table
    from damstream.site.file import load_site

    protect_inputs([site_file, *files], [rejected])
    site = load_site(site_file)
    if not files:
        click.echo("\n".join([*describe_site(site), "", *describe_channels(site)]))
        return

    from damstream.formulas.record import with_derived
    from damstream.intake.files import read_files
    from damstream.types.records import Rejection
    from damstream.writers.csv import write_csv

    table = read_files(site, files)
    table = table._replace(readings=with_derived(site, table.readings))
    click.echo("\n".join([*describe_site(site), "", *describe_table(site, table)]))
    if rejected:
        with writing_to(rejected):
            write_csv(rejected, Rejection, table.rejected)
