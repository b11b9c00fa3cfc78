"""What was understood of a site's files, for a person to read."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from damstream import clock
from damstream.calibration.doubts import doubts
from damstream.types.readings import Readings, Status
from damstream.types.site import Channel, Load, Point, Site

if TYPE_CHECKING:
    from damstream.intake.files import FileReadings

_GAP = 3  # cadences; a weekend or one missed round is not a gap
_UNITS = (("d", clock.DAY), ("h", clock.HOUR), ("m", clock.MINUTE), ("s", clock.SECOND))


def describe_site(site: Site) -> Iterator[str]:
    quantities = Counter(point.quantity for point in site.points)
    yield f"Site {site.id}: {site.structure} dam, times in {site.timezone}"
    yield "Loads: " + (", ".join(f"{load.role} = {load.id}" for load in site.loads) or "none")
    yield f"Points: {len(site.points)} (" + ", ".join(f"{count} {name}" for name, count in quantities.items()) + ")"
    if not any(load.role == "reservoir_level" for load in site.loads):
        yield "Note: with no reservoir_level under [loads], no model can explain the reservoir's effect"


def describe_channels(site: Site) -> Iterator[str]:
    rows = [[each.id, _kind(each), each.unit, _fed_by(each), _rules(each)] for each in site.channels]
    return _aligned([["channel", "kind", "unit", "fed by", "has"], *rows])


def describe_table(site: Site, table: "FileReadings") -> Iterator[str]:
    readings = table.readings.take(np.argsort(table.readings.channel, kind="stable"))
    ends = np.searchsorted(readings.channel, np.arange(len(site.channels) + 1))
    rows = [
        [channel.id, _kind(channel), *_record(readings.take(slice(ends[number], ends[number + 1])))]
        for number, channel in enumerate(site.channels)
    ]
    head = ["channel", "kind", "values", "dry", "not read", "first", "last", "cadence", "gaps", "longest", "min", "max"]
    yield from _aligned([head, *rows])
    yield ""
    yield "Readings: " + ", ".join(f"{count:,} {outcome}" for outcome, count in table.counts.items())
    first = {rejection.reason: rejection for rejection in reversed(table.rejected)}
    for reason, count in Counter(rejection.reason for rejection in table.rejected).most_common():
        yield f"Rejected as {reason}: {count:,}, such as {first[reason].source}: {first[reason].message}"
    yield from (f"Note: {note}" for note in (*table.notes, *doubts(site, readings)))


def _kind(channel: Channel) -> str:
    return channel.role if isinstance(channel, Load) else channel.quantity if isinstance(channel, Point) else ""


def _fed_by(channel: Channel) -> str:
    if channel.formula:
        return "its formula"
    names = []
    for feed in channel.feeds:
        name = "nothing" if feed.channel == "" else "/".join(filter(None, (feed.device, feed.channel or channel.id)))
        names.append(name + (f" from {clock.rfc3339(feed.since)}" if feed.since > clock.NEVER else ""))
    return ", ".join(names)


def _rules(channel: Channel) -> str:
    feed = channel.feeds[-1]
    rules = {
        "calibration": feed.calibration is not None,
        "valid range": feed.valid != (None, None),
        "dry level": feed.dry_level is not None,
        "limits": channel.limit != type(channel.limit)(),
        "rates": channel.rate != type(channel.rate)(),
    }
    rules[f"earlier ids {' '.join(channel.was)}"] = bool(channel.was)
    if channel.retired < clock.FOREVER:
        rules[f"retired from {clock.rfc3339(channel.retired)}"] = True
    return ", ".join(name for name, has in rules.items() if has)


def _record(readings: Readings) -> list[str]:
    cells = [str(count) for count in np.bincount(readings.status, minlength=len(Status))[: Status.VOID]]
    time, value = readings.time[readings.status != Status.NOT_READ], readings.value[readings.status == Status.MEASURED]
    cells += [clock.rfc3339(each)[:10] for each in time[[0, -1]]] if time.size else ["-"] * 2
    steps = np.diff(time)
    if steps.size:
        cadence = float(np.median(steps))
        cells += [_span(cadence), str((steps > _GAP * cadence).sum()), _span(steps.max())]
    else:
        cells += ["-"] * 3
    return cells + ([f"{value.min():.6g}", f"{value.max():.6g}"] if value.size else ["-"] * 2)


def _span(micros: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if micros >= size), _UNITS[-1])
    return f"{round(micros / size, 1):g}{unit}"


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
