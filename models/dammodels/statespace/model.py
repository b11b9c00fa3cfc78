"""The error model in continuous time, and one step of its Kalman filter. Every filter in the package is made of these.

    e(t) = w(t) + u(t) + ε        ε is white noise
    dw = s dt + √q dB₁            w is a random walk with the slope s
    du = -u/τᵤ dt + ... dB₂       u and s are Ornstein-Uhlenbeck (OU) processes, which revert to zero
    ds = -s/τₛ dt + ... dB₃

The state is (w, u, s). Time is in days. Variances are in the point's unit squared, or relative to a common factor.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats

# A `noise` is an array of the six parameters: the variance of ε, the variance of u, τᵤ, q (a variance a day), the
# variance of s, and τₛ.
WHITE, OU, OU_DAYS, WALK, SLOPE, SLOPE_DAYS, NOISE_WIDTH = range(7)
# The variance of an offset that nothing is known about, relative to the noise: a diffuse prior.
DIFFUSE = 1e9
_IS_VARIANCE = np.isin(np.arange(NOISE_WIDTH), (WHITE, OU, WALK, SLOPE)) * 1.0

# Tuples, which compiled loops keep in registers.
Mean = tuple[float, float, float]  # w, u, s
Gain = tuple[float, float, float]  # the Kalman gain on each of those
Covariance = tuple[float, float, float, float, float, float]  # the upper triangle of P: ww, wu, ws, uu, us, ss
Transition = tuple[float, float, float]  # the entries a, b and c of F = [[1, 0, c], [0, a, 0], [0, 0, b]]


def rescaled(noise: Floats, factor: float | Floats) -> Floats:
    """The same noise with its variances multiplied by `factor`."""
    return noise * factor**_IS_VARIANCE


@compiled(inline="always")
def initial_covariance(noise: Floats, offset_variance: float) -> Covariance:
    """P before any reading: u and s have their stationary variances."""
    return offset_variance, 0.0, 0.0, noise[OU], 0.0, noise[SLOPE]


@compiled(inline="always")
def as_covariance(entries: Floats) -> Covariance:
    return entries[0], entries[1], entries[2], entries[3], entries[4], entries[5]


@compiled(inline="always")
def transition(noise: Floats, days: float) -> Transition:
    """F over so many days: a = exp(-days/τᵤ), b = exp(-days/τₛ) and c = τₛ(1 - b)."""
    slope_decay = np.exp(-days / noise[SLOPE_DAYS])
    return np.exp(-days / noise[OU_DAYS]), slope_decay, noise[SLOPE_DAYS] * (1 - slope_decay)


@compiled(inline="always")
def predict_mean(x: Mean, f: Transition) -> Mean:
    """Fx."""
    return x[0] + f[2] * x[2], f[0] * x[1], f[1] * x[2]


@compiled(inline="always")
def predict_covariance(p: Covariance, f: Transition, noise: Floats, days: float) -> Covariance:
    """FPF' + Q, where `f` is the transition over `days`."""
    (a, b, c), tau, slope = f, noise[SLOPE_DAYS], noise[SLOPE]
    short = days < 0.01 * tau  # the exact form would lose all its digits to cancellation
    from_slope = slope * (2 * days**3 / (3 * tau) if short else 2 * tau * (days - c) - c**2)
    return (
        p[0] + 2 * c * p[2] + c**2 * p[5] + noise[WALK] * days + from_slope,
        a * (p[1] + c * p[4]),
        b * (p[2] + c * p[5]) + slope * c**2 / tau,
        a**2 * p[3] + noise[OU] * (1 - a**2),
        a * b * p[4],
        b**2 * p[5] + slope * (1 - b**2),
    )


@compiled(inline="always")
def add_jump(p: Covariance, variance: float) -> Covariance:
    """P after a jump of the walk whose size is unknown, with this variance."""
    return p[0] + variance, p[1], p[2], p[3], p[4], p[5]


@compiled(inline="always")
def innovation(x: Mean, error: float) -> float:
    """e - Zx, with Z = (1, 1, 0)."""
    return error - x[0] - x[1]


@compiled(inline="always")
def error_variance(p: Covariance, noise: Floats) -> float:
    """ZPZ' + var ε: the variance of an error that has not been read yet."""
    return p[0] + 2 * p[1] + p[3] + noise[WHITE]


@compiled(inline="always")
def update_covariance(p: Covariance, white: float) -> tuple[Covariance, Gain, float]:
    """After a reading whose white noise has this variance: P - KSK', the gain K = PZ'/S, and S = ZPZ' + white."""
    w, u, s = p[0] + p[1], p[1] + p[3], p[2] + p[4]
    variance = w + u + white
    inverse = 1 / variance
    k = w * inverse, u * inverse, s * inverse
    after = p[0] - k[0] * w, p[1] - k[0] * u, p[2] - k[0] * s, p[3] - k[1] * u, p[4] - k[1] * s, p[5] - k[2] * s
    return after, k, variance


@compiled(inline="always")
def update_mean(x: Mean, gain: Gain, innovation: float) -> Mean:
    """x + Kv."""
    return x[0] + gain[0] * innovation, x[1] + gain[1] * innovation, x[2] + gain[2] * innovation
