import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, TextIO, TypeVar

import click

from damstream import clock
from damstream.cli.operating import NamedSite, carry_out, login, named_site, who_option, why_option
from damstream.cli.options.client import client_options, http_client_options
from damstream.cli.options.notify import notify_options
from damstream.cli.terminal import printable
from damstream.errors import InputError, Unreachable
from damstream.types import commands
from damstream.types.records import AlarmChange, AuditEntry, Level
from damstream.writers.csv import CsvWriter

if TYPE_CHECKING:
    from damstream.client.base import Client
    from damstream.client.http import HttpClient
    from damstream.notify.destinations import Destinations

Record = TypeVar("Record")

_VERDICTS = {True: "arrived", False: "FAILED", None: "skipped"}
_SPAN_DIRECTIONS = {"until": 1, "since": -1}
_OUT = click.File("w", encoding="utf-8", atomic=True, lazy=True)


@click.group("alarms")
def command() -> None:
    """List alarms, act on them and on readings, test their delivery and export the audit trail.

    SITE is a site's id, or its site file.
    """


@command.command("list")
@click.argument("site", required=False)
@click.option("--history", is_flag=True, help="Every change of every alarm, as CSV.")
@click.option("--csv", "as_csv", is_flag=True, help="The standing alarms as CSV.")
@http_client_options
def list_alarms(site: str | None, history: bool, as_csv: bool, client: "HttpClient") -> None:
    """Show the standing alarms of one site or of all, the critical ones first."""
    alarms = asyncio.run(_fetch(client, site, "alarms", AlarmChange, whole=history))
    if history or as_csv:
        CsvWriter(click.get_text_stream("stdout"), AlarmChange).write(alarms)
        return
    for alarm in sorted(alarms, key=lambda alarm: (alarm.level != "critical", alarm.since)):
        facts = [alarm.level.upper(), alarm.site, alarm.id, alarm.kind, alarm.point]
        facts += [alarm.acknowledged_by and f"acknowledged by {alarm.acknowledged_by}"]
        facts += [alarm.shelved_until and f"shelved until {alarm.shelved_until}"]
        click.secho(printable("  ".join(filter(None, facts))), bold=True)
        for line in filter(None, [alarm.message, alarm.response or alarm.advice]):
            click.echo(f"    {printable(line)}")
    if not alarms:
        click.echo("No alarm is standing.")


@command.command("audit")
@click.argument("site", required=False)
@click.option("--out", type=_OUT, default="-", help="The file to write, instead of standard output.")
@http_client_options
def audit(site: str | None, out: TextIO, client: "HttpClient") -> None:
    """Export who did what, when and why, as CSV."""
    entries = asyncio.run(_fetch(client, site, "audit", AuditEntry, whole=True))
    CsvWriter(out, AuditEntry).write(entries)


async def _fetch(client: "HttpClient", site: str | None, log: str, kind: type[Record], *, whole: bool) -> list[Record]:
    records = []
    async with client:
        sites = [named_site(site).id] if site else await client.sites()
        for name in sites:
            if whole:
                records += await client.log(name, log, kind)
            else:
                records += await client.latest(name, log, kind)
    return records


@command.command("test")
@click.argument("site", required=False)
@click.option("--level", type=click.Choice(["critical", "warning"]), default="critical", show_default=True)
@notify_options
def test_routes(site: str | None, level: Level, destinations: "Destinations") -> None:
    """Send a test alarm down every route, and say for each whether it arrived.

    It takes the service's own options and DAMSTREAM_ variables, and needs no running service. With SITE, it goes
    only where that site's alarms go. The exit status is 1 if a route fails.
    """
    from damstream.notify.route_check import check_routes

    results = asyncio.run(check_routes(destinations, site and named_site(site).id, level))
    for route, arrived, detail in results:
        click.echo(printable(f"{route}: {_VERDICTS[arrived]}: {detail}"))
    if all(result.arrived is None for result in results):
        raise InputError("this alarm would reach nobody: give --notify, --alertmanager or --webhook")
    if failed := [result.route for result in results if result.arrived is False]:
        raise Unreachable(f"the test alarm did not arrive by {', '.join(failed)}")


def _action(name: str, kind: type[commands.Action], subject: str, summary: str, *options: Callable) -> None:
    """Add the subcommand that sends one kind of action. Its further options are all times."""

    def act(site: str, who: str | None, why: str, client: "Client", **given: str | None) -> None:
        named = named_site(site)
        fields = {
            key: text if key == subject else _moment(key, text, named)
            for key, text in given.items()
            if text is not None
        }
        carry_out(client, kind(site=named.id, id=uuid.uuid4().hex, who=who or login(), why=why, **fields))  # type: ignore[arg-type]

    decorators: list[Callable] = [
        command.command(name, help=summary),
        click.argument("site"),
        click.argument(subject),
        *options,
        why_option,
        who_option,
        client_options,
    ]
    for decorate in reversed(decorators):
        act = decorate(act)


def _moment(name: str, text: str, site: NamedSite) -> datetime:
    """A time, or a span: from now for `until`, ago for `since`."""
    or_span = ", or a span such as 12h or 3d" if name in _SPAN_DIRECTIONS else ""
    if or_span:
        with suppress(InputError, OverflowError):
            return clock.to_datetime(clock.wall() + clock.duration(text) * _SPAN_DIRECTIONS[name])
    try:
        return clock.to_datetime(
            clock.read_time(f"--{name}", text, site.config.timezone if site.config else None, or_span)
        )
    except OverflowError:
        raise InputError(f"--{name} {text} is at the edge of the calendar") from None


_action("ack", commands.Acknowledge, "alarm", "Say that an alarm has been seen.")
_action(
    "shelve",
    commands.Shelve,
    "alarm",
    "Keep an alarm quiet until a time.",
    click.option("--until", required=True, help="A time, or a span from now such as 3d."),
)
_action("out-of-service", commands.TakeOutOfService, "point", "Stop judging a point, and keep it out of the fits.")
_action("in-service", commands.ReturnToService, "point", "Judge a point again.")
_action(
    "accept",
    commands.Accept,
    "point",
    "Accept a point's lasting change as its new normal.",
    click.option("--since", help="A time, or a span ago such as 30d. By default, the start of its alarm."),
)
_action(
    "replace",
    commands.Replace,
    "point",
    "Record that an instrument was replaced or re-zeroed.",
    click.option("--since", help="A time, or a span ago such as 2h. By default, now."),
)
_time_option = click.option("--time", required=True, help="The reading's time, as `export` gives it.")
_action("void", commands.Void, "point", "Withdraw one reading, such as a wrongly dated one.", _time_option)
_action("reinstate", commands.Reinstate, "point", "Take a void back.", _time_option)
_action("note", commands.Note, "point", "Keep a remark, given as --why, with one reading.", _time_option)
