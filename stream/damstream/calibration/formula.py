"""The formula of a `Calibration`, and its inverse."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval
from numpy.typing import NDArray

from damstream.types.readings import Readings, Status
from damstream.types.site import Calibration, Channel, Site

Floats = NDArray[np.float64]

_NEWTON_STEPS = 20  # a gauge's curve is nearly straight, and needs three or four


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
        """A temperature that is NaN gives no correction."""
        if not self.any:
            return raw.copy()
        rows = np.flatnonzero(self._entry[which] >= 0)
        entry = self._entry[which[rows]]
        hertz, zero, gauge_factor, thermal_factor, zero_temperature, scale, offset = self._constants[entry].T
        value = raw.copy()
        with np.errstate(all="ignore"):  # what overflows is rejected afterwards
            change = np.where(hertz, raw[rows] ** 2 / 1000, raw[rows]) - zero
            curve = polyval(change, self._polynomial[entry].T, tensor=False)
            thermal = thermal_factor * np.nan_to_num(temperature[rows] - zero_temperature)
            value[rows] = offset + scale * (gauge_factor * curve + thermal)
        return value

    def zero_temperatures(self, which: NDArray[np.intp]) -> Floats:
        """Each of `which` must have a calibration."""
        return self._constants[self._entry[which], 4]

    def falling(self, which: NDArray[np.intp], raw: Floats) -> NDArray[np.bool_]:
        """Where a larger raw value gives a smaller value, as a dip's depth gives a level."""
        none = np.full(len(raw), np.nan)
        return self.apply(which, raw + 1e-6 * (1 + abs(raw)), none) < self.apply(which, raw, none)


def other_side(status: NDArray[np.uint8], where: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """The statuses, with ABOVE and BELOW exchanged in these rows."""
    return np.where(where & (status >= Status.ABOVE), Status.ABOVE.value + Status.BELOW.value - status, status)


def uncorrected(site: Site, readings: Readings) -> NDArray[np.bool_]:
    """The values that were calibrated without the temperature that their calibration asks for."""
    lacking = np.isnan(readings.temperature) & ~np.isnan(readings.raw) & (readings.status == Status.MEASURED)
    rows = np.flatnonzero(lacking & np.frombuffer(site.thermometers, bool)[readings.channel])
    found = np.zeros(readings.size, bool)
    for row in rows.tolist():
        found[row] = bool(site.channels[readings.channel[row]].feed_at(readings.time[row]).thermometer)
    return found


def feed_numbers(channel: Channel, time: NDArray[np.int64]) -> NDArray[np.intp]:
    """Which of the channel's feeds is in force at each time."""
    return np.searchsorted(np.array([feed.since for feed in channel.feeds[1:]], np.int64), time, "right")


def raw_of(channel: Channel, time: NDArray[np.int64], value: Floats) -> Floats:
    """The raw values that give these values, by the feed in force at each time; NaN where there are none.

    The temperatures are not known, so a correction for them stays inside the raw value.
    """
    which, raw = feed_numbers(channel, time), np.full(len(time), np.nan)
    for number, feed in enumerate(channel.feeds):
        if feed.channel != "":
            raw[which == number] = inverse(feed.calibration, value[which == number])
    return raw


def inverse(calibration: Calibration | None, value: Floats) -> Floats:
    """A polynomial is solved by Newton's method from the zero reading, so on the branch that starts there."""
    if calibration is None:
        return value.astype(float)
    curve = (value.astype(float) - calibration.offset) / (calibration.scale * calibration.gauge_factor)
    terms, change = calibration.polynomial, np.zeros(len(value))
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS if len(terms) > 2 else 1):
            change -= (polyval(change, terms) - curve) / polyval(change, polyder(terms))
        raw = np.where(np.isclose(polyval(change, terms), curve, 1e-9, 1e-9), change + calibration.zero_reading, np.nan)
        return np.sqrt(raw * 1000) if calibration.hertz else raw
