"""Which terms a site gets, from the loads that it has. Terms of one block share a prior size."""

from enum import IntEnum

import numpy as np

from dammodels import hst
from dammodels.data import Loads
from dammodels.design.basis import TERM, Basis, Part
from dammodels.design.lags import SIGNAL
from dammodels.design.matrix import CLOCKS, COSINE, COSINE2, LOG_TIME, ONE, SINE, SINE2, TIME
from dammodels.design.normals import RAIN, TEMPERATURE, YEAR, normals_of

# Time constants in days. Neighbours are close enough that their mixtures stand for anything between.
LEVEL_LAGS = (1.5, 4, 10, 25, 60, 150, 400)
BENT_LAGS = (5, 20, 80)
TEMPERATURE_LAGS = (0, 1.5, 4, 10, 25, 60, 150)
CROSS_LAGS = (10, 60)
RAIN_LAGS = (1.5, 4, 12, 40, 120)
OTHER_LAGS = (0, 4, 25, 100)
# Where the level curve may bend, in scales from the middle of the range, which runs from about -2 to 2.
KNOTS = (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5)
LAGGED_KNOTS = (-1.5, -0.5, 0.5, 1.5)
CROSS_KNOTS = (-1.0, 0.5)
# Rain beyond this quantile of the record is rare, and so is such a move of the level within so many days.
RARE, RUSH_DAYS = 0.98, 30


class Block(IntEnum):
    TREND = 0
    SEASON = 1
    HALF_YEAR = 2
    LEVEL = 3
    CURVE = 4
    LEVEL_LAG = 5
    CURVE_LAG = 6
    LEVEL_SEASON = 7
    TEMPERATURE = 8
    LEVEL_TEMPERATURE = 9
    RAIN = 10
    OTHER = 11
    LEVEL_TREND = 12


# The usual variance of a coefficient, when the point's readings and the loads all have a spread of about 1.
USUAL = {
    Block.TREND: 0.0015,
    Block.SEASON: 0.01,
    Block.HALF_YEAR: 0.001,
    Block.LEVEL: 0.3,
    Block.CURVE: 0.04,
    Block.LEVEL_LAG: 0.03,
    Block.CURVE_LAG: 0.012,
    Block.LEVEL_SEASON: 0.005,
    Block.TEMPERATURE: 0.05,
    Block.LEVEL_TEMPERATURE: 0.001,
    Block.RAIN: 0.03,
    Block.OTHER: 0.02,
    Block.LEVEL_TREND: 0.0002,
}
SEASONAL = (Block.SEASON, Block.HALF_YEAR, Block.LEVEL_SEASON)


class _Draft:
    def __init__(self, loads: Loads) -> None:
        self.normals = normals_of(loads)
        # A load that never moved explains nothing.
        self.roles = {role: load for load, role in enumerate(loads.roles) if self.normals[load]["spread"] > 1e-9}
        self.signals: list[tuple[int, int, float, float, float, float, float]] = []
        self.terms: list[tuple[int, int, int, int, int]] = []

    def signal(self, load: int, lag: float = 0, *, power: int = 1, knot: float = 0.0) -> int:
        """The factor for a load, lagged by `lag` days."""
        memory = self.normals[load]["memory"]
        signal = (
            load,
            power,
            knot,
            1 - np.exp(-1 / lag) if lag else 1.0,
            np.sqrt(memory / (memory + lag)),
            np.inf,
            np.inf,
        )
        if signal not in self.signals:
            self.signals.append(signal)
        return CLOCKS + self.signals.index(signal)

    def add(self, part: Part, block: Block, *factors: int, times: int = ONE) -> None:
        for factor in factors:
            self.terms.append(
                (factor, times, self.signals[factor - CLOCKS][0] if factor >= CLOCKS else -1, part, block)
            )

    def add_seasons(self) -> None:
        self.add(Part.THERMAL, Block.SEASON, SINE, COSINE)
        self.add(Part.THERMAL, Block.HALF_YEAR, SINE2, COSINE2)

    def basis(self, origin: float, year: float) -> Basis:
        signals, terms = np.array(self.signals, SIGNAL), np.array(self.terms, TERM)
        order = np.argsort(signals["load"], kind="stable")
        factor = np.concatenate([np.arange(CLOCKS), CLOCKS + np.argsort(order)])
        terms["first"], terms["second"] = factor[terms["first"]], factor[terms["second"]]
        bounds = np.searchsorted(signals["load"][order], np.arange(len(self.normals) + 1))
        terms = terms[np.argsort(terms["load"], kind="stable")]
        return Basis(self.normals, signals[order], bounds, terms, np.array([origin, year]))


