"""A site at a glance: its standing alarms, its model, and each channel's latest reading. Times are in seconds."""

import math

import numpy as np
from msgspec import Struct, field

from damstream.alarms.breach import bounds_of
from damstream.alarms.rules import all_rules
from damstream.clock import DAY, FOREVER, NEVER, SECOND
from damstream.engine import Engine
from damstream.engine.rings import DAYS
from damstream.types import flags
from damstream.types.records import AlarmChange
from damstream.types.site import Bounds, Load, Point


class ModelSummary(Struct):
    number: int
    time: int
    since: int  # it was fitted on no reading before this


class ChannelSummary(Struct):
    """A load, which has a `role`, or a point."""

    id: str
    unit: str
    limit: Bounds  # as numbers: those that formulas give are as at the latest reading
    decimals: int
    flags: tuple[str, ...]
    moving: tuple[str, ...] = ()  # the names of the bounds that formulas give
    was: tuple[str, ...] = ()
    retired: int | None = None
    role: str | None = None
    quantity: str | None = None
    position: tuple[float, float, float] | None = None
    region: int | None = None
    out_of_service: bool = False
    time: int | None = None
    value: float | None = None
    expected: float | None = None
    sd: float | None = None
    fitted: bool = False
    trend: float | None = None
    trend_sd: float | None = None
    rmse: float | None = None
    hst_rmse: float | None = None


class RuleSummary(Struct):
    """What the page needs to know of an alarm rule. Several rules may give the same kind."""

    kind: str
    of_channel: bool
    concerns: str  # the structure, an instrument or the service


def _rules() -> list[RuleSummary]:
    return [RuleSummary(rule.kind, rule.of_channel, rule.concerns) for rule in all_rules()]


class Overview(Struct):
    site: str
    structure: str
    timezone: str
    held: tuple[int, int] | None  # the times of the first and the latest reading
    model: ModelSummary | None
    problem: str | None  # that the site is retired, or why the last refresh gave no new model
    alarms: list[AlarmChange]
    channels: list[ChannelSummary]
    acceptable: list[str] = []  # the ids of the alarms that `accept` would end
    period: tuple[int, int] | None = None  # of a report
    damage: str | None = None  # why the site's own state cannot be shown
    rules: list[RuleSummary] = field(default_factory=_rules)


def overview_of(engine: Engine) -> Overview:
    """A site's overview. It works on an engine that was restored without its windows."""
    site, status = engine.site, engine.status
    quality, out_of_service = _quality(engine), set(engine.alarms.out_of_service())
    latest = engine.latest()[["time", "value", "expected", "sd", "flags"]].tolist()
    rows: list[ChannelSummary] = []
    for channel, region, (time, value, expected, sd, marks) in zip(
        site.channels, engine.regions.tolist(), latest, strict=True
    ):
        limit = bounds_of(engine.alarms.limits[len(rows)]) if channel.limit.formulas else channel.limit
        row = ChannelSummary(channel.id, channel.unit, limit, decimals(sd, value), flags.names(marks))
        row.was, row.retired = channel.was, None if channel.retired == FOREVER else channel.retired // SECOND
        row.out_of_service, row.moving = channel.id in out_of_service, tuple(channel.limit.formulas)
        if time != NEVER:
            row.time, row.value, row.expected, row.sd = time // SECOND, value, expected, sd
        if isinstance(channel, Load):
            row.role = channel.role
        elif isinstance(channel, Point):
            row.quantity, row.position, row.region = channel.quantity, channel.position, region if region >= 0 else None
        if channel.id in quality:
            row.fitted, (row.trend, row.trend_sd, row.rmse, row.hst_rmse) = True, quality[channel.id]
            row.decimals = decimals(np.fmin(sd, row.rmse), value)
        rows.append(row)
    return Overview(
        site.id,
        site.structure,
        site.timezone,
        None if status.watermark == NEVER else (status.first // SECOND, status.watermark // SECOND),
        _model(engine),
        f"{engine.retired}, and is not watched." if engine.retired else status.last_problem,
        engine.alarms.standing(),
        rows,
        engine.alarms.acceptable(),
    )


def decimals(scatter: float, value: float) -> int:
    """Enough to show two digits of the scatter or, where that is not known, three of the value."""
    if 0 < scatter < math.inf:
        return min(12, max(0, 1 - math.floor(math.log10(scatter))))
    return min(12, max(2, 2 - math.floor(math.log10(abs(value))))) if 0 < abs(value) < math.inf else 2


def _model(engine: Engine) -> ModelSummary | None:
    if not (version := engine.version):
        return None
    since = max(engine.status.first, version.time - DAYS * DAY)
    return ModelSummary(version.number, version.time // SECOND, since // SECOND)


def _quality(engine: Engine) -> dict[str, list[float]]:
    if not engine.version:
        return {}
    model = engine.version.forecaster
    figures = np.column_stack([model.trend, model.trend_sd, model.rmse, model.hst_rmse]).tolist()
    return {
        point: row for point, row, fitted in zip(engine.version.points, figures, model.fitted, strict=True) if fitted
    }
