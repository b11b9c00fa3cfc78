"""From stamps to instants: the site's zone, changes of clocks, and clocks that are wrong."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from damstream.clock import DAY, MINUTE, YEAR
from damstream.intake.rejections import Reason
from damstream.intake.timestamps import ABSENT, CLOCK_SKEW, UNREADABLE, Times, in_utc

_EARLIEST = -69 * YEAR  # 1901: what is earlier is some program's zero, such as 0001-01-01 or Excel's 1899-12-30
_LATEST = 8000 * YEAR  # the calendar ends in 9999
_LIVE = 30 * MINUTE  # half a repeated hour: a reading that arrives this soon after its second turn belongs to it


class Instants(NamedTuple):
    time: Times
    reason: NDArray[np.uint8]  # AMBIGUOUS_TIME leaves the earlier of the two instants in `time`


def to_instants(stamps: Times, zones: Sequence[str], zone: NDArray, tag: NDArray, group: NDArray, now: int) -> Instants:
    """Place each stamp in `zones[zone[tag]]`. Rows of one `group`, a file or message, bear on one another."""
    time, reason = stamps >> 1, np.zeros(len(stamps), np.uint8)
    if zones != ("UTC",):
        local = np.flatnonzero((stamps & 1 == 1) & (time > _EARLIEST) & (time < _LATEST))
        for number in np.unique(zone[tag[local]]):
            rows = local[zone[tag[local]] == number]
            time[rows], reason[rows] = _localise(time[rows], ZoneInfo(zones[number]), tag[rows], group[rows], now)
    latest = min(now + CLOCK_SKEW, _LATEST)
    if time.size and (time.min() < YEAR or time.max() > latest):
        # An unset clock counts from 1970. Real readings of that year come with readings of the years beside it.
        in_1970 = (time > -DAY) & (time < YEAR)
        old_records = group[(time > -YEAR) & (time < 2 * YEAR) & ~in_1970]
        reason[(in_1970 & ~np.isin(group, old_records)) | (time <= _EARLIEST)] = Reason.UNSET_CLOCK
        reason[time > latest] = Reason.FUTURE
        reason[stamps == UNREADABLE] = Reason.BAD_TIME
        reason[stamps == ABSENT] = Reason.NO_TIME
    return Instants(time, reason)


def _localise(local: Times, zone: ZoneInfo, tag: NDArray, group: NDArray, now: int) -> Instants:
    time, other = in_utc(local, zone)
    reason = np.zeros(len(local), np.uint8)
    # Where clocks change at midnight, a bare date still means the start of that day.
    reason[(other < time) & (local % DAY != 0)] = Reason.SKIPPED_TIME
    repeats: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for row in np.flatnonzero(other > time).tolist():
        repeats[group[row], tag[row], local[row] // DAY].append(row)
    newest_first = {each: _runs_backwards(local[group == each]) for each in {key[0] for key in repeats}}
    for (each, _, _), rows in repeats.items():
        turn = np.array(rows[::-1] if newest_first[each] else rows)
        second = np.append(False, local[turn[1:]] <= np.maximum.accumulate(local[turn[:-1]]))
        if not second.any():
            age = now - other[turn]
            second = (age >= -CLOCK_SKEW) & (age <= _LIVE)
            reason[turn[age > _LIVE]] = Reason.AMBIGUOUS_TIME
        time[turn[second]] = other[turn[second]]
    return Instants(time, reason)


def _runs_backwards(times: Times) -> bool:
    return bool(np.sign(np.diff(times)).sum() < 0)
