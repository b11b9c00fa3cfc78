"""When each channel's next reading is overdue, from how often it has been read and how its readings arrive."""

from typing import Any

from dammodels.compiled import compiled
from damstream.clock import FOREVER, MINUTE

PATIENCE = 3.0  # cadences: one or two missed readings are ordinary
SHORTEST_WAIT = 10 * MINUTE  # unless a cadence is set: a link that hiccups is no fault of the instrument

HEARD, SILENT, SILENT_WITH_OTHERS = 0, 1, 2

FIELDS = [
    ("read_at", "i8"),  # the time of the latest reading, of any status; 0 if none
    ("arrived", "i8"),  # by the engine's clock
    ("due", "i8"),  # when it will be stale; 0 if never
    ("cadence", "f4"),
    ("backlog_gap", "f4"),
    ("upload_gap", "f4"),
    ("silence", "u1"),
]


@compiled()
def hear(row: Any, set_cadence: float, time: int, now: int) -> None:
    """Learn from a new reading, and put off the time at which the channel is stale."""
    if row.read_at:
        gap = time - row.read_at
        # Quick to lengthen and slow to shorten: it settles on the longer of the usual gaps, such as a weekend's.
        if row.cadence == 0:
            row.cadence = gap
        elif gap > row.cadence:
            row.cadence = min(gap, 2 * row.cadence)
        else:
            row.cadence = max(gap, 0.97 * row.cadence)
        waited = now - row.arrived
        if waited > MINUTE:
            # A backlog after a long wait, twice running, is a logger that uploads in batches.
            backlog = waited if waited > PATIENCE * max(row.cadence, gap) else 0
            row.upload_gap, row.backlog_gap = min(backlog, row.backlog_gap), backlog
    row.read_at = time
    wait_from(row, set_cadence, now)


@compiled()
def wait_from(row: Any, set_cadence: float, now: int) -> None:
    wait = PATIENCE * set_cadence
    if not wait and row.cadence:
        wait = max(PATIENCE * row.cadence, 1.5 * row.upload_gap, SHORTEST_WAIT)
    row.arrived, row.silence = now, HEARD
    row.due = now + int(min(wait, FOREVER)) if wait else 0


@compiled()
def first_due(rows: Any) -> int:
    first = FOREVER
    for channel in range(len(rows)):
        if rows[channel].due:
            first = min(first, rows[channel].due)
    return first
