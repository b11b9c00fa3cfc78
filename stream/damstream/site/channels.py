"""A load or a point, from its keys in the site file."""

import re
from datetime import date
from difflib import get_close_matches
from functools import cache
from typing import TypeVar
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct, inspect, structs

from damstream import clock
from damstream.errors import InputError
from damstream.intake.spelling import fold
from damstream.intake.timestamps import UNREADABLE, in_utc, stamp
from damstream.site.keys import Kinds, TomlTable, checked, kinds_of, tables
from damstream.types.site import Bounds, Calibration, Channel, Feed

QUANTITIES = (
    "displacement",
    "opening",
    "piezometric_level",
    "pressure",
    "flow",
    "stress",
    "strain",
    "temperature",
    "tilt",
)
_LONGEST_ID = 200

_Channel = TypeVar("_Channel", bound=Channel)


class _Valid(Struct):
    low: float | None = None
    high: float | None = None


class _Ranged(Struct):
    valid: _Valid


FEED_KEYS = kinds_of(Feed, "since") | kinds_of(_Ranged)


@cache
def keys_of(kind: type[Channel]) -> Kinds:
    return (
        kinds_of(kind, "feeds", "role") | FEED_KEYS | {"retired": inspect.AnyType()}
    )  # a date, read in the site's zone


def merged(base: TomlTable, over: TomlTable) -> TomlTable:
    """Keys of `over` replace those of `base`. Limits and rates are merged bound by bound, and changes add up."""
    both = base | over
    for key in base.keys() & over.keys():
        if key in ("limit", "rate") and isinstance(base[key], dict) and isinstance(over[key], dict):
            both[key] = base[key] | over[key]
        elif key == "changes":
            both[key] = tables(base[key], "points.changes") + tables(over[key], "points.changes")
    return both


def channel(kind: type[_Channel], given: TomlTable, zone: str, where: str, **fixed: str) -> _Channel:
    keys = check_keys({key: value for key, value in given.items() if key != "changes"}, keys_of(kind), where)
    feeds = [Feed(**{key: keys.pop(key) for key in FEED_KEYS if key in keys})]
    changes = [
        (_instant(each.get("from"), zone, f"{where}: each change needs a date, such as from = 2019-05-01"), each)
        for each in tables(given.get("changes", []), "changes")
    ]
    for since, change in sorted(changes, key=lambda pair: pair[0]):
        if since == feeds[-1].since:
            raise InputError(f"{where}: two changes are from {change['from']}; make them one")
        news = {key: value for key, value in change.items() if key != "from"}
        feeds.append(structs.replace(feeds[-1], since=since, **check_keys(news, FEED_KEYS, f"{where}, change")))
    if "retired" in keys:
        keys["retired"] = _instant(
            given["retired"], zone, f"{where}: `retired` is a date, such as retired = 2027-03-01"
        )
    keys.update(fixed)
    made = kind(**keys, feeds=tuple(feeds))
    for name in (made.id, *made.was):
        check_id(name, where)
    if made.mislabelled == made.unit:
        raise InputError(
            f"{where}: `mislabelled` is the wrong label that it had, and `unit` the right one; they are the same"
        )
    return made


def check_keys(given: TomlTable, kinds: Kinds, where: str) -> TomlTable:
    if isinstance(given.get("valid"), list) and len(given["valid"]) == 2:
        given = given | {"valid": dict(zip(("low", "high"), given["valid"], strict=True))}
    keys = checked(given, kinds, where)
    if "valid" in keys:
        low, high = keys["valid"] = structs.astuple(keys["valid"])
        if low is not None and high is not None and low >= high:
            raise InputError(f"{where}: `valid` runs from {low} to {high}; put the lower end first")
    for key in keys.keys() & {"limit", "rate"}:
        _check_bounds(keys[key], f"{where}: `{key}`")
    if "calibration" in keys:
        _check_calibration(keys["calibration"], given["calibration"], f"{where}: `calibration`")
    for key in keys.keys() & {"resolution", "importance"}:
        if keys[key] <= 0:
            raise InputError(f"{where}: `{key}` must be above zero, not {keys[key]}")
    for key in keys.keys() & {"cadence", "rate_window", "within"}:
        check_duration(keys[key], f"{where}: `{key}`")
    if "quantity" in keys:
        keys["quantity"] = quantity(keys["quantity"], where)
    return keys


def check_id(name: str, where: str) -> None:
    if not name or len(name) > _LONGEST_ID or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InputError(f"{where}: the id must be one line of 1 to {_LONGEST_ID} characters")


def check_duration(text: str, where: str, *, zero: bool = False) -> None:
    try:
        span = clock.duration(text)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if not span and not zero:
        raise InputError(f"{where} must be longer than zero")


def quantity(name: object, where: str) -> str:
    """Any name is allowed but a near miss of a usual one, whose point would not be pooled with the others."""
    name = fold(str(name)).replace(" ", "_")
    if not any(usual in name for usual in QUANTITIES) and (near := get_close_matches(name, QUANTITIES, 1, 0.85)):
        raise InputError(f"{where}: unknown `quantity` {name!r}; did you mean {near[0]!r}?")
    return name


def _check_bounds(bounds: Bounds, where: str) -> None:
    order = ("critical_low", "warning_low", "warning_high", "critical_high")
    given = [(name, getattr(bounds, name)) for name in order if isinstance(getattr(bounds, name), int | float)]
    for (lower, low), (upper, high) in zip(given, given[1:], strict=False):  # noqa: RUF007
        if low > high:
            raise InputError(f"{where}: {lower} ({low}) is above {upper} ({high}); the order is {' ≤ '.join(order)}")
    if where.endswith("`rate`"):
        for name, value in given:
            if (value > 0) if name.endswith("low") else (value < 0):
                raise InputError(
                    f"{where}: {name} is {value}; a fall is negative and a rise positive, so write {-value}"
                )


def _check_calibration(calibration: Calibration, given: TomlTable, where: str) -> None:
    thermal = ("temperature_channel", "thermal_factor", "zero_temperature")
    if (lacking := [key for key in thermal if key not in given]) and len(lacking) < len(thermal):
        raise InputError(f"{where}: a temperature correction also needs {' and '.join(lacking)}")
    if not calibration.tells_readings_apart:
        raise InputError(f"{where} gives the same value for every reading; check its factors")


def _instant(written: object, zone: str, wanted: str) -> int:
    found = stamp(written.isoformat() if isinstance(written, date) else written if isinstance(written, str) else None)
    if found <= UNREADABLE or abs(found >> 1) > 1000 * clock.YEAR:
        raise InputError(f"{wanted}, not {written!r}")
    return int(in_utc(np.array([found >> 1]), ZoneInfo(zone))[0][0]) if found & 1 else found >> 1
