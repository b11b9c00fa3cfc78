"""What is out of the ordinary about a reading or its forecast. Plain integers, so that compiled loops can use them."""

from functools import cache

# The first four are set by the model: `dammodels.forecast.forecaster` has the same values.
EXTRAPOLATED = 1  # the level is outside the range that the model was fitted on
OLD_LOAD = 2  # a load is old or missing
YOUNG = 4  # the point has little history
UNFITTED = 8  # the point has no model yet
LATE = 16  # not after the point's latest reading
CORRECTED = 32  # replaces an earlier value for the same time
WILD = 64  # far from anything plausible: reported, but kept out of fits and of the load join
IN_ALARM = 128  # part of a departure that nobody has accepted: kept out of fits
OUT_OF_SERVICE = 256

KEPT_FROM_FITS = WILD | IN_ALARM | OUT_OF_SERVICE
_NAMES = "extrapolated old_load young unfitted late corrected wild in_alarm out_of_service"


@cache
def names(flags: int) -> tuple[str, ...]:
    return tuple(name for bit, name in enumerate(_NAMES.split()) if flags >> bit & 1)
