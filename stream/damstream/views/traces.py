"""A channel's record over a period, as columns to draw. Times are in seconds; NaN is written as null."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct

from dammodels.data import Floats, Indices
from damstream.clock import FOREVER, NEVER, SECOND
from damstream.engine import Engine
from damstream.errors import InputError
from damstream.types import flags
from damstream.types.readings import Status
from damstream.types.revisions import BAND, Rows
from damstream.views.hindcast import Hindcast, Read
from damstream.views.overview import decimals

Period = tuple[int, int]  # in the engine's time, both ends included
Column = list[float | None]

ALWAYS: Period = (NEVER, FOREVER)


class ForecastAccuracy(Struct):
    """The accuracy of the forecasts issued in a period, over all its readings, not only those drawn."""

    readings: int
    daily_means: int  # how many of them are means of a day, from release 0.1.0
    judged: int  # those that had a forecast and were not wild
    in_band: float | None
    rmse: float | None


class Trace(Struct):
    time: list[int]
    value: Column
    expected: Column  # as issued at the time
    sd: Column
    flags: list[int]
    hindcast: Column  # by the model now in use, for readings that had no forecast
    corrected: Column  # the reading less the parts that the loads explain
    parts: dict[str, Column] | None
    thinned: bool
    accuracy: ForecastAccuracy
    outlook: dict[str, Column] | None = None


def traces_of(engine: Engine, read: Read, channels: Sequence[str], period: Period, rows: int) -> Iterator[Trace]:
    """One trace a channel, thinned to about `rows` rows. If the period has no end, the outlook is included.

    The engine must have the loads' windows. Only one channel's record is in memory at a time, beside the loads'.
    """
    for channel in channels:
        if channel not in engine.site.index:
            raise InputError(f"{engine.site.id} has no point or load named {channel!r}")
    version = engine.version
    modelled = version and not set(version.points).isdisjoint(channels)
    hindcast = Hindcast(engine, version, read, *period) if version and modelled else None
    outlooks = _outlooks(engine) if modelled and period[1] == FOREVER else {}
    for channel in channels:
        record = read(channel, *period)
        record = record.compress((record["status"] == Status.MEASURED.value) | (record["status"] == Status.DRY.value))
        trace = _trace(channel, record, hindcast if hindcast and hindcast.covers(channel) else None, rows)
        trace.outlook = outlooks.get(channel)
        yield trace


def reader_of(engine: Engine) -> Read:
    """For an engine that has no archive, and so holds its readings itself."""

    def read(channel: str, start: int, end: int) -> Rows:
        rows = engine.archived([channel])
        return rows[slice(*rows["time"].searchsorted([start, end + 1]))]

    return read


def _outlooks(engine: Engine) -> dict[str, dict[str, Column]]:
    outlooks: dict[str, dict[str, Column]] = defaultdict(lambda: {"time": [], "expected": [], "sd": []})
    for row in engine.outlook():
        columns = outlooks[row.point]
        columns["time"].append(datetime.fromisoformat(row.time).timestamp())
        columns["expected"].append(row.expected)
        columns["sd"].append((row.upper - row.expected) / BAND)
    return outlooks


def _trace(channel: str, record: Rows, hindcast: Hindcast | None, rows: int) -> Trace:
    keep = np.arange(len(record))
    if len(record) > rows:
        model, unforecast = record["expected"].copy(), np.isnan(record["expected"])
        if hindcast and unforecast.any():
            model[unforecast] = sum(hindcast.parts(channel, record["time"][unforecast]).values())
        keep = _extremes(record, record["value"] - model, rows)
    kept = record.take(keep)
    parts = hindcast.parts(channel, kept["time"]) if hindcast and len(kept) else {}
    fitted = np.sum(list(parts.values()), axis=0) if parts else np.full(len(kept), np.nan)

    measured = np.sort(record["value"][~np.isnan(record["value"])])
    # A two-hundredth of the middle half of the readings is less than a chart can show, whatever the wild ones do.
    low, high = measured[[len(measured) // 4, len(measured) * 3 // 4]] if len(measured) else (0, 0)
    places = decimals(np.fmin.reduce(record["sd"], initial=(high - low) / 20), high) + 1

    def column(values: Floats) -> Column:
        return values.round(places).tolist()

    return Trace(
        time=(kept["time"] // SECOND).tolist(),
        value=column(kept["value"]),
        expected=column(kept["expected"]),
        sd=column(kept["sd"]),
        flags=kept["flags"].tolist(),
        hindcast=column(np.where(np.isnan(kept["expected"]), fitted, np.nan)),
        corrected=column(kept["value"] - fitted + parts.get("irreversible", np.nan)),
        parts={name: column(part) for name, part in parts.items()} or None,
        thinned=len(kept) < len(record),
        accuracy=_accuracy(record),
    )


def _extremes(record: Rows, residual: Floats, rows: int) -> Indices:
    """The first and last rows, and those with the lowest and highest value and residual of each stretch of time.

    Wild readings are taken apart, so that one of them hides no departure in its stretch.
    """
    time, wild = record["time"], record["flags"] & flags.WILD > 0
    each = 2 if np.isnan(residual).all() else 4  # rows of a stretch
    edges = np.linspace(time[0], time[-1], max(rows // each, 1), endpoint=False).astype(np.int64)
    starts = np.unique(np.append(0, time.searchsorted(edges[1:]))).clip(max=len(time) - 1)
    stretch = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(time)))
    chosen = [np.array([0, len(time) - 1])]
    for values, among in ((record["value"], ~wild), (residual, ~wild), (record["value"], wild)):
        values = np.where(among, values, np.nan)
        for extreme in (np.fmin, np.fmax) if among.any() else ():
            found = np.flatnonzero(values == extreme.reduceat(values, starts)[stretch])
            chosen.append(found[np.diff(stretch[found], prepend=-1) > 0])  # the first, if several are equal
    return np.unique(np.concatenate(chosen))


def _accuracy(record: Rows) -> ForecastAccuracy:
    residual, means = record["value"] - record["expected"], int(np.count_nonzero(record["flags"] & flags.DAILY_MEAN))
    judged = ~np.isnan(residual) & (record["flags"] & flags.WILD == 0)
    if not judged.any():
        return ForecastAccuracy(len(record), means, 0, None, None)
    residual, sd = residual[judged], record["sd"][judged]
    in_band, rmse = np.mean(np.abs(residual) <= BAND * sd), np.sqrt(np.mean(residual**2))
    return ForecastAccuracy(len(record), means, len(residual), float(in_band), float(rmse))
