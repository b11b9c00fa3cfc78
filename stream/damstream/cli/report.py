from datetime import datetime, time
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import click

from damstream import clock
from damstream.cli.files import protect_inputs, read_and_report
from damstream.cli.operating import named_site
from damstream.cli.options import FILE, option, prefix_option
from damstream.cli.options.client import ca_option, http_client, own_token_option, url_option
from damstream.cli.options.store import redis_option
from damstream.cli.terminal import ProgressBar
from damstream.errors import InputError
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
@option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The data folder of `serve`.")
@redis_option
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
    prefix: str,
) -> None:
    """Write a site's report for a period, by default its whole record, as one HTML file.

    With FILEs, they are replayed up to the period's end, and SITE is a site file. Without, the report is of a
    service, read through --url or from its store, and SITE may also be a site's id.
    """
    days = _days(year, first, last)
    if not out.parent.is_dir():  # said now, and not after a long replay
        raise InputError(f"cannot write the report to {out}: there is no folder {out.parent}")
    protect_inputs([Path(site), *files], [out])
    source = _only_source(files=files, url=url, data=data, redis=redis)
    if source == "files":
        _from_files(Path(site), files, out, days, clock.duration(accept_after) if accept_after else None)
    elif accept_after:
        raise InputError("--accept-after goes with files; in a service, people accept changes")
    elif source == "url":
        from damstream.cli.remote import RemoteViews

        _from_service(RemoteViews(http_client(url or "", token, tls_ca), named_site(site).id), out, days)
    else:
        from damstream.store import open_store
        from damstream.views.stored import StoredViews

        with open_store((data if source == "data" else redis) or "", prefix) as store:
            _from_service(StoredViews(store, named_site(site).id), out, days)
    click.echo(f"Wrote {out}.")


def _only_source(**sources: object) -> str:
    """One on the command line outranks those in the environment."""
    origin = click.get_current_context().get_parameter_source
    given = [name for name, source in sources.items() if source]
    given = [name for name in given if origin(name) == click.core.ParameterSource.COMMANDLINE] or given
    if len(given) != 1:
        raise InputError("say what to report on, with one of: FILE..., --url URL, --data DIR, --redis URL")
    return given[0]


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


def _from_service(views: "StoredViews | RemoteViews", out: Path, days: Days) -> None:
    from damstream.state import DamagedState
    from damstream.views.report import write

    overview = views.overview()
    if overview.damage:  # a report with no readings in it could pass for a quiet year
        raise click.ClickException(f"no report was written. {overview.damage}")
    try:
        alarms, audit = views.log("alarms", AlarmChange), views.log("audit", AuditEntry)
        write(out, overview, views.traces, alarms, audit, _period(days, overview.timezone))
    except DamagedState as error:
        raise click.ClickException(str(error)) from error


def _from_files(site_file: Path, files: tuple[Path, ...], out: Path, days: Days, accept_after: int | None) -> None:
    from damstream.replay import Replay
    from damstream.site.file import load_site
    from damstream.views.report import check_period, write_report

    site = load_site(site_file)
    readings, period = read_and_report(site, files).readings, _period(days, site.timezone)
    if period:
        held = (int(readings.time[0]), int(readings.time[-1])) if readings.size else None
        check_period(site.id, held, period)
        readings = readings.take(readings.time <= period[1])

    replay, alarms, audit = Replay(site, readings, accept_after=accept_after), [], []
    with ProgressBar("Replaying", readings.size) as progress:
        for output in replay:
            alarms += output.alarms
            audit += output.audit
            progress.done = replay.done
    write_report(out, replay.engine, alarms, audit, period)
