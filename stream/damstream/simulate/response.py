"""How a part of the dam responds to its loads: conduction, seepage, closing joints and friction."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats
from damstream.simulate.geometry import BASE, HEIGHT, SEEPAGE, STRUCTURAL
from damstream.simulate.loads import LEVEL_SWING, MEAN_AIR, MEAN_LEVEL, Climate, diffused, red_noise

# How far an instrument's weights and delays are from its region's, as the standard deviation of their logarithm.
POINT_VARIATION = 0.1


class Behaviour(NamedTuple):
    """Weights are relative: only their ratios matter."""

    elastic: float  # weight of the water's thrust, which acts at once
    power: float  # the thrust grows as this power of the depth
    seepage: float  # weight of the head that has seeped or crept in
    seepage_delay: float  # days
    friction: float  # m of level that a joint resists before it slips, either way
    thermal: float
    thermal_delay: float
    rain: float
    rain_delay: float
    closing: float  # how sharply a joint or crack closes, and stiffens the response, on one side
    daily: float  # amplitude of the daily cycle, in yearly standard deviations
    trend: float  # irreversible, in yearly standard deviations a year

    def varied(self, rng: np.random.Generator) -> "Behaviour":
        return Behaviour(*(np.array(self) * rng.lognormal(0, POINT_VARIATION, len(self))))


def behaviour(mechanism: int, height: float, rng: np.random.Generator) -> Behaviour:
    """Draw a region's behaviour. Higher up the arch is thinner, so heat matters more and arrives sooner."""

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def either_way(odds: float) -> float:
        return 1.0 if rng.random() < odds else -1.0

    if mechanism == STRUCTURAL:
        sense = either_way(0.7)  # tangential movements and stresses take either sign
        return Behaviour(
            elastic=sense,
            power=rng.uniform(1.5, 4.0),
            seepage=sense * between(0.05, 0.5),
            seepage_delay=between(15, 90),
            friction=rng.uniform(0, 3),
            thermal=-sense * either_way(0.75) * between(0.2, 1.2) * (0.5 + height),
            thermal_delay=between(6, 70) * (1.5 - height),
            rain=0.0,
            rain_delay=1.0,
            closing=rng.uniform(0, 0.5),
            daily=between(0.02, 0.1) * (0.5 + height),
            trend=rng.normal(0, 0.06),
        )
    if mechanism == SEEPAGE:
        return Behaviour(
            elastic=between(0.05, 0.8),
            power=rng.uniform(1.0, 2.5),
            seepage=1.0,
            seepage_delay=between(2, 90),
            friction=rng.uniform(0, 1),
            thermal=-between(0.03, 0.5),  # cold opens the cracks
            thermal_delay=between(10, 80),
            rain=between(0.03, 0.7) * (0.5 + height),
            rain_delay=between(2, 30),
            closing=rng.uniform(0, 0.8),
            daily=between(0.003, 0.02),
            trend=rng.normal(0, 0.05),
        )
    delay = between(2, 110)
    return Behaviour(
        elastic=0.0,
        power=1.0,
        seepage=-between(0.02, 0.3),  # the lake cools what it covers
        seepage_delay=between(5, 40),
        friction=0.0,
        thermal=1.0,
        thermal_delay=delay,
        rain=0.0,
        rain_delay=1.0,
        closing=0.0,
        daily=0.4 / delay,
        trend=0.0,
    )


def reversible(how: Behaviour, climate: Climate, time: Floats) -> Floats:
    """The response to the loads at each time, with a standard deviation of very roughly 1."""
    head = (_slipping(climate.level, how.friction) - MEAN_LEVEL) / (LEVEL_SWING / 2)
    warmth = (climate.air - MEAN_AIR) / 6
    wetness = np.tanh(diffused(climate.rain, how.rain_delay) / 8) * 5 - 1.5  # soaked ground takes no more
    # A full lake shields the upstream face from the air.
    exposure = 1 - 0.1 * head
    slow = (
        how.seepage * diffused(head, how.seepage_delay)
        + how.thermal * diffused(warmth * exposure, how.thermal_delay)
        + how.rain * wetness
    )
    depth = (climate.level_at(time) - BASE) / (MEAN_LEVEL - BASE)
    thrust = (depth**how.power - 1) / how.power * HEIGHT / LEVEL_SWING * 1.5
    size = np.linalg.norm([how.elastic + how.seepage, how.thermal, how.rain])
    free = (how.elastic * thrust + np.interp(time, climate.day, slow)) / size
    # On the closed side the slope falls to 1 - closing.
    closed = np.logaddexp(0, -3 * (free + 0.5)) / 3
    return free + min(how.closing, 0.9) * closed + how.daily * climate.daily_cycle(time, delay=0.1)


def disturbance(climate: Climate, time: Floats, memory: float, rng: np.random.Generator) -> Floats:
    """Movement of unit variance that no load explains, and that lasts about `memory` days."""
    return np.interp(time, climate.day, red_noise(len(climate.day), memory, rng))


def _slipping(level: Floats, friction: float) -> Floats:
    """The level as a rough joint follows it: not at all, until it has moved by more than the friction."""
    felt, course = float(level[0]), []
    for now in level.tolist():
        if abs(now - felt) > friction:
            felt = now - friction if now > felt else now + friction
        course.append(felt)
    return np.array(course)
