"""The job that the peers and the control share: decode, join the loads, forecast, filter, judge, store, and encode.

It leaves out much that damstream does besides: windows, duplicates, late readings, waiting for loads, limits,
instrument checks, rejections and the outlook.
"""

import os
from datetime import datetime
from functools import cache
from itertools import groupby, repeat
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.speed.peers import kernel
from dammodels.data import Loads, Moments
from dammodels.forecast.forecaster import Forecaster
from damstream.clock import DAY, from_datetime
from damstream.types import flags
from damstream.types.records import Forecast
from damstream.types.revisions import BAND


class Settings(msgspec.Struct):
    """Handed to a peer as JSON, in the environment variable PEER."""

    kafka: str
    source: str  # topic
    prefix: str  # of the peer's own topics and group
    seed: str  # file with the fitted model and the state that it starts from
    folder: str  # for its state
    per_message: int  # readings, which its batches and pages of state are sized by

    @classmethod
    def given(cls):
        return msgspec.json.decode(os.environ["PEER"], type=cls)


class Message(msgspec.Struct, gc=False):
    site: str
    time: str
    point: str = ""
    value: float = 0.0
    values: dict[str, float] | None = None


decode = msgspec.json.Decoder(Message).decode
encode, _encode_lines = msgspec.json.Encoder().encode, msgspec.json.Encoder().encode_lines


@cache
def _seed(path):
    seed = dict(np.load(Path(path)))
    tensors = {name.removeprefix("model/"): seed[name] for name in seed if name.startswith("model/")}
    return seed, Forecaster.from_tensors(tensors)


