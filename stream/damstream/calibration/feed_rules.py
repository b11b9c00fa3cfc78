"""What a feed does to a raw value, in order: `missing`, `calibration`, `valid`, `dry_level`."""

import re
from collections.abc import Sequence
from math import inf, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.calibration.formula import Calibrations, Floats
from damstream.types.site import Calibration, Channel, Feed, Load, Point


def _with_float32(*codes: float) -> tuple[float, ...]:
    """A Modbus register holds -9999.9 as a 32-bit float, and a gateway passes that on as -9999.900390625."""
    return tuple(dict.fromkeys([*codes, *np.array(codes, np.float32).tolist()]))


# The ends of 32-bit integers, also as a 32-bit float prints them. Campbell's loggers store NAN and INF so.
_INTEGER_ENDS = (2.0**31 - 1, 2.0**31, 2.147484e9, 2.0**32 - 1, 2.0**32, 4.294967e9)
_LONG_CODES = (9999999.0, 99999999.0, 999999999.0, 9999999999.0, *_INTEGER_ENDS)
# What loggers write for a failed measurement.
FAILURE_CODES = (
    *_with_float32(-6999.0, -7999.0, -9999.0, -9999.9, -9999.99, -99999.0, -99999.9, -99999.99, -999999.0),
    *(sign * code for code in _LONG_CODES for sign in (1, -1)),
)
# These too, but for quantities such as strain, where they could be real.
SHORT_FAILURE_CODES = _with_float32(-999.0, -999.9, -999.99)
# And these, where thousands of the unit cannot be real. A flow of 9999 may be, or may be a meter that is overrun.
THOUSANDS_CODES = _with_float32(
    6999.0, 7999.0, 9999.0, 9999.9, 9999.99, 99999.0, 99999.9, 999999.0, 32767.0, -32768.0, 65535.0
)
# What thermometers give when they are cut off or shorted.
TEMPERATURE_CODES = _with_float32(
    -99.0, -99.9, -127.0, -273.0, -273.1, -273.15, -273.2, -327.68, 327.67, 655.35, 999.0, 999.9
)
# From here up are the fill and overflow values of netCDF (9.97e36), SCPI (9.9e37) and 32-bit floats (3.4e38).
OVERFLOW = 9e36

_NEVER_NEAR_MINUS_999 = {"displacement", "opening", "piezometric_level", "flow", "temperature", "tilt"}
_TEMPERATURES = {"temperature", "air_temperature"}
# Units in which a quantity never reaches thousands, or no unit. In any other, such as Pa or digits, 9999 may be real.
_METRES = re.compile(r"$|m(?![mv]|bar|ic|il|a$|s$)")  # with any datum, as in masl or mAOD
_LENGTHS = re.compile(r"([mc]?m|in|ft|feet|inch(es)?|(milli|centi)?met(er|re)s?)?$")
_DEGREES = re.compile(r"$|[°º℃℉]|deg|o?[cfk]$|cel|fahr|kelvin")
_NEVER_THOUSANDS = {
    **dict.fromkeys(("piezometric_level", "reservoir_level", "tailwater_level"), _METRES),
    **dict.fromkeys(("displacement", "opening", "rainfall"), _LENGTHS),
    **dict.fromkeys(_TEMPERATURES, _DEGREES),
}

Mask = NDArray[np.bool_]


class FeedRule(NamedTuple):
    """The default leaves every number as it is."""

    codes: tuple[float, ...] = ()
    calibration: Calibration | None = None
    valid: tuple[float | None, float | None] = (None, None)
    dry_level: float | None = None
    never_negative: bool = False  # a rain gauge's negative number is a code, or the reset of its counter
    thousands: tuple[float, ...] = ()  # codes too, unless the value was written in a smaller unit than the channel's

    @classmethod
    def of(cls, channel: Channel, feed: Feed) -> "FeedRule":
        kind = channel.role if isinstance(channel, Load) else channel.quantity if isinstance(channel, Point) else ""
        codes, unit = FAILURE_CODES + feed.missing, channel.unit.strip().casefold()
        thousands: tuple[float, ...] = ()
        if feed.calibration is None:
            codes += SHORT_FAILURE_CODES * (isinstance(channel, Load) or kind in _NEVER_NEAR_MINUS_999)
            if kind in _NEVER_THOUSANDS and _NEVER_THOUSANDS[kind].match(unit):
                codes += TEMPERATURE_CODES * (kind in _TEMPERATURES)
                highest = -inf if feed.valid[1] is None else feed.valid[1]  # up to which the site file expects values
                thousands = tuple(code for code in THOUSANDS_CODES if not 0 < code <= highest)
        return cls(codes, feed.calibration, feed.valid, feed.dry_level, kind == "rainfall", thousands)


class FeedRules:
    """Many rules as one table, applied to a whole batch at once. `which` gives the number of each value's rule."""

    def __init__(self, rules: Sequence[FeedRule]) -> None:
        code_sets: dict[tuple[tuple[float, ...], tuple[float, ...]], int] = {}
        self._code_set = np.array(
            [code_sets.setdefault((rule.codes, rule.thousands), len(code_sets)) for rule in rules]
        )
        self._codes, self._thousands = map(_padded, zip(*code_sets, strict=True))
        self._may_be_code = np.zeros(2**16, bool)  # by hash, which spares nearly every value the comparisons
        self._may_be_code[_hash(np.append(np.hstack([self._codes, self._thousands]), -0.0))] = True
        self._never_negative = np.array([rule.never_negative for rule in rules])
        self.calibrations = Calibrations([rule.calibration for rule in rules])
        self._levels = np.array([(*rule.valid, rule.dry_level) for rule in rules], float)  # None becomes NaN
        self.any_levels = not np.isnan(self._levels).all()

    def failed(self, which: NDArray[np.intp], raw: Floats, converted: Floats | None = None) -> Mask:
        """Which raw values stand for a failed measurement. `converted` has them in their channels' units."""
        failed = overflowed(raw)
        failed |= (raw < 0) & self._never_negative.take(which)
        if (rows := self._may_be_code.take(_hash(raw)).nonzero()[0]).size:
            code_set, value = self._code_set[which[rows]], raw[rows, None]
            stays_large = converted is None or abs(converted[rows]) > abs(raw[rows]) / 2  # 6999 ft is a real level
            failed[rows] |= (self._codes[code_set] == value).any(axis=1)
            failed[rows] |= (self._thousands[code_set] == value).any(axis=1) & stays_large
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


def _padded(rows: Sequence[tuple[float, ...]]) -> Floats:
    width = max(map(len, rows))
    return np.array([row + (nan,) * (width - len(row)) for row in rows])


def _hash(values: Floats) -> NDArray[np.int64]:
    """Fibonacci hashing of the bits, to -2¹⁵ up to 2¹⁵."""
    return values.view(np.int64) * -0x61C8864680B583EB >> 48


def overflowed(value: Floats) -> Mask:
    """NaN counts too."""
    return ~(abs(value) < OVERFLOW)
