"""What a channel's own readings say of its instrument: a wild value, a flat line, water where there was none."""

from typing import Any

from dammodels.compiled import compiled
from damstream.clock import DAY, YEAR

KNOWN = 30  # changes seen before a channel's habits count as known
JUMP = 3.0  # times the largest change so far
LOAD_JUMP = 0.04  # of the range read so far: a smaller slip in a load hardly moves a forecast
MEMORY = 2.0 * YEAR  # of the largest change, so that one accident does not blunt the test for good
FLAT = 3.0  # times the longest flat stretch so far, both in readings and in time
FLAT_READINGS = 8
FLAT_TIME = DAY
DRY_READINGS = 3

FIELDS = [
    ("count", "u2"),  # of believed readings, and
    ("changes", "u2"),  # of those that differed from the one before; both stop at 65,535
    ("time", "i8"),  # the latest believed reading
    ("value", "f8"),
    ("low", "f8"),
    ("high", "f8"),
    ("usual_change", "f4"),
    ("largest_change", "f4"),
    ("smallest_change", "f4"),
    ("suspect", "u1"),
    ("doubted", "f8"),  # the latest wild value
    ("stuck", "u1"),
    ("flat_since", "i8"),
    ("flat_readings", "u4"),
    ("longest_flat_readings", "u4"),
    ("longest_flat_time", "f4"),
    ("wet", "u1"),
    ("dry_readings", "u1"),
]


@compiled()
def is_incredible(row: Any, value: float, ranges: float) -> bool:
    """Further outside everything read so far than this many times its whole range."""
    return max(value - row.high, row.low - value) > ranges * (row.high - row.low)


@compiled()
def is_jump(row: Any, is_load: bool, time: int, value: float) -> bool:
    """Further from the latest believed reading than the channel can have moved in the time.

    A load is doubted readily, as it moves every forecast. A point's jump is for its model to judge, unless absurd.
    """
    jump = abs(value - row.value)
    if row.changes < KNOWN or jump <= JUMP * row.largest_change * _cadences(row, time):
        return False
    return jump > LOAD_JUMP * (row.high - row.low) if is_load else is_incredible(row, value, 1.0)


@compiled()
def is_borne_out(row: Any, is_load: bool, value: float) -> bool:
    """Whether a jump follows a doubted one the same way."""
    if not row.suspect:
        return False
    # A dead gauge repeats its zero, so an incredible load is borne out only by going further.
    needed = 1.25 if is_load and is_incredible(row, value, 0.5) else 0.5
    return (value - row.value) / (row.doubted - row.value) >= needed


@compiled()
def _cadences(row: Any, time: int) -> float:
    return max(abs(time - row.time) / max(row.cadence, 1.0), 1.0)


@compiled()
def is_stuck(row: Any, resolution: float, time: int, value: float) -> bool:
    """Count a flat stretch, and say whether it is far longer than any that this channel has shown."""
    if row.count == 0 or value != row.value:
        if row.count and not row.stuck:
            remember_flat(row)
        row.flat_since, row.flat_readings = time, 1
        return False
    row.flat_readings += 1
    if row.stuck:
        return True
    # A drain that has stopped is rightly flat. So is a channel that moves one digit at a time, when the season turns.
    if value == 0 or row.changes < KNOWN or row.usual_change < 1.5 * max(resolution, row.smallest_change):
        return False
    by_count = row.flat_readings >= max(FLAT_READINGS, FLAT * row.longest_flat_readings)
    return by_count and time - row.flat_since >= max(FLAT_TIME, FLAT * row.longest_flat_time)


@compiled()
def remember_flat(row: Any) -> None:
    row.longest_flat_readings = max(row.longest_flat_readings, row.flat_readings)
    row.longest_flat_time = max(row.longest_flat_time, row.time - row.flat_since)


@compiled()
def is_normally_dry(row: Any, time: int) -> bool:
    """Dry throughout, or for a whole round of the seasons."""
    return row.dry_readings >= DRY_READINGS and (row.count == 0 or time - row.time >= YEAR)


@compiled()
def believe(row: Any, time: int, value: float) -> None:
    """Learn the channel's habits from a reading."""
    if row.count == 0:
        row.low = row.high = value
    elif value != row.value:
        change = abs(value - row.value)
        if row.changes == 0:
            row.usual_change = row.smallest_change = change
        # Clipped, so that the jump across a limit does not widen that limit's own deadband.
        row.usual_change += (min(change, 3 * row.usual_change) - row.usual_change) / 16
        row.smallest_change = min(row.smallest_change, change)
        faded = row.largest_change * max(1 - (time - row.time) / MEMORY, 0.5)
        row.largest_change = max(faded, change / _cadences(row, time))
        row.low, row.high = min(row.low, value), max(row.high, value)
        row.changes = min(row.changes + 1, 65535)
    row.count = min(row.count + 1, 65535)
    row.time, row.value = time, value
