import sys
from functools import partial
from pathlib import Path
from typing import TextIO

import click

from damstream import clock
from damstream.cli.files import protect_inputs, read_and_report
from damstream.cli.terminal import ProgressBar
from damstream.errors import InputError, writing_to
from damstream.formulas.resolving import without_formulas
from damstream.predict import COLUMNS, Prediction, Predictor
from damstream.site.file import load_site
from damstream.types import flags
from damstream.writers.csv import CsvWriter
from damstream.writers.frames import csv_rows

_ROWS_AT_ONCE = 200_000
_CAUTIONS = {
    flags.UNFITTED: "have too few readings for a model, and their cells are empty",
    flags.EXTRAPOLATED: "are predicted under loads outside those they were fitted on",
    flags.YOUNG: "have less than a year's record",
}


@click.command("predict")
@click.argument("site_file", metavar="SITE", type=Path)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--loads", "loads_file", type=Path, help="A file of loads. There is a prediction for each of its times.")
@click.option("--level", type=float, help="In place of --loads: a level that the reservoir moves steadily to.")
@click.option("--in", "span", metavar="SPAN", help="When it gets there, from the record's last reading, e.g. 7d.")
@click.option("--at", metavar="TIME", help="When it gets there, e.g. 2025-03-01, in the site's time zone.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="CSV file. By default, standard output.")
def command(
    site_file: Path,
    files: tuple[Path, ...],
    loads_file: Path | None,
    level: float | None,
    span: str | None,
    at: str | None,
    out: Path | None,
) -> None:
    """Fit on the record in FILE..., and give every point's expected value and 95% band under loads of your choice."""
    given = loads_file is not None, level is not None, (span is not None) + (at is not None)
    if given not in ((True, False, 0), (False, True, 1)):
        raise InputError("give either --loads FILE, or --level with one of --in and --at, as in --level 236 --in 7d")
    protect_inputs([site_file, *files, loads_file], [out])
    site = load_site(site_file)
    predictor = Predictor(site, read_and_report(site, files).readings)
    if level is not None:
        predict = partial(predictor.what_if, level, predictor.time_of(span, at))
    elif loads_file:
        predict = partial(
            predictor.predict, read_and_report(without_formulas(site), [loads_file], clock.FOREVER).readings
        )
    with ProgressBar("Fitting"):
        prediction = predict()
    _caution(prediction)
    if not out:
        _write(prediction, sys.stdout, ProgressBar(""))  # a bar would get in among the rows
        return
    with writing_to(out), out.open("w", encoding="utf-8", newline="") as file, ProgressBar("Writing") as progress:
        _write(prediction, file, progress)


def _write(prediction: Prediction, file: TextIO, progress: ProgressBar) -> None:
    CsvWriter(file, COLUMNS)
    progress.total, step = len(prediction.time), max(_ROWS_AT_ONCE // len(prediction.points), 1)
    for start in range(0, len(prediction.time), step):
        file.write(csv_rows(prediction.frame(slice(start, start + step))).decode())
        progress.done += step


def _caution(prediction: Prediction) -> None:
    for flag, caution in _CAUTIONS.items():
        marked = (prediction.flags & flag).max(axis=0)
        if points := [point for point, mark in zip(prediction.points, marked, strict=True) if mark]:
            names = ", ".join(points[:5]) + (", ..." if len(points) > 5 else "")
            click.echo(f"{len(points)} of {len(marked)} points {caution}: {names}", err=True)
