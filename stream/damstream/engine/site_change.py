"""What a new site file changes, in sentences for the audit trail, and why one may be refused."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar
from zoneinfo import available_timezones

import msgspec
import numpy as np
from msgspec.structs import replace

from damstream.calibration import needs_recalibration
from damstream.calibration.recalibration import Stretch, stretches, unit_change
from damstream.calibration.units import SAME, Conversion
from damstream.clock import NEVER, duration, rfc3339
from damstream.errors import InputError
from damstream.formulas.resolving import check_formulas, resolve
from damstream.types.commands import Configure
from damstream.types.listing import listing
from damstream.types.records import AuditEntry
from damstream.types.site import Calibration, Channel, Site

InUse = Callable[[str], bool]  # whether the channel with this id has a record or an alarm
_Channel = TypeVar("_Channel", bound=Channel)

_MOST_TOLD = 5  # in the answer; the audit trail has them all
_LONGEST_VALUE = 200  # characters


class SiteChange(NamedTuple):
    before: Site  # the site until now, with its channels under their new ids
    renames: dict[str, str]  # the new id by the old
    sentences: list[tuple[str | None, str]]  # each with the id of its channel, if it has one

    def audit_entries(self, command: Configure, now: int) -> list[AuditEntry]:
        made = command.site, command.id, rfc3339(now), command.who, command.why, "configure"
        return [AuditEntry(*made, point, None, text) for point, text in self.sentences]

    def answer(self) -> str:
        told, untold = [text for _, text in self.sentences[:_MOST_TOLD]], len(self.sentences) - _MOST_TOLD
        more = [f"The audit trail has {untold:,} more changes."] if untold > 0 else []
        return " ".join(["The new site file is in force.", *told, *more])


def review_site(before: Site, after: Site, in_use: InUse) -> SiteChange:
    """Raises InputError, with the fix, if `after` would lose or spoil a record."""
    if after.id != before.id:
        raise InputError(f"the site file is that of {after.id!r}, not of {before.id!r}")
    _check_usable(after)
    earlier = {channel.id: channel for channel in before.channels}
    renames = _renames(before, after, in_use)
    gone = [id for id in earlier if id not in after.index and id not in renames]
    if lost := [id for id in gone if in_use(id)]:
        has, it = ("has", "it") if len(lost) == 1 else ("have", "one")
        raise InputError(
            f"{listing(lost)} {has} a record or an alarm, and cannot just leave the site file. If {it} has a new id, "
            f"give that point or load was = {_toml([lost[0]])}. If {it} is no longer read, keep it, with a date as in "
            "retired = 2027-03-01"
        )
    earlier |= {new: earlier[old] for old, new in renames.items()}
    _check_units_in_formulas(earlier, after, in_use)

    sentences: list[tuple[str | None, str]] = []
    if changes := _differences(_keys_of_site(before), _keys_of_site(after)):
        sentences.append((None, f"{after.id}: {changes}."))
    for channel in after.channels:
        old = earlier.get(channel.id)
        if old is None:
            keys = ", ".join(f"{key} = {value}" for key, value in _keys(channel).items())
            sentences.append((channel.id, f"{channel.id} is added, with {keys}."))
        elif old != channel:
            effects = list(_effects(old, channel)) if in_use(old.id) else []
            sentences.append((channel.id, " ".join([*_changes(old, channel), *effects])))
    sentences += [(id, f"{id} is removed. It had no record.") for id in gone]
    renamed = replace(before, loads=_renamed(before.loads, renames), points=_renamed(before.points, renames))
    return SiteChange(renamed, renames, sentences or [(None, "The loads and points are in another order.")])


def _renamed(channels: tuple[_Channel, ...], renames: dict[str, str]) -> tuple[_Channel, ...]:
    displaced = set(renames.values())
    return tuple(
        replace(each, id=renames[each.id], was=(*each.was, each.id)) if each.id in renames else each
        for each in channels
        if each.id not in displaced
    )


def _check_usable(site: Site) -> None:
    """A site that comes in a command has not been through the reader of site files."""
    site.check_ids()
    check_formulas(site)
    if not site.points:
        raise InputError("the site has no points")
    if site.timezone != "UTC" and site.timezone not in available_timezones():
        raise InputError(f"there is no time zone {site.timezone!r}")
    spans = [site.model.refit_every, site.model.regroup_every, site.model.load_wait]
    for span in {*spans, *(span for each in site.channels for span in (each.cadence, each.rate_window) if span)}:
        duration(span)
    for channel in site.channels:
        starts = [feed.since for feed in channel.feeds]
        if starts[:1] != [NEVER] or starts != sorted(set(starts)):
            raise InputError(f"the feeds of {channel.id!r} must be in time order, the first with no `since`")
        if not all(feed.calibration.tells_readings_apart for feed in channel.feeds if feed.calibration):
            raise InputError(f"the calibration of {channel.id!r} gives the same value for every reading")


def _renames(before: Site, after: Site, in_use: InUse) -> dict[str, str]:
    renames = {}
    for channel in after.channels:
        if known := [old for old in channel.was if old in before.index]:
            used = [id for id in (channel.id, *known) if in_use(id)]
            if len(used) > 1:
                raise InputError(
                    f"{listing(used)} each have a record or an alarm, and {channel.id} can keep only one. Take the "
                    "others out of `was`, and keep them as points with a date as in retired = 2027-03-01"
                )
            if (old := (used or known)[0]) != channel.id:
                renames[old] = channel.id
    return renames


# Units


def _effects(before: Channel, after: Channel) -> Iterator[str]:
    """What becomes of the channel's record. Raises InputError if that cannot be known."""
    unit, spans = unit_change(before, after), list(stretches(before, after))
    if after.formula is not None:
        yield from _effects_of_formula(before, after, unit)
        return
    if after.mislabelled not in (None, before.mislabelled, before.unit):
        raise InputError(
            f"{after.id} has mislabelled = {_toml(after.mislabelled)}, but its record is labelled {before.unit!r}. If "
            "that record was converted by mistake, first put the old unit back alone, which converts it back"
        )
    if unit != SAME:
        _check_unit(before, after, unit, spans)
        _check_bounds(before, after, unit)
        how = "recalibrated" if any(each.recalibrated for each in spans) else "converted"
        yield f"Its record is {how} from {before.unit} to {after.unit}."
    elif needs_recalibration(before, after):
        yield "Its stored raw values are read again by the new keys."
    elif before.unit != after.unit:
        yield "Only the label changes: its stored numbers stay."
    if any(each.other_instrument for each in spans):
        yield "Readings that came from another channel or device keep their values, as the calibration is not theirs."
    if any(_corrects(each.new.calibration) and not _corrects(each.old.calibration) for each in spans):
        yield "Readings stored without a temperature get no correction for it, unless they are sent again."


