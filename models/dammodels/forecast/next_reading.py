"""The filter behind `predicted`, which follows a point reading by reading at a constant cost.

It combines two estimates of the next reading by their precision. The short-term one is the next-reading model's
regression plus a Kalman filter on its residuals. The long-term one is `expected` plus its recent mean residual; it
takes over after a gap. The predicted change from the last reading is then damped by the slope of recent changes on
their predictions. See "The next reading" in docs/equations.md.

In every function, `state` is a point's `STATE` and `point` is its `POINT`. `regression` is the value of the
next-reading model's terms, and `band` is the variance about `expected` under known and ordinary loads.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats
from dammodels.statespace.model import (
    WHITE,
    Covariance,
    Mean,
    add_jump,
    as_covariance,
    error_variance,
    initial_covariance,
    innovation,
    predict_covariance,
    predict_mean,
    transition,
    update_covariance,
    update_mean,
)

# Sites store this as plain floats, so the order of the fields is fixed. All zeros is "nothing seen".
STATE = np.dtype(
    [
        ("seen", "f8"),
        ("time", "f8"),
        ("last", "f8"),  # the latest reading, less the part of it that is probably an outlier
        ("walk", "f8"),  # the Kalman filter's state and covariance
        ("ou", "f8"),
        ("slope", "f8"),
        ("covariance", "f8", 6),
        ("variance_scale", "f8"),  # the variance of the latest innovations over the fitted one
        ("outlier", "f8"),  # the part of the latest innovation that was held back, until the next says if it lasts
        ("load_sd", "f8"),  # how far unread or extreme loads may have moved the latest reading
        ("offset", "f8"),  # the recent mean residual from `expected`, and the variance about it
        ("offset_variance", "f8"),
        ("sum_xy", "f8"),  # fading sums for the slope of the change read (y) on the change predicted (x)
        ("sum_xx", "f8"),
    ]
)
STATE_WIDTH = STATE.itemsize // 8
# Standard deviations beyond which an innovation is an outlier. It was a jump if the next keeps this share of it.
LIMIT, KEPT = 3.0, 0.4
# How fast the variance scale follows the innovations, and the weight in it of the fitted variance.
ADAPTATION, FITTED_WEIGHT = 0.15, 0.1
# Innovations have heavier tails than a normal distribution; with this factor, 1.96 deviations hold about 95%.
TAILS = 1.2
# The time constant of the mean residual.
OFFSET_DAYS = 40.0
# The fitted damping weighs as much as this many readings, whose weights fade by this factor at each reading.
DAMPING_WEIGHT, FADING = 20.0, 0.92


@compiled(error_model="numpy")
def start(state: np.void, point: np.void, time: float, regression: float, expected: float, band: float) -> None:
    """Set the filter's state before its first reading, when the best estimate is `expected`."""
    state["seen"], state["time"], state["last"], state["variance_scale"] = 1.0, time, expected, 1.0
    state["walk"], state["offset_variance"] = expected - regression, band
    _keep_covariance(state, initial_covariance(point["noise"], band))


@compiled(inline="always")
def _keep_covariance(state: np.void, p: Covariance) -> None:
    for entry in range(6):
        state["covariance"][entry] = p[entry]


@compiled(error_model="numpy")
def _predicted_state(state: np.void, noise: Floats, days: float) -> tuple[Mean, Covariance]:
    f = transition(noise, days)
    x = predict_mean((state["walk"], state["ou"], state["slope"]), f)
    return x, predict_covariance(as_covariance(state["covariance"]), f, noise, days)


@compiled(error_model="numpy")
def _combined(
    state: np.void, point: np.void, short: float, variance: float, expected: float, band: float
) -> tuple[float, float]:
    """The short-term and long-term estimates weighted by their precision, and the variance of the better one."""
    jump = point["jump_share"] * state["outlier"]
    short, variance = short + jump, variance * state["variance_scale"] + jump**2
    long, long_variance = expected + state["offset"], band + state["offset_variance"]
    return short + variance / (variance + long_variance) * (long - short), min(variance, long_variance + jump**2)


@compiled(error_model="numpy")
def forecast(
    state: np.void, point: np.void, time: float, regression: float, expected: float, band: float
) -> tuple[float, float]:
    """The value at a later time and its variance, if the loads until then were known. The state is not changed."""
    noise = point["noise"]
    x, p = _predicted_state(state, noise, max(time - state["time"], 0.0))
    value, variance = _combined(state, point, regression + x[0] + x[1], error_variance(p, noise), expected, band)
    return value, TAILS**2 * variance


@compiled(error_model="numpy")
def predict_and_update(
    state: np.void,
    point: np.void,
    time: float,
    value: float,
    regression: float,
    expected: float,
    band: float,
    load_sd: float,
) -> tuple[float, float]:
    """The prediction of a reading and its variance, neither of which uses `value`. Then the state takes `value` in.

    `load_sd` is the standard deviation that unread or extreme loads add.
    """
    noise, days, scale = point["noise"], max(time - state["time"], 0.0), state["variance_scale"]
    x, p = _predicted_state(state, noise, days)
    load_variance = 2 * (load_sd - state["load_sd"]) ** 2
    p = add_jump(p, load_variance / scale)
    variance = error_variance(p, noise)
    estimate, estimate_variance = _combined(state, point, regression + x[0] + x[1], variance, expected, band)
    change = estimate - state["last"]
    damping = (state["sum_xy"] + DAMPING_WEIGHT * point["damping"]) / (state["sum_xx"] + DAMPING_WEIGHT)
    predicted = state["last"] + min(max(damping, 0.0), 1.3) * change

    weight = 1 / (estimate_variance + (value - estimate) ** 2 / 4 + change**2 / 10)  # no one reading decides
    state["sum_xy"] = FADING * state["sum_xy"] + weight * change * (value - state["last"])
    state["sum_xx"] = FADING * state["sum_xx"] + weight * change**2

    offset_weight = band / (band + 10 * load_sd**2)  # what uncertain loads may have caused says nothing of the offset
    v, outlier = innovation(x, value - regression), state["outlier"]
    if outlier * v > KEPT * outlier**2:
        jump = np.sign(outlier) * min(abs(v), abs(outlier))
        x, v, p = (x[0] + jump, x[1], x[2]), v - jump, add_jump(p, variance)
        state["offset"] += offset_weight * jump
    square = v**2 / (variance * scale)
    excess = variance * max(square / LIMIT**2 - 1, 0.0)
    p, gain, _ = update_covariance(p, noise[WHITE] + excess)
    state["walk"], state["ou"], state["slope"] = update_mean(x, gain, v)
    _keep_covariance(state, p)
    state["outlier"] = outlier = v * excess / (variance + excess)
    state["variance_scale"] += ADAPTATION * (
        (1 - FITTED_WEIGHT) * scale * min(square, LIMIT**2) + FITTED_WEIGHT - scale
    )

    state["time"], state["load_sd"], state["last"] = time, load_sd, value - (1 - point["jump_share"]) * outlier
    miss, rate = value - outlier - expected - state["offset"], offset_weight * min(days / (days + OFFSET_DAYS), 0.5)
    state["offset"] += rate * miss
    state["offset_variance"] += rate * (miss**2 - state["offset_variance"])
    return predicted, TAILS**2 * max(estimate_variance, load_variance / 2)
