"""Times as they are written, in files and messages alike.

A written time becomes a *stamp*: twice its microseconds since 1970, plus one if it carries no offset and so still needs
the site's zone. One integer for both facts keeps a column of stamps cheap to look up and to repeat.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from damstream.clock import DAY, HOUR, MINUTE, NEVER, SECOND
from damstream.errors import InputError
from damstream.types.site import SETTING

Times = NDArray[np.int64]
Written = str | int | float | None  # a time in a message

ABSENT = 2 * NEVER
UNREADABLE = ABSENT + 2

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = 80  # characters
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)}
_NUMBER = re.compile(r"-?\d{1,20}(\.\d*)?(e\+?\d\d?)?", re.I | re.A)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?", re.A)
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_WORTH_BULK = 16  # distinct times
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:[T ]?(\d\d)(\d\d)(\d\d)?(Z|[+-][\d:]+)?)?", re.A)
_WRITTEN = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?
    (?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/.\s年])\s*(?P<b>\d{1,2}|[a-z]{3,9})[-/.,\s月]\s*(?P<c>\d{1,4})[.日]?
    (?:[t,_\s]\s*(?P<hour>\d{1,2})[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?
    \s*(?:(?P<half>[ap])\.?m\.?)?)?
    \s*(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?(?:\s*utc)?)?""",
    re.I | re.X | re.A,
)


def stamp(written: Written, order: str | None = None) -> int:
    """The stamp of a time, or ABSENT or UNREADABLE. `order` settles dates such as 01/02/2024.

    >>> stamp("2012-04-30 24:00Z") == stamp("1 May 2012 02:00 +02:00") == stamp(1335830400000)
    True
    """
    if not isinstance(written, str):
        return ABSENT if written is None else _from_epoch(written)
    try:
        # Only for the usual shape: this parser would also take some epoch numbers for dates, and "-03:00" for an hour.
        if written[4:5] == "-" and written[10:11] in "T ":
            return _from_datetime(datetime.fromisoformat(written))
    except ValueError:
        pass
    text = " ".join(written.split())
    if len(text) > _LONGEST:
        return UNREADABLE
    if compact := _COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*compact.groups("00")) + (compact[7] or "")
    elif number := _NUMBER.fullmatch(text):
        return _from_epoch(float(text) if number[1] or number[2] else int(text))
    try:
        return _from_parts(match, order) if (match := _WRITTEN.fullmatch(text)) else UNREADABLE if text else ABSENT
    except (ValueError, KeyError):
        return UNREADABLE


def either_way(cell: str) -> int:
    """The stamp by one of the two orders of day and month, to tell what a cell holds."""
    return max(stamp(cell, "day-first"), stamp(cell, "month-first"))


def is_date(cell: str) -> bool:
    """Whether a cell can only be a date. A bare number might be anything."""
    return not _NUMBER.fullmatch(cell) and either_way(cell) > UNREADABLE


def stamps(written: list[Written]) -> Times:
    """`stamp` of many times, each distinct one being read once."""
    numbers: dict[Written, int] = defaultdict(count().__next__)
    which = np.fromiter(map(numbers.__getitem__, written), np.intp, len(written))
    distinct = list(numbers)
    found = _all_alike(distinct) if len(distinct) > _WORTH_BULK else None
    return (np.array([stamp(each) for each in distinct], np.int64) if found is None else found)[which]


def _all_alike(written: list[Any]) -> Times | None:
    """The stamps of times that one program wrote, in one pass: epoch numbers of one unit, or ISO with one offset."""
    kinds = set(map(type, written))
    if kinds <= {int, float}:
        low, high = min(written), max(written)
        if not (0 < low <= high < 1e14 and _scale(low) == _scale(high)):
            return None
        micros = np.rint(np.array(written, float) * _scale(low))
        return 2 * micros.astype(np.int64) if (micros < 2**53).all() else None
    if kinds != {str} or not (first := _ISO.match(written[0])):
        return None
    zone = written[0][first.end() :]
    bare = "\n".join([*written, ""]).split(zone + "\n")[:-1]
    shapes = set("|".join(bare).translate(_AS_ZEROS).split("|"))
    shift = stamp("1970-01-01T00:00:00" + zone)
    if len(bare) != len(written) or shift == UNREADABLE or not all(map(_ISO.fullmatch, shapes)):
        return None
    try:
        return 2 * np.array(bare, "M8[us]").view(np.int64) + shift
    except ValueError:
        return None


