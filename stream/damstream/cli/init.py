import csv
from pathlib import Path

import click

from damstream.errors import InputError, writing_to

_MOST_IN_TOML = 60  # more points than this are easier to edit in a spreadsheet


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), help="The site file to create.  [default: standard output]")
@click.option("--id", "site_id", help="The site's id.  [default: the first file's name]")
@click.option("--structure", type=click.Choice(["arch", "gravity", "embankment"]), help="[default: a guess]")
@click.option("--timezone", default="UTC", show_default=True, help="The zone of times that carry no offset.")
@click.option(
    "--date-order", type=click.Choice(["day-first", "month-first", "year-first"]), help="For dates such as 01/02/2024."
)
@click.option("--decimal", type=click.Choice([".", ","]), help="For numbers such as 1,234.")
@click.option("--encoding", help="Of text that is not UTF-8, UTF-16 or Latin-1.")
def command(
    files: tuple[Path, ...],
    out: Path | None,
    site_id: str | None,
    structure: str | None,
    timezone: str,
    **how: str | None,
) -> None:
    """Draft a site file from FILES of readings."""
    from damstream.intake.inventory import list_channels
    from damstream.site.draft import as_toml, guess
    from damstream.site.file import file_settings, parse_site

    try:
        found = list_channels(files, file_settings({key: value for key, value in how.items() if value}))
    except InputError as error:
        raise InputError(f"{error}\nFor `init`, the settings of [files] are options: see --help.") from None
    draft = guess(found.units)
    moves = any(point["quantity"] in ("displacement", "opening") for point in draft.points)
    structure = structure or ("arch" if moves else "embankment")
    head = {"id": site_id or files[0].stem, "structure": structure, "timezone": timezone}
    text = as_toml(draft, head, found.settings, None)
    parse_site(text)
    if out is None:
        click.echo(text.encode(), nl=False)
        return

    sheet = out.with_name(f"{out.stem}-points.csv")
    # A spreadsheet would run a name such as =1+1, and turn 001 into 1.
    plain = all(point["id"][0].isalpha() and (point["unit"][:1] or "m") not in "=+-@" for point in draft.points)
    use_sheet = len(draft.points) > _MOST_IN_TOML and plain
    for path in (out, sheet) if use_sheet else (out,):
        if path.exists():
            raise InputError(f"{path} exists already; remove it, or give another --out")
    with writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        if use_sheet:
            with sheet.open("w", newline="", encoding="utf-8-sig") as stream:
                csv.writer(stream).writerows([draft.points[0].keys(), *(point.values() for point in draft.points)])
        out.write_text(as_toml(draft, head, found.settings, sheet.name) if use_sheet else text, encoding="utf-8")
    click.echo(
        f"Wrote {out}: {len(draft.loads)} loads and {len(draft.points)} points. Read it, then run `damstream check`."
    )
