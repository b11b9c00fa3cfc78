from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import click

from damstream.cli.files import protect_inputs, read_and_report
from damstream.cli.terminal import ProgressBar
from damstream.clock import duration
from damstream.errors import writing_to
from damstream.replay import Replay, results_of
from damstream.replay.events import read_events
from damstream.site.file import load_site
from damstream.types.results import RESULTS
from damstream.views.report import write_report
from damstream.writers.csv import CsvWriter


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
    paths = {name: out / f"{name}.csv" for name in RESULTS}
    protect_inputs([site_file, *files, events], paths.values())
    site = load_site(site_file)
    span = duration(accept_after) if accept_after else None
    actions = read_events(site, events) if events else []
    table = read_and_report(site, files)
    replay = Replay(site, table.readings, events=actions, accept_after=span)
    counts = Counter(rejected=len(table.rejected))
    with writing_to(out), ExitStack() as stack, ProgressBar("Replaying", table.readings.size) as progress:
        out.mkdir(parents=True, exist_ok=True)
        writers = {
            name: CsvWriter(stack.enter_context(paths[name].open("w", encoding="utf-8", newline="")), kind)
            for name, kind in RESULTS.items()
        }
        writers["rejected"].write(table.rejected)
        for output in replay:
            for name, records in results_of(output):
                writers[name].write(records)
            counts.update(output.counts, forecasts=output.forecasts.size, rejected=len(output.rejected))
            progress.done = replay.done
    for refusal in replay.refusals:
        click.echo(refusal, err=True)
    write_report(out / "report.html", replay.engine, replay.alarms, replay.audit)
    raised, standing = sum(alarm.state == "raised" for alarm in replay.alarms), len(replay.engine.alarms.standing())
    click.echo(
        f"{counts['accepted']:,} readings accepted and {counts['rejected']:,} rejected; {counts['forecasts']:,} "
        f"forecasts; {raised:,} alarms raised, {standing:,} still standing. See {out / 'report.html'}."
    )
