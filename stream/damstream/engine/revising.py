"""Telling a new reading from a duplicate and from a correction, and giving it its revision number."""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from dammodels.data import Floats, Indices
from damstream.clock import DAY, rfc3339
from damstream.engine.archived import Archived, count_up_to
from damstream.errors import InputError
from damstream.types.flags import CORRECTED, DAILY_MEAN, HISTORY, UNCORRECTED
from damstream.types.readings import Status
from damstream.types.revisions import Rows

_NOT_READ, _VOID = int(Status.NOT_READ), int(Status.VOID)


def revise(
    entries: Rows, known: NDArray[np.bool_], archived: Archived, *, derived: bool = False
) -> tuple[NDArray[np.bool_], Floats]:
    """Number and flag the corrections among `entries`, of which only those that are `known` can be in the archive.

    Returns which are no duplicates, and the value that each replaces. What is `derived` replaces anything else.
    """
    order = np.lexsort((entries["time"], entries["channel"]))
    channel, time = entries["channel"][order], entries["time"][order]
    first = np.append(True, (channel[1:] != channel[:-1]) | (time[1:] != time[:-1]))
    asked = first & known[order]
    held = archived.find(channel[asked], time[asked])
    return _revise(entries, order, first, held, count_up_to(held, channel.astype(np.int64), time) - 1, derived)


@compiled()
def _revise(
    entries: Rows, order: Indices, first: NDArray[np.bool_], held: Rows, nearest: Indices, derived: bool
) -> tuple[NDArray[np.bool_], Floats]:
    new, replaced = np.ones(len(entries), np.bool_), np.full(len(entries), np.nan)
    before, exists = entries[0], False
    for n, row in enumerate(order):
        entry = entries[row]
        if first[n]:
            exists = nearest[n] >= 0
            if exists:
                before = held[nearest[n]]
                exists = before.channel == entry.channel and before.time == entry.time
        if exists:
            same = before.value == entry.value or (np.isnan(before.value) and np.isnan(entry.value))
            # A day's mean gives way to its readings, even to one that equals it.
            mean = before.flags & DAILY_MEAN != 0 and before.status == _VOID
            if before.flags & DAILY_MEAN and n and entries[order[n - 1]].channel == entry.channel:
                mean |= 0 < entry.time - entries[order[n - 1]].time <= entry.time % DAY
            # A void holds against its own value, which a logger's file would bring back each time that it is sent.
            voided = before.status == _VOID and (same or before.raw == entry.raw)
            # "Not read" withdraws nothing: only a person may.
            # Nor does the same raw value without its temperature.
            says_less = entry.status == _NOT_READ or (entry.flags & UNCORRECTED != 0 and before.raw == entry.raw)
            repeated = same and before.status == entry.status
            if repeated if derived else says_less or (not mean and (voided or repeated)):
                new[row] = False
                continue
            entry.revision, replaced[row] = before.revision + 1, before.value
            entry.flags = entry.flags & (before.flags & HISTORY | UNCORRECTED) | CORRECTED
        before, exists = entry, True
    return new, replaced


def next_revision(archived: Archived, channel: int, time: int) -> Rows:
    """A copy of the reading in force under its next number, for a person's void or note."""
    rows = archived.find(np.array([channel], np.int32), np.array([time]))
    if not len(rows):
        raise InputError(
            f"{archived.channels[channel]} has no reading at {rfc3339(time)}; give its time as `export` shows it"
        )
    rows["revision"] += 1
    return rows
