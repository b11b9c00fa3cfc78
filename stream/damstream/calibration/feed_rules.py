"""What a feed does to a raw value, in order: `missing`, `calibration`, `valid`, `dry_level`."""

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.calibration.formula import Calibrations, Floats
from damstream.types.site import Calibration, Channel, Feed, Load, Point

# The ends of 32-bit integers, also as a 32-bit float prints them. Campbell's loggers store NAN and INF so.
_INTEGER_ENDS = (2.0**31 - 1, 2.0**31, 2.147484e9, 2.0**32 - 1, 2.0**32, 4.294967e9)
_LONG_CODES = (9999999.0, 99999999.0, 999999999.0, 9999999999.0, *_INTEGER_ENDS)
# What loggers write for a failed measurement.
FAILURE_CODES = (
    *(-6999.0, -7999.0, -9999.0, -9999.9, -9999.99, -99999.0, -99999.9, -999999.0),
    *(sign * code for code in _LONG_CODES for sign in (1, -1)),
)
# These too, but for quantities such as strain, where they could be real.
SHORT_FAILURE_CODES = (-999.0, -999.9, -999.99)
# And these, where thousands of the unit cannot be real. A flow of 9999 may be, or may be a meter that is overrun.
THOUSANDS_CODES = (6999.0, 7999.0, 9999.0, 9999.9, 9999.99, 99999.0, 99999.9, 999999.0, 32767.0, -32768.0, 65535.0)
# What thermometers give when they are cut off or shorted.
TEMPERATURE_CODES = (-99.0, -99.9, -127.0, -273.0, -273.1, -273.15, -273.2, -327.68, 327.67, 655.35, 999.0, 999.9)
# From here up are the fill and overflow values of netCDF (9.97e36), SCPI (9.9e37) and 32-bit floats (3.4e38).
OVERFLOW = 9e36

_NEVER_NEAR_MINUS_999 = {"displacement", "opening", "piezometric_level", "flow", "temperature", "tilt"}
_TEMPERATURES = {"temperature", "air_temperature"}
_LEVELS = {"piezometric_level", "reservoir_level", "tailwater_level"}
_NEVER_THOUSANDS = {"displacement", "opening", "rainfall", *_TEMPERATURES}  # unless in micrometres

Mask = NDArray[np.bool_]


class FeedRule(NamedTuple):
    """The default leaves every number as it is."""

    codes: tuple[float, ...] = ()
    calibration: Calibration | None = None
    valid: tuple[float | None, float | None] = (None, None)
    dry_level: float | None = None
    never_negative: bool = False  # a rain gauge's negative number is a code, or the reset of its counter

    @classmethod
    def of(cls, channel: Channel, feed: Feed) -> "FeedRule":
        kind = channel.role if isinstance(channel, Load) else channel.quantity if isinstance(channel, Point) else ""
        codes, unit = FAILURE_CODES + feed.missing, channel.unit.casefold()
        if feed.calibration is None:
            codes += SHORT_FAILURE_CODES * (isinstance(channel, Load) or kind in _NEVER_NEAR_MINUS_999)
            codes += TEMPERATURE_CODES * (kind in _TEMPERATURES and unit not in ("ohm", "ω"))
            in_metres = kind in _LEVELS and not unit.startswith(("f", "c", "mm", "in", "kpa", "mbar", "hpa"))
            if in_metres or (kind in _NEVER_THOUSANDS and not unit.startswith(("μ", "u", "mic", "ohm", "ω"))):
                codes += THOUSANDS_CODES
        return cls(codes, feed.calibration, feed.valid, feed.dry_level, kind == "rainfall")


class FeedRules:
    """Many rules as one table, applied to a whole batch at once. `which` gives the number of each value's rule."""

    def __init__(self, rules: Sequence[FeedRule]) -> None:
        code_sets = {each: number for number, each in enumerate(dict.fromkeys(rule.codes for rule in rules))}
        width = max(map(len, code_sets))
        self._codes = np.array([each + (nan,) * (width - len(each)) for each in code_sets])
        self._code_set = np.array([code_sets[rule.codes] for rule in rules])
        self._may_be_code = np.zeros(2**16, bool)  # by hash, which spares nearly every value the comparisons
        self._may_be_code[_hash(np.append(self._codes, -0.0))] = True
        self._never_negative = np.array([rule.never_negative for rule in rules])
        self.calibrations = Calibrations([rule.calibration for rule in rules])
        self._levels = np.array([(*rule.valid, rule.dry_level) for rule in rules], float)  # None becomes NaN
        self.any_levels = not np.isnan(self._levels).all()

    def failed(self, which: NDArray[np.intp], raw: Floats) -> Mask:
        """Which raw values stand for a failed measurement."""
        failed = overflowed(raw)
        failed |= (raw < 0) & self._never_negative.take(which)
        if (rows := self._may_be_code.take(_hash(raw)).nonzero()[0]).size:
            failed[rows] |= (self._codes[self._code_set[which[rows]]] == raw[rows, None]).any(axis=1)
        return failed

    def invalid_and_dry(self, which: NDArray[np.intp], value: Floats) -> tuple[Mask, Mask]:
        low, high, dry_level = self._levels[which].T
        return (value < low) | (value > high), value <= dry_level


def usable_temperatures(temperature: Floats, zero_temperature: Floats) -> Floats:
    """NaN in place of those that no instrument in a dam can have, which are a dead thermistor's.

    The temperature of the zero reading shows the scale. Over 130 it is not in degrees, and only codes are known.
    """
    highest = np.where(zero_temperature < 32, 85, 185)  # 85 °C is also what a DS18B20 gives after a power cut
    possible = (zero_temperature > 130) | ((temperature > -50) & (temperature < highest))
    return np.where(possible & ~np.isin(temperature, TEMPERATURE_CODES), temperature, nan)


def _hash(values: Floats) -> NDArray[np.int64]:
    """Fibonacci hashing of the bits, to -2¹⁵ up to 2¹⁵."""
    return values.view(np.int64) * -0x61C8864680B583EB >> 48


def overflowed(value: Floats) -> Mask:
    """NaN counts too."""
    return ~(abs(value) < OVERFLOW)
