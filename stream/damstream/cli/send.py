import asyncio
import uuid
from collections.abc import Iterator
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
    from damstream.types.records import Rejection
    from damstream.types.site import Site

_READINGS_AT_ONCE = 25_000  # fits in one request, whatever the names


@click.command("send")
@click.argument("site_file", metavar="SITE", type=FILE)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
@click.option("--history", is_flag=True, help="Load the past: no forecasts or alarms. Returns once a model is in use.")
@click.option("--timeout", metavar="SPAN", default="1h", show_default=True, help="How long to wait for that model.")
@client_options
def command(site_file: Path, files: tuple[Path, ...], history: bool, timeout: str, client: "Client") -> None:
    """Feed files to a running service, in time order. Sending a reading twice does no harm."""
    from damstream.site.file import load_site

    site, wait = load_site(site_file), clock.duration(timeout) / clock.SECOND
    table = read_and_report(site, files)
    # Nobody may be reading this command's output, and a rejected row may be a breach.
    left_out = [] if history else [rejection for rejection in table.rejected if rejection.point]
    if not table.readings.size:
        if left_out:
            asyncio.run(_send_rejections(client, site, left_out))
        raise InputError("the files hold no reading of this site; `damstream check` says what is understood of them")

    answer = asyncio.run(_send(client, site, table.readings, history, wait))
    if left_out:
        asyncio.run(_send_rejections(client, site, left_out))
    if answer:
        _report(answer)


async def _send(client: "Client", site: "Site", readings: "Readings", history: bool, wait: float) -> "Answer | None":
    from damstream.client.http import HttpClient
    from damstream.intake.messages import encode
    from damstream.types.commands import EndHistory

    rejections, rejected, taken = [], 0, 0
    async with client:
        if history and isinstance(client, HttpClient) and not await client.may_operate():
            raise InputError("--history changes the model, and so needs the role `operate`. Nothing was sent")
        with ProgressBar("Sending", readings.size) as progress:
            for part in _parts(readings):
                receipt = await client.send(site.id, list(encode(site, part, history=history)))
                taken += receipt.readings if receipt else part.size
                if receipt:
                    rejections += receipt.rejections[:LISTED_REJECTIONS]
                    rejected += receipt.rejected
                progress.done += part.size
        list_rejections("Rejected by the service", rejections, rejected)
        if not taken:
            raise InputError("the service took none of the readings; was it started with this site file?")
        click.echo(f"Sent {taken:,} readings of {site.id}.")
        if not history:
            return None
        click.echo(
            "Waiting for the service, which must be running, to fit a model. Ctrl-C stops the wait, not the fit.",
            err=True,
        )
        with ProgressBar("Fitting"):
            return await client.command(EndHistory(site=site.id, id=uuid.uuid4().hex), wait)


async def _send_rejections(client: "Client", site: "Site", rejections: list["Rejection"]) -> None:
    from damstream.intake.messages import encode_rejections

    async with client:
        for message in encode_rejections(site.id, rejections):
            await client.send(site.id, [message])


def _parts(readings: "Readings") -> Iterator["Readings"]:
    for start in range(0, readings.size, _READINGS_AT_ONCE):
        yield readings.take(slice(start, start + _READINGS_AT_ONCE))


def _report(answer: "Answer") -> None:
    if not answer.ok:
        raise InputError(answer.message)
    click.echo(answer.message)
    for key, heading in (("departures", "Past departures"), ("breaches", "Present limit breaches")):
        if sentences := answer.detail.get(key):
            click.echo("\n  ".join([f"{heading}:", *sentences]))
