"""A file of past operator actions, for a replay."""

import tomllib
from datetime import date, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from damstream.clock import from_datetime
from damstream.errors import InputError
from damstream.intake.charset import contents, decode_text
from damstream.intake.spelling import did_you_mean
from damstream.types.commands import Action, Command
from damstream.types.site import Site


def read_events(site: Site, path: Path) -> list[tuple[int, Command]]:
    """Each `[[events]]` table is an action with the `time` at which it was taken."""
    try:
        tables = tomllib.loads(decode_text(contents(path), str(path))).get("events")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}") from None
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path} has no [[events]] table")
    return [_event(site, table, f"{path.name}, event {number}") for number, table in enumerate(tables, 1)]


def _event(site: Site, table: dict[str, object], where: str) -> tuple[int, Command]:
    fields = {key: _in_zone(value, site.timezone) for key, value in table.items()}
    moment = fields.pop("time", None)
    if not isinstance(moment, datetime):
        raise InputError(f"{where}: `time` must be a date without quotes, as in time = 2008-09-15")
    if "reading" in fields:  # which a void or a note calls its `time`
        fields["time"] = fields.pop("reading")
    try:
        action: Command = msgspec.convert({"site": site.id, "id": where} | fields, Command)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}".replace("`time`", "`reading`").replace("$.time", "$.reading")) from None
    if not isinstance(action, Action):
        raise InputError(f"{where}: {table['action']!r} is not an operator's action")
    if isinstance(point := table.get("point"), str) and point not in site.index:
        raise InputError(f"{where}: the site has no {point!r}{did_you_mean(point, site.index)}")
    return from_datetime(moment), action


def _in_zone(value: object, zone: str) -> object:
    if not isinstance(value, date):
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone))
