"""The standard hydrostatic-season-time model (the RCM paper's equation 5), its indicators and its measures.

    δ = Σ aᵢHⁱ + c₁t + c₂ ln t + Σⱼ (bⱼ₁ sin 2πjt + bⱼ₂ cos 2πjt) + k

The level is centred and scaled before it is raised to a power. That spans the same curves as the paper's raw H,
whose fourth power is badly conditioned at 1,880 m. Time is in years, from a day before the first reading.
"""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices, Loads, Moments, Panel

YEAR = 365.0
LEVEL = "reservoir_level"


class Indicators(NamedTuple):
    """The paper's temporal indicators, per point. NaN for a point with fewer readings than terms."""

    ageing: Floats  # λ: the largest size of the ageing part since the point's first reading, in the point's unit
    convergence: Floats  # ξ = |c₁ / c₂|


def degree(structure: str) -> int:
    """Of the level polynomial. The paper does not treat embankments; they get the gravity dam's cubic."""
    return 4 if structure == "arch" else 3


def design(time: Floats, level: Floats | None, structure: str) -> Floats:
    """Equation 5's terms at each time (in days): 1, the level's powers, four waves, t and ln t.

    A NaN level counts as the mean level. With no level at all, the powers are left out.
    """
    years = (time - time.min() + 1) / YEAR
    powers = []
    if level is not None and np.isfinite(level).any():
        height = np.nan_to_num((level - np.nanmean(level)) / (np.nanstd(level) or 1.0))
        powers = list(np.vander(height, degree(structure) + 1, increasing=True).T[1:])
    waves = [wave(2 * np.pi * j * years) for j in (1, 2) for wave in (np.sin, np.cos)]
    return np.column_stack([np.ones(len(time)), *powers, *waves, years, np.log(years)])


def design_at(loads: Loads, moments: Moments, structure: str) -> Floats:
    level = moments.value[:, loads.roles.index(LEVEL)] if LEVEL in loads.roles else None
    return design(moments.time, level, structure)


def least_squares(terms: Floats, values: Floats) -> Floats:
    return np.asarray(np.linalg.lstsq(terms, values)[0], np.float64)


def held_out_rmse(terms: Floats, values: Floats, regime: Indices, blocks: list[slice]) -> float:
    """The error in forecasting each block of rows from all the rows before it, with an offset for each regime."""
    terms = np.column_stack([terms, regime[:, None] == np.arange(regime[0] + 1, regime[-1] + 1), values])
    grams = np.array([terms[: rows.start].T @ terms[: rows.start] for rows in blocks])
    # The ridge only keeps the equations solvable when there are fewer rows than terms.
    fits = np.linalg.solve(grams[:, :-1, :-1] + 1e-8 * np.eye(terms.shape[1] - 1), grams[:, :-1, -1:])[:, :, 0]
    errors = np.concatenate([values[rows] - terms[rows, :-1] @ fit for rows, fit in zip(blocks, fits, strict=True)])
    return float(np.sqrt(np.mean(errors**2)))


def indicators(loads: Loads, daily: Panel, structure: str) -> Indicators:
    """Fit equation 5 to each point by least squares, and describe its ageing part."""
    points = len(daily.start) - 1
    ageing, convergence = np.full(points, np.nan), np.full(points, np.nan)
    if not len(daily.value):
        return Indicators(ageing, convergence)
    terms = design_at(loads, daily.moments, structure)
    for point in np.flatnonzero(np.diff(daily.start) >= terms.shape[1]).tolist():
        rows = daily.rows(point)
        own = terms[daily.moment[rows]]
        linear, logarithmic = least_squares(own, daily.value[rows] - daily.value[rows][0])[-2:]
        part = own[:, -2:] @ (linear, logarithmic)
        ageing[point] = np.abs(part - part[0]).max()
        convergence[point] = abs(linear / logarithmic) if logarithmic else 0.0
    return Indicators(ageing, convergence)


def paper_r(measured: Floats, fitted: Floats) -> float:
    """Equation 20's R. The paper calls it a correlation, but it is a ratio of spreads and can exceed 1."""
    mean = measured.mean()
    return float(np.sqrt(np.sum((fitted - mean) ** 2) / np.sum((measured - mean) ** 2)))


def paper_s(measured: Floats, fitted: Floats) -> float:
    """Equation 21's residual standard deviation."""
    return float(np.sqrt(np.sum((fitted - measured) ** 2) / (len(measured) - 1)))
