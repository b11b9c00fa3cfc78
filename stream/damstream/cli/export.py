from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream import clock
from damstream.cli.files import check_data_folder, check_output, read_and_report
from damstream.cli.operating import named_site
from damstream.cli.options import FILE, only_source
from damstream.cli.options.client import ca_option, data_option, http_client, own_token_option, url_option
from damstream.cli.options.store import archive_option
from damstream.cli.terminal import ProgressBar, printable
from damstream.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from damstream.export.selection import Contents

_SUFFIXES = (".csv", ".xlsx", ".parquet")


@click.command("export")
@click.argument("site")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=FILE)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help=".csv, .xlsx or .parquet")
@click.option("--point", "points", metavar="ID", multiple=True, help="Only this point or load. May be repeated.")
@click.option("--from", "first", metavar="TIME", help="The first day or time, as 2024-01-31 or 2024-01-31T08:00Z.")
@click.option("--to", "last", metavar="TIME", help="The last day or time, which is included.")
@click.option("--revisions", is_flag=True, help="Every revision, with its raw value, source, note and forecast.")
@url_option
@own_token_option
@ca_option
@data_option
@archive_option
def command(
    site: str,
    files: tuple[Path, ...],
    out: Path,
    points: tuple[str, ...],
    first: str | None,
    last: str | None,
    revisions: bool,
    url: str | None,
    token: str | None,
    tls_ca: Path | None,
    data: Path | None,
    archive: str | None,
) -> None:
    """Write a site's readings in force, its loads' too, in time order.

    With FILEs, it writes what was understood of them, and SITE is a site file. Without, the readings are those of a
    service, read through --url, from the folder of `serve` or from the workers' archive, and SITE may also be a site's
    id. A time with no offset is in the site's time zone.
    """
    if out.suffix.lower() not in _SUFFIXES:
        raise InputError(f"the name of --out says what to write, and must end in {', '.join(_SUFFIXES)}")
    check_output([Path(site), *files], out)
    kind = only_source("say what to export", files=files, url=url, data=data, archive=archive)

    from damstream.export import sources
    from damstream.export.output import write_export
    from damstream.export.selection import select

    with ExitStack() as stack:
        if kind == "files":
            from damstream.formulas.record import with_derived
            from damstream.site.file import load_site

            config = load_site(Path(site))
            source = sources.from_readings(config, with_derived(config, read_and_report(config, files).readings))
            contents = source.contents
        else:
            named = named_site(site)
            if kind == "url":
                from damstream.client.readings import from_service

                source = from_service(http_client(url or "", token, tls_ca), named.id)
            elif kind == "data":
                source = stack.enter_context(sources.open_folder(check_data_folder(data or Path()), named.id))
            else:
                source = stack.enter_context(sources.open_address(archive or "", named.id))
            contents = source.contents.with_site_file(named.config) if named.config else source.contents
        selection = select(contents, points, first, last, revisions, "--")
        with ProgressBar("Exporting") as progress:
            rows = write_export(
                out, _followed(source.frames(selection), contents, selection.end, progress), contents.timezone
            )
    click.echo(printable(f"Wrote {rows:,} {'revision' if revisions else 'reading'}{'s' * (rows != 1)} to {out}."))


def _followed(
    frames: "Iterator[pl.DataFrame]", contents: "Contents", end: int, progress: ProgressBar
) -> "Iterator[pl.DataFrame]":
    """The frames under the points' present ids. Progress is the share of the time span that is written."""
    end = min(end, clock.from_rfc3339(contents.latest)) if contents.latest else 0
    for frame in frames:
        yield frame.with_columns(frame["point"].replace(contents.was)) if contents.was else frame
        if frame.height:
            began, reached = frame["time"].gather([0, -1]).dt.epoch("us")
            progress.total = progress.total or end - began
            progress.done = progress.total - (end - reached)
