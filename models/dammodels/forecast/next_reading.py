"""The filter behind `predicted`, which follows a point reading by reading at a constant cost.

It holds two views of the next reading. The near one is the short-horizon coefficients plus a Kalman filter on what
they leave. The far one is `expected` plus its recent average error; it takes over after a gap, when the near one
has lost track. The change that they foresee is then scaled by how much of such changes has lately come true.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats
from dammodels.kalman import SLOPE, WANDER, WHITE, Covariance, jumped, observe, spread, transition

# All zeros is "nothing seen".
STATE = np.dtype(
    [
        ("seen", "f8"),
        ("time", "f8"),
        ("last", "f8"),  # the latest reading, less the part of it that is in doubt
        ("walk", "f8"),
        ("wander", "f8"),
        ("slope", "f8"),
        ("covariance", "f8", 6),
        ("loudness", "f8"),  # the factor between the fitted noise and that of the latest readings
        ("surprise", "f8"),  # what the filter refused of the latest reading, until the next says whether it lasts
        ("doubt", "f8"),  # how far unread or extreme loads may have moved the latest reading
        ("offset", "f8"),  # from `expected`
        ("offset_variance", "f8"),
        ("came_true", "f8"),  # running sums of change foreseen × change read, and of change foreseen squared
        ("foreseen", "f8"),
    ]
)
STATE_WIDTH = STATE.itemsize // 8
# Deviations beyond which an innovation is a surprise. It has lasted if the next reading keeps this share of it.
LIMIT, KEPT = 3.0, 0.4
# How fast the loudness follows the innovations, and how much of it stays tied to the fitted noise.
ADAPTATION, ANCHOR = 0.15, 0.1
# Innovations have heavier tails than a normal distribution; with this factor, 1.96 deviations hold about 95%.
TAILS = 1.2
OFFSET_DAYS = 40.0
# The fit's belief in a foreseen change weighs as much as this many readings, which fade by this factor each.
BELIEF_WEIGHT, FADING = 20.0, 0.92


@compiled(error_model="numpy")
def start(state: np.void, point: np.void, time: float, following: float, expected: float, band: float) -> None:
    """Before any reading, the best guess is `expected`, of variance `band`."""
    noise = point["noise"]
    state["seen"], state["time"], state["last"], state["loudness"] = 1.0, time, expected, 1.0
    state["walk"], state["offset_variance"] = expected - following, band
    state["covariance"][0], state["covariance"][3], state["covariance"][5] = band, noise[WANDER], noise[SLOPE]


@compiled(error_model="numpy")
def _advanced(state: np.void, noise: Floats, days: float) -> tuple[Covariance, float, float, float]:
    keep, keep_slope, lead = transition(noise, days)
    c = state["covariance"]
    p = spread((c[0], c[1], c[2], c[3], c[4], c[5]), noise, days, keep, keep_slope, lead)
    return p, state["walk"] + lead * state["slope"], keep * state["wander"], keep_slope * state["slope"]


@compiled(error_model="numpy")
def _blended(
    state: np.void, point: np.void, near: float, variance: float, expected: float, band: float
) -> tuple[float, float]:
    """The two views weighted by their precision, and the variance of the better one."""
    hedge = point["lasting"] * state["surprise"]
    near, variance = near + hedge, variance * state["loudness"] + hedge**2
    far, far_variance = expected + state["offset"], band + state["offset_variance"]
    return near + variance / (variance + far_variance) * (far - near), min(variance, far_variance + hedge**2)


@compiled(error_model="numpy")
def foresee(
    state: np.void, point: np.void, time: float, following: float, expected: float, band: float
) -> tuple[float, float]:
    """The value at a later time and its variance, were the loads until then known."""
    noise = point["noise"]
    p, walk, wander, _ = _advanced(state, noise, max(time - state["time"], 0.0))
    value, variance = _blended(
        state, point, following + walk + wander, p[0] + 2 * p[1] + p[3] + noise[WHITE], expected, band
    )
    return value, TAILS**2 * variance


@compiled(error_model="numpy")
def follow(
    state: np.void,
    point: np.void,
    time: float,
    value: float,
    following: float,
    expected: float,
    band: float,
    doubt: float,
) -> tuple[float, float]:
    """What was predicted for a reading, and the variance of that. Only then is the reading taken in.

    `following` is the short-horizon coefficients' value. `band` is the variance about `expected` under known and
    ordinary loads, and `doubt` the standard deviation that unread or extreme loads add.
    """
    noise, days, loudness = point["noise"], max(time - state["time"], 0.0), state["loudness"]
    p, walk, wander, slope = _advanced(state, noise, days)
    shift = 2 * (doubt - state["doubt"]) ** 2
    p = jumped(p, shift / loudness)
    variance = p[0] + 2 * p[1] + p[3] + noise[WHITE]
    blend, blend_variance = _blended(state, point, following + walk + wander, variance, expected, band)
    change = blend - state["last"]
    belief = (state["came_true"] + BELIEF_WEIGHT * point["belief"]) / (state["foreseen"] + BELIEF_WEIGHT)
    predicted = state["last"] + min(max(belief, 0.0), 1.3) * change

    weight = 1 / (blend_variance + (value - blend) ** 2 / 4 + change**2 / 10)  # no one reading decides
    state["came_true"] = FADING * state["came_true"] + weight * change * (value - state["last"])
    state["foreseen"] = FADING * state["foreseen"] + weight * change**2

    sure = band / (band + 10 * doubt**2)  # what doubtful loads may have caused says nothing of the offset
    innovation, surprise = value - following - walk - wander, state["surprise"]
    if surprise * innovation > KEPT * surprise**2:
        lasted = np.sign(surprise) * min(abs(innovation), abs(surprise))
        walk, innovation, p = walk + lasted, innovation - lasted, jumped(p, variance)
        state["offset"] += sure * lasted
    size = innovation**2 / (variance * loudness)
    excess = variance * max(size / LIMIT**2 - 1, 0.0)
    p, x, y, z, _ = observe(p, noise[WHITE] + excess)
    state["walk"], state["wander"], state["slope"] = (
        walk + x * innovation,
        wander + y * innovation,
        slope + z * innovation,
    )
    for entry in range(6):
        state["covariance"][entry] = p[entry]
    state["surprise"] = innovation * excess / (variance + excess)
    state["loudness"] += ADAPTATION * ((1 - ANCHOR) * loudness * min(size, LIMIT**2) + ANCHOR - loudness)

    state["time"], state["doubt"], state["last"] = time, doubt, value - (1 - point["lasting"]) * state["surprise"]
    miss, rate = value - state["surprise"] - expected - state["offset"], sure * min(days / (days + OFFSET_DAYS), 0.5)
    state["offset"] += rate * miss
    state["offset_variance"] += rate * (miss**2 - state["offset_variance"])
    return predicted, TAILS**2 * max(blend_variance, shift / 2)
