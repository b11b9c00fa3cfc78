"""Why input is rejected, and the records that say so."""

import json
from collections.abc import Iterator
from enum import IntEnum, auto
from math import isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.clock import NEVER, rfc3339
from damstream.types.records import Rejection
from damstream.types.site import Site

LONGEST_QUOTE = 500  # characters; a rejection must stay small however large its input
MOST_LISTED = 1000  # rejections of one live input; see `RejectedRows.worth_listing`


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
    RETIRED = auto()
    DERIVED = auto()
    NO_TIME = auto()
    BAD_TIME = auto()
    SKIPPED_TIME = auto()
    AMBIGUOUS_TIME = auto()
    UNSET_CLOCK = auto()
    FUTURE = auto()
    NO_VALUE = auto()
    BAD_VALUE = auto()
    NOT_MEASURED = auto()
    FLAGGED = auto()
    OUT_OF_RANGE = auto()
    CONFLICT = auto()
    UNREADABLE_FILE = auto()
    UNFINISHED_LINE = auto()
    INPUT_GAP = auto()
    MISSED_UPLINKS = auto()
    NOT_ALLOWED = auto()
    WRONG_UNIT = auto()


# How a reading's fault is told, after the name of its channel.
_ADVICE = {
    Reason.BAD_ROW: "the row has more or fewer cells than the header; put quotes around cells that hold the separator",
    Reason.UNKNOWN_SITE: "the site is not one of those configured",
    Reason.UNKNOWN_POINT: "the site has no such point or channel; add it to the site file",
    Reason.NOT_CONNECTED: "the channel feeds no point at {time}; see the dates of the changes in the site file",
    Reason.RETIRED: "it is `retired` in the site file, and is no longer read at {time}",
    Reason.WRONG_UNIT: "{value} cannot be converted to the point's `unit`; if that is another name for a known unit, "
    'say which with units = {{ "AS WRITTEN" = "m" }} under [files] in the site file',
    Reason.DERIVED: "its `formula` gives its values; send the readings of its inputs",
    Reason.NO_TIME: "the reading has no time",
    Reason.BAD_TIME: "{time!r} is not a time; write it as 2012-05-01T06:00:00Z, or as seconds since 1970",
    Reason.SKIPPED_TIME: "{time} was skipped when the clocks went forward; if the logger keeps standard time, "
    "set `timezone` to a zone without summer time, such as Etc/GMT-1 for UTC+1",
    Reason.AMBIGUOUS_TIME: "{time} came twice when the clocks went back; send it with its offset from UTC",
    Reason.UNSET_CLOCK: (
        "{time} comes from a clock that was reset or never set; set the logger's clock. "
        "A message whose time is real says so with `clock_set`"
    ),
    Reason.FUTURE: "{time} is in the future; check the logger's clock and the site's `timezone`",
    Reason.NO_VALUE: "the reading has no value; give a number, or a status of dry or not_read",
    Reason.BAD_VALUE: "{value!r} is not clearly a number; write it as 1234.5 or >50, or as dry or not_read",
    Reason.NOT_MEASURED: "{value} stands for a failed measurement; check the instrument",
    Reason.FLAGGED: "its source flags {value} as bad; to take such values, list the flag under `measured` in [files]",
    Reason.OUT_OF_RANGE: "{value} gives a value outside the point's `valid` range",
}


class RejectedReading(NamedTuple):
    """What is known of a rejected reading: the fields of `Rejection` with the same names."""

    point: str | None = None
    time: str | None = None
    value: float | None = None

    @classmethod
    def of(cls, site: Site, channel: int, time: int, value: float) -> "RejectedReading":
        point = site.channels[channel].id if channel >= 0 else None
        return cls(point, None if time == NEVER else rfc3339(time), value if point and isfinite(value) else None)


class RejectedRows(NamedTuple):
    """Rejected readings as columns, in the order of their input."""

    row: NDArray[np.intp]  # in the input; it comes once for each channel that it would have fed
    reason: NDArray[np.uint8]
    site: NDArray[np.int32]  # its number among the sites that are read together
    channel: NDArray[np.int32]  # -1 if not known
    time: NDArray[np.int64]  # NEVER if it could not be read
    value: NDArray[np.float64]  # calibrated; NaN unless it can be trusted

    def take(self, rows: NDArray) -> "RejectedRows":
        return RejectedRows._make(column[rows] for column in self)

    def each(self) -> Iterator[tuple[int, int, int, int, int, float]]:
        return zip(*(column.tolist() for column in self), strict=True)

    def worth_listing(self, origin: NDArray[np.intp] | None = None) -> NDArray[np.bool_]:
        """A mask of the first MOST_LISTED rows of each `origin`, which ascends, and of the later rows that alarms need.

        Those are each channel's last, highest and lowest for each reason, so that leaving out the rest hides no breach.
        """
        origin = np.zeros(len(self.row), np.intp) if origin is None else origin
        listed = np.arange(len(origin)) - np.searchsorted(origin, origin) < MOST_LISTED
        later = np.flatnonzero(~listed & (self.channel >= 0))
        if later.size:
            keys = np.array([column[later] for column in (origin, self.site, self.channel, self.reason)])
            series = np.ravel_multi_index(tuple(keys), tuple(keys.max(axis=1) + 1))
            for measure in (later, self.value[later], -self.value[later]):
                order = np.lexsort((np.nan_to_num(measure, nan=-np.inf), series))
                listed[later[order[np.append(np.diff(series[order]) != 0, True)]]] = True
        return listed

    def shortened(self, site: str, source: str) -> tuple["RejectedRows", list[Rejection]]:
        """Of one file's rows, those worth listing, and records that count the others."""
        listed = self.worth_listing()
        counts = np.bincount(self.reason[~listed]).tolist()
        others = [reject_unlisted(site, Reason(code), source, count) for code, count in enumerate(counts) if count]
        return self.take(listed), others


NO_ROWS = RejectedRows._make(np.zeros(0, kind) for kind in (np.intp, np.uint8, np.int32, np.int32, np.int64, float))
_NOTHING_KNOWN = RejectedReading()


def reject(
    site: str | None,
    reason: Reason,
    source: str,
    given: str | bytes,
    message: str,
    reading: RejectedReading = _NOTHING_KNOWN,
) -> Rejection:
    return Rejection(
        site and _quote(site), reason.name.lower(), _quote(source), _quote(given), _quote(message), *reading
    )


def reject_unlisted(site: str | None, reason: Reason, source: str, count: int) -> Rejection:
    """One record in place of `count`."""
    return reject(site, reason, source, "", f"{count:,} more were rejected for this reason, and are not listed")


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
