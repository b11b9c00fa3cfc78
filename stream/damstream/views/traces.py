"""A channel's record over a period, as columns to draw. Times are in seconds; NaN is written as null."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct

from dammodels.data import Floats, Indices
from damstream.clock import FOREVER, NEVER, SECOND
from damstream.engine import Engine
from damstream.engine.output import BAND
from damstream.errors import InputError
from damstream.state import Records
from damstream.types import flags
from damstream.views.overview import decimals

Period = tuple[int, int]  # in the engine's time, both ends included
Column = list[float | None]

ALWAYS: Period = (NEVER, FOREVER)


class ForecastAccuracy(Struct):
    """The accuracy of the forecasts issued in a period, over all its readings, not only those drawn."""

    readings: int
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
    parts: dict[str, list[int | float | None]] | None  # with a "time" of their own
    thinned: bool
    accuracy: ForecastAccuracy
    outlook: dict[str, Column] | None = None


def traces_of(engine: Engine, channels: Sequence[str], period: Period, rows: int) -> list[Trace]:
    """One trace a channel, thinned to about `rows` rows. If the period has no end, the outlook is included.

    The engine must have the channels' windows loaded.
    """
    traces = [_trace(engine, number, period, rows) for number in numbers_of(engine, channels)]
    if period[1] == FOREVER:
        _add_outlooks(engine, channels, traces)
    return traces


def numbers_of(engine: Engine, channels: Sequence[str]) -> list[int]:
    for channel in channels:
        if channel not in engine.site.index:
            raise InputError(f"{engine.site.id} has no point or load named {channel!r}")
    return [engine.site.index[channel] for channel in channels]


def _add_outlooks(engine: Engine, channels: Sequence[str], traces: Sequence[Trace]) -> None:
    outlook = engine.outlook()
    for channel, trace in zip(channels, traces, strict=True):
        if ahead := [row for row in outlook if row.point == channel]:
            trace.outlook = {
                "time": [datetime.fromisoformat(row.time).timestamp() for row in ahead],
                "expected": [row.expected for row in ahead],
                "sd": [(row.upper - row.expected) / BAND for row in ahead],
            }


def _trace(engine: Engine, channel: int, period: Period, rows: int) -> Trace:
    record = engine.record(channel)
    record = record[(record["time"] >= period[0]) & (record["time"] <= period[1])]
    days, parts = engine.parts(channel)
    fitted = reversible = np.full(len(record), np.nan)
    if parts and len(days):
        fitted = np.interp(record["time"], days, np.sum(list(parts.values()), axis=0))
        reversible = fitted - np.interp(record["time"], days, parts["irreversible"])
    unforecast = np.isnan(record["expected"])
    model = np.where(unforecast, fitted, record["expected"])
    keep = _extremes(record["value"] - (model if parts else 0), rows)

    measured = np.sort(record["value"][~np.isnan(record["value"])])
    # A two-hundredth of the middle half of the readings is less than a chart can show, whatever the wild ones do.
    low, high = measured[[len(measured) // 4, len(measured) * 3 // 4]] if len(measured) else (0, 0)
    places = decimals(np.fmin.reduce(record["sd"], initial=(high - low) / 20), high) + 1

    def column(values: Floats) -> Column:
        return values.round(places).tolist()

    days_shown = np.flatnonzero((days >= period[0]) & (days <= period[1]))
    days_shown = days_shown[:: 1 + len(days_shown) // rows]
    return Trace(
        time=(record["time"][keep] // SECOND).tolist(),
        value=column(record["value"][keep]),
        expected=column(record["expected"][keep]),
        sd=column(record["sd"][keep]),
        flags=record["flags"][keep].tolist(),
        hindcast=column(np.where(unforecast, fitted, np.nan)[keep]),
        corrected=column((record["value"] - reversible)[keep]),
        parts={
            "time": (days[days_shown] // SECOND).tolist(),
            **{name: column(parts[name][days_shown]) for name in parts},
        }
        if parts
        else None,
        thinned=len(keep) < len(record),
        accuracy=_accuracy(record),
    )


def _extremes(values: Floats, rows: int) -> Indices:
    """The rows with the lowest and the highest value of each stretch, and the last: thinning must hide no departure."""
    if len(values) <= rows:
        return np.arange(len(values))
    size = -(-len(values) // (rows // 2))
    stretches = np.append(values, np.full(-len(values) % size, np.nan)).reshape(-1, size)
    starts, unknown = np.arange(0, len(values), size), np.isnan(stretches)
    lowest, highest = np.where(unknown, np.inf, stretches).argmin(1), np.where(unknown, -np.inf, stretches).argmax(1)
    return np.unique(np.concatenate([starts + lowest, starts + highest, [len(values) - 1]]))


def _accuracy(record: Records) -> ForecastAccuracy:
    residual = record["value"] - record["expected"]
    judged = ~np.isnan(residual) & (record["flags"] & flags.WILD == 0)
    if not judged.any():
        return ForecastAccuracy(len(record), 0, None, None)
    residual, sd = residual[judged], record["sd"][judged]
    in_band, rmse = np.mean(np.abs(residual) <= BAND * sd), np.sqrt(np.mean(residual**2))
    return ForecastAccuracy(len(record), len(residual), float(in_band), float(rmse))
