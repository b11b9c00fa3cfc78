"""Reading a site file."""

import codecs
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from zoneinfo import available_timezones

from damstream.errors import InputError
from damstream.formulas.resolving import check_formulas
from damstream.intake.charset import contents
from damstream.intake.header import TITLE_ROWS
from damstream.intake.sheets import as_text
from damstream.intake.spelling import did_you_mean
from damstream.site.channels import FEED_KEYS, channel, check_duration, check_id, check_keys, keys_of, merged, quantity
from damstream.site.keys import TomlTable, checked, kinds_of, only, require, table, tables
from damstream.types.site import AlarmSettings, FileSettings, Layout, Load, ModelSettings, Point, Site

ROLES = ("reservoir_level", "air_temperature", "rainfall", "tailwater_level")
_OWN = ("id", "was")  # no default can give these
_SECTIONS = (
    "site",
    "loads",
    "other_loads",
    "points",
    "point_tables",
    "defaults",
    "files",
    "layouts",
    "model",
    "alarms",
)


Opening = Callable[[Path], object]


def load_site(path: str | Path, opening: Opening | None = None) -> Site:
    """Raises InputError, with the key and the fix, if the file is wrong. `opening` is told of each file to be read."""
    path = Path(path)
    if opening:
        opening(path)
    text = as_text(contents(path), str(path), None).replace("\xa0", " ")  # as pasted from a web page
    try:
        return parse_site(text, path.parent, opening)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_site(text: str, folder: Path = Path(), opening: Opening | None = None) -> Site:
    """`folder` is where its spreadsheets of points are."""
    document = _toml(text)
    only(document, _SECTIONS, "at the top")
    kinds = {key: kinds_of(Site)[key] for key in ("id", "structure", "timezone")}
    head = checked(document.get("site", {}), kinds, "[site]")
    require(head, "[site]", id="my-dam", structure="arch")
    check_id(head["id"], "[site]")
    zone = head["timezone"] = _zone(head.get("timezone", "UTC"))
    files = file_settings(document.get("files", {}))
    site = Site(
        **head,
        loads=_loads(document, zone),
        points=_points(document, zone, folder, files, opening),
        model=_model(document.get("model", {})),
        alarms=_alarms(document.get("alarms", {})),
        files=files,
        layouts=_layouts(document),
    )
    if not site.points:
        raise InputError("there are no points; add a [[points]] table for each, or list them in [[point_tables]]")
    site.check_ids()
    check_formulas(site)
    return site


def _toml(text: str) -> TomlTable:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        shown = f": {text.split(chr(10))[int(line[1]) - 1].strip()[:100]}" if line else ""
        raise InputError(f"not valid TOML: {error}{shown}") from None


def _zone(name: str, where: str = "[site]") -> str:
    if name == "UTC":
        return name
    zones = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if name.lower() not in zones:
        fix = did_you_mean(name, zones.values()) if not re.search(r"\d", name) else ""
        fix = fix or '; use a name such as "Europe/Paris", or "Etc/GMT-1" for UTC+1 all year'
        raise InputError(f"{where}: unknown `timezone` {name!r}{fix}")
    return zones[name.lower()]


def _loads(document: TomlTable, zone: str) -> tuple[Load, ...]:
    usual, others = (table(document.get(name, {}), f"[{name}]") for name in ("loads", "other_loads"))
    for role in usual.keys() - ROLES:
        fix = did_you_mean(role, ROLES) or "."
        raise InputError(
            f"[loads]: unknown key `{role}`{fix} The loads are {', '.join(ROLES)}; any other goes under [other_loads]"
        )
    for role in others.keys() & ROLES:
        raise InputError(f"[other_loads]: `{role}` goes under [loads]")
    loads = []
    for role, given in ({role: usual[role] for role in ROLES if role in usual} | others).items():
        where = f"load `{role}`"
        keys = dict(given) if isinstance(given, dict) else {"id": given}
        if "id" not in keys:
            require(keys, where, channel="Water_Level")
            keys["id"] = role if "device" in keys else keys.pop("channel")
        loads.append(channel(Load, keys, zone, where, role=role))
    return tuple(loads)


