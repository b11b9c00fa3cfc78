"""A fitted model of one site. It imports only numpy and numba, since it is all that a scoring worker needs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dammodels.basis import TERM, Basis, Part
from dammodels.data import Floats, Indices, Loads, Moments
from dammodels.kalman import NOISE_WIDTH
from dammodels.lags import SIGNAL, Lags
from dammodels.normals import NORMAL
from dammodels.tracking import SEEN, STATE_WIDTH, follow, foresee

__all__ = ["EXTRAPOLATED", "OLD_LOAD", "STATE_WIDTH", "UNFITTED", "YOUNG", "Forecaster", "Lags", "Scores"]

EXTRAPOLATED, OLD_LOAD, YOUNG, UNFITTED = 1, 2, 4, 8
# A point has three sets of coefficients: for the months ahead, the same as of a year ago, and for the next reading.
EXPECTED, BASELINE, NEXT = range(3)
# Days after the last fitted reading at which a point's offset and variance are tabulated.
HORIZONS = np.array([0.0, 7, 30, 90, 180, 365, 730, 1460])
T = np.array([3.0, 0.1, 0.3, 0.4, 1.0])

POINT = np.dtype(
    [
        ("fitted", "f8"),
        ("young", "f8"),
        ("end", "f8", 2),  # the time of the last reading fitted, for EXPECTED and BASELINE
        ("offset", "f8", (2, len(HORIZONS))),
        ("variance", "f8", (2, len(HORIZONS))),
        ("levels", "f8", (2, 2)),  # the lowest and highest scaled level fitted
        ("beyond", "f8", (2, 2)),  # the band's growth per scale of level below and above them
        ("noise", "f8", NOISE_WIDTH),  # of what NEXT leaves
        ("cycle", "f8", 4),  # the daily cycle: sine and cosine of the time of day, and of twice that
        ("floor", "f8"),  # the variance of rounding to the instrument's resolution
        ("trend", "f8"),
        ("trend_sd", "f8"),
        ("rmse", "f8"),
        ("hst_rmse", "f8"),
    ]
)
_TABLES = {"normals": NORMAL, "signals": SIGNAL, "terms": TERM, "points": POINT}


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
    points: NDArray[np.void]

    @property
    def fitted(self) -> NDArray[np.bool_]:
        return self.points["fitted"] > 0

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
        arrays = self.basis._asdict() | {"coefficients": self.coefficients, "points": self.points}
        return {name: array.view(np.uint8) if name in _TABLES else array for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[Any]]) -> "Forecaster":
        def read(name: str) -> NDArray[Any]:
            return np.array(tensors[name]).view(_TABLES.get(name, tensors[name].dtype))

        return cls(Basis(*map(read, Basis._fields)), read("coefficients"), read("points"))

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
        return _outlook(self.coefficients, self.points, self.basis.terms, times, *design, state)

    def parts(self, lags: Lags, moments: Moments, point: int) -> dict[str, Floats]:
        """A point's expected value as the sum of its causes. The irreversible part carries the instrument's zero."""
        terms = self.basis.design(lags, moments).terms * self.coefficients[point, EXPECTED]
        parts = {part.name.lower(): terms[:, self.basis.terms["part"] == part].sum(axis=1) for part in Part}
        record, angle = self.points[point], 2 * np.pi * moments.time
        parts["thermal"] += record["cycle"] @ [np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)]
        since = np.abs(moments.time - record["end"][EXPECTED])
        parts["irreversible"] += np.interp(since, HORIZONS, record["offset"][EXPECTED])
        return parts if record["fitted"] else {name: np.full(len(angle), np.nan) for name in parts}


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
def _band(record: np.void, fit: int, time: float, level: float) -> tuple[float, float, float]:
    """The offset and variance at a time, and the variance added by a level outside the fitted range."""
    since = abs(time - record["end"][fit])
    h = 1
    while h < len(HORIZONS) - 1 and since > HORIZONS[h]:
        h += 1
    share = (since - HORIZONS[h - 1]) / (HORIZONS[h] - HORIZONS[h - 1])
    offset = record["offset"][fit, h - 1] + min(share, 1.0) * (record["offset"][fit, h] - record["offset"][fit, h - 1])
    variance = record["variance"][fit, h - 1] + share * (record["variance"][fit, h] - record["variance"][fit, h - 1])
    below, above = max(record["levels"][fit, 0] - level, 0.0), max(level - record["levels"][fit, 1], 0.0)
    return offset, variance, (below * record["beyond"][fit, 0] + above * record["beyond"][fit, 1]) ** 2


@njit(cache=True, inline="always")
def _cycle(record: np.void, sine: float, cosine: float) -> float:
    cycle = record["cycle"]
    return cycle[0] * sine + cycle[1] * cosine + cycle[2] * 2 * sine * cosine + cycle[3] * (cosine**2 - sine**2)


@njit(cache=True, error_model="numpy")
def _score(
    coefficients: Floats,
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
    current, sine, cosine = -1, 0.0, 0.0
    for row in range(len(point)):
        m, p = moment[row], point[row]
        record, time, level = points[p], times[m], levels[m]
        for column in range(6):
            out[column, row] = np.nan
        if not record["fitted"]:
            flags[row] = UNFITTED
            continue
        if m != current:
            current, sine, cosine = m, np.sin(2 * np.pi * (time % 1)), np.cos(2 * np.pi * (time % 1))
        expected, baseline, following = _dots(coefficients, p, terms, m)
        unread = _load_variance(coefficients, p, EXPECTED, table, doubts, m) if doubtful[m] else 0.0
        cycle = _cycle(record, sine, cosine)

        offset, variance, beyond = _band(record, BASELINE, time, level)
        out[4, row], out[5, row] = baseline + offset + cycle, np.sqrt(variance + beyond + unread)
        offset, variance, beyond = _band(record, EXPECTED, time, level)
        out[0, row], out[1, row] = expected + offset + cycle, np.sqrt(variance + beyond + unread)
        outside = not record["levels"][EXPECTED, 0] <= level <= record["levels"][EXPECTED, 1]
        flags[row] = EXTRAPOLATED * outside + OLD_LOAD * old[m] + YOUNG * (record["young"] > 0)

        if track[row] and np.isfinite(value[row]):
            following += cycle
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
        sine, cosine = np.sin(2 * np.pi * (times[m] % 1)), np.cos(2 * np.pi * (times[m] % 1))
        for p in range(len(points)):
            record = points[p]
            if not record["fitted"]:
                continue
            expected, _, following = _dots(coefficients, p, terms, m)
            offset, variance, beyond = _band(record, EXPECTED, times[m], levels[m])
            value = expected + offset
            if state[p, SEEN]:
                error, tracked = foresee(state[p], record["noise"], times[m])
                weight = np.exp(-max(times[m] - state[p, 1], 0.0) / 60)
                variance = weight * tracked + (1 - weight) * (variance + (following + error - value) ** 2 / 2)
                value += weight * (following + error - value)
            unread = _load_variance(coefficients, p, EXPECTED, table, doubts, m) if doubtful[m] else 0.0
            values[p, m] = value + _cycle(record, sine, cosine)
            sds[p, m] = np.sqrt(max(variance, record["floor"]) + beyond + unread)
    return values, sds
