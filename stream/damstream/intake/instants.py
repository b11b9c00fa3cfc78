"""From stamps to instants: the site's zone, changes of clocks, and clocks that are wrong."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from damstream.clock import DAY, HOUR, MINUTE, YEAR
from damstream.intake.rejections import Reason
from damstream.intake.timestamps import ABSENT, UNREADABLE, Times, in_utc

_DRIFT = 15 * MINUTE  # what a logger's clock may gain in years without being set
# A drifting clock, and an hour's error in ours or in summer time. No more, since a reading that is kept makes the
# correct ones after it late until its time has come.
MOST_AHEAD = HOUR + _DRIFT

_EARLIEST = -69 * YEAR  # 1901: what is earlier is a program's empty date, such as 0001-01-01 or Excel's 1899-12-30
_LATEST = 8000 * YEAR  # the calendar ends in 9999
_LIVE = 30 * MINUTE  # half a repeated hour: a reading that arrives this soon after its second pass belongs to it


class Instants(NamedTuple):
    time: Times
    reason: NDArray[np.uint8]  # AMBIGUOUS_TIME leaves the earlier of the two instants in `time`


def to_instants(stamps: Times, zones: Sequence[str], zone: NDArray, tag: NDArray, group: NDArray, now: int) -> Instants:
    """Place each stamp in `zones[zone[tag]]`. The rows of one `group`, a file or a message,
    together settle a repeated hour and whether 1970 is real.
    """
    time, reason = stamps >> 1, np.zeros(len(stamps), np.uint8)
    if zones != ("UTC",):
        local = np.flatnonzero((stamps & 1 == 1) & (time > _EARLIEST) & (time < _LATEST))
        for number in np.unique(zone[tag[local]]):
            rows = local[zone[tag[local]] == number]
            time[rows], reason[rows] = _localise(time[rows], ZoneInfo(zones[number]), tag[rows], group[rows], now)
    latest = min(now + MOST_AHEAD, _LATEST)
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
        in_order = np.array(rows[::-1] if newest_first[each] else rows)
        second = np.append(False, local[in_order[1:]] <= np.maximum.accumulate(local[in_order[:-1]]))
        if not second.any():
            age = now - other[in_order]
            second = (age >= -_DRIFT) & (age <= _LIVE)
            reason[in_order[age > _LIVE]] = Reason.AMBIGUOUS_TIME
        time[in_order[second]] = other[in_order[second]]
    return Instants(time, reason)


def _runs_backwards(times: Times) -> bool:
    return bool(np.sign(np.diff(times)).sum() < 0)
