"""What is out of the ordinary about a reading or its forecast. Plain integers, so that compiled loops can use them."""

from functools import cache

from dammodels.flags import EXTRAPOLATED, OLD_LOAD, UNFITTED, YOUNG

# The model sets the four lowest bits, and the engine these.
LATE = 16  # not after the point's latest reading
CORRECTED = 32  # replaces an earlier value for the same time
WILD = 64  # far from anything plausible: reported, but kept out of fits and of the load join
IN_ALARM = 128  # part of a departure that nobody has accepted: kept out of fits
OUT_OF_SERVICE = 256
# These two are for the archive, and in no forecast.
HISTORY = 512  # it first came in a history load, so it raises no alarm
DAILY_MEAN = 1024  # not one reading but the mean of a day's, which is all that release 0.1.0 kept of older days
UNCORRECTED = 2048  # its calibration had no usable temperature
WAS_ABOVE, WAS_BELOW = 4096, 8192  # on the void of a bound, so that it can be reinstated

KEPT_FROM_FITS = WILD | IN_ALARM | OUT_OF_SERVICE
_NAMES = {
    EXTRAPOLATED: "extrapolated",
    OLD_LOAD: "old_load",
    YOUNG: "young",
    UNFITTED: "unfitted",
    LATE: "late",
    CORRECTED: "corrected",
    WILD: "wild",
    IN_ALARM: "in_alarm",
    OUT_OF_SERVICE: "out_of_service",
    UNCORRECTED: "uncorrected",
}


@cache
def names(flags: int) -> tuple[str, ...]:
    return tuple(name for bit, name in _NAMES.items() if flags & bit)
