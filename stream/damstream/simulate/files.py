"""A simulation as the files that a real dam would have, and the truth beside them."""

from pathlib import Path

import polars as pl

from damstream.clock import rfc3339
from damstream.simulate.faults import Fault
from damstream.simulate.simulation import Simulation
from damstream.types.site import Site


def write_simulation(simulation: Simulation, folder: Path | str) -> None:
    """Write site.toml, readings.csv, truth.csv and faults.csv."""
    site, readings, folder = simulation.site, simulation.readings, Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "site.toml").write_text(site_file(site), encoding="utf-8")

    # Formatting each distinct time once is several times faster than formatting the column.
    runs = pl.Series(readings.time).rle().struct.unnest()
    stamps = runs["value"].cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%SZ")
    names = pl.Series([channel.id for channel in site.channels])
    time, point = stamps.gather(pl.Series(readings.time).rle_id()), names.gather(readings.channel)
    pl.DataFrame({"time": time, "point": point, "value": readings.value}).write_csv(folder / "readings.csv")

    truth = {"point": [point.id for point in site.points], "region": simulation.regions}
    pl.DataFrame(truth).write_csv(folder / "truth.csv")
    faults = [(kind, point, rfc3339(onset or 0), size, days) for kind, point, onset, size, days in simulation.faults]
    pl.DataFrame(faults, schema=Fault._fields, orient="row").write_csv(folder / "faults.csv")


def site_file(site: Site) -> str:
    lines = ["[site]", f'id = "{site.id}"', f'structure = "{site.structure}"', f'timezone = "{site.timezone}"']
    lines += ["", "[loads]", *(f'{load.role} = "{load.id}"' for load in site.loads)]
    for point in site.points:
        lines += ["", "[[points]]", f'id = "{point.id}"', f'quantity = "{point.quantity}"', f'unit = "{point.unit}"']
        lines += [f"position = {list(point.position or ())}", f"foundation_distance = {point.foundation_distance}"]
    return "\n".join(lines) + "\n"
