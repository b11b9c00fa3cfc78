"""Which terms a site gets, from the loads that it has. Terms of one block share a prior variance."""

from enum import IntEnum

import numpy as np

from dammodels import hst
from dammodels.data import Loads
from dammodels.design.basis import TERM, Basis, Component
from dammodels.design.lags import RECHARGE, SIGNAL, SOIL
from dammodels.design.matrix import CLOCKS, COSINE, COSINE2, LOG_TIME, ONE, SINE, SINE2, TIME
from dammodels.design.normals import RAIN, TEMPERATURE, YEAR, normals_of
from dammodels.design.soil import DRYING_DAYS, HELD_DAYS

# Time constants in days. They are close enough for a mixture of two to stand for any between them.
LEVEL_LAGS = (2, 6, 20, 60, 200)
BENT_LAGS = (5, 20, 80)
TEMPERATURE_LAGS = (0, 3, 10, 30, 100)
CROSS_LAGS = (10, 60)
RAIN_LAGS = (2, 5, 15, 50)
RECHARGE_LAGS = (4, 12, 40, 120)
OTHER_LAGS = (0, 4, 25, 100)
# Where the level curve may bend, in scales from the middle of the range, which runs from about -2 to 2.
KNOTS = (-1.5, -0.75, 0.0, 0.75, 1.5)
LAGGED_KNOTS = (-1.5, -0.5, 0.5, 1.5)
CROSS_KNOTS = (-1.0, 0.5)
# Rain beyond this quantile of the record is rare, and so is such a move of the level within so many days.
RARE, FAST_DAYS = 0.98, 30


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
    RECHARGE = 13


# A coefficient's prior variance, when the point's readings and the loads all have a spread of about 1.
PRIOR_VARIANCE = {
    Block.TREND: 0.0005,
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
    Block.RECHARGE: 0.15,
    Block.OTHER: 0.02,
    Block.LEVEL_TREND: 0.0002,
}
SEASONAL = (Block.SEASON, Block.HALF_YEAR, Block.LEVEL_SEASON)


class _BasisBuilder:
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

    def add(self, component: Component, block: Block, *factors: int, times: int = ONE) -> None:
        for factor in factors:
            self.terms.append(
                (factor, times, self.signals[factor - CLOCKS][0] if factor >= CLOCKS else -1, component, block)
            )

    def add_seasons(self) -> None:
        self.add(Component.THERMAL, Block.SEASON, SINE, COSINE)
        self.add(Component.THERMAL, Block.HALF_YEAR, SINE2, COSINE2)

    def basis(self, origin: float, year: float) -> Basis:
        signals, terms = np.array(self.signals, SIGNAL), np.array(self.terms, TERM)
        order = np.argsort(signals["load"], kind="stable")
        factor = np.concatenate([np.arange(CLOCKS), CLOCKS + np.argsort(order)])
        terms["first"], terms["second"] = factor[terms["first"]], factor[terms["second"]]
        bounds = np.searchsorted(signals["load"][order], np.arange(len(self.normals) + 1))
        terms = terms[np.argsort(terms["load"], kind="stable")]
        return Basis(self.normals, signals[order], bounds, terms, np.array([origin, year]))


def default_basis(loads: Loads, last_reading: float) -> Basis:
    """The default model's terms. The first is the trend, in years from the last reading."""
    builder = _BasisBuilder(loads)
    builder.add(Component.IRREVERSIBLE, Block.TREND, TIME)
    builder.add_seasons()
    level = builder.roles.get(hst.LEVEL)
    for role, load in builder.roles.items():
        if load == level:
            _add_level(builder, load)
        elif role == TEMPERATURE:
            builder.add(Component.THERMAL, Block.TEMPERATURE, *(builder.signal(load, lag) for lag in TEMPERATURE_LAGS))
            if level is not None:
                for wetted in (
                    builder.signal(level),
                    *(builder.signal(level, power=0, knot=knot) for knot in CROSS_KNOTS),
                ):
                    crossed = (builder.signal(load, lag) for lag in CROSS_LAGS)
                    builder.add(Component.THERMAL, Block.LEVEL_TEMPERATURE, *crossed, times=wetted)
        elif role == RAIN:
            _add_rain(builder, load)
        else:
            component = Component.THERMAL if "temperature" in role else Component.HYDROSTATIC
            builder.add(component, Block.OTHER, *(builder.signal(load, lag) for lag in OTHER_LAGS))
    basis = builder.basis(last_reading, YEAR)
    _mark_extremes(basis, loads, builder.roles)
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
        level, trailing = straight & (signals["rate"] == 1), straight & (signals["rate"] > 1 / FAST_DAYS)
        signals["rare"][trailing] = np.quantile(np.abs(course[:, level] - course[:, trailing]), RARE, axis=0)
        signals["rare"][level] = np.inf


def _add_rain(builder: _BasisBuilder, load: int) -> None:
    builder.add(Component.RAIN, Block.RAIN, *(builder.signal(load, lag) for lag in RAIN_LAGS))
    warmest, mean = np.nan, max(builder.normals[load]["mean"], 0.01)
    if TEMPERATURE in builder.roles:
        air = builder.normals[builder.roles[TEMPERATURE]]
        warmest = np.arctan2(air["sine"], air["cosine"]) * YEAR / (2 * np.pi)
    builder.signals.append((load, SOIL, warmest, 1 / DRYING_DAYS, 1 / (HELD_DAYS * mean), np.inf, np.inf))
    builder.add(Component.RAIN, Block.RECHARGE, *(builder.signal(load, lag, power=RECHARGE) for lag in RECHARGE_LAGS))


def _add_level(builder: _BasisBuilder, load: int) -> None:
    level = builder.signal(load)
    builder.add(Component.HYDROSTATIC, Block.LEVEL, level)
    builder.add(Component.HYDROSTATIC, Block.CURVE, *(builder.signal(load, power=0, knot=knot) for knot in KNOTS))
    builder.add(Component.HYDROSTATIC, Block.LEVEL_LAG, *(builder.signal(load, lag) for lag in LEVEL_LAGS))
    bent = (builder.signal(load, lag, power=0, knot=knot) for lag in BENT_LAGS for knot in LAGGED_KNOTS)
    builder.add(Component.HYDROSTATIC, Block.CURVE_LAG, *bent)
    builder.add(Component.IRREVERSIBLE, Block.LEVEL_TREND, level, times=TIME)  # drains clog and joints wear
    for wave in (SINE, COSINE):
        builder.add(Component.THERMAL, Block.LEVEL_SEASON, level, times=wave)


def paper_basis(loads: Loads, first_reading: float, structure: str) -> Basis:
    """The RCM paper's equation 5, less its constant."""
    builder = _BasisBuilder(loads)
    builder.add(Component.IRREVERSIBLE, Block.TREND, TIME, LOG_TIME)
    builder.add_seasons()
    if (level := builder.roles.get(hst.LEVEL)) is not None:
        powers = range(1, hst.degree(structure) + 1)
        builder.add(Component.HYDROSTATIC, Block.CURVE, *(builder.signal(level, power=power) for power in powers))
    return builder.basis(first_reading - 1, hst.YEAR)
