"""The compiled loops that turn a design into expected values, bands and predictions."""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from dammodels.design.matrix import DOUBTFUL, OLD, STORMY
from dammodels.flags import EXTRAPOLATED, OLD_LOAD, UNFITTED, YOUNG
from dammodels.forecast.next_reading import follow, foresee, start
from dammodels.forecast.parameters import BASELINE, EXPECTED, HORIZONS, HOURS, NEXT

# In scales of the level, a quarter of its range each. Few readings hold the ends of the level curve, so the band
# starts to widen this far inside the fitted range. The flag is set only this far outside it.
THIN, MARGIN = 0.15, 0.05


@compiled(fastmath={"reassoc", "contract"})
def _explained(
    coefficients: Floats, points: NDArray[np.void], p: int, terms: Floats, m: int, time: float
) -> tuple[float, float, float]:
    """What the terms and the daily cycle give for EXPECTED, BASELINE and NEXT."""
    place = (time - np.floor(time)) * (HOURS - 1)
    hour, cycle = min(int(place), HOURS - 2), points[p]["cycle"]
    after, before = place - hour, 1 - (place - hour)
    expected = before * cycle[EXPECTED, hour] + after * cycle[EXPECTED, hour + 1]
    baseline = before * cycle[BASELINE, hour] + after * cycle[BASELINE, hour + 1]
    following = before * cycle[NEXT, hour] + after * cycle[NEXT, hour + 1]
    for k in range(terms.shape[1]):
        expected += coefficients[p, EXPECTED, k] * terms[m, k]
        baseline += coefficients[p, BASELINE, k] * terms[m, k]
        following += coefficients[p, NEXT, k] * terms[m, k]
    return expected, baseline, following


@compiled()
def _load_variance(coefficients: Floats, p: int, table: NDArray[np.void], doubts: Floats, m: int) -> float:
    """The variance that doubtful loads add. One load's terms err together, and different loads independently."""
    variance = error = 0.0
    for k in range(len(table)):
        if k and table[k]["load"] != table[k - 1]["load"]:
            variance, error = variance + error**2, 0.0
        error += coefficients[p, EXPECTED, k] * doubts[m, k]
    return variance + error**2


@compiled(error_model="numpy")
def _band(curve: np.void, time: float, level: float) -> tuple[float, float, float]:
    """The offset and variance at a time, and the variance added by a level outside the fitted range."""
    since, h = abs(time - curve["end"]), 1
    while h < len(HORIZONS) - 1 and since > HORIZONS[h]:
        h += 1
    share = (since - HORIZONS[h - 1]) / (HORIZONS[h] - HORIZONS[h - 1])
    offset = curve["offset"][h - 1] + min(share, 1.0) * (curve["offset"][h] - curve["offset"][h - 1])
    variance = curve["variance"][h - 1] + share * (curve["variance"][h] - curve["variance"][h - 1])
    below, above = max(curve["lowest"] + THIN - level, 0.0), max(level - curve["highest"] + THIN, 0.0)
    return offset, variance, (below * curve["below"] + above * curve["above"]) ** 2


@compiled(error_model="numpy")
def score(
    coefficients: Floats,
    curves: NDArray[np.void],
    points: NDArray[np.void],
    table: NDArray[np.void],
    times: Floats,
    terms: Floats,
    doubts: Floats,
    conditions: NDArray[np.uint8],
    levels: Floats,
    moment: Indices,
    point: Indices,
    value: Floats,
    track: NDArray[np.bool_],
    states: NDArray[np.void],
    out: Floats,
    flags: NDArray[np.uint16],
) -> None:
    """Fill `out`, whose rows are the numbers of `Scores`, and `flags`."""
    for row in range(len(point)):
        m, p = moment[row], point[row]
        record, time, level = points[p], times[m], levels[m]
        for column in range(6):
            out[column, row] = np.nan
        if not record["fitted"]:
            flags[row] = UNFITTED
            continue
        expected, baseline, following = _explained(coefficients, points, p, terms, m, time)
        unsure = _load_variance(coefficients, p, table, doubts, m) if conditions[m] & DOUBTFUL else 0.0

        offset, variance, beyond = _band(curves[p, BASELINE], time, level)
        out[4, row], out[5, row] = baseline + offset, np.sqrt(variance + beyond + unsure)
        offset, variance, beyond = _band(curves[p, EXPECTED], time, level)
        expected += offset
        out[0, row], out[1, row] = expected, np.sqrt(variance + beyond + unsure)
        # A record storm is an extrapolation only for the points that feel the rain.
        outside = conditions[m] & STORMY > 0 and unsure > variance
        outside |= not curves[p, EXPECTED]["lowest"] - MARGIN <= level <= curves[p, EXPECTED]["highest"] + MARGIN
        flags[row] = EXTRAPOLATED * outside + OLD_LOAD * (conditions[m] & OLD > 0) + YOUNG * record["young"]

        if track[row] and np.isfinite(value[row]):
            state = states[p, 0]
            if not state["seen"]:
                start(state, record, time, following, expected, variance)
            doubt = np.sqrt(beyond + unsure)
            out[2, row], variance = follow(state, record, time, value[row], following, expected, variance, doubt)
            out[3, row] = np.sqrt(max(variance, record["floor"]))


@compiled(error_model="numpy")
def outlook(
    coefficients: Floats,
    curves: NDArray[np.void],
    points: NDArray[np.void],
    table: NDArray[np.void],
    times: Floats,
    terms: Floats,
    doubts: Floats,
    conditions: NDArray[np.uint8],
    levels: Floats,
    states: NDArray[np.void],
    values: Floats,
    sds: Floats,
) -> None:
    """Fill `values` and `sds`, which are (points, times), for the points that have a model."""
    for p in range(len(points)):
        record, state = points[p], states[p, 0]
        for m in range(len(times) if record["fitted"] else 0):
            value, _, following = _explained(coefficients, points, p, terms, m, times[m])
            offset, variance, beyond = _band(curves[p, EXPECTED], times[m], levels[m])
            value += offset
            if state["seen"]:
                tracked, tracked_variance = foresee(state, record, times[m], following, value, variance)
                trust = np.exp(-max(times[m] - state["time"], 0.0) / record["reach"])
                # A departure that the filter has followed may last or fade.
                variance += trust * (tracked_variance - variance) + trust * (1 - trust) * (tracked - value) ** 2
                value += trust * (tracked - value)
            unsure = _load_variance(coefficients, p, table, doubts, m) if conditions[m] & DOUBTFUL else 0.0
            values[p, m], sds[p, m] = value, np.sqrt(max(variance, record["floor"]) + beyond + unsure)
