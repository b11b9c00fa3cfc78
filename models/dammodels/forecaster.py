"""A fitted model of one site. It imports only numpy and numba, since it is all that a scoring worker needs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dammodels.basis import TERM, Basis, Part
from dammodels.data import Floats, Indices, Loads, Moments
from dammodels.lags import SIGNAL, Lags
from dammodels.normals import NORMAL
from dammodels.tables import BASELINE, CURVE, EXPECTED, HORIZONS, HOURS, NEXT, POINT
from dammodels.tracking import SEEN, STATE_WIDTH, TIME, follow, foresee

__all__ = ["EXTRAPOLATED", "OLD_LOAD", "STATE_WIDTH", "UNFITTED", "YOUNG", "Forecaster", "Lags", "Scores"]

EXTRAPOLATED, OLD_LOAD, YOUNG, UNFITTED = 1, 2, 4, 8
T = np.array([3.0, 0.1, 0.3, 0.4, 1.0])
_TABLES = {"normals": NORMAL, "signals": SIGNAL, "terms": TERM, "curves": CURVE, "points": POINT}


class Scores(NamedTuple):
    """One entry a reading. A 95% band is 1.96 standard deviations either way."""

    expected: Floats
    sd: Floats
    predicted: Floats
    step_sd: Floats
    baseline: Floats
    baseline_sd: Floats
    flags: NDArray[np.uint16]


class Forecaster(NamedTuple):
    basis: Basis
    coefficients: Floats  # (points, 3, terms)
    curves: NDArray[np.void]  # (points, 2)
    points: NDArray[np.void]

    @property
    def fitted(self) -> NDArray[np.bool_]:
        return self.points["fitted"]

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
        """The same for equation 5 by least squares."""
        return self.points["hst_rmse"]

    def tensors(self) -> dict[str, NDArray[Any]]:
        arrays = self.basis._asdict() | {
            "coefficients": self.coefficients,
            "curves": self.curves,
            "points": self.points,
        }
        return {name: array.view(np.uint8) if name in _TABLES else array for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[Any]]) -> "Forecaster":
        def read(name: str) -> NDArray[Any]:
            return np.array(tensors[name]).view(_TABLES.get(name, tensors[name].dtype))

        return cls(Basis(*map(read, Basis._fields)), read("coefficients"), read("curves"), read("points"))

    def lags(self, loads: Loads) -> Lags:
        return self.basis.lags(loads)

    def score(
        self,
        lags: Lags,
        moments: Moments,
        moment: Indices,
        point: Indices,
        value: Floats,
        track: NDArray[np.bool_],
        state: Floats,
    ) -> Scores:
        """Score readings in order. A tracked one gets `predicted`, and then updates its point's row of `state`."""
        numbers, flags = _score(
            self.coefficients,
            self.curves,
            self.points,
            self.basis.terms,
            np.ascontiguousarray(moments.time, np.float64),
            *self.basis.design(lags, moments),
            np.ascontiguousarray(moment, np.int64),
            np.ascontiguousarray(point, np.int64),
            np.ascontiguousarray(value, np.float64),
            np.ascontiguousarray(track, np.bool_),
            state,
            T,
        )
        return Scores(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], flags)

    def expect(self, lags: Lags, moments: Moments) -> Scores:
        """Every point at every moment, as (moments, points) arrays."""
        shape = len(moments.time), len(self.points)
        moment, point = np.indices(shape).reshape(2, -1)
        nothing = np.zeros(len(point))
        scores = self.score(lags, moments, moment, point, nothing, nothing > 0, np.zeros((shape[1], STATE_WIDTH)))
        return Scores(*(column.reshape(shape) for column in scores))

    def outlook(
        self, lags: Lags, loads: Loads, issued: float, horizons: Floats, planned: Floats | None, state: Floats
    ) -> tuple[Floats, Floats]:
        """Each point's value and standard deviation at `issued + horizons`, as (points, horizons) arrays.

        It uses the loads of the days before `issued`. `planned` has a row a day from that day on, NaN where no plan is.
        """
        times = issued + np.asarray(horizons, np.float64)
        ahead, moments = self.basis.planned(lags, loads, int(np.floor(issued)), times, planned)
        design = self.basis.design(ahead, moments)
        return _outlook(self.coefficients, self.curves, self.points, self.basis.terms, times, *design, state)

    def parts(self, lags: Lags, moments: Moments, point: int) -> dict[str, Floats]:
        """A point's expected value as the sum of its causes. The irreversible part carries the instrument's zero."""
        terms = self.basis.design(lags, moments).terms * self.coefficients[point, EXPECTED]
        parts = {part.name.lower(): terms[:, self.basis.terms["part"] == part].sum(axis=1) for part in Part}
        record, curve = self.points[point], self.curves[point, EXPECTED]
        parts["thermal"] += np.interp(moments.time % 1, np.linspace(0, 1, HOURS), record["cycle"][EXPECTED])
        parts["irreversible"] += np.interp(np.abs(moments.time - curve["end"]), HORIZONS, curve["offset"])
        return parts if record["fitted"] else {name: np.full(len(terms), np.nan) for name in parts}


@njit(cache=True, fastmath={"reassoc", "contract"})
def _dots(coefficients: Floats, point: int, terms: Floats, moment: int) -> tuple[float, float, float]:
    expected = baseline = following = 0.0
    for k in range(terms.shape[1]):
        expected += coefficients[point, EXPECTED, k] * terms[moment, k]
        baseline += coefficients[point, BASELINE, k] * terms[moment, k]
        following += coefficients[point, NEXT, k] * terms[moment, k]
    return expected, baseline, following


