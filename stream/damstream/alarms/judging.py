"""The loop that gives each point's reading, once it is scored, to the rules that need a model."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.alarms.fields import Fields, Float32, Rows, Time, UInt8, UInt16, UInt32
from damstream.alarms.steps import run_steps
from damstream.clock import DAY, NEVER
from damstream.types.flags import LATE, OUT_OF_SERVICE, WILD, YOUNG

Floats = NDArray[np.float64]

SETTLING_READINGS = 3  # from a new instrument, before its zero is fitted
# Of a point's spread: however well it has been fitted so far, no model is trusted to do better.
FLOOR = 0.06


class Scored(NamedTuple):
    """Points' readings and what the model made of them, as columns."""

    channel: NDArray[np.int32]
    time: NDArray[np.int64]
    value: Floats
    expected: Floats
    sd: Floats
    predicted: Floats
    step_sd: Floats
    baseline: Floats  # what the model of a year ago expects
    baseline_sd: Floats
    flags: NDArray[np.uint16]


class ScoredReading(Fields):
    """One row of `Scored`, as those rules see it."""

    time: Time
    value: float
    expected: float
    sd: float
    predicted: float
    step_sd: float
    baseline: float
    baseline_sd: float
    flags: UInt16  # a step may add to these
    previous: Time  # of the point's latest usable reading before it
    doubt: float  # `sd`, widened by `FLOOR` and by `Judged.youth`
    wild: bool  # it has an alarm of its own
    dry: bool
    dry_level: float  # what a dry reading lies below; NaN if that is not known
    settled: bool  # with it, a new instrument has given enough readings for its zero to be fitted
    usable: bool  # neither wild nor dry. Only such a reading changes `Judged`, and has the fields below
    days: float  # since the reading judged before it, and
    moved: float  # the change from that one


class Judged(Fields):
    """A point's latest judged reading, and what the rules that need a model share."""

    time: Time  # 0 if there is none
    value: float
    residual: Float32  # less `shift`
    sd: Float32  # its `ScoredReading.doubt`
    spread: Float32  # the standard deviation of the point's readings over the years
    youth: Float32  # a model that has seen a tenth of a year is doubted ten times as much
    # Taken off every residual: a change that was accepted but is not yet in the model, or what refits have
    # changed since a departure began.
    shift: Float32
    awaits: UInt32  # the refit request whose model will know of an accepted change; 0 if none
    settling: UInt8  # readings still to come from a new instrument before the refit is asked for
    departing: bool  # from what the loads explain, perhaps with no alarm yet
    drifting: bool
    first: Time  # its latest reading when it first had a model, after which readings are judged; 0 until then


def judge(
    rows: Rows,
    settings: Rows,
    scratch: Rows,
    channel: NDArray[np.int32],
    time: NDArray[np.int64],
    value: Floats,
    expected: Floats,
    sd: Floats,
    predicted: Floats,
    step_sd: Floats,
    baseline: Floats,
    baseline_sd: Floats,
    flags: NDArray[np.uint16],
    dry_level: Floats,
    scan_since: int,
    start: int,
) -> tuple[int, int]:
    """As `screening.screen`. It also stops where a new instrument has settled, and where a `Scan` has ended."""
    reading = scratch[0]
    for i in range(start, len(time)):
        row = rows[channel[i]]
        shared = row.shared
        if flags[i] & (LATE | OUT_OF_SERVICE) or time[i] <= (shared.time or NEVER) or np.isnan(expected[i]):
            continue
        reading.time, reading.value, reading.flags = time[i], value[i], flags[i]
        reading.expected, reading.sd, reading.wild = expected[i], sd[i], flags[i] & WILD != 0
        reading.predicted, reading.step_sd = predicted[i], step_sd[i]
        reading.baseline, reading.baseline_sd = baseline[i], baseline_sd[i]
        reading.previous = shared.time or NEVER
        reading.dry, reading.dry_level = np.isnan(value[i]), dry_level[i]
        reading.usable = not (reading.wild or reading.dry)
        reading.settled = reading.usable and shared.settling == 1
        youth = max(shared.youth, 1.0) if flags[i] & YOUNG else 1.0
        reading.doubt = math.sqrt(sd[i] ** 2 + (FLOOR * shared.spread) ** 2) * youth
        if reading.usable:
            if shared.settling == SETTLING_READINGS:
                shared.shift = value[i] - expected[i]
            shared.settling -= shared.settling > 0
            reading.days = (time[i] - shared.time) / DAY if shared.time else 0.0
            reading.moved = value[i] - shared.value if shared.time else 0.0
            shared.time, shared.value = time[i], value[i]
            shared.residual = value[i] - expected[i] - shared.shift
            shared.sd = reading.doubt

        reports = run_steps(row, settings[channel[i]], shared, reading)

        flags[i] = reading.flags
        if reports or reading.settled or (reading.usable and reading.previous >= scan_since):
            return i, reports
    return len(time), 0
