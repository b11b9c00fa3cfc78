"""Which readings of a formula's inputs belong together. docs/formulas.md has the rules.

They ask only for each input's latest two readings, and nothing older than `REACH` times `within` bears on them. So a
part of a record can be worked out again by itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices, Mask
from damstream.clock import HOUR, NEVER, duration
from damstream.formulas.columns import FormulaColumns
from damstream.formulas.resolving import Resolved
from damstream.types.site import Site

REACH = 4
LONGEST_LAG = HOUR  # of a load behind the points of its scan

# A channel's latest two readings. Of a derived one, also the time of the latest that was made, and the time of the
# inputs' reading that completed it.
RECENT = np.dtype(
    [("time", "i8"), ("value", "f8"), ("previous", "i8"), ("previous_value", "f8"), ("dated", "i8"), ("paired", "i8")]
)
NO_READINGS = np.array((NEVER, np.nan, NEVER, np.nan, NEVER, NEVER), RECENT)

# What a reading of an input leads to: a derived reading; the need to look at the whole record, as it is not in time
# order; or the finding that the inputs go on being read, but never together.
PAIRED, BEHIND, APART = range(3)
# `first` and `last` are the rows of the readings that have one time and come in a row.
EVENT = np.dtype([("kind", "i8"), ("formula", "i8"), ("time", "i8"), ("first", "i8"), ("last", "i8")])


class Pairs(NamedTuple):
    made: NDArray[np.void]  # the events that are PAIRED
    given: Floats  # the values of their inputs
    value: Floats
    outside: Mask  # a table
    others: NDArray[np.void]


class Tier(FormulaColumns):
    """The formulas of derived channels that do not build on each other."""

    def __init__(self, site: Site, formulas: Sequence[Resolved]) -> None:
        super().__init__(formulas, len(site.channels))
        channels = [site.channels[each.channel] for each in formulas]
        self.within = np.array([duration(each.within) for each in channels])
        self._retired = np.array([each.retired for each in channels])
        is_point = self.inputs >= len(site.loads)
        # The inputs that set the derived readings' times: the points, or the loads of a formula that has none.
        self._leads = is_point | (np.bincount(self.owner, is_point) == 0)[self.owner]

    def pair(self, recent: NDArray[np.void], channel: NDArray[np.int32], time: Indices, value: Floats) -> Pairs:
        """Take readings into `recent` in the order given, and work out the derived readings that they complete."""
        formulas = self.channel, self.start, self.inputs, self._leads, self.within, self._retired
        events, given = _pair(recent, *formulas, self.first_reader, self.readers, self.sizes, channel, time, value)
        others = events[:0]
        if np.count_nonzero(events["kind"]):
            events, others = events[events["kind"] == PAIRED], events[events["kind"] != PAIRED]
        return Pairs(events, given, *self.evaluate(events["formula"], given), others)


@compiled(inline="always")
def _note(latest: np.record, time: int, value: float) -> None:
    if time > latest.time:
        latest.previous, latest.previous_value = latest.time, latest.value
    if time >= latest.time:
        latest.time, latest.value = time, value
    elif time >= latest.previous:
        latest.previous, latest.previous_value = time, value


@compiled()
def note(recent: NDArray[np.void], channel: NDArray[np.int32], time: Indices, value: Floats) -> None:
    for i in range(len(time)):
        _note(recent[channel[i]], time[i], value[i])


@compiled(inline="always")
def is_due(latest: np.record, time: int, gap: int, longest: int) -> bool:
    """Whether a channel's next reading is expected in the scan of `time`, which is `gap` after the scan before."""
    own = latest.time - latest.previous
    return abs(latest.time + (own if own < longest else gap) - time) <= min(gap // 2, LONGEST_LAG)


@compiled()
def _pair(
    recent: NDArray[np.void],
    target: NDArray[np.int32],
    start: Indices,
    inputs: NDArray[np.int32],
    leads: Mask,
    within: Indices,
    retired: Indices,
    first_reader: Indices,
    readers: Indices,
    sizes: Indices,
    channel: NDArray[np.int32],
    time: Indices,
    value: Floats,
) -> tuple[NDArray[np.void], Floats]:
    most = 0
    for c in channel:
        most += first_reader[c + 1] - first_reader[c]
    events, given, count, filled = np.empty(most, EVENT), np.empty(2 * most + sizes.max()), 0, 0
    touched, seen_at, first = np.empty(len(target), np.int64), np.full(len(target), -1), 0
    while first < len(time):
        # A message has its values in any order, so all of one time are taken in before any formula is looked at.
        t, end, touches = time[first], first, 0
        while end < len(time) and time[end] == t:
            c = channel[end]
            _note(recent[c], t, value[end])
            for n in range(first_reader[c], first_reader[c + 1]):
                if seen_at[readers[n]] != first:
                    seen_at[readers[n]], touched[touches] = first, readers[n]
                    touches += 1
            end += 1
        for n in range(touches):
            f = touched[n]
            own, longest = recent[target[f]], 2 * within[f]
            newest, dated, lead_gap, load_gap, twice = NEVER, NEVER, 0, 0, True
            for slot in range(start[f], start[f + 1]):
                read = recent[inputs[slot]]
                newest, gap = max(newest, read.time), min(t - read.previous, longest) if read.time == t else 0
                if leads[slot]:
                    dated, lead_gap = max(dated, read.time), max(lead_gap, gap)
                    twice &= read.previous > own.paired
                else:
                    load_gap = max(load_gap, gap)
            gap, complete, too_old = lead_gap or load_gap, not dated <= own.paired < t, False
            for slot in range(start[f], start[f + 1]):
                read = recent[inputs[slot]]
                too_old |= t - read.time >= within[f]
                if t - read.time > gap // 2:  # it is nearer to the scan before than to this one
                    complete &= not leads[slot] and not is_due(read, t, gap, longest)
            complete &= not too_old and dated < retired[f]
            if newest > t or (own.paired == t and not (complete and own.dated == dated)):
                kind, dated = BEHIND, t
            elif complete:
                kind, own.paired, own.dated = PAIRED, t, dated
                if filled + sizes[f] > len(given):
                    given = np.concatenate((given, given))
                for slot in range(start[f], start[f + 1]):
                    given[filled] = recent[inputs[slot]].value
                    filled += 1
            elif too_old and twice and lead_gap:
                kind = APART
            else:
                continue
            event = events[count]
            event.kind, event.formula, event.time, event.first, event.last = kind, f, dated, first, end - 1
            count += 1
        first = end
    return events[:count], given[:filled]
