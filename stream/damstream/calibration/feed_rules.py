"""What a feed does to a raw value, in order: `missing`, `calibration`, `valid`, `dry_level`."""

from collections.abc import Sequence
from math import inf, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.calibration.formula import Calibrations, Floats
from damstream.types.site import Calibration, Channel, Feed, Load, Point

# What loggers write for a failed measurement.
FAILURE_CODES = (-6999.0, -7999.0, -9999.0, -9999.9, -9999.99, -99999.0, -99999.9, -999999.0, -9999999.0)
# These too, but for quantities such as strain, where they could be real.
SHORT_FAILURE_CODES = (-999.0, -999.9, -999.99)
# From here up are the fill and overflow values of netCDF (9.97e36), SCPI (9.9e37) and 32-bit floats (3.4e38).
OVERFLOW = 9e36

_NEVER_NEAR_MINUS_999 = {"displacement", "opening", "piezometric_level", "flow", "temperature", "tilt"}

Mask = NDArray[np.bool_]


class FeedRule(NamedTuple):
    """The default leaves every number as it is."""

    codes: tuple[float, ...] = ()
    calibration: Calibration | None = None
    valid: tuple[float | None, float | None] = (None, None)
    dry_level: float | None = None

    @classmethod
    def of(cls, channel: Channel, feed: Feed) -> "FeedRule":
        ordinary = isinstance(channel, Load) or (
            isinstance(channel, Point) and channel.quantity in _NEVER_NEAR_MINUS_999
        )
        short = SHORT_FAILURE_CODES if ordinary and feed.calibration is None else ()
        return cls(FAILURE_CODES + short + feed.missing, feed.calibration, feed.valid, feed.dry_level)


class FeedRules:
    """Many rules as one table, applied to a whole batch at once. `which` gives the number of each value's rule."""

    def __init__(self, rules: Sequence[FeedRule]) -> None:
        code_sets = {each: number for number, each in enumerate(dict.fromkeys(rule.codes for rule in rules))}
        width = max(map(len, code_sets))
        self._codes = np.array([each + (nan,) * (width - len(each)) for each in code_sets])
        self._code_set = np.array([code_sets[rule.codes] for rule in rules])
        self._highest_code = max((code for each in code_sets for code in each), default=-inf)
        self.calibrations = Calibrations([rule.calibration for rule in rules])
        self._levels = np.array([(*rule.valid, rule.dry_level) for rule in rules], float)  # None becomes NaN
        self.any_levels = not np.isnan(self._levels).all()

    def failed(self, which: NDArray[np.intp], raw: Floats) -> Mask:
        """Which raw values stand for a failed measurement."""
        failed = overflowed(raw)
        low = np.flatnonzero(raw <= self._highest_code)
        if low.size:
            failed[low] |= (self._codes[self._code_set[which[low]]] == raw[low, None]).any(axis=1)
        return failed

    def invalid_and_dry(self, which: NDArray[np.intp], value: Floats) -> tuple[Mask, Mask]:
        low, high, dry_level = self._levels[which].T
        return (value < low) | (value > high), value <= dry_level


def overflowed(value: Floats) -> Mask:
    """NaN counts too."""
    return ~(abs(value) < OVERFLOW)