class Site:
    """One site's state, in arrays. A scan's loads are taken to come before its points."""

    def __init__(self, site, settings, log):
        seed, forecaster = _seed(settings.seed)
        self._site, self._page, self._log = site, settings.per_message, log
        self._forecaster = Forecaster.from_tensors(forecaster.tensors())  # a copy: real sites share no model
        self._points, self._regions = seed["points"].tolist(), seed["regions"].tolist()
        self._row = {point: row for row, point in enumerate(self._points)}
        self._roles, self._start = tuple(seed["roles"].tolist()), int(seed["start"])
        self._column = {load: column for column, load in enumerate(seed["loads"].tolist())}
        self._is_rain = np.array(self._roles) == "rainfall"

        self._daily = seed["daily"].copy()
        self._today = np.zeros((3, len(self._roles)))  # each load's latest value, its sum and its count
        self._filters, self._rules = seed["filters"].copy(), seed["rules"].copy()
        self._levels = np.zeros(len(self._points), np.int8)  # of the alarms as last announced
        self._bytes = [
            memoryview(array.view(np.uint8).reshape(len(self._points), -1))
            for array in (self._filters, self._rules, self._levels)
        ]
        self._time, self._micros, self._lags, self._scan = "", 0, None, None
        self.alarms = []  # encoded, for the caller to take

    def take(self, message):
        """One message's encoded forecasts, and the key of the state that it changed."""
        if message.time != self._time:
            self._begin(message.time)
        if message.values is None:
            if (row := self._row.get(message.point)) is None:
                self._load(message.point, message.value)
                return [], -1
            return [self._one(row, message.value)], row // self._page
        names = list(message.values)
        key = self._row.get(names[0], -1) // self._page
        self._many(names, list(message.values.values()), forecasts := [])
        return forecasts, key

    def take_batch(self, messages):
        """Many messages' encoded forecasts, a scan at a time, for a framework that hands over batches."""
        forecasts = []
        for time, group in groupby(messages, attrgetter("time")):
            if time != self._time:
                self._begin(time)
            scan = list(group)
            if scan[0].values is None:
                names, values = [each.point for each in scan], [each.value for each in scan]
            else:
                names, values = [], []
                for each in scan:
                    names += each.values
                    values += each.values.values()
            self._many(names, values, forecasts)
        return forecasts

    def page(self, key):
        """The state under a key that `take` gave."""
        if key < 0:
            return self._today.tobytes() + self._daily.tobytes()
        first = key * self._page
        return b"".join([array[first : first + self._page] for array in self._bytes])

    def load_page(self, key, data):
        if key < 0:
            self._today[:], self._daily = np.split(np.frombuffer(data).reshape(-1, len(self._roles)).copy(), [3])
            return
        for array in self._bytes:
            rows = np.asarray(array)[key * self._page :][: self._page]
            rows.flat, data = np.frombuffer(data, np.uint8, rows.size), data[rows.size :]

    def keys(self):
        return range(-1, -(-len(self._points) // self._page))

    def _begin(self, time):
        self._time, self._micros, self._scan = time, from_datetime(datetime.fromisoformat(time)), None
        if (missing := self._micros // DAY - self._start + 1 - len(self._daily)) > 0:
            self._daily = np.pad(self._daily, ((0, missing), (0, 0)), constant_values=np.nan)
            self._today[1:], self._lags = 0, None

    def _load(self, name, value):
        column = self._column[name]
        self._log.rows.append((self._site, -1 - column, self._micros, value, None, None, None, 0))
        total, count = self._today[1, column] + value, self._today[2, column] + 1
        self._today[:, column] = value, total, count
        self._daily[-1, column] = total if self._is_rain[column] else total / count
        self._scan = None

    def _terms(self):
        if self._lags is None:
            self._lags = self._forecaster.lags(Loads(self._roles, self._start, self._daily))
        loads = np.where(self._is_rain, self._today[1], self._today[0])[None]
        moments = Moments(np.array([self._micros / DAY]), loads, np.zeros_like(loads))
        state = self._filters, self._rules, self._levels
        self._scan = kernel.scan_at(self._forecaster, self._lags, moments, self._micros, *state)
        return self._scan

    def _one(self, row, value):
        expected, sd, predicted, marks, changed = kernel.take_one(self._scan or self._terms(), row, value)
        self._log.rows.append((self._site, row, self._micros, value, expected, sd, predicted, marks))
        if changed:
            self._announce(row, value, expected)
        half, residual = BAND * sd, value - expected
        return encode(
            Forecast(
                self._site, self._time, self._points[row], value, expected, expected - half, expected + half,
                predicted, residual, residual / sd, self._regions[row], 1, 0, flags.names(marks),
            )
        )  # fmt: skip

    def _many(self, names, values, forecasts):
        while names and names[0] in self._column:
            self._load(names.pop(0), values.pop(0))
        if not names:
            return
        rows, value = list(map(self._row.__getitem__, names)), np.array(values)
        expected, sd, predicted, marks, changed = kernel.take_many(self._scan or self._terms(), np.array(rows), value)
        if changed:
            for reading in zip(rows, values, expected.tolist(), strict=True):
                self._announce(*reading)
        half, residual = BAND * sd, value - expected
        numbers = np.array([expected, expected - half, expected + half, predicted, residual, residual / sd]).tolist()
        marks, issued = marks.tolist(), (numbers[0], sd.tolist(), numbers[3])
        self._log.rows += zip(repeat(self._site), rows, repeat(self._micros), values, *issued, marks)
        labels = map(self._regions.__getitem__, rows), repeat(1), repeat(0), map(flags.names, marks)
        records = list(map(Forecast, repeat(self._site), repeat(self._time), names, values, *numbers, *labels))
        forecasts += _encode_lines(records).split(b"\n")[:-1]  # quicker than encoding each

    def _announce(self, row, value, expected):
        level, before = kernel.level_of(self._rules, row), self._levels[row]
        if level != before:
            self._levels[row] = level
            state = "cleared" if not level else "changed" if before else "raised"
            alarm = {"site": self._site, "time": self._time, "point": self._points[row], "kind": "residual"}
            alarm |= {"level": "critical" if abs(level or before) == 2 else "warning", "state": state}
            self.alarms.append(encode(alarm | {"value": value, "expected": expected}))
