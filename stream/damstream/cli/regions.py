from collections import Counter
from pathlib import Path

import click
import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dammodels.regions.features import most_similar
from dammodels.regions.partition import METHODS, Partition, Survey, partition
from dammodels.regions.series import prepare
from damstream.cli.files import protect_inputs, read_and_report
from damstream.cli.terminal import ProgressBar
from damstream.engine.history import history_of
from damstream.errors import InputError, writing_to
from damstream.formulas.record import with_derived
from damstream.refresh.regroup import method_of, survey_of
from damstream.site.file import load_site
from damstream.types.site import Site
from damstream.writers.csv import write_csv

_MOST_LISTED = 10


@click.command("regions")
@click.argument("site_file", metavar="SITE", type=Path)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="regions",
    show_default=True,
    help="Folder for partition.csv, methods.csv and map.png.",
)
@click.option("--method", type=click.Choice(METHODS), help="In place of the site file's method.")
@click.option("--count", type=click.IntRange(min=1), help="Number of regions, in place of the site file's.")
@click.option("--similar", metavar="POINT", help="Only list the points whose series are most like this one's.")
def command(
    site_file: Path, files: tuple[Path, ...], out: Path, method: str | None, count: int | None, similar: str | None
) -> None:
    """Partition a record into regions by its latest year, compare the methods and draw the map."""
    site = load_site(site_file)
    if similar is not None and similar not in [point.id for point in site.points]:
        raise InputError(f"--similar: {site_file} has no point {similar!r}")
    table = read_and_report(site, files)
    if not np.isfinite(table.readings.value[table.readings.channel >= len(site.loads)]).any():
        raise InputError("the files hold no values of the site's points")
    survey = survey_of(site, history_of(site, with_derived(site, table.readings)), indicators=similar is None)
    if similar is not None:
        _list_similar(site, survey, similar)
        return

    prior = site.model.region_prior if count is None else None
    count = count or site.model.region_count or (len(prior) if prior else None)
    method = method or method_of(site)
    protect_inputs([site_file, *files], [out / "partition.csv", out / "methods.csv"])
    with writing_to(out), ProgressBar("Step 1 of 3, partitioning") as progress:
        out.mkdir(parents=True, exist_ok=True)
        drawn = partition(survey, method, count=count, prior=prior)
        progress.label = "Step 2 of 3, drawing the map"
        _write_partition(out, site, survey, drawn)
        progress.label = "Step 3 of 3, comparing the methods"
        comparison = _compare_methods(out, survey, count, drawn)
    Console().print(comparison)
    click.echo(f"Regions by {method}: {len(set(drawn.label))}. See {out / 'partition.csv'} and {out / 'map.png'}.")
    if placed := np.count_nonzero(~drawn.core):
        click.echo(f"Points too short or constant to shape a region, and only placed in one: {placed}.")


def _write_partition(out: Path, site: Site, survey: Survey, drawn: Partition) -> None:
    from damstream.views.region_map import draw_map  # matplotlib and scikit-learn are slow to import

    ids = [point.id for point in site.points]
    rows = zip(ids, survey.quantity, drawn.label.tolist(), drawn.probability.round(4).tolist(), strict=True)
    write_csv(out / "partition.csv", ("point", "quantity", "region", "probability"), rows)
    draw_map(out / "map.png", site, drawn.label, prepare(survey.readings))


def _compare_methods(out: Path, survey: Survey, count: int | None, drawn: Partition) -> Table | str:
    from dammodels.regions.comparison import compare

    comparison = compare(survey, count, weights=drawn.weights)
    table, rows = Table("Method", "Regions", "Smallest", "Largest", "Silhouette", "Calinski-Harabasz", box=None), []
    for method, label in comparison.labels.items():
        sizes, measures = Counter(label.tolist()).values(), comparison.compactness[method]
        rows.append((method, len(sizes), min(sizes), max(sizes), *measures))
        table.add_row(*map(str, rows[-1][:4]), *("-" if np.isnan(value) else f"{value:.3f}" for value in measures))
    write_csv(
        out / "methods.csv", ("method", "regions", "smallest", "largest", "silhouette", "calinski_harabasz"), rows
    )
    return table if rows else "Too few points have a usable series to compare the methods."


def _list_similar(site: Site, survey: Survey, point: str) -> None:
    row = site.index[point] - len(site.loads)
    series = prepare(survey.readings)
    if not series.varying()[row]:
        raise InputError(f"--similar: {point} has too few readings in the record's latest year, or they never change")
    table = Table("Point", "Quantity", "Cosine", box=None)
    for other, cosine in most_similar(series, row)[:_MOST_LISTED]:
        table.add_row(Text(site.points[other].id), Text(survey.quantity[other]), f"{cosine:.3f}")
    Console().print(table)
