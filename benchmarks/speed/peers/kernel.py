"""The peers' mathematics: damstream's own compiled forecast, filter and alarm rule, behind the cheapest of calls.

So the race is between runtimes, and no peer pays for a slower model. Only this file knows those loops' arguments.
"""

import numpy as np
from numba import types
from numba.experimental import structref

from dammodels.compiled import compiled
from dammodels.forecast.evaluation import score
from dammodels.forecast.forecaster import STATE
from damstream.alarms.fields import dtype_of
from damstream.alarms.judging import ScoredReading, judge
from damstream.alarms.rule import ModelRule
from damstream.alarms.rules import all_rules
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.steps import with_steps
from damstream.clock import FOREVER

_compiled = compiled(draws_on=[rule.__module__ for rule in all_rules()])
_judge = with_steps(judge, tuple(rule for rule in all_rules() if issubclass(rule, ModelRule)))


@structref.register
class _ScanType(types.StructRef):
    pass


class Scan(structref.StructRefProxy):
    """All that the points of one scan share. Handing numba its twenty arrays one by one would cost microseconds."""


structref.define_proxy(
    Scan, _ScanType, ["time", "inputs", "filters", "rules", "settings", "reading", "levels", "scratch"]
)


def scan_at(forecaster, lags, moments, time, filters, rules, levels):
    """Work the terms out, once for all points."""
    settings, reading = np.zeros(len(rules), dtype_of(ChannelSettings)), np.zeros(1, dtype_of(ScoredReading))
    return _scan(time, forecaster._inputs(lags, moments), filters.view(STATE), rules, settings, reading, levels)


@_compiled
def _scan(time, inputs, filters, rules, settings, reading, levels):
    return Scan(
        time, inputs, filters, rules, settings, reading, levels, (np.zeros(1, np.int64), np.zeros(1), _room(1, time))
    )


@_compiled
def _room(count, time):
    """Each reading's moment, whether it is tracked, and its time; and room for its numbers and flags."""
    given = np.zeros(count, np.int64), np.ones(count, np.bool_), np.full(count, time)
    return given, np.empty((6, count)), np.empty(count, np.uint16)


@_compiled
def _take(scan, point, value, room):
    (moment, track, time), out, flags = room
    scored = scan.inputs + (moment, point, value, track, scan.filters, out, flags)  # noqa: RUF005
    score(*scored)
    rules, changes, row = scan.rules, 0, -1
    while row < len(point):
        columns = point, time, value, out[0], out[1], out[2], out[3], out[4], out[5], flags, value, FOREVER, row + 1
        row, _ = _judge(rules, scan.settings, scan.reading, *columns)
        changes += row < len(point) and rules[point[row]].residual.level != scan.levels[point[row]]
    return out, flags, changes


@_compiled
def take_one(scan, point, value):
    """Expected value, its standard deviation, predicted value, flags, and whether the residual alarm has changed."""
    points, values, room = scan.scratch
    points[0], values[0] = point, value
    out, flags, changes = _take(scan, points, values, room)
    return out[0, 0], out[1, 0], out[2, 0], flags[0], changes


@_compiled
def take_many(scan, points, values):
    """The same for different points at once, as arrays."""
    out, flags, changes = _take(scan, points, values, _room(len(points), scan.time))
    return out[0], out[1], out[2], flags, changes


def level_of(rules, point):
    """The residual alarm's level: 0, or 1 for a warning and 2 for critical, with the sign of the departure."""
    return int(rules["residual"]["level"][point])
