"""The files that a command is given, and those that it writes."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream.cli.terminal import list_rejections, printable
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.intake.files import FileReadings
    from damstream.types.site import Site


def read_and_report(
    site: "Site", files: Sequence[Path], now: int | None = None, *, forwarding: bool = False
) -> "FileReadings":
    """Read files of readings, and say on standard error what was left out of them."""
    from damstream.intake.files import read_files

    table = read_files(site, files, now=now, forwarding=forwarding)
    for note in table.notes:
        click.echo(printable(note), err=True)
    list_rejections("Rejected in the files", table.rejected, len(table.rejected))
    return table


def protect_inputs(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse to write a result over a file that it is made from. None stands for an option that was not given."""
    given = {path.resolve() for path in inputs if path}
    for path in outputs:
        if path and path.resolve() in given:
            raise InputError(f"{path} is one of the inputs, and would be overwritten; write the results elsewhere")


def check_output(inputs: Iterable[Path], out: Path) -> None:
    """Say at once, and not after long work, that its one result cannot be written."""
    if not out.parent.is_dir():
        raise InputError(f"cannot write to {out}: there is no folder {out.parent}")
    protect_inputs(inputs, [out])


def check_data_folder(folder: Path) -> Path:
    """For a command that only reads: opening any other folder would make a store in it."""
    from damstream.archive.sqlite import FILE

    if not (folder / FILE).exists():
        raise InputError(f"{folder} is not a data folder of `serve`: it has no {FILE}")
    return folder
