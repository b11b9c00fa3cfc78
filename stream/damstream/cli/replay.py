from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from damstream.cli.files import protect_inputs, read_and_report
from damstream.cli.terminal import progress_bars
from damstream.clock import duration
from damstream.errors import writing_to
from damstream.replay import Replay
from damstream.replay.events import read_events
from damstream.site.file import load_site
from damstream.types import records
from damstream.views.report import write_report
from damstream.writers.csv import Columns, CsvWriter

_FILES: dict[str, Columns] = {
    "forecasts": records.Forecast,
    "outlook": records.Outlook,
    "alarms": records.AlarmChange,
    "regions": records.Membership,
    "rejected": records.Rejection,
    "audit": records.AuditEntry,
}


@click.command("replay")
@click.argument("site_file", metavar="SITE", type=Path)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the results.")
@click.option(
    "--accept-after", metavar="SPAN", help="Accept a departure once its alarm has stood this long, e.g. 180d."
)
@click.option("--events", type=Path, help="A TOML file of past operator actions, such as a replaced instrument.")
def command(site_file: Path, files: tuple[Path, ...], out: Path, accept_after: str | None, events: Path | None) -> None:
    """Run a record through the engine as if live, and write the results as CSV files and a report."""
    paths = {name: out / f"{name}.csv" for name in _FILES}
    protect_inputs([site_file, *files, events], paths.values())
    site = load_site(site_file)
    span = duration(accept_after) if accept_after else None
    actions = read_events(site, events) if events else []
    table = read_and_report(site, files)
    replay = Replay(site, table.readings, events=actions, accept_after=span)
    alarms: list[records.AlarmChange] = []
    audit: list[records.AuditEntry] = []
    counts = Counter(rejected=len(table.rejected))
    with writing_to(out), ExitStack() as stack, progress_bars() as progress:
        out.mkdir(parents=True, exist_ok=True)
        writers = {
            name: CsvWriter(stack.enter_context(paths[name].open("w", encoding="utf-8", newline="")), kind)
            for name, kind in _FILES.items()
        }
        task = progress.add_task("Replaying", total=table.readings.size)
        writers["rejected"].write(table.rejected)
        for output in replay:
            for name, writer in writers.items():
                writer.write(output.forecasts.records() if name == "forecasts" else getattr(output, name))
            for answer in output.answers:
                if not answer.ok:
                    click.echo(f"{answer.id} was refused: {answer.message}", err=True)
            alarms += output.alarms
            audit += output.audit
            counts.update(output.counts, forecasts=output.forecasts.size, rejected=len(output.rejected))
            progress.update(task, completed=replay.done)
    write_report(out / "report.html", replay.engine, alarms, audit)
    raised, standing = sum(alarm.state == "raised" for alarm in alarms), len(replay.engine.alarms.standing())
    click.echo(
        f"{counts['accepted']:,} readings accepted and {counts['rejected']:,} rejected; {counts['forecasts']:,} "
        f"forecasts; {raised:,} alarms raised, {standing:,} still standing. See {out / 'report.html'}."
    )