def _points(
    document: TomlTable, zone: str, folder: Path, files: FileSettings, opening: Opening | None
) -> tuple[Point, ...]:
    listed: dict[str, TomlTable] = {}
    for spec in tables(document.get("point_tables", []), "point_tables"):
        from damstream.site.spreadsheet import read_points

        require(spec, "[[point_tables]]", file="points.csv")
        path = folder / str(spec["file"]).replace("\\", "/")
        if opening:
            opening(path)
        for name, keys in read_points(spec, path, files).items():
            listed[name] = merged(listed.get(name, {}), keys)
    seen = set()
    for number, keys in enumerate(tables(document.get("points", []), "points"), 1):
        where = f"[[points]] number {number}"
        only(keys, [*keys_of(Point), "changes"], f"point {keys['id']!r}" if "id" in keys else where)
        require(keys, where, id="PZ1")
        name = checked({"id": keys["id"]}, keys_of(Point), where)["id"]
        if name in seen:
            raise InputError(f"{where}: the `id` {name!r} is used twice; give each point its own")
        seen.add(name)
        listed[name] = merged(listed.get(name, {}), keys)

    defaults = {}
    for name, keys in table(document.get("defaults", {}), "[defaults]").items():
        where = f"[defaults.{name}]"
        check_keys(table(keys, where), {key: kind for key, kind in keys_of(Point).items() if key not in _OWN}, where)
        defaults[quantity(name, where)] = keys
    points = []
    for name, keys in listed.items():
        where = f"point {name!r}"
        require(keys, where, quantity="displacement")
        usual = defaults.get(quantity(keys["quantity"], where), {})
        if "formula" in keys:  # no instrument feeds it
            usual = {key: value for key, value in usual.items() if key not in FEED_KEYS}
        points.append(channel(Point, merged(usual, keys), zone, where))
    for name in defaults.keys() - {point.quantity for point in points}:
        if fix := did_you_mean(name, {point.quantity for point in points} - defaults.keys(), 0.85):
            raise InputError(f"[defaults.{name}]: no point has this quantity{fix}")
    return tuple(points)


def file_settings(given: object) -> FileSettings:
    return FileSettings(**_file_keys(given, FileSettings, "[files]"))


def _layouts(document: TomlTable) -> tuple[Layout, ...]:
    layouts = []
    for number, given in enumerate(tables(document.get("layouts", []), "layouts"), 1):
        keys = _file_keys(given, Layout, where := f"[[layouts]] number {number}")
        if not Path(keys.get("file", "*" if "sheet" in keys else "")).name:
            raise InputError(f'{where}: `file` is missing; add a line such as file = "PZ1_*.csv"')
        layouts.append(Layout(**keys))
    return tuple(layouts)


def _file_keys(given: object, kind: type, where: str) -> TomlTable:
    keys = checked(given, kinds_of(kind), where)
    try:
        codecs.lookup(keys.get("encoding") or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f"{where}: unknown `encoding` {keys['encoding']!r}; use a name such as cp1250 or gbk"
        ) from None
    if not 1 <= keys.get("header_line", 1) <= TITLE_ROWS:
        raise InputError(f"{where}: `header_line` must be from 1 to {TITLE_ROWS}")
    return keys | ({"timezone": _zone(keys["timezone"], where)} if "timezone" in keys else {})


def _model(given: object) -> ModelSettings:
    model = ModelSettings(**checked(given, kinds_of(ModelSettings), "[model]"))
    for key in ("refit_every", "regroup_every", "load_wait"):
        check_duration(getattr(model, key), f"[model]: `{key}`", zero=key == "load_wait")
    if model.region_count is not None and model.region_count < 1:
        raise InputError("[model]: `region_count` must be 1 or more; leave it out to have it chosen from the data")
    if not all(1 <= days <= 366 for days in model.outlook_days):
        raise InputError("[model]: each of `outlook_days` must be from 1 to 366")
    if model.region_prior is not None and min(model.region_prior, default=0) <= 0:
        raise InputError("[model]: `region_prior` must be a list of shares above zero")
    if model.region_prior and model.region_count not in (None, len(model.region_prior)):
        raise InputError("[model]: `region_prior` needs one share for each of `region_count`; set only one of them")
    return model


def _alarms(given: object) -> AlarmSettings:
    alarms = AlarmSettings(**checked(given, kinds_of(AlarmSettings), "[alarms]"))
    if alarms.response:
        from damstream.alarms.rules import kinds  # which loads Numba

        only(alarms.response, kinds(), "[alarms.response]")
    return alarms