def _effects_of_formula(before: Channel, after: Channel, unit: Conversion | None) -> Iterator[str]:
    if before.formula is None:
        raise InputError(
            f"{after.id} has a record of its own readings, which a `formula` would replace. Give the formula to a new "
            "id, and keep this one, with a date as in retired = 2027-03-01"
        )
    if unit != SAME:
        _check_bounds(before, after, unit)
    if (before.formula, before.within) != (after.formula, after.within):
        yield "Its record is worked out again."


def _check_units_in_formulas(earlier: dict[str, Channel], after: Site, in_use: InUse) -> None:
    """A formula that is left as it was would be wrong by the factor between the units."""

    def converted(number: int) -> bool:
        old = earlier.get((new := after.channels[number]).id)
        return old is not None and in_use(old.id) and unit_change(old, new) != SAME

    tiers, bounds = resolve(after)
    for key, formulas in (*(("formula", tier) for tier in tiers), *bounds.items()):
        for each in formulas:
            old = earlier.get((new := after.channels[each.channel]).id)
            texts = [(c.limit.formulas | {"formula": c.formula}).get(key) for c in (old, new) if c]
            changed = [after.channels[number].id for number in (each.channel, *each.inputs) if converted(number)]
            if changed and texts[:-1] == texts[-1:]:
                raise InputError(
                    f"the unit of {listing(changed)} changes, but the `{key}` of {new.id} is still as it was. Write it "
                    "for the new unit; if it is right as it is, say so by putting it in brackets"
                )


