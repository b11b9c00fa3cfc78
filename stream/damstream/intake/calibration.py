"""From raw readings to engineering units."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from damstream.types.site import Calibration

Floats = NDArray[np.float64]


class Calibrations:
    """Many channels' calibrations as one table, applied to a whole batch at once. `Calibration` has the formula."""

    def __init__(self, calibrations: Sequence[Calibration | None]) -> None:
        given = [each for each in calibrations if each is not None]
        self.any = bool(given)
        has_one = np.array([each is not None for each in calibrations])
        self._entry = np.where(has_one, np.cumsum(has_one) - 1, -1)
        terms = max((len(each.polynomial) for each in given), default=0)
        self._polynomial = np.array([each.polynomial + (0.0,) * (terms - len(each.polynomial)) for each in given])
        self._constants = np.array(
            [
                (c.hertz, c.zero_reading, c.gauge_factor, c.thermal_factor, c.zero_temperature, c.scale, c.offset)
                for c in given
            ]
        )

    def apply(self, which: NDArray[np.intp], raw: Floats, temperature: Floats) -> Floats:
        rows = np.flatnonzero(self._entry[which] >= 0)
        entry = self._entry[which[rows]]
        hertz, zero, gauge_factor, thermal_factor, zero_temperature, scale, offset = self._constants[entry].T
        value = raw.copy()
        with np.errstate(all="ignore"):  # what overflows is rejected afterwards
            change = np.where(hertz, raw[rows] ** 2 / 1000, raw[rows]) - zero
            curve = np.polynomial.polynomial.polyval(change, self._polynomial[entry].T, tensor=False)
            thermal = thermal_factor * (temperature[rows] - zero_temperature)
            value[rows] = offset + scale * (gauge_factor * curve + thermal)
        return value