def default_basis(loads: Loads, last_reading: float) -> Basis:
    """The first term is the trend, in years from the last reading."""
    draft = _Draft(loads)
    draft.add(Part.IRREVERSIBLE, Block.TREND, TIME)
    draft.add_seasons()
    level = draft.roles.get(hst.LEVEL)
    for role, load in draft.roles.items():
        if load == level:
            _add_level(draft, load)
        elif role == TEMPERATURE:
            draft.add(Part.THERMAL, Block.TEMPERATURE, *(draft.signal(load, lag) for lag in TEMPERATURE_LAGS))
            if level is not None:
                for wetted in draft.signal(level), *(draft.signal(level, power=0, knot=knot) for knot in CROSS_KNOTS):
                    crossed = (draft.signal(load, lag) for lag in CROSS_LAGS)
                    draft.add(Part.THERMAL, Block.LEVEL_TEMPERATURE, *crossed, times=wetted)
        elif role == RAIN:
            draft.add(Part.RAIN, Block.RAIN, *(draft.signal(load, lag) for lag in RAIN_LAGS))
        else:
            part = Part.THERMAL if "temperature" in role else Part.HYDROSTATIC
            draft.add(part, Block.OTHER, *(draft.signal(load, lag) for lag in OTHER_LAGS))
    basis = draft.basis(last_reading, YEAR)
    _mark_extremes(basis, loads, draft.roles)
    return basis


def _mark_extremes(basis: Basis, loads: Loads, roles: dict[str, int]) -> None:
    """Note how hard it has rained and how fast the level has moved, so that bands can widen beyond that."""
    signals, course = basis.signals, basis.lags(loads).signal[:, 0]
    if RAIN in roles:
        wet = signals["load"] == roles[RAIN]
        signals["ceiling"][wet] = course[:, wet].max(axis=0)
        signals["rare"][wet] = np.quantile(course[:, wet], RARE, axis=0)
    if hst.LEVEL in roles:
        straight = (signals["load"] == roles[hst.LEVEL]) & (signals["power"] == 1)
        level, trailing = straight & (signals["rate"] == 1), straight & (signals["rate"] > 1 / RUSH_DAYS)
        signals["rare"][trailing] = np.quantile(np.abs(course[:, level] - course[:, trailing]), RARE, axis=0)
        signals["rare"][level] = np.inf


def _add_level(draft: _Draft, load: int) -> None:
    level = draft.signal(load)
    draft.add(Part.HYDROSTATIC, Block.LEVEL, level)
    draft.add(Part.HYDROSTATIC, Block.CURVE, *(draft.signal(load, power=0, knot=knot) for knot in KNOTS))
    draft.add(Part.HYDROSTATIC, Block.LEVEL_LAG, *(draft.signal(load, lag) for lag in LEVEL_LAGS))
    bent = (draft.signal(load, lag, power=0, knot=knot) for lag in BENT_LAGS for knot in LAGGED_KNOTS)
    draft.add(Part.HYDROSTATIC, Block.CURVE_LAG, *bent)
    draft.add(Part.IRREVERSIBLE, Block.LEVEL_TREND, level, times=TIME)  # drains clog and joints wear
    for wave in (SINE, COSINE):
        draft.add(Part.THERMAL, Block.LEVEL_SEASON, level, times=wave)


def paper_basis(loads: Loads, first_reading: float, structure: str) -> Basis:
    """Equation 5, less its constant."""
    draft = _Draft(loads)
    draft.add(Part.IRREVERSIBLE, Block.TREND, TIME, LOG_TIME)
    draft.add_seasons()
    if (level := draft.roles.get(hst.LEVEL)) is not None:
        powers = range(1, hst.degree(structure) + 1)
        draft.add(Part.HYDROSTATIC, Block.CURVE, *(draft.signal(level, power=power) for power in powers))
    return draft.basis(first_reading - 1, hst.YEAR)
