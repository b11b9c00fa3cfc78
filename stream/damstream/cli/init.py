import csv
import re
from pathlib import Path

import click

from damstream.errors import InputError, writing_to

_MOST_IN_TOML = 60  # more points than this are easier to edit in a spreadsheet


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), help="The site file to create.  [default: standard output]")
@click.option("--id", "site_id", help="The site's id.  [default: the first file's name]")
@click.option("--structure", type=click.Choice(["arch", "gravity", "embankment"]), help="[default: a guess]")
@click.option("--timezone", help="The zone of times that carry no offset.  [default: UTC]")
@click.option(
    "--date-order", type=click.Choice(["day-first", "month-first", "year-first"]), help="For dates such as 01/02/2024."
)
@click.option("--decimal", type=click.Choice([".", ","]), help="For numbers such as 1,234.")
@click.option("--encoding", help="Of text that is not UTF-8, UTF-16 or Latin-1.")
@click.option("--time", metavar="COLUMN", multiple=True, help="The column of times. Repeat it for a time in parts.")
@click.option("--point", metavar="COLUMN", multiple=True, help="The column that names the points of a long table.")
@click.option("--value", metavar="COLUMN", multiple=True, help="The column of values.")
@click.option(
    "--device", metavar="COLUMN", multiple=True, help="The column that names each row's station or instrument."
)
@click.option("--ignore", metavar="COLUMN", multiple=True, help="A column that is to be passed over.")
@click.option(
    "--clock", type=click.Choice(["hours", "hhmm", "hhmmss", "hh.mm", "days"]), help="For a time of day such as 8.30."
)
@click.option("--header-line", type=int, help="The line that names the columns.")
def command(
    files: tuple[Path, ...],
    out: Path | None,
    site_id: str | None,
    structure: str | None,
    timezone: str | None,
    **how: str | int | tuple[str, ...] | None,
) -> None:
    """Draft a site file from FILES of readings."""
    from damstream.intake.zones import UnclearZone
    from damstream.site.draft import as_toml, guess
    from damstream.site.file import file_settings, parse_site
    from damstream.site.inventory import list_channels

    keys = {key: list(value) if isinstance(value, tuple) else value for key, value in how.items() if value}
    zone = file_settings({"timezone": timezone or "UTC"}).timezone or "UTC"
    try:
        try:
            found = list_channels(files, file_settings(keys), zone)
        except UnclearZone:
            if not timezone:
                raise
            found = list_channels(files, file_settings(keys | {"timezone": zone}), zone)
    except InputError as error:
        named = [key for key in (*how, "timezone") if re.search(rf"\b{key} = |`{key}`", str(error))]
        options = " or ".join(f"--{key.replace('_', '-')}" for key in named)
        raise InputError(f"{error}\nFor `init`, give {options}." if named else str(error)) from None
    draft = guess(found.channels)
    moves = any(point["quantity"] in ("displacement", "opening") for point in draft.points)
    structure = structure or ("arch" if moves else "embankment")
    head = {"id": site_id or files[0].stem, "structure": structure, "timezone": zone}
    text = as_toml(draft, head, found.settings, found.layouts, None)
    parse_site(text)
    if out is None:
        click.echo(text.encode(), nl=False)
        return

    sheet = out.with_name(f"{out.stem}-points.csv")
    # A spreadsheet would run a name such as =1+1, and turn 001 into 1.
    plain = all(point.get(key, "a")[:1].isalpha() for point in draft.points for key in ("id", "device", "channel"))
    plain &= not any(point["unit"].startswith(tuple("=+-@")) for point in draft.points)
    use_sheet = len(draft.points) > _MOST_IN_TOML and plain
    for path in (out, sheet) if use_sheet else (out,):
        if path.exists():
            raise InputError(f"{path} exists already; remove it, or give another --out")
    with writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        if use_sheet:
            with sheet.open("w", newline="", encoding="utf-8-sig") as stream:
                writer = csv.DictWriter(stream, max(draft.points, key=len))
                writer.writeheader()
                writer.writerows(draft.points)
        out.write_text(
            as_toml(draft, head, found.settings, found.layouts, sheet.name) if use_sheet else text, encoding="utf-8"
        )
    click.echo(
        f"Wrote {out}: {len(draft.loads)} loads and {len(draft.points)} points. Read it, then run `damstream check`."
    )
