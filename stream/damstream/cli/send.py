import asyncio
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream import clock
from damstream.cli.files import read_and_report
from damstream.cli.options import FILE
from damstream.cli.options.client import client_options
from damstream.cli.terminal import LISTED_REJECTIONS, ProgressBar, list_rejections
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.client.base import Client
    from damstream.types.commands import Answer
    from damstream.types.readings import Readings
    from damstream.types.records import Receipt, Rejection
    from damstream.types.site import Site

_NO_READING = "the files hold no reading of this site; `damstream check` says what is understood of them"
_READINGS_AT_ONCE = 25_000  # fits in one request, whatever the names


@click.command("send")
@click.argument("site_file", metavar="SITE", type=FILE)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--history", is_flag=True, help="Load the past: no forecasts or alarms. Returns once a model is in use.")
@click.option("--timeout", metavar="SPAN", default="1h", show_default=True, help="How long to wait for that model.")
@client_options
def command(site_file: Path, files: tuple[Path, ...], history: bool, timeout: str, client: "Client") -> None:
    """Feed files to a running service, in time order.

    Sending a reading twice does no harm, and another value for the same time is a correction. Raw values are sent as
    they are: the service calibrates them by its own site file.
    """
    from damstream.site.file import load_site

    site, wait = load_site(site_file), clock.duration(timeout) / clock.SECOND
    table = read_and_report(site, files, forwarding=True)
    # Nobody may be reading this command's output, and a rejected row may be a breach.
    left_out = [] if history else [rejection for rejection in table.rejected if rejection.point]
    if not (table.readings.size or left_out):
        raise InputError(_NO_READING)
    if answer := asyncio.run(_send(client, site, table.readings, left_out, history, wait)):
        _report(answer)


async def _send(
    client: "Client", site: "Site", readings: "Readings", left_out: list["Rejection"], history: bool, wait: float
) -> "Answer | None":
    from damstream.client.http import HttpClient
    from damstream.intake.encoding import encode, encode_rejections, parts_of
    from damstream.types.commands import EndHistory

    receipts = []
    async with client:
        if history and isinstance(client, HttpClient) and not await client.may_operate():
            raise InputError("--history changes the model, and so needs the role `operate`. Nothing was sent")
        await client.expect_receipts(site.id)
        with ProgressBar("Sending", readings.size) as progress:
            for rows in parts_of(readings, _READINGS_AT_ONCE):
                if receipt := await client.send(site.id, list(encode(site, readings.take(rows), history=history))):
                    receipts.append(receipt)
                progress.done = rows.stop
        receipts += await client.later_receipts()
        for message in encode_rejections(site.id, left_out):
            await client.send(site.id, [message])
        if not readings.size:
            raise InputError(_NO_READING)
        if receipts:
            _tell_receipts(site, receipts)
        else:
            _tell_sent(site, readings)
        if not history:
            return None
        click.echo(
            "Waiting for the service, which must be running, to fit a model. Ctrl-C stops the wait, not the fit.",
            err=True,
        )
        with ProgressBar("Fitting"):
            return await client.command(EndHistory(site=site.id, id=uuid.uuid4().hex), wait)


def _tell_receipts(site: "Site", receipts: list["Receipt"]) -> None:
    from damstream.types.records import summarise

    rejections = [each for receipt in receipts for each in receipt.rejections[:LISTED_REJECTIONS]]
    list_rejections("Rejected by the service", rejections, sum(receipt.rejected for receipt in receipts))
    if not (taken := sum(receipt.readings for receipt in receipts)):
        unknown = any(each.reason in ("unknown_site", "unknown_point") for each in rejections)
        raise InputError("the service took none of the readings" + "; does it have this site file?" * unknown)
    _tell_count(site, taken)
    if receipts[0].new is None:
        click.echo("The gateway has them; only the service can say what becomes of them.")
    else:
        click.echo(f"The service took them as: {summarise(receipts)}.")


def _tell_sent(site: "Site", readings: "Readings") -> None:
    import numpy as np

    from damstream.types.readings import Status

    _tell_count(site, readings.size)
    click.echo("They wait in Kafka; no worker has yet said what became of them.")
    if doubted := np.count_nonzero((readings.status == Status.NOT_READ) & ~np.isnan(readings.raw)):
        click.echo(
            f"By this site file the service will reject {doubted:,} of them; `damstream check` says why.", err=True
        )


def _tell_count(site: "Site", count: int) -> None:
    click.echo(f"Sent {count:,} reading{'s' * (count != 1)} of {site.id}.")


def _report(answer: "Answer") -> None:
    if not answer.ok:
        raise InputError(answer.message)
    click.echo(answer.message)
    for key, heading in (("departures", "Past departures"), ("breaches", "Present limit breaches")):
        if sentences := answer.detail.get(key):
            click.echo("\n  ".join([f"{heading}:", *sentences]))
