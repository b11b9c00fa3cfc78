from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import click

from damstream.cli.files import protect_inputs, read_and_report
from damstream.cli.terminal import ProgressBar
from damstream.clock import duration
from damstream.engine import Output
from damstream.errors import writing_to
from damstream.replay import Replay
from damstream.replay.events import read_events
from damstream.replay.files import write_results
from damstream.site.file import load_site
from damstream.types.results import RESULTS
from damstream.views.report import write_report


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
    replay = Replay(site, table.readings, events=actions, rejected=table.rejected, accept_after=span)
    counts: Counter[str] = Counter()

    def outputs() -> Iterator[Output]:
        for output in chain([Output(rejected=table.rejected)], replay):
            counts["accepted"] += output.counts.get("accepted", 0)
            counts["forecasts"] += output.forecasts.size
            counts["rejected"] += len(output.rejected)
            progress.done = replay.done
            yield output

    with replay.on_two_cores(), writing_to(out), ProgressBar("Replaying", table.readings.size) as progress:
        out.mkdir(parents=True, exist_ok=True)
        write_results(paths, outputs())
    for refusal in replay.refusals:
        click.echo(refusal, err=True)
    write_report(out / "report.html", replay.engine, replay.alarms, replay.audit)
    raised, standing = sum(alarm.state == "raised" for alarm in replay.alarms), len(replay.engine.alarms.standing())
    click.echo(
        f"{counts['accepted']:,} readings accepted and {counts['rejected']:,} rejected; {counts['forecasts']:,} "
        f"forecasts; {raised:,} alarms raised, {standing:,} still standing. See {out / 'report.html'}."
    )
