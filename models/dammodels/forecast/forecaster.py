"""A fitted model of one site. It imports only numpy and numba, since it is all that a scoring worker needs."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices, Loads, Mask, Moments, Records
from dammodels.design.basis import TERM, Basis, Component
from dammodels.design.lags import SIGNAL, Lags
from dammodels.design.matrix import Design
from dammodels.design.normals import NORMAL
from dammodels.forecast import evaluation
from dammodels.forecast.next_reading import STATE, STATE_WIDTH
from dammodels.forecast.parameters import CURVE, EXPECTED, HORIZONS, HOURS, POINT, Parameters

__all__ = ["STATE_WIDTH", "Forecaster", "Lags", "Scores", "Tensors"]

Tensors = dict[str, np.ndarray]  # each of its own type and shape

# Stored as bytes, since safetensors has no structured types.
_TABLES = {"normals": NORMAL, "signals": SIGNAL, "terms": TERM, "curves": CURVE, "points": POINT}
_TUNING = "tuning/"


class Scores(NamedTuple):
    """One entry a reading, in its point's unit. A 95% band is 1.96 standard deviations either way."""

    expected: Floats  # by the months-ahead model
    sd: Floats
    predicted: Floats  # by the next-reading model; NaN for a reading that is not tracked
    step_sd: Floats
    baseline: Floats  # by the months-ahead model as of about a year ago
    baseline_sd: Floats
    flags: NDArray[np.uint16]  # see `dammodels.flags`


