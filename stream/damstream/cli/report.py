from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, time
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import click

from damstream import clock
from damstream.cli.files import check_data_folder, check_output, read_and_report
from damstream.cli.operating import named_site
from damstream.cli.options import FILE, only_source, prefix_option
from damstream.cli.options.client import ca_option, data_option, http_client, own_token_option, url_option
from damstream.cli.options.store import archive_option, redis_option
from damstream.cli.terminal import ProgressBar
from damstream.errors import InputError, NoArchive
from damstream.types.records import AlarmChange, AuditEntry

if TYPE_CHECKING:
    from damstream.cli.remote import RemoteViews
    from damstream.views.stored import StoredViews

Days = tuple[datetime | None, datetime | None]  # the first and the last, by the site's calendar

_DATE = click.DateTime(["%Y-%m-%d"])


@click.command("report")
@click.argument("site")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=FILE)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="report.html", show_default=True)
@click.option("--year", type=click.IntRange(1900, 2200), metavar="YEAR", help="The period is this calendar year.")
@click.option("--from", "first", type=_DATE, metavar="DATE", help="The period's first day, as 2024-01-31.")
@click.option("--to", "last", type=_DATE, metavar="DATE", help="Its last day.")
@click.option("--accept-after", metavar="SPAN", help="With files: as for `replay`.")
@url_option
@own_token_option
@ca_option
@data_option
@redis_option
@archive_option
@prefix_option
def command(
    site: str,
    files: tuple[Path, ...],
    out: Path,
    year: int | None,
    first: datetime | None,
    last: datetime | None,
    accept_after: str | None,
    url: str | None,
    token: str | None,
    tls_ca: Path | None,
    data: Path | None,
    redis: str | None,
    archive: str | None,
    prefix: str,
) -> None:
    """Write a site's report for a period, by default its whole record, as one HTML file.

    With FILEs, they are replayed up to the period's end, and SITE is a site file. Without, the report is of a
    service, read through --url or from its store, and SITE may also be a site's id.
    """
    days = _days(year, first, last)
    check_output([Path(site), *files], out)
    source = only_source("say what to report on", files=files, url=url, data=data, redis=redis)
    if source == "files":
        _from_files(Path(site), files, out, days, clock.duration(accept_after) if accept_after else None)
    elif accept_after:
        raise InputError("--accept-after goes with files; in a service, people accept changes")
    elif source == "url":
        from damstream.cli.remote import RemoteViews

        _from_service(RemoteViews(http_client(url or "", token, tls_ca), named_site(site).id), out, days)
    else:
        address = check_data_folder(data or Path()) if source == "data" else redis or ""
        with _stored_views(address, prefix, archive, named_site(site).id) as views:
            _from_service(views, out, days)
    click.echo(f"Wrote {out}.")


def _days(year: int | None, first: datetime | None, last: datetime | None) -> Days:
    if year and (first or last):
        raise InputError("give --year, or --from and --to, not both")
    if first and last and first > last:
        raise InputError(f"--from {first:%Y-%m-%d} is after --to {last:%Y-%m-%d}")
    return (datetime(year, 1, 1), datetime(year, 12, 31)) if year else (first, last)


def _period(days: Days, timezone: str) -> tuple[int, int] | None:
    (first, last), zone = days, ZoneInfo(timezone)
    if not (first or last):
        return None
    start = clock.from_datetime(first.replace(tzinfo=zone)) if first else clock.NEVER
    end = clock.from_datetime(datetime.combine(last, time.max, zone)) if last else clock.FOREVER
    return start, end


@contextmanager
def _stored_views(address: Path | str, prefix: str, archive_address: str | None, site: str) -> Iterator["StoredViews"]:
    from damstream.store import open_store
    from damstream.views.stored import StoredViews

    with open_store(address, prefix) as store, ExitStack() as stack:
        try:
            archive = stack.enter_context(store.archive(archive_address, create=False))
        except NoArchive:  # the workers may be those of release 0.1.0
            if archive_address:
                raise
            archive = None
        yield StoredViews(store, site, archive)


def _from_service(views: "StoredViews | RemoteViews", out: Path, days: Days) -> None:
    from damstream.state import DamagedState
    from damstream.views.report import write
    from damstream.views.traces import Period, Trace

    overview = views.overview()
    if overview.damage:  # a report with no readings in it could pass for a quiet year
        raise click.ClickException(f"no report was written. {overview.damage}")
    try:
        alarms, audit = views.log("alarms", AlarmChange), views.log("audit", AuditEntry)
        with ProgressBar("Reading the record", len(overview.channels)) as progress:

            def traces(channels: Sequence[str], period: Period, rows: int) -> Iterator[Trace]:
                for trace in views.traces(channels, period, rows):
                    progress.done += 1
                    yield trace

            write(out, overview, traces, alarms, audit, _period(days, overview.timezone))
    except DamagedState as error:
        raise click.ClickException(str(error)) from error


def _from_files(site_file: Path, files: tuple[Path, ...], out: Path, days: Days, accept_after: int | None) -> None:
    from damstream.replay import Replay
    from damstream.site.file import load_site
    from damstream.views.report import check_period, write_report

    site = load_site(site_file)
    (readings, rejected, *_), period = read_and_report(site, files), _period(days, site.timezone)
    if period:
        held = (int(readings.time[0]), int(readings.time[-1])) if readings.size else None
        check_period(site.id, held, period)
        readings = readings.take(readings.time <= period[1])
        rejected = [each for each in rejected if each.time and clock.from_rfc3339(each.time) <= period[1]]

    replay = Replay(site, readings, rejected=rejected, accept_after=accept_after)
    replay.engine.daily_outlooks = False
    with replay.on_two_cores(), ProgressBar("Replaying", readings.size) as progress:
        for _ in replay:
            progress.done = replay.done
    write_report(out, replay.engine, replay.alarms, replay.audit, period)
