import uuid
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream import clock
from damstream.cli.files import read_and_report
from damstream.cli.operating import carry_out
from damstream.cli.options import FILE
from damstream.cli.options.client import client_options
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.client.base import Client
    from damstream.types.site import Site

_MOST_VALUES = 15_000  # fit in one Kafka message; a year of hourly levels is 8,760


@click.command("plan")
@click.argument("site_file", metavar="SITE", type=FILE)
@click.argument("files", metavar="[FILE]...", nargs=-1, type=FILE)
@click.option("--withdraw", is_flag=True, help="Drop the plans of all loads.")
@client_options
def command(site_file: Path, files: tuple[Path, ...], withdraw: bool, client: "Client") -> None:
    """Send planned loads, such as a drawdown, for the outlook to assume.

    The files are like files of readings, with times in the future. They replace the plan of each load that they name.
    """
    from damstream.site.file import load_site
    from damstream.types.commands import Plan

    if withdraw == bool(files):
        raise InputError("give either files of planned loads or --withdraw")
    site = load_site(site_file)
    loads = {load.id: [] for load in site.loads} if withdraw else _planned(site, files)
    carry_out(client, Plan(site=site.id, id=uuid.uuid4().hex, loads=loads))


def _planned(site: "Site", files: tuple[Path, ...]) -> dict[str, list[tuple[datetime, float]]]:
    import numpy as np

    from damstream.formulas.record import with_derived
    from damstream.formulas.resolving import without_formulas
    from damstream.types.readings import Readings, Status

    readings, rejected, *_ = read_and_report(without_formulas(site), files, clock.FOREVER)
    if rejected:  # a plan with a hole in it is another plan
        raise InputError("the plan has rows that cannot be read. Nothing was sent")
    if (points := readings.channel[readings.channel >= len(site.loads)]).size:
        raise InputError(f"{site.channels[points[0]].id} is a point, and only loads can be planned; leave it out")
    given = readings.take(readings.status == Status.MEASURED)
    made = with_derived(site, given)  # a level that is worked out from a gauge follows the gauge's plan
    wanted = (made.channel < len(site.loads)) & (made.status == Status.MEASURED) & ~np.isin(made.channel, given.channel)
    readings = Readings.join([given, made.take(wanted)])
    if not 0 < readings.size <= _MOST_VALUES:
        raise InputError(f"the plan has {readings.size:,} values; give 1 to {_MOST_VALUES:,}. One a day is enough")
    loads: dict[str, list[tuple[datetime, float]]] = {}
    for channel, time, value in zip(readings.channel, readings.time, readings.value.tolist(), strict=True):
        loads.setdefault(site.loads[channel].id, []).append((clock.to_datetime(time), value))
    return loads
