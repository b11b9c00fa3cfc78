"""How much of a day's rain passes through the soil: nearly all when it is wet, and none when it is dry.

    share = min(wetness + rain / 2, 1)⁶        wetness ← min(wetness + (1 - share) · rain, 1) · (1 - drying)

Rain is in units of what the soil holds. Drying follows the seasonal normal of the air temperature.
"""

import numpy as np

from dammodels.compiled import compiled
from dammodels.design.normals import YEAR

# The soil holds so many days of the site's mean rainfall, and dries with this time constant, averaged over the year.
# Tied to the site's own climate, they need no unit of rain and no record of evaporation.
HELD_DAYS, DRYING_DAYS = 60.0, 80.0
# The wetness that is assumed before the record starts.
USUAL_WETNESS = 0.8


@compiled(inline="always")
def passing(soil: np.void, wetness: float, rain: float) -> float:
    """The share of this scaled rain that becomes recharge. `soil` is a `lags.SIGNAL`."""
    return min(wetness + soil["gain"] * max(rain, 0.0) / 2, 1.0) ** 6


@compiled(inline="always")
def wetness_after(soil: np.void, wetness: float, absorbed: float, day: int) -> float:
    season = 1.0 if np.isnan(soil["knot"]) else 1 + np.cos(2 * np.pi * (day - soil["knot"]) / YEAR)
    return min(wetness + soil["gain"] * absorbed, 1.0) * (1 - soil["rate"] * season)
