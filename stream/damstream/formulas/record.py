"""The derived readings of a whole record, for the commands that run no engine."""

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats
from damstream.formulas.columns import InputValues
from damstream.formulas.pairing import NO_READINGS, Tier
from damstream.formulas.resolving import resolve
from damstream.types.readings import Readings, Status
from damstream.types.site import Site


def with_derived(site: Site, readings: Readings) -> Readings:
    """These readings and those derived from them, in time order. Of two for one channel and time, the later counts.

    One that is given for a derived channel, as in a plan of loads, stands in place of the formula's.
    """
    if not site.has_formulas:
        return readings
    values, readings = InputValues(site), readings.in_time_order()
    for tier in (Tier(site, formulas) for formulas in resolve(site).tiers):
        value, counts = values.of(readings.channel, readings.value, readings.status)
        recent = np.full(len(site.channels), NO_READINGS)
        pairs = tier.pair(recent, readings.channel[counts], readings.time[counts], value[counts])
        made = derived_readings(tier.channel[pairs.made["formula"]], pairs.made["time"], pairs.value)
        readings = Readings.join([made, readings]).in_time_order()
    return readings


def derived_readings(channel: NDArray[np.int32], time: NDArray[np.int64], value: Floats) -> Readings:
    """One with no value is kept as "not read". None has a raw value, so no calibration applies to it."""
    made = Readings.of(channel, time, value, np.isnan(value) * np.uint8(Status.NOT_READ))
    return made._replace(raw=made.temperature)