class Forecaster(NamedTuple):
    """The models of all of a site's points. See `parameters` for the arrays, and docs/equations.md for the model."""

    basis: Basis
    coefficients: Floats  # (points, 3, terms)
    curves: Records  # (points, 2)
    points: Records
    tuning: Tensors  # what the next fit starts from. No forecast uses it, and it may be empty

    @classmethod
    def blank(cls, basis: Basis, count: int) -> "Forecaster":
        """For so many points, none of which has a model yet."""
        points = np.zeros(count, POINT)
        points["trend"] = points["trend_sd"] = points["rmse"] = points["hst_rmse"] = np.nan
        return cls(basis, np.zeros((count, 3, len(basis.terms))), np.zeros((count, 2), CURVE), points, {})

    @property
    def fitted(self) -> Mask:
        return self.points["fitted"]

    @property
    def spread(self) -> Floats:
        """The robust standard deviation of each point's readings."""
        return self.points["spread"]

    @property
    def trend(self) -> Floats:
        """Each point's irreversible movement per year."""
        return self.points["trend"]

    @property
    def trend_sd(self) -> Floats:
        return self.points["trend_sd"]

    @property
    def rmse(self) -> Floats:
        """Each point's error on held-out blocks of time; NaN if its record is too short to tell."""
        return self.points["rmse"]

    @property
    def hst_rmse(self) -> Floats:
        """The same for the standard HST model (`dammodels.hst`), fitted by least squares."""
        return self.points["hst_rmse"]

    def tensors(self) -> Tensors:
        arrays = self.basis._asdict() | {
            "coefficients": self.coefficients,
            "curves": self.curves,
            "points": self.points,
            **{_TUNING + name: tensor for name, tensor in self.tuning.items()},
        }
        return {name: array.view(np.uint8) if name in _TABLES else array for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[np.generic]]) -> "Forecaster":
        count, stored = len(tensors["coefficients"]), tensors["points"]
        points = np.zeros((count, POINT.itemsize), np.uint8)
        points[:, : stored.size // max(count, 1)] = stored.reshape(count, stored.size // max(count, 1))
        tensors = {**tensors, "points": points.ravel()}
        own = {name: np.array(tensor).view(_TABLES.get(name, tensor.dtype)) for name, tensor in tensors.items()}
        basis = Basis._make(own[name] for name in Basis._fields)
        tuning = {name.removeprefix(_TUNING): own[name] for name in sorted(own) if name.startswith(_TUNING)}
        return cls(basis, own["coefficients"], own["curves"], own["points"], tuning)

    def lags(self, loads: Loads) -> Lags:
        return self.basis.lags(loads)

    def score(
        self,
        lags: Lags,
        moments: Moments,
        moment: Indices,
        point: Indices,
        value: Floats,
        track: Mask,
        state: Floats,
    ) -> Scores:
        """Score readings in order. `moment`, `point`, `value` and `track` have an entry for each.

        A tracked reading gets `predicted`, and then updates its point's row of `state`, which is (points, STATE_WIDTH).
        """
        numbers, flags = np.empty((6, len(point))), np.empty(len(point), np.uint16)
        evaluation.score(
            *self._inputs(lags, moments),
            np.ascontiguousarray(moment, np.int64),
            np.ascontiguousarray(point, np.int64),
            np.ascontiguousarray(value, np.float64),
            np.ascontiguousarray(track, np.bool_),
            state.view(STATE),
            numbers,
            flags,
        )
        return Scores(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], flags)

    def expect(self, lags: Lags, moments: Moments) -> Scores:
        """Every point at every moment, as (moments, points) arrays."""
        shape = len(moments.time), len(self.points)
        moment, point = np.indices(shape).reshape(2, -1)
        nothing = np.zeros(len(point))
        scores = self.score(lags, moments, moment, point, nothing, nothing > 0, np.zeros((shape[1], STATE_WIDTH)))
        return Scores._make(column.reshape(shape) for column in scores)

    def outlook(
        self, lags: Lags, issued: float, horizons: Floats, planned: Floats | None, state: Floats
    ) -> tuple[Floats, Floats]:
        """Each point's value and standard deviation at `issued + horizons`, as (points, horizons) arrays.

        It uses the loads of the days before `issued`. `planned` has a row a day from that day on, NaN where no plan is.
        """
        times = issued + np.asarray(horizons, np.float64)
        ahead, moments = self.basis.planned(lags, math.floor(issued), times, planned)
        values, sds = np.empty((len(self.points), len(times))), np.empty((len(self.points), len(times)))
        evaluation.outlook(*self._inputs(ahead, moments), state.view(STATE), values, sds)
        return values, sds

    def parts(self, lags: Lags, moments: Moments, point: int) -> dict[str, Floats]:
        """A point's expected value at each moment, split into parts that sum to it: one for each `Component`.

        The irreversible part includes the instrument's zero. Up to the last reading fitted, it is the trend line.
        """
        terms = self.basis.design(lags, moments).terms * self.coefficients[point, EXPECTED]
        parts = {part.name.lower(): terms[:, self.basis.terms["component"] == part].sum(axis=1) for part in Component}
        record, curve = self.points[point], self.curves[point, EXPECTED]
        parts["thermal"] += np.interp(moments.time % 1, np.linspace(0, 1, HOURS), record["cycle"][EXPECTED])
        parts["irreversible"] += np.interp(np.abs(moments.time - curve["end"]), HORIZONS, curve["offset"])
        if record["line_end"]:
            origin, year = self.basis.calendar
            at_end = curve["offset"][0] + self.coefficients[point, EXPECTED, 0] * (curve["end"] - origin) / year
            line = at_end + record["line_gap"] + record["trend"] * (moments.time - curve["end"]) / year
            parts["irreversible"] = np.where(moments.time <= record["line_end"], line, parts["irreversible"])
        parts["irreversible"] -= (moments.time[:, None] < record["break_time"]) @ record["break_step"]
        return parts if record["fitted"] else {name: np.full(len(terms), np.nan) for name in parts}

    def _inputs(self, lags: Lags, moments: Moments) -> tuple[Parameters, Floats, Design]:
        times, design = np.ascontiguousarray(moments.time, np.float64), self.basis.design(lags, moments)
        return Parameters(self.coefficients, self.curves, self.points, self.basis.terms), times, design
