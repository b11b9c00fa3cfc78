"""Every reading and every action is accounted for: counted, rejected with a reason, or audited."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from damstream.clock import rfc3339
from damstream.engine.output import Output
from damstream.engine.rings import DUPLICATE, POINT_READINGS, TOO_OLD, Verdicts
from damstream.types import flags
from damstream.types.commands import Action
from damstream.types.readings import Readings, Status
from damstream.types.records import AuditEntry, Rejection
from damstream.types.site import Site

_ON_ARRIVAL = {"late": flags.LATE, "corrected": flags.CORRECTED}
_ON_SCORING = {
    "unfitted": flags.UNFITTED,
    "extrapolated": flags.EXTRAPOLATED,
    "old_load": flags.OLD_LOAD,
    "wild": flags.WILD,
}


def count_unused(site: Site, readings: Readings, verdicts: Verdicts, history: bool, out: Output) -> None:
    out.counts["duplicate"] += int(np.count_nonzero(verdicts == DUPLICATE))
    too_old = readings.take(verdicts == TOO_OLD)
    if history:  # the same past, sent again
        out.counts["duplicate"] += too_old.size
        return
    for channel, time, value in zip(*(column.tolist() for column in too_old[:3]), strict=True):
        point, when = site.channels[channel].id, rfc3339(time)
        reading = msgspec.json.encode({"site": site.id, "point": point, "time": when, "value": value}).decode()
        known = None if math.isnan(value) else value
        message = (
            f"Only the mean of that day's readings of {point} is still held, as {POINT_READINGS} or more have come "
            f"since, so the one at {when} cannot be told from a duplicate."
        )
        out.rejected.append(Rejection(site.id, "too_old", "windows", reading, message, point, when, known))


def count_taken(readings: Readings, marks: NDArray[np.uint16], history: bool, out: Output) -> None:
    not_read = 0
    if readings.status.any():
        not_read = int(np.count_nonzero(readings.status == Status.NOT_READ))
        out.counts.update(not_read=not_read, dry=int(np.count_nonzero(readings.status == Status.DRY)))
    out.counts["history" if history else "accepted"] += readings.size - not_read
    _count(marks, _ON_ARRIVAL, out)


def count_scored(marks: NDArray[np.uint16], out: Output) -> None:
    _count(marks, _ON_SCORING, out)


def audit_entry(action: Action, detail: str, now: int) -> AuditEntry:
    name = str(action.__struct_config__.tag)
    point, alarm = getattr(action, "point", None), getattr(action, "alarm", None)
    return AuditEntry(action.site, action.id, rfc3339(now), action.who, action.why, name, point, alarm, detail)


def _count(marks: NDArray[np.uint16], outcomes: dict[str, int], out: Output) -> None:
    present = int(np.bitwise_or.reduce(marks))
    for name, flag in outcomes.items():
        if present & flag:
            out.counts[name] += int(np.count_nonzero(marks & flag))
