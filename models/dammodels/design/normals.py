"""Each load's scale and seasonal normal. They fill the gaps in its record, and give the filling's uncertainty."""

from typing import TypeVar

import numpy as np

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Loads, Mask, Records
from dammodels.hst import LEVEL

TEMPERATURE, RAIN = "air_temperature", "rainfall"
YEAR = 365.25

# A load is scaled to (value - centre) / scale. All else here is in those units, and in days.
NORMAL = np.dtype(
    [
        ("centre", "f8"),
        ("scale", "f8"),
        ("low", "f8"),  # the range read, less gross errors
        ("high", "f8"),
        ("mean", "f8"),  # the seasonal normal: mean + sine · sin + cosine · cos
        ("sine", "f8"),
        ("cosine", "f8"),
        ("spread", "f8"),  # of departures from that normal
        ("memory", "f8"),  # days in which a departure fades to 1/e
        ("daily_change", "f8"),  # rms
        ("cadence", "f8"),  # the usual days between readings
        ("is_rain", "f8"),
        ("is_level", "f8"),
    ]
)
# A lone reading that leaves both its neighbours by this many scales is a gross error.
SPIKE = 2.0
# So is any reading this many scales from the centre: ten times the whole range.
IMPLAUSIBLE = 40.0

_Scaled = TypeVar("_Scaled", float, Floats)


def normals_of(loads: Loads) -> Records:
    normals = np.zeros(len(loads.roles), NORMAL)
    for normal, role, column in zip(normals, loads.roles, loads.daily.T, strict=True):
        normal["is_rain"], normal["is_level"] = role == RAIN, role == LEVEL
        normal["scale"] = normal["memory"] = normal["cadence"] = 1.0
        read = np.flatnonzero(np.isfinite(column))
        if len(read):
            _describe(normal, loads.start + read, column[read])
    return normals


def _describe(normal: np.void, day: Indices, value: Floats) -> None:
    if normal["is_rain"]:
        wet = value[value > 0]
        # Rain beyond a very wet day runs off. The cap also disarms a gauge that reads 9999.
        cap = 2 * np.quantile(wet, 0.98, method="lower") if len(wet) else 0.0
        value = value.clip(0, cap)
        centre, scale = 0.0, value.std()
    else:
        ordered, tail = np.sort(value), max(len(value) // 50, int(len(value) > 4))
        low, high = ordered[tail], ordered[-1 - tail]
        centre, scale = (low + high) / 2, (high - low) / 4 or value.std()
    normal["centre"], normal["scale"] = centre, scale or 1.0
    value = (value - centre) / normal["scale"]
    if not normal["is_rain"]:
        plausible = ~_spikes(value) & (np.abs(value) < IMPLAUSIBLE)
        day, value = (day[plausible], value[plausible]) if plausible.any() else (day, value)
    normal["low"], normal["high"] = value.min(), 2 * value.max() if normal["is_rain"] else value.max()
    if len(day) < 3:
        normal["mean"], normal["memory"] = value.mean(), 1.0 if normal["is_rain"] else YEAR
        return

    gaps = np.diff(day)
    normal["cadence"] = np.median(gaps[-20:])
    if normal["is_rain"]:
        value = value / np.append(normal["cadence"], gaps.clip(max=normal["cadence"]))
    angle = 2 * np.pi * day / YEAR
    waves = np.column_stack([np.ones(len(day)), np.sin(angle), np.cos(angle)])
    # Part of a year says little of the seasons, and a reservoir is run differently from year to year.
    years = max((day[-1] - day[0]) / YEAR, 0.01)
    ridge = len(day) * (0.01 / years**4 + (0.5 / years if normal["is_level"] else 0.0))
    wave = np.linalg.solve(waves.T @ waves + np.diag([0, ridge, ridge]), waves.T @ value)
    normal["mean"], normal["sine"], normal["cosine"] = wave
    departure = value - waves @ wave
    normal["spread"] = departure.std()
    normal["daily_change"] = np.sqrt(np.mean(np.diff(departure) ** 2 / gaps))
    if normal["is_rain"]:
        return
    # A smooth load, such as a level, hardly changes from day to day, so its memory is measured over a month.
    ahead = 30 if normal["daily_change"] < 0.3 * normal["spread"] else 2
    later = np.searchsorted(day, day + ahead).clip(max=len(day) - 1)[:-1]
    lost = np.mean((departure[later] - departure[:-1]) ** 2) / (2 * normal["spread"] ** 2 + 1e-12)
    normal["memory"] = np.median(day[later] - day[:-1]) / -np.log(1 - np.clip(lost, 0.02, 0.95))


def _spikes(value: Floats) -> Mask:
    if len(value) < 3:
        return np.zeros(len(value), bool)
    padded = np.concatenate([value[2:3], value, value[-3:-2]])
    return is_spike(padded[:-2], value, padded[2:])


@compiled()
def is_spike(before: _Scaled, value: _Scaled, after: _Scaled) -> Mask:
    """Whether a scaled reading is far from both its neighbours. It takes single readings or arrays."""
    return np.abs(value - (before + after) / 2) > SPIKE + 2 * np.abs(after - before)


@compiled()
def seasonal(normal: np.void, time: float) -> float:
    angle = 2 * np.pi * time / YEAR
    return normal["mean"] + normal["sine"] * np.sin(angle) + normal["cosine"] * np.cos(angle)


@compiled()
def impute(
    normal: np.void, time: float, since: float, last: float, until: float, following: float
) -> tuple[float, float]:
    """The load at a time when it was not read, and the standard deviation of that estimate.

    `last` was read `since` days before, and `following` is read in `until` days; either span may be infinite.
    Departures from the seasonal normal are taken as a mean-reverting (Ornstein-Uhlenbeck) process.
    """
    if normal["is_rain"]:
        # A gauge gives the depth since its previous reading, so a short gap loses nothing.
        if since < normal["cadence"] or since + until < 2 * normal["cadence"] + 6:
            return 0.0, 0.0
        return max(seasonal(normal, time), 0.0), normal["spread"]
    back, ahead = np.exp(-since / normal["memory"]), np.exp(-until / normal["memory"])
    both = 1 - (back * ahead) ** 2
    value = seasonal(normal, time)
    if back > 0:
        value += back * (1 - ahead**2) / both * (last - seasonal(normal, time - since))
    if ahead > 0:
        value += ahead * (1 - back**2) / both * (following - seasonal(normal, time + until))
    sd = normal["spread"] * np.sqrt((1 - back**2) * (1 - ahead**2) / both)
    return value, min(sd, normal["daily_change"] * min(since, until) * np.sqrt(normal["cadence"]))
