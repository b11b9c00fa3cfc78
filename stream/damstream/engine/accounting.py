"""Every reading and every action is accounted for: counted or audited."""

import math

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats
from damstream.clock import rfc3339
from damstream.engine.batches import any_flags
from damstream.engine.output import Output
from damstream.state import Records
from damstream.types import flags
from damstream.types.commands import Action
from damstream.types.readings import Outcome, Readings, Status
from damstream.types.records import AuditEntry, Rejection
from damstream.types.site import Site

_ON_ARRIVAL = {"late": flags.LATE, "corrected": flags.CORRECTED}
_ON_SCORING = {
    "unfitted": flags.UNFITTED,
    "extrapolated": flags.EXTRAPOLATED,
    "old_load": flags.OLD_LOAD,
    "wild": flags.WILD,
}


def count_taken(readings: Readings, marks: NDArray[np.uint16], history: bool, out: Output) -> None:
    not_read = 0
    if np.count_nonzero(readings.status):
        not_read = int(np.count_nonzero(readings.status == Status.NOT_READ))
        out.counts.update(not_read=not_read, dry=int(np.count_nonzero(readings.status == Status.DRY)))
    out.counts["history" if history else "accepted"] += readings.size - not_read
    _count(marks, _ON_ARRIVAL, out)


def outcomes(marks: NDArray[np.uint16], new: NDArray[np.bool_] | None, history: bool) -> NDArray[np.uint8]:
    """`marks` are the flags of the readings that are `new`, which is None if each follows its channel's latest."""
    taken = np.full(len(marks), Outcome.HISTORY if history else Outcome.NEW, np.uint8)
    if new is None:
        return taken
    taken[(marks & flags.LATE != 0) & (not history)] = Outcome.LATE
    taken[marks & flags.CORRECTED != 0] = Outcome.CORRECTED
    found = np.full(len(new), Outcome.DUPLICATE, np.uint8)
    found[new] = taken
    return found


def refuse_derived(site: Site, readings: Readings, refused: NDArray[np.bool_], source: str, out: Output) -> Output:
    """Add to the `out` of the other readings those that were sent for derived channels, as before a new formula."""
    assert out.outcomes is not None
    taken, out.outcomes = out.outcomes, np.full(readings.size, Outcome.REJECTED, np.uint8)
    out.outcomes[~refused] = taken
    for channel, time, value in zip(*(column[refused].tolist() for column in readings[:3]), strict=True):
        id, known = site.channels[channel].id, None if math.isnan(value) else value
        message = f"{id}: its `formula` gives its values; send the readings of its inputs"
        out.rejected.append(Rejection(site.id, "derived", source, "", message, id, rfc3339(time), known))
    return out


def count_scored(marks: NDArray[np.uint16], out: Output) -> None:
    _count(marks, _ON_SCORING, out)


def audit_entry(action: Action, detail: str, now: int) -> AuditEntry:
    name = str(action.__struct_config__.tag)
    point, alarm = getattr(action, "point", None), getattr(action, "alarm", None)
    return AuditEntry(action.site, action.id, rfc3339(now), action.who, action.why, name, point, alarm, detail)


def correction_entries(site: Site, entries: Records, replaced: Floats, source: str, now: int) -> list[AuditEntry]:
    """One for each channel with corrections among `entries`. The archive has every value."""
    rows = np.flatnonzero(entries["flags"] & flags.CORRECTED)
    rows = rows[np.lexsort((entries["time"][rows], entries["channel"][rows]))]
    found = []
    for own in np.split(rows, np.flatnonzero(np.diff(entries["channel"][rows])) + 1) if len(rows) else ():
        first, last = entries[own[0]], entries[own[-1]]
        point, time = site.channels[first["channel"]].id, rfc3339(first["time"])
        change = f"from {shown(replaced[own[0]])} to {shown(first['value'])}"
        detail = f"The reading of {point} at {time} was corrected {change}."
        if len(own) > 1:
            span = f"from {time} to {rfc3339(last['time'])}"
            detail = f"{len(own)} readings of {point} {span} were corrected, the first {change}."
        id, why = f"correct/{point}/{time}/{first['revision']}", "another value was sent for the same time"
        found.append(AuditEntry(site.id, id, rfc3339(now), source or "a sender", why, "correct", point, None, detail))
    return found


def recalibration_entry(site: Site, point: str, who: str, count: int, start: int, end: int, now: int) -> AuditEntry:
    detail = f"{count} readings of {point}, from {rfc3339(start)} to {rfc3339(end)}, were worked out again."
    id, why = f"recalibrate/{point}/{now}", "its calibration, unit, valid values or formula have changed"
    return AuditEntry(site.id, id, rfc3339(now), who, why, "recalibrate", point, None, detail)


def shown(value: float) -> str:
    return "no value" if math.isnan(value) else f"{value:.12g}"


def _count(marks: NDArray[np.uint16], outcomes: dict[str, int], out: Output) -> None:
    present = any_flags(marks)
    for name, flag in outcomes.items():
        if present & flag:
            out.counts[name] += int(np.count_nonzero(marks & flag))
