"""A small dam whose truth is known exactly, built from arrays alone."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Loads, Moments, Panel
from dammodels.fit.site import Facts, fit
from dammodels.forecast.forecaster import STATE_WIDTH

START = 18_000
NOISE = 0.05
ROLES = ("reservoir_level", "air_temperature", "rainfall")


def lagged(load, days):
    """Through the gamma kernel, which is none of the model's own lags."""
    age = np.arange(8 * days)
    kernel = age * np.exp(-2 * age / days)
    return np.convolve(np.pad(load, (len(age) - 1, 0), "edge"), kernel / kernel.sum(), "valid")


class Dam(NamedTuple):
    """A row a day from START. NaN is "not read"."""

    loads: np.ndarray
    values: np.ndarray
    roles: tuple = ROLES

    @classmethod
    def of(cls, years=4, points=1, seed=0):
        rng, day = np.random.default_rng(seed), np.arange(int(365 * years))
        level = 1850 + 10 * np.sin(day / 58.1) + 40 * lagged(rng.normal(size=len(day)), 30) * (day > 60)
        air = 10 + 9 * np.cos(day / 58.1 + 1) + 3 * rng.normal(size=len(day))
        rain = rng.gamma(0.3, 10, len(day))
        head = (level - 1850) / 10
        truth = head + 0.15 * head**2 + 0.8 * lagged(head, 20) - 0.06 * lagged(air, 12) + 0.05 * lagged(rain, 6)
        values = truth[:, None] * rng.uniform(0.8, 1.25, points) + NOISE * rng.normal(size=(len(day), points))
        return cls(np.column_stack([level, air, rain]), 100 + values, ROLES)

    def daily(self, end=None):
        return Loads(self.roles, START, self.loads[:end])

    def moments(self, days):
        every = np.arange(len(self.loads))[:, None]
        last = np.maximum.accumulate(np.where(np.isfinite(self.loads), every, -1))[days]
        value = np.take_along_axis(self.loads, last.clip(0), axis=0)
        days = np.asarray(days)
        return Moments(START + days + 0.0, value, np.where(last < 0, np.inf, days[:, None] - last))

    def panel(self, end):
        read = np.isfinite(self.values[:end])
        point, moment = np.nonzero(read.T)
        start = np.append(0, read.sum(axis=0).cumsum())
        return Panel(self.moments(np.arange(end)), start, moment, self.values[moment, point], np.ones_like(moment))

    def fit(self, end=-365, pipeline="default", previous=None, **facts):
        end, count = end % len(self.loads), self.values.shape[1]
        facts = Facts.plain(["displacement"] * count, np.zeros(count, int))._replace(**facts)
        panel, options = self.panel(end), {"previous": previous, "previous_rows": np.arange(count)}
        return fit(self.daily(end), panel, panel, facts, structure="arch", pipeline=pipeline, **options)

    def expect(self, model, days=slice(-365, None)):
        return model.expect(model.lags(self.daily()), self.moments(np.arange(len(self.loads))[days]))

    def error(self, model, days=slice(-365, None)):
        return np.sqrt(np.nanmean((self.values[days] - self.expect(model, days).expected) ** 2, axis=0))

    def track(self, model, days, state=None):
        """Score the readings of these days in order."""
        moment, point = np.nonzero(np.isfinite(self.values[days]))
        state = np.zeros((self.values.shape[1], STATE_WIDTH)) if state is None else state
        value, track = self.values[days][moment, point], np.ones(len(point), bool)
        return model.score(model.lags(self.daily()), self.moments(days), moment, point, value, track, state)

    def copy(self):
        return self._replace(loads=self.loads.copy(), values=self.values.copy())
