"""The records that the service puts out. Times are RFC 3339 in UTC; NaN is written as null."""

from typing import Literal

from msgspec import Struct

SCHEMA = 1

Level = Literal["warning", "critical"]


class Forecast(Struct, gc=False):
    site: str
    time: str
    point: str
    value: float
    expected: float | None
    lower: float | None
    upper: float | None
    predicted: float | None
    residual: float | None
    score: float | None
    region: int | None
    model: int | None
    revision: int
    flags: tuple[str, ...]
    schema: int = SCHEMA


class Outlook(Struct, gc=False):
    site: str
    issued: str
    time: str
    point: str
    expected: float
    lower: float
    upper: float
    model: int
    schema: int = SCHEMA


class AlarmChange(Struct, gc=False):
    site: str
    id: str
    seq: int
    time: str
    point: str | None  # null for an alarm on a region or on the whole site
    region: int | None
    kind: str  # see `damstream.alarms.rules`; a later release may add more
    level: Level
    state: Literal["raised", "changed", "cleared"]
    value: float | None
    expected: float | None
    model: int | None
    message: str
    since: str
    response: str | None = None
    acknowledged_by: str | None = None
    shelved_until: str | None = None
    advice: str | None = None  # what the rule suggests; `response` is the site file's own text, and comes first
    schema: int = SCHEMA


class Membership(Struct):
    site: str
    time: str
    point: str
    region: int
    probability: float
    model: int
    moved_from: int | None = None
    schema: int = SCHEMA


class Rejection(Struct):
    site: str | None
    reason: str  # one of a small fixed set, fit to be a metric label
    source: str  # file and line, topic and offset, or the like
    input: str
    message: str  # the cause and the fix, for a person
    point: str | None = None  # the point or load that the reading was for, where that is known
    time: str | None = None  # the reading's, where it could be read
    value: float | None = None  # calibrated; only where the fault lies elsewhere, so that the value can be trusted
    dry: bool = False  # in place of such a value
    schema: int = SCHEMA


class AuditEntry(Struct):
    site: str
    id: str
    time: str
    who: str
    why: str
    action: str
    point: str | None
    alarm: str | None
    detail: str
    schema: int = SCHEMA


class Receipt(Struct, omit_defaults=True):
    """The reply to POST /readings."""

    readings: int  # taken in and stored
    rejected: int
    rejections: list[Rejection]  # the first of them
    # These add up to `readings`. A gateway cannot know them, and leaves them out.
    new: int | None = None
    duplicate: int | None = None
    late: int | None = None
    corrected: int | None = None
    history: int | None = None


def summarise(receipts: list[Receipt]) -> str:
    """What became of the readings, as in "2,016 late, 6 duplicate"."""
    names = "new", "history", "late", "corrected", "duplicate", "rejected"
    counts = {name: sum(getattr(each, name) or 0 for each in receipts) for name in names}
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
