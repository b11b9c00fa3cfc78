"""Weather and the reservoir. Times are days since 1970."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats
from damstream.simulate.geometry import BASE

YEAR = 365.25
MEAN_LEVEL = BASE + 92.0
LEVEL_SWING = 22.0  # the spillway and the intakes keep the level this close to its mean, outside a flood
MEAN_AIR = 10.0
# A flood's course: days from its onset, and the share of the way from the ordinary level to the peak.
_FLOOD_DAYS = (0, 3, 8, 12, 20, 35)
_FLOOD_SHARE = (0, 0.35, 1, 1, 0.45, 0)


class Climate(NamedTuple):
    """The loads at each midnight, from which those at any time follow."""

    day: Floats
    level: Floats
    air: Floats
    rain: Floats  # mm, in the 24 hours before

    def level_at(self, time: Floats) -> Floats:
        peaking = 0.08 * np.sin(2 * np.pi * time)  # the turbines draw by day and the lake refills by night
        return np.interp(time, self.day, self.level) + peaking

    def air_at(self, time: Floats) -> Floats:
        return np.interp(time, self.day, self.air) + 4.0 * self.daily_cycle(time, delay=0.0)

    def rain_at(self, time: Floats, step: float) -> Floats:
        """The depth fallen in the `step` days before each time."""
        total = np.cumsum(self.rain)
        return np.interp(time, self.day, total) - np.interp(time - step, self.day, total)

    def daily_cycle(self, time: Floats, delay: float) -> Floats:
        """The daily temperature cycle, highest at 15:00 plus the delay, stronger in summer and weaker on wet days."""
        clear = 1 / (1 + np.interp(time, self.day, self.rain) / 10)
        return clear * (1 + 0.3 * _season(time, 200)) * np.cos(2 * np.pi * (time - 15 / 24 - delay))

    def flooded(self, onset: float, share: float, since: float) -> "Climate":
        """With a flood that tops every level between `since` and its onset by a share of their range."""
        earlier = self.level[(self.day >= since) & (self.day <= onset)]
        peak = earlier.max() + share * np.ptp(earlier)
        course = np.interp(self.day - onset, _FLOOD_DAYS, _FLOOD_SHARE)
        storm = np.interp(self.day - onset, (0, 3, 7), (0, 60, 0))
        return self._replace(level=self.level + course * (peak - self.level), rain=self.rain + storm)


def climate(first: int, last: int, rng: np.random.Generator) -> Climate:
    day = np.arange(first, last + 1, dtype=float)
    weather = red_noise(len(day), 4.0, rng)
    air = MEAN_AIR + 9.0 * _season(day, 200) + 2.8 * weather + 0.8 * red_noise(len(day), 120.0, rng)

    wet = red_noise(len(day), 2.0, rng) + 0.35 * _season(day, 140) > 0.55
    rain = wet * rng.gamma(0.8, 10.0, len(day))

    # The operator follows a rule curve, which wet and dry years, demand and run-off all pull the lake away from.
    rule = 0.65 * _season(day, 255) + 0.12 * _season(2 * day, 60)
    departure = 0.3 * diffused(red_noise(len(day), 150.0, rng), 12.0) + 0.1 * diffused(
        red_noise(len(day), 12.0, rng), 3.0
    )
    run_off = 0.04 * (diffused(rain, 15.0) - 2.5)
    return Climate(day, MEAN_LEVEL + LEVEL_SWING * np.tanh(rule + departure + run_off), air, rain)


def red_noise(size: int, memory: float, rng: np.random.Generator) -> Floats:
    """A first-order autoregression of unit variance, whose correlation falls to 1/e after `memory` steps."""
    kernel = np.exp(-np.arange(int(7 * memory) + 1) / memory)
    shocks = rng.normal(size=size + len(kernel) - 1)
    return np.convolve(shocks, kernel / np.linalg.norm(kernel), "valid")


def diffused(load: Floats, delay: float) -> Floats:
    """A daily load as it arrives through concrete or rock, `delay` days later on average.

    The kernel is the inverse Gaussian, which solves the diffusion equation for heat or pore pressure with some loss
    on the way. Unlike an exponential lag, it has a dead time and a long tail.
    """
    age = (np.arange(min(int(12 * delay) + 2, 730)) + 0.5) / delay
    kernel = age**-1.5 * np.exp(-((age - 1) ** 2) / (2 * age))
    return np.convolve(np.pad(load, (len(kernel) - 1, 0), "edge"), kernel / kernel.sum(), "valid")


def _season(day: Floats, peak: float) -> Floats:
    return np.cos(2 * np.pi * (day - peak) / YEAR)
