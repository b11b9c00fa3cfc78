"""Why input is turned away."""

import json
from enum import IntEnum, auto

from damstream.types.records import Rejection

LONGEST_QUOTE = 500  # characters; a rejection must stay small however large its input


class Reason(IntEnum):
    """Numbered from 1, so that in a column of reasons 0 means a good row."""

    TOMBSTONE = auto()
    NOT_JSON = auto()
    TOO_LARGE = auto()
    BAD_MESSAGE = auto()
    NO_CODEC = auto()
    BAD_ROW = auto()
    UNKNOWN_SITE = auto()
    UNKNOWN_DEVICE = auto()
    UNKNOWN_POINT = auto()
    NOT_CONNECTED = auto()
    NO_TIME = auto()
    BAD_TIME = auto()
    SKIPPED_TIME = auto()
    AMBIGUOUS_TIME = auto()
    UNSET_CLOCK = auto()
    FUTURE = auto()
    NO_VALUE = auto()
    BAD_VALUE = auto()
    NOT_MEASURED = auto()
    NO_TEMPERATURE = auto()
    OUT_OF_RANGE = auto()
    CONFLICT = auto()


# How a reading's fault is told, after the name of its channel.
_ADVICE = {
    Reason.BAD_ROW: "the row has more cells than the header; put quotes around cells that hold the separator",
    Reason.UNKNOWN_SITE: "the site is not one of those configured",
    Reason.UNKNOWN_POINT: "the site has no such point or channel; add it to the site file",
    Reason.NOT_CONNECTED: "the channel feeds no point at {time}; see the dates of the changes in the site file",
    Reason.NO_TIME: "the reading has no time",
    Reason.BAD_TIME: "{time!r} is not a time; write it as 2012-05-01T06:00:00Z, or as seconds since 1970",
    Reason.SKIPPED_TIME: "{time} was skipped when the clocks went forward; if the logger keeps standard time, "
    "set `timezone` to a zone without summer time, such as Etc/GMT-1 for UTC+1",
    Reason.AMBIGUOUS_TIME: "{time} came twice when the clocks went back; send it with its offset from UTC",
    Reason.UNSET_CLOCK: "{time} comes from a clock that was never set; set the logger's clock",
    Reason.FUTURE: "{time} is in the future; check the logger's clock and the site's `timezone`",
    Reason.NO_VALUE: "the reading has no value; give a number, or a status of dry or not_read",
    Reason.BAD_VALUE: "{value!r} is not clearly a number; write it as 1234.5, or as dry or not_read",
    Reason.NOT_MEASURED: "{value} stands for a failed measurement; check the instrument",
    Reason.NO_TEMPERATURE: "its calibration needs the `temperature_channel` at the same time, in the same input",
    Reason.OUT_OF_RANGE: "{value} gives a value outside the point's `valid` range",
}


def reject(site: str | None, reason: Reason, source: str, given: str | bytes, message: str) -> Rejection:
    return Rejection(site and _quote(site), reason.name.lower(), source, _quote(given), _quote(message))


def explain(reason: Reason, name: str, time: object, value: object) -> str:
    """The cause and the fix, for one reading as it was written."""
    return f"{name[:100]}: " + _ADVICE[reason].format(time=str(time)[:60], value=str(value)[:60])


def as_json(site: str, name: str, time: object, value: object) -> str:
    """One reading, for when its message is too long to show it."""
    fields = {"site": site, "point": name, "time": time, "value": value}
    return json.dumps({key: each[:100] if isinstance(each, str) else each for key, each in fields.items()})


def _quote(text: str | bytes) -> str:
    start = text[:LONGEST_QUOTE]
    # JSON can spell half a surrogate pair, which could not be written out again.
    whole = start if isinstance(start, bytes) else start.encode(errors="replace")
    return whole.decode(errors="replace") + ("…" if len(text) > LONGEST_QUOTE else "")
