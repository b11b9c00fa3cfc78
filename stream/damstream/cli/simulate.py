from pathlib import Path

import click

from damstream.cli.terminal import ProgressBar
from damstream.errors import InputError, writing_to
from damstream.simulate import KINDS, simulate
from damstream.simulate.files import write_simulation


@click.command("simulate", context_settings={"show_default": True})
@click.option("--points", default=30, help="Number of instruments.")
@click.option("--years", default=3.0, help="Length of the record, which ends on 2025-01-01.")
@click.option("--seed", default=0, help="The same seed gives the same dam.")
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder to write to.")
@click.option("--every", default="1d", help="Time between readings, such as 10m, 1h or 7d.")
@click.option(
    "--fault", "faults", multiple=True, type=click.Choice([*KINDS, "all"]), help="Plant a fault. May be repeated."
)
@click.option("--flood", type=float, help="Add a flood that tops earlier levels by this share of their range.")
@click.option("--gaps", default=0.04, help="Share of the points' readings that is lost.")
@click.option("--force", is_flag=True, help="Replace a site file and readings that were not simulated.")
def command(
    points: int,
    years: float,
    seed: int,
    out: Path,
    every: str,
    faults: tuple[str, ...],
    flood: float | None,
    gaps: float,
    force: bool,
) -> None:
    """Write a simulated arch dam's site.toml and readings.csv, with its planted truth.csv and faults.csv."""
    # A real dam's folder has files of the same names, and no truth beside them.
    for name in ("site.toml", "readings.csv"):
        if (out / name).exists() and not (out / "truth.csv").exists() and not force:
            raise InputError(f"{out / name} was not simulated and would be lost; choose another --out, or add --force")
    kinds = KINDS if "all" in faults else faults
    with ProgressBar("Simulating", points) as bar:
        dam = simulate(points, years, seed, every=every, faults=kinds, flood=flood, gaps=gaps, on_point=bar.advance)
    with writing_to(out), ProgressBar("Writing"):
        write_simulation(dam, out)
    click.echo(f"Wrote {dam.readings.size:,} readings of {points} points in {dam.regions.max() + 1} regions to {out}")
