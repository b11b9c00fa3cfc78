"""What is usual for a channel, learned from its readings: how often it is read, its range, and how far it moves."""

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Float32, Time, UInt16
from damstream.clock import YEAR

KNOWN = 30  # changes seen before what is usual counts as known
MEMORY = 2.0 * YEAR  # of the largest change, so that one accident does not blunt the jump test for good

# What a new instrument does not inherit.
OF_THE_INSTRUMENT = "count changes time value low high usual_change largest_change smallest_change".split()  # noqa: SIM905


class Profile(Fields):
    """Shared by the rules that run on arrival. A reading is *believed* unless one of them objects."""

    first_read: Time
    read_at: Time  # of the latest reading, of any status; 0 if none
    cadence: Float32  # the usual time between readings; 0 until there are two
    in_history: bool  # the latest value came in a history load
    out_of_service: bool
    latest_at: Time  # of the latest reading that was measured or dry, even out of service; 0 if none
    latest: float  # its value; NaN if it was dry
    count: UInt16  # of believed readings, and
    changes: UInt16  # of those that differed from the one before; both stop at 65,535
    time: Time  # of the latest believed reading
    value: float
    low: float
    high: float
    usual_change: Float32
    largest_change: Float32  # in one cadence
    smallest_change: Float32


@compiled()
def learn_cadence(profile: Profile, time: int) -> None:
    """Quick to lengthen and slow to shorten: it settles on the longer of the usual gaps, such as a weekend's."""
    if profile.read_at:
        gap = time - profile.read_at
        if profile.cadence == 0:
            profile.cadence = gap
        elif gap > profile.cadence:
            profile.cadence = min(gap, 2 * profile.cadence)
        else:
            profile.cadence = max(gap, 0.97 * profile.cadence)
    profile.read_at = time


@compiled()
def cadences_since(profile: Profile, time: int) -> float:
    """How many cadences lie between the latest believed reading and `time`; at least one."""
    return max(abs(time - profile.time) / max(profile.cadence, 1.0), 1.0)


@compiled()
def believe(profile: Profile, time: int, value: float) -> None:
    """Learn what is usual from a reading."""
    if profile.count == 0:
        profile.low = profile.high = value
    elif value != profile.value:
        change = abs(value - profile.value)
        if profile.changes == 0:
            profile.usual_change = profile.smallest_change = change
        # Clipped, so that the jump across a limit does not widen that limit's own deadband.
        profile.usual_change += (min(change, 3 * profile.usual_change) - profile.usual_change) / 16
        profile.smallest_change = min(profile.smallest_change, change)
        faded = profile.largest_change * max(1 - (time - profile.time) / MEMORY, 0.5)
        profile.largest_change = max(faded, change / cadences_since(profile, time))
        profile.low, profile.high = min(profile.low, value), max(profile.high, value)
        profile.changes = min(profile.changes + 1, 65535)
    profile.count = min(profile.count + 1, 65535)
    profile.time, profile.value = time, value
