"""The compiled loops that evaluate a model on a design: expected values, bands and predictions.

`p` numbers a point, and `m` a moment, which is a row of the design.
"""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Mask, Records
from dammodels.design.matrix import OVERDUE, RECORD_RAIN, UNCERTAIN, Design
from dammodels.flags import EXTRAPOLATED, OLD_LOAD, UNFITTED, YOUNG
from dammodels.forecast.next_reading import forecast, predict_and_update, start
from dammodels.forecast.parameters import BASELINE, EXPECTED, HOURS, NEXT, Parameters, horizon

# In units of scaled level, a quarter of its range each. Few readings determine the ends of the level curve, so the
# band starts to widen this far inside the fitted range. The flag is set only this far outside it.
WIDEN_INSIDE, FLAG_OUTSIDE = 0.15, 0.05


@compiled(fastmath={"reassoc", "contract"})
def _regressions(
    coefficients: Floats, points: Records, p: int, terms: Floats, m: int, time: float
) -> tuple[float, float, float]:
    """x'β plus the daily cycle, for EXPECTED, BASELINE and NEXT."""
    place = (time - np.floor(time)) * (HOURS - 1)
    hour, cycle = min(int(place), HOURS - 2), points[p]["cycle"]
    after, before = place - hour, 1 - (place - hour)
    expected = before * cycle[EXPECTED, hour] + after * cycle[EXPECTED, hour + 1]
    baseline = before * cycle[BASELINE, hour] + after * cycle[BASELINE, hour + 1]
    short_term = before * cycle[NEXT, hour] + after * cycle[NEXT, hour + 1]
    for k in range(terms.shape[1]):
        expected += coefficients[p, EXPECTED, k] * terms[m, k]
        baseline += coefficients[p, BASELINE, k] * terms[m, k]
        short_term += coefficients[p, NEXT, k] * terms[m, k]
    return expected, baseline, short_term


@compiled()
def _load_variance(coefficients: Floats, p: int, table: Records, term_sd: Floats, m: int) -> float:
    """The variance that uncertain loads add. One load's terms err together, and different loads independently."""
    variance = error = 0.0
    for k in range(len(table)):
        if k and table[k]["load"] != table[k - 1]["load"]:
            variance, error = variance + error**2, 0.0
        error += coefficients[p, EXPECTED, k] * term_sd[m, k]
    return variance + error**2


@compiled(error_model="numpy")
def _band(curve: np.void, time: float, level: float) -> tuple[float, float, float]:
    """The offset and variance at a time, and the variance added by a level outside the fitted range."""
    h, share = horizon(abs(time - curve["end"]))
    offset = curve["offset"][h - 1] + min(share, 1.0) * (curve["offset"][h] - curve["offset"][h - 1])
    variance = curve["variance"][h - 1] + share * (curve["variance"][h] - curve["variance"][h - 1])
    below, above = max(curve["lowest"] + WIDEN_INSIDE - level, 0.0), max(level - curve["highest"] + WIDEN_INSIDE, 0.0)
    return offset, variance, (below * curve["below"] + above * curve["above"]) ** 2


@compiled(error_model="numpy")
def score(
    model: Parameters,
    times: Floats,
    design: Design,
    moment: Indices,
    point: Indices,
    value: Floats,
    track: Mask,
    states: Records,
    out: Floats,
    flags: NDArray[np.uint16],
) -> None:
    """Fill `flags`, and `out`, which is (6, readings) in the order of `Scores`. See `Forecaster.score`."""
    (coefficients, curves, points, table), (terms, term_sd, conditions, levels) = model, design
    for row in range(len(point)):
        m, p = moment[row], point[row]
        record, time, level = points[p], times[m], levels[m]
        for column in range(6):
            out[column, row] = np.nan
        if not record["fitted"]:
            flags[row] = UNFITTED
            continue
        expected, baseline, short_term = _regressions(coefficients, points, p, terms, m, time)
        of_loads = _load_variance(coefficients, p, table, term_sd, m) if conditions[m] & UNCERTAIN else 0.0

        offset, variance, beyond = _band(curves[p, BASELINE], time, level)
        out[4, row], out[5, row] = baseline + offset, np.sqrt(variance + beyond + of_loads)
        curve = curves[p, EXPECTED]
        offset, variance, beyond = _band(curve, time, level)
        expected += offset
        out[0, row], out[1, row] = expected, np.sqrt(variance + beyond + of_loads)
        # Record rain is an extrapolation only for the points that respond to rain.
        outside = conditions[m] & RECORD_RAIN > 0 and of_loads > variance
        outside |= not curve["lowest"] - FLAG_OUTSIDE <= level <= curve["highest"] + FLAG_OUTSIDE
        flags[row] = EXTRAPOLATED * outside + OLD_LOAD * (conditions[m] & OVERDUE > 0) + YOUNG * record["young"]

        if track[row] and np.isfinite(value[row]):
            state = states[p, 0]
            if not state["seen"]:
                start(state, record, time, short_term, expected, variance)
            out[2, row], variance = predict_and_update(
                state, record, time, value[row], short_term, expected, variance, np.sqrt(beyond + of_loads)
            )
            out[3, row] = np.sqrt(max(variance, record["floor"]))


@compiled(error_model="numpy")
def outlook(model: Parameters, times: Floats, design: Design, states: Records, values: Floats, sds: Floats) -> None:
    """Fill `values` and `sds`, which are (points, times), with NaN for a point that has no model."""
    (coefficients, curves, points, table), (terms, term_sd, conditions, levels) = model, design
    for p in range(len(points)):
        record, state = points[p], states[p, 0]
        for m in range(len(times)):
            if not record["fitted"]:
                values[p, m] = sds[p, m] = np.nan
                continue
            value, _, short_term = _regressions(coefficients, points, p, terms, m, times[m])
            offset, variance, beyond = _band(curves[p, EXPECTED], times[m], levels[m])
            value += offset
            if state["seen"]:
                tracked, tracked_variance = forecast(state, record, times[m], short_term, value, variance)
                weight = np.exp(-max(times[m] - state["time"], 0.0) / record["handover_days"])
                # The variance of a mixture: a departure that the filter has followed may last or fade.
                variance += weight * (tracked_variance - variance) + weight * (1 - weight) * (tracked - value) ** 2
                value += weight * (tracked - value)
            of_loads = _load_variance(coefficients, p, table, term_sd, m) if conditions[m] & UNCERTAIN else 0.0
            values[p, m], sds[p, m] = value, np.sqrt(max(variance, record["floor"]) + beyond + of_loads)