def date_order(written: Iterable[str], setting: str | None, where: str) -> str | None:
    """Whether a file's dates put the day or the month first, as those with a number above 12 show."""
    matches = (_WRITTEN.fullmatch(" ".join(text[:_LONGEST].split())) for text in written if not text[:4].isdigit())
    dates = [match for match in matches if match and match["a"].isdigit() and match["b"].isdigit()]
    if setting == "year-first":
        return setting
    proofs: dict[str, list[str]] = {"day-first": [], "month-first": []}
    doubtful = []
    for date in dates:
        first, second = int(date["a"]), int(date["b"])
        if (first > 12) != (second > 12):
            proofs["day-first" if first > 12 else "month-first"].append(date[0])
        elif first != second and date["mark"] != ".":
            doubtful.append(date[0])
    likely = max(proofs, key=lambda order: (len(proofs[order]), order == setting))
    if setting:
        if likely != setting:
            raise InputError(f"{where}: the date {proofs[likely][0]!r} is {likely}, but `date_order` is {setting}")
        return setting
    if dates and _may_be_year_first(dates, likely):
        doubtful, proofs = [dates[0][0]], {}
    if sum(map(bool, proofs.values())) == 1:
        return likely
    if doubtful:
        raise InputError(
            f"{where}: the date {doubtful[0]!r} is ambiguous; "
            f'set date_order = "day-first", "month-first" or "year-first" {SETTING}'
        )
    return None


def _may_be_year_first(dates: list[re.Match[str]], order: str) -> bool:
    """Whether dates such as 24/05/13 lie as close together with the year first. A lone one with dots is day-first."""
    if any(len(date["c"]) != 2 for date in dates):
        return False
    try:
        usual, other = ([_date(date, each) for date in dates] for each in (order, "year-first"))
    except ValueError:
        return False
    span, other_span = max(usual) - min(usual), max(other) - min(other)
    return usual != other and (other_span < span or (other_span == span and dates[0]["mark"] != "."))


def _from_datetime(moment: datetime) -> int:
    if moment.tzinfo is None:
        return (moment - _EPOCH) // _MICROSECOND * 2 + 1
    return (moment - _EPOCH_UTC) // _MICROSECOND * 2


def _from_epoch(number: float) -> int:
    """The stamp of a number of time units since 1970, with the unit told from its size.

    Seconds, milliseconds, microseconds or nanoseconds: from 1973 to 5138 their sizes do not overlap.
    """
    size = abs(number)
    if size < 1e17:
        return 2 * round(number * _scale(size))
    return 2 * int(number // 1000) if size < 1e20 else UNREADABLE


def _scale(size: float) -> int:
    return SECOND if size < 1e11 else 1000 if size < 1e14 else 1


def _from_parts(match: re.Match[str], order: str | None) -> int:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] in "pP")
    of_day = hour * HOUR + minute * MINUTE + second * SECOND + int((match["fraction"] or "")[:6].ljust(6, "0"))
    offset = int(match["hours"] or 0) * HOUR + int(match["minutes"] or 0) * MINUTE
    # Loggers end a day at 24:00, and a leap second is the 60th.
    if minute > 59 or second > 60 or of_day > DAY or offset >= DAY or (match["sign"] and not match["hour"]):
        return UNREADABLE
    local = _from_datetime(_date(match, order)) + 2 * of_day
    if not (match["utc"] or match["sign"]):
        return local
    return local - 1 + 2 * (offset if match["sign"] == "-" else -offset)


def _date(match: re.Match[str], order: str | None) -> datetime:
    first, second, year = match["a"], match["b"], match["c"]
    if first.isdigit() and (len(first) == 4 or (order == "year-first" and len(year) < 4)):
        year, month, day = first, second, year
    elif first.isalpha() or second.isalpha():
        month, day = (first, second) if first.isalpha() else (second, first)
    elif order in ("day-first", "month-first"):
        day, month = (first, second) if order == "day-first" else (second, first)
    elif match["mark"] == "." or int(first) > 12 or int(first) == int(second):  # dots are day-first by custom
        day, month = first, second
    elif int(second) > 12:
        month, day = first, second
    else:
        raise ValueError("ambiguous")
    if len(year) not in (2, 4):
        raise ValueError("no year")
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX does
    return datetime(century + int(year), int(month) if month.isdigit() else _MONTH[month.lower()], int(day))


def in_utc(local: Times, zone: ZoneInfo) -> tuple[Times, Times]:
    """Each local time by the offset before and after any change of clocks.

    The two are equal at most times. The second is later in a repeated hour, and earlier in a skipped one.
    """

    def offset(time: int, fold: int) -> int:
        return (zone.utcoffset((_EPOCH + time * _MICROSECOND).replace(fold=fold)) or timedelta()) // _MICROSECOND

    days, day = np.unique(local // DAY, return_inverse=True)
    ends = np.array([(offset(start, 0), offset(start + DAY, 1)) for start in (days * DAY).tolist()]).reshape(-1, 2)
    offsets = ends[day]
    changing = np.flatnonzero(offsets[:, 0] != offsets[:, 1])
    if changing.size:
        times, which = np.unique(local[changing], return_inverse=True)
        offsets[changing] = np.array([(offset(time, 0), offset(time, 1)) for time in times.tolist()])[which]
    return local - offsets[:, 0], local - offsets[:, 1]
