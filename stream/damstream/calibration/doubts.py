"""What a record suggests that its site file has missed. These are only told: no reading is changed on a guess."""

import re
from collections.abc import Iterator

import numpy as np

from damstream.calibration.formula import Floats, uncorrected
from damstream.types.readings import Readings, Status
from damstream.types.site import Site

_CODE_LIKE = re.compile(r"-?(\d0{3,}|(\d)\2{2,}(\.\2+)?|3276[78]|6553[456]|6553\.5|16777215)")
_REPEATS = 3  # of any other number
_FAR = 5  # times the range of the other values
# Depths of rain fall again after about every second wet reading. A total falls only when it is reset.
_FEWEST_FALLS = 0.1
_FEWEST_WET = 6


def running_totals(site: Site, readings: Readings) -> Iterator[str]:
    """`readings` are in time order."""
    for number, load in enumerate(site.loads):
        if load.role == "rainfall":
            rain = readings.value[(readings.channel == number) & (readings.status == Status.MEASURED)]
            steps = np.diff(rain)[rain[:-1] > 0]
            if len(steps) >= _FEWEST_WET and (falls := np.mean(steps < 0)) < _FEWEST_FALLS:
                yield (
                    f"{load.id} {'hardly ever' if falls else 'never'} falls, and looks like a running total: it rises "
                    f"by {np.diff(rain).clip(min=0).sum():,.6g}, but is taken as {rain.sum():,.6g} of rain. "
                    "Give the depth since the previous reading"
                )


def doubts(site: Site, readings: Readings) -> Iterator[str]:
    """Likely fault codes, and the readings that are less than a measurement. `readings` are sorted by channel."""
    ends = np.searchsorted(readings.channel, np.arange(len(site.channels) + 1))
    lacking = uncorrected(site, readings)
    for number, channel in enumerate(site.channels):
        rows = slice(ends[number], ends[number + 1])
        for code, count in _likely_codes(readings.raw[rows][readings.status[rows] <= Status.DRY]):
            yield (
                f"{channel.id} has the value {code:,.10g} in {count:,} of its readings, far from the others. "
                f"If that is a fault code, give it missing = [{code:.10g}]"
            )
        if count := int(lacking[rows].sum()):
            yield f"{channel.id} has no usable temperature in {count:,} of its readings, which are kept as uncorrected"
        if count := int((readings.status[rows] >= Status.ABOVE).sum()):
            yield f"{channel.id} has only a bound in {count:,} of its readings, which meet its limits but no model"


def _likely_codes(raw: Floats) -> Iterator[tuple[float, int]]:
    """Each distinct value counts once in what is usual, since a dead gauge's code may be most of its record."""
    values, counts = np.unique(raw[~np.isnan(raw)], return_counts=True)
    ends = sorted({*range(len(values))[:3], *range(len(values))[-3:]})
    code_like = [each for each in ends if _CODE_LIKE.fullmatch(f"{values[each]:.10g}")]
    for each in ends:
        others = np.delete(values, [each, *code_like])
        if len(others) >= (1 if each in code_like else 5) and (each in code_like or counts[each] >= _REPEATS):
            low, middle, high = np.quantile(others, [0.1, 0.5, 0.9])
            if abs(values[each] - middle) > _FAR * max(high - low, abs(middle) / 100):
                yield float(values[each]), int(counts[each])
