"""The real dams' records, which may not be redistributed. docs/forecasts.md names their public sources."""

import os
from pathlib import Path

from damstream.intake.files import read_files
from damstream.site.file import load_site


def real_dam(name):
    """The site and its readings, from the folder of that name in $REAL_DAMS; or None, with a word on why."""
    folder = Path(os.environ.get("REAL_DAMS", ""), name)
    if not (folder / "site.toml").is_file():
        print(f"\n{name} was not measured: set REAL_DAMS to a folder with {name}/site.toml and {name}/readings.csv.")
        return None
    site = load_site(folder / "site.toml")
    return site, read_files(site, [folder / "readings.csv"]).readings