def _check_unit(before: Channel, after: Channel, unit: Conversion | None, spans: list[Stretch]) -> None:
    change = f"the unit of {after.id} goes from {before.unit!r} to {after.unit!r}"
    relabel = f"If only the label was wrong and the numbers are right, add mislabelled = {_toml(before.unit)}"
    if before.mislabelled == after.unit:
        raise InputError(
            f"{change}, which was called the wrong label. To convert its record, first take `mislabelled` out "
            f"and leave the unit. {relabel}"
        )
    for each in spans:
        old, new = each.old.calibration, each.new.calibration
        if unit is None and (each.other_instrument or not (old or new)):
            raise InputError(
                f"{change}, and no conversion between them is known. Give it a `calibration` that takes its raw values "
                f"to the new unit, and put a new instrument under `changes`, with its date. {relabel}"
            )
        same_gain = _gain(old) == _gain(new) and not (unit and unit.factor == 1 and old != new)
        if (old or new) and each.same_source and same_gain:
            raise InputError(
                f"{change}, but its calibration still gives the old unit; change its `scale` too. {relabel}"
            )


def _check_bounds(before: Channel, after: Channel, unit: Conversion | None) -> None:
    """A bound that is left in the old unit would hide every breach, or make one of every reading."""
    old, left = _flat_channel(before), []
    for key, number in _flat_channel(after).items():
        kind = key.split(" ")[0].split(".")[0]
        if (
            kind in ("limit", "rate", "resolution", "valid", "dry_level")
            and isinstance(number, int | float)
            and old.get(key) == number
        ):
            step = unit and (Conversion(unit.factor) if kind in ("rate", "resolution") else unit)
            converted = step and float(step.apply(np.array([number]))[0])
            if converted != number and (unit or number):
                left.append(f"{key} = {_toml(number)}" + (f" (now {_toml(converted)})" if unit else ""))
    if left:
        raise InputError(
            f"the unit of {after.id} goes from {before.unit!r} to {after.unit!r}, but these are still as they were: "
            f"{', '.join(left)}. Write them in the new unit. If only the label was wrong and the numbers are right, "
            f"add mislabelled = {_toml(before.unit)}"
        )


def _gain(calibration: Calibration | None) -> tuple[object, ...]:
    given = calibration or Calibration()
    return given.scale * given.gauge_factor, given.polynomial[1:], given.hertz


def _corrects(calibration: Calibration | None) -> bool:
    return bool(calibration and calibration.temperature_channel)


# Sentences


def _changes(before: Channel, after: Channel) -> Iterator[str]:
    if before.id != after.id:
        yield f"{before.id} is renamed {after.id}, and keeps its record, model and alarms."
        before = replace(before, was=after.was)
    if changes := _differences(_keys(before), _keys(after)):
        yield f"{after.id}: {changes}."


def _differences(before: dict[str, str], after: dict[str, str]) -> str:
    return "; ".join(
        f"{key} was {before.get(key, 'not set')} and is {after.get(key, 'not set')}"
        for key in before | after
        if before.get(key) != after.get(key)
    )


def _keys_of_site(site: Site) -> dict[str, str]:
    settings = msgspec.to_builtins(replace(site, loads=(), points=()))
    return {key: _toml(value) for key, value in _flat(settings).items()}


def _keys(channel: Channel) -> dict[str, str]:
    keys = {key: _toml(value) for key, value in _flat_channel(channel).items()}
    return keys | {"retired": rfc3339(channel.retired)} if "retired" in keys else keys


def _flat_channel(channel: Channel) -> dict[str, object]:
    """The keys that are set, named as in a point table: `limit.warning_high`, or `dry_level from 2024-06-01...`."""
    keys = _flat({key: value for key, value in msgspec.to_builtins(channel).items() if key not in ("id", "feeds")})
    for feed in channel.feeds:
        given = msgspec.to_builtins(feed) | {"valid": dict(zip(("low", "high"), feed.valid, strict=True))}
        date = f" from {rfc3339(given.pop('since'))}" if "since" in given else ""
        keys |= {key + date: value for key, value in _flat(given).items()} or (
            {f"a change{date}": True} if date else {}
        )
    return keys


def _flat(table: dict[str, object]) -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": each for inner, each in _flat(value).items()}
        elif value not in (None, ()):
            flat[key] = value
    return flat


def _toml(value: object) -> str:
    text = f"{value:.15g}" if isinstance(value, float) else msgspec.json.encode(value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
