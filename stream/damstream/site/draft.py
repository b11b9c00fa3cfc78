"""A first site file, guessed from the names and units of channels."""

import json
import re
from typing import NamedTuple

import msgspec

from damstream.errors import InputError
from damstream.intake.spelling import fold
from damstream.types.listing import listing
from damstream.types.site import FileSettings, Layout

# Matched against a whole folded name, the surest first.
_ROLES = {
    "tailwater_level": [r".*(tail ?water|downstream (water )?level|nivel jusante|niveau aval).*"],
    "reservoir_level": [
        r".*(reservoir|lake|pool|head ?water|upstream (water )?level|embalse|retenue|stausee|invaso)(?!.*temp).*",
        r"(water ?)?(level|lvl|elevation)|r?wl|h|nivel|niveau|cota|regua|wasserstand|库水位|上游水位",
    ],
    "air_temperature": [r".*(air ?t|ambient|t ?air|temp\w* air|luft|气温).*", r"air|temp|temperatur[ae]?|t[a-z]?"],
    "rainfall": [r"(?!.*(drain|strain|terrain)).*(rain|precip|pluv|pluie|chuva|lluvia|pioggia|niederschlag|降雨).*"],
}
_QUANTITY_BY_NAME = {
    "temperature": r"temp|therm",
    "flow": r"seep|leak|flow|weir|drain|discharge|vazao|debit|fuite|caudal",
    "piezometric_level": r"pie?z|pz|well|standpipe|level|nvl|head",
    "pressure": r"press|uplift",
    "opening": r"crack|joint|opening|fissur",
    "strain": r"strain",
    "stress": r"stress",
    "tilt": r"tilt|clino",
    "displacement": r"displ|pend|plumb|settle|extens|radial|tangent",
}
_QUANTITY_BY_UNIT = {
    "pressure": r"kpa|m?bar|psi",
    "flow": r"(l|m3)/\w+|gpm|cfs",
    "temperature": r"(°|deg ?|o)[cf]",
    "strain": r"με|microstrain",
    "stress": r"mpa",
}
_HOUSEKEEPING = re.compile(
    r"record|rec ?no|index|id|no|row|unnamed.*|.*batt.*|ptemp.*|rssi|snr|year|month|day|hour|minute|ms|#"
)


class Found(NamedTuple):
    """A series of readings in the files."""

    id: str
    unit: str = ""
    device: str = ""  # set where its column's name alone does not say whose it is
    channel: str = ""

    def feed(self) -> dict[str, str]:
        return {"device": self.device, "channel": self.channel} if self.device else {}


class Draft(NamedTuple):
    loads: dict[str, Found]  # by role
    points: list[dict[str, str]]
    unsure: set[str]  # points whose quantity nothing hinted at
    left_out: list[str]


def guess(channels: list[Found]) -> Draft:
    by_id = {each.id: each for each in channels}
    left_out = [each.id for each in channels if _HOUSEKEEPING.fullmatch(fold(each.channel or each.id))]
    names = [name for name in by_id if name not in left_out]
    loads = {}
    for role, patterns in _ROLES.items():
        found = [name for pattern in patterns for name in names if re.fullmatch(pattern, fold(name))]
        found = list(dict.fromkeys(found))
        if found:
            loads[role] = by_id[found[0]]
            # A second gauge of the weather is no point of the dam; a second "upstream" anything may well be.
            spare = found[1:] if role in ("air_temperature", "rainfall") else []
            left_out += spare
            names = [name for name in names if name != found[0] and name not in spare]
    if not names:
        raise InputError(f"the files hold no points, only {listing(by_id) or 'columns without numbers'}")
    quantities = {name: _quantity(by_id[name].channel, by_id[name].unit) or _quantity(name, "") for name in names}
    points = [
        {"id": name, "quantity": quantities[name] or "displacement", "unit": by_id[name].unit} | by_id[name].feed()
        for name in names
    ]
    return Draft(loads, points, {name for name in names if not quantities[name]}, left_out)


def _quantity(name: str, unit: str) -> str | None:
    by_unit = (each for each, pattern in _QUANTITY_BY_UNIT.items() if re.fullmatch(pattern, fold(unit)))
    by_name = (each for each, pattern in _QUANTITY_BY_NAME.items() if re.search(pattern, fold(name)))
    return next(by_unit, None) or next(by_name, None)


def as_toml(
    draft: Draft, head: dict[str, str], files: FileSettings, layouts: list[Layout], spreadsheet: str | None
) -> str:
    """`head` is the [site] table. The points are written out unless they are in a `spreadsheet`."""
    lines = [
        "# Drafted from the names in the data. Check the structure, the loads and each point's quantity.",
        "[site]",
    ]
    hints = {"structure": "arch, gravity or embankment", "timezone": "of times that carry no offset"}
    lines += [_line(key, value, hints.get(key)) for key, value in head.items()]
    lines += ["", "[loads]"] + [_line(role, _load(each)) for role, each in draft.loads.items()]
    lines += [f'# {role} = ""' for role in _ROLES if role not in draft.loads and role != "tailwater_level"]
    if draft.left_out:
        lines.append(f"# Left out: {listing(map(_value, draft.left_out), 50)}")
    if settings := msgspec.to_builtins(files):
        lines += ["", "[files]"] + [_line(key, value) for key, value in settings.items()]
    for layout in map(msgspec.to_builtins, layouts):
        keys = sorted(layout, key=lambda key: key not in ("file", "sheet"))
        lines += ["", "[[layouts]]"] + [_line(key, layout[key]) for key in keys]
    if spreadsheet:
        lines += ["", "[[point_tables]]", _line("file", spreadsheet)]
    for point in [] if spreadsheet else draft.points:
        hints = {"quantity": "a guess"} if point["id"] in draft.unsure else {}
        lines += ["", "[[points]]"] + [_line(key, value, hints.get(key)) for key, value in point.items()]
    return "\n".join(lines) + "\n"


def _load(found: Found) -> str | dict[str, str]:
    keys = found.feed() | ({"unit": found.unit} if found.unit else {})
    return {"id": found.id} | keys if keys else found.id


def _line(key: str, value: object, hint: str | None = None) -> str:
    return f"{key} = {_value(value)}" + (f"  # {hint}" if hint else "")


def _value(value: object) -> str:
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(
                _line(key if key.isascii() and key.isalpha() else _value(key), each) for key, each in value.items()
            )
            + " }"
        )
    return json.dumps(value, ensure_ascii=False)  # TOML reads JSON's strings and lists