@njit(cache=True)
def _load_variance(
    coefficients: Floats, point: int, fit: int, table: NDArray[np.void], doubts: Floats, m: int
) -> float:
    """The variance that loads not read add. One load's terms err together, and different loads independently."""
    variance = error = 0.0
    for k in range(len(table)):
        if k and table[k]["load"] != table[k - 1]["load"]:
            variance, error = variance + error**2, 0.0
        error += coefficients[point, fit, k] * doubts[m, k]
    return variance + error**2


@njit(cache=True, error_model="numpy", inline="always")
def _band(curve: np.void, time: float, level: float) -> tuple[float, float, float]:
    """The offset and variance at a time, and the variance added by a level outside the fitted range."""
    since = abs(time - curve["end"])
    h = 1
    while h < len(HORIZONS) - 1 and since > HORIZONS[h]:
        h += 1
    share = (since - HORIZONS[h - 1]) / (HORIZONS[h] - HORIZONS[h - 1])
    offset = curve["offset"][h - 1] + min(share, 1.0) * (curve["offset"][h] - curve["offset"][h - 1])
    variance = curve["variance"][h - 1] + share * (curve["variance"][h] - curve["variance"][h - 1])
    beyond = max(curve["lowest"] - level, 0.0) * curve["below"] + max(level - curve["highest"], 0.0) * curve["above"]
    return offset, variance, beyond**2


@njit(cache=True, inline="always")
def _cycle(record: np.void, fit: int, time: float) -> float:
    place = (time - np.floor(time)) * (HOURS - 1)
    hour = min(int(place), HOURS - 2)
    return record["cycle"][fit, hour] + (place - hour) * (record["cycle"][fit, hour + 1] - record["cycle"][fit, hour])


@njit(cache=True, error_model="numpy")
def _score(
    coefficients: Floats,
    curves: NDArray[np.void],
    points: NDArray[np.void],
    table: NDArray[np.void],
    times: Floats,
    terms: Floats,
    doubts: Floats,
    doubtful: NDArray[np.bool_],
    old: NDArray[np.bool_],
    levels: Floats,
    moment: Indices,
    point: Indices,
    value: Floats,
    track: NDArray[np.bool_],
    state: Floats,
    T: Floats,
) -> tuple[Floats, NDArray[np.uint16]]:
    out, flags = np.empty((6, len(point))), np.empty(len(point), np.uint16)
    for row in range(len(point)):
        m, p = moment[row], point[row]
        record, time, level = points[p], times[m], levels[m]
        for column in range(6):
            out[column, row] = np.nan
        if not record["fitted"]:
            flags[row] = UNFITTED
            continue
        expected, baseline, following = _dots(coefficients, p, terms, m)
        unread = _load_variance(coefficients, p, EXPECTED, table, doubts, m) if doubtful[m] else 0.0

        offset, variance, beyond = _band(curves[p, BASELINE], time, level)
        out[4, row], out[5, row] = (
            baseline + offset + _cycle(record, BASELINE, time),
            np.sqrt(variance + beyond + unread),
        )
        offset, variance, beyond = _band(curves[p, EXPECTED], time, level)
        out[0, row], out[1, row] = (
            expected + offset + _cycle(record, EXPECTED, time),
            np.sqrt(variance + beyond + unread),
        )
        outside = not curves[p, EXPECTED]["lowest"] <= level <= curves[p, EXPECTED]["highest"]
        flags[row] = EXTRAPOLATED * outside + OLD_LOAD * old[m] + YOUNG * record["young"]

        if track[row] and np.isfinite(value[row]):
            following += _cycle(record, NEXT, time)
            error, variance = follow(
                state[p],
                record["noise"],
                time,
                value[row] - following,
                np.sqrt(beyond + unread),
                out[0, row] - following,
                out[1, row] ** 2,
                T,
            )
            out[2, row], out[3, row] = following + error, np.sqrt(max(variance, record["floor"]))
    return out, flags


@njit(cache=True, error_model="numpy")
def _outlook(
    coefficients: Floats,
    curves: NDArray[np.void],
    points: NDArray[np.void],
    table: NDArray[np.void],
    times: Floats,
    terms: Floats,
    doubts: Floats,
    doubtful: NDArray[np.bool_],
    old: NDArray[np.bool_],
    levels: Floats,
    state: Floats,
) -> tuple[Floats, Floats]:
    values, sds = np.full((len(points), len(times)), np.nan), np.full((len(points), len(times)), np.nan)
    for m in range(len(times)):
        for p in range(len(points)):
            record = points[p]
            if not record["fitted"]:
                continue
            expected, _, following = _dots(coefficients, p, terms, m)
            offset, variance, beyond = _band(curves[p, EXPECTED], times[m], levels[m])
            value = expected + offset + _cycle(record, EXPECTED, times[m])
            following += _cycle(record, NEXT, times[m])
            if state[p, SEEN]:
                error, tracked = foresee(state[p], record["noise"], times[m])
                weight = np.exp(-max(times[m] - state[p, TIME], 0.0) / record["reach"])
                variance = weight * tracked + (1 - weight) * (variance + (following + error - value) ** 2 / 2)
                value += weight * (following + error - value)
            unread = _load_variance(coefficients, p, EXPECTED, table, doubts, m) if doubtful[m] else 0.0
            values[p, m] = value
            sds[p, m] = np.sqrt(max(variance, record["floor"]) + beyond + unread)
    return values, sds
