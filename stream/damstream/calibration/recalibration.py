"""Stored readings, as a changed site file reads them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from damstream.calibration.feed_rules import FeedRule, FeedRules, overflowed
from damstream.calibration.formula import Calibrations, Floats, inverse, other_side
from damstream.calibration.units import SAME, Conversion, conversion
from damstream.clock import FOREVER
from damstream.types.readings import Status
from damstream.types.revisions import Rows
from damstream.types.site import Channel, Feed


class Stretch(NamedTuple):
    """A span of time with one feed in the old site file and one in the new."""

    since: int
    until: int
    old: FeedRule
    new: FeedRule
    same_source: bool

    @property
    def recalibrated(self) -> bool:
        return self.old.calibration != self.new.calibration

    @property
    def other_instrument(self) -> bool:
        """The new calibration is for another channel than the one that the stored raw values came from."""
        return self.recalibrated and not self.same_source


def stretches(before: Channel, after: Channel) -> Iterator[Stretch]:
    starts = sorted({feed.since for feed in before.feeds + after.feeds})
    for since, until in pairwise([*starts, FOREVER]):
        old, new = before.feed_at(since), after.feed_at(since)
        same_source = _device(old) == _device(new) and bool(_names(before, old) & _names(after, new))
        yield Stretch(since, until, FeedRule.of(before, old), FeedRule.of(after, new), same_source)


def unit_change(before: Channel, after: Channel) -> Conversion | None:
    """What takes a value in the old unit to the new one, if anything does."""
    return SAME if after.mislabelled == before.unit else conversion(before.unit, after.unit)


def needs_recalibration(before: Channel, after: Channel) -> bool:
    """Whether `recalibrate` could change any row."""
    return unit_change(before, after) != SAME or any(each.old != each.new for each in stretches(before, after))


def recalibrate(before: Channel, after: Channel, rows: Rows) -> Rows:
    """A copy of one channel's REVISION rows, with `raw`, `value` and `status` as `after` reads them.

    A value that is now invalid or a missing code becomes NOT_READ, and keeps its raw value. A void stays as it is. A
    row with no raw value only has its unit converted. A row with no temperature gets no correction for it.
    """
    rows, unit = rows.copy(), unit_change(before, after)
    for stretch in stretches(before, after):
        inside = (rows["time"] >= stretch.since) & (rows["time"] < stretch.until) & (rows["status"] != Status.VOID)
        if unit == SAME and stretch.old == stretch.new:
            continue
        if stretch.other_instrument:
            rows["raw"][inside] = rows["temperature"][inside] = np.nan
        has_raw = ~np.isnan(rows["raw"])
        rows[inside & has_raw] = _read_again(rows[inside & has_raw], stretch, unit)
        plain = inside & ~has_raw & np.isin(rows["status"], [Status.MEASURED, Status.ABOVE, Status.BELOW])
        plain &= ~np.isnan(rows["value"])
        rows["value"][plain] = _converted(rows["value"][plain], stretch, unit)
        rows["status"][plain & np.isnan(rows["value"])] = Status.NOT_READ
    return rows


def _read_again(rows: Rows, stretch: Stretch, unit: Conversion | None) -> Rows:
    rules, which = FeedRules([stretch.new]), np.zeros(len(rows), np.intp)
    failed = rules.failed(which, rows["raw"])
    if unit and not stretch.old.calibration and not stretch.new.calibration:  # the raw values are in the old unit
        rows["raw"][~failed] = unit.apply(rows["raw"][~failed])
    value = rules.calibrations.apply(which, rows["raw"], rows["temperature"])
    if stretch.new.calibration and not stretch.recalibrated:  # a raw value from `raw_of` is off in its last digits
        value = np.where(np.isnan(rows["value"]), value, rows["value"])
    invalid, dry = rules.invalid_and_dry(which, value)
    bound, old = rows["status"] >= Status.ABOVE, Calibrations([stretch.old.calibration])
    side = other_side(rows["status"], old.falling(which, rows["raw"]) != rules.calibrations.falling(which, rows["raw"]))
    rows["status"] = np.select([bound, failed | overflowed(value) | invalid, dry], [side, Status.NOT_READ, Status.DRY])
    rows["value"] = np.where(bound | (rows["status"] == Status.MEASURED), value, np.nan)
    return rows


def _converted(value: Floats, stretch: Stretch, unit: Conversion | None) -> Floats:
    """Between unlike units, such as kPa and metres, the two calibrations say what a value in one is in the other."""
    if unit:
        return unit.apply(value)
    raw, no_temperature = inverse(stretch.old.calibration, value), np.full(len(value), np.nan)
    value = Calibrations([stretch.new.calibration]).apply(np.zeros(len(value), np.intp), raw, no_temperature)
    return np.where(overflowed(value), np.nan, value)


def _device(feed: Feed) -> str:
    return (feed.device or "").casefold()


def _names(channel: Channel, feed: Feed) -> set[str]:
    return {name.casefold() for name in ((channel.id, *channel.was) if feed.channel is None else (feed.channel,))}
