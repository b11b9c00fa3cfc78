"""Time as the engine keeps it: whole microseconds since 1970 in UTC."""

import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from damstream.errors import InputError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365 * DAY
# Far outside any real time, yet differences with real times do not overflow 64 bits.
NEVER = -(2**61)
FOREVER = 2**61

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"s": SECOND, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": YEAR}


def wall() -> int:
    """The present. For hosts only: the engine is told the time."""
    return time.time_ns() // 1000


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(micros))


def rfc3339(micros: int) -> str:
    return to_datetime(micros).isoformat().replace("+00:00", "Z")


def from_rfc3339(text: str) -> int:
    return from_datetime(datetime.fromisoformat(text))


def read_time(name: str, text: str, timezone: str | None, or_else: str = "") -> int:
    """A time that a person gave as `name`. One with no offset is in `timezone`, if that is known.

    `or_else` ends the message for text that is no time, where something else would do too.

    >>> rfc3339(read_time("--from", "2025-03-01 08:00", "Europe/Paris"))
    '2025-03-01T07:00:00Z'
    """
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{name} {text}: write a time such as 2025-03-01 or 2025-03-01T08:00Z{or_else}") from None
    if not moment.tzinfo:
        if not timezone:
            raise InputError(
                f"{name} {text} has no time zone: write it as {moment.isoformat()}Z, or give the site's file"
            )
        moment = moment.replace(tzinfo=ZoneInfo(timezone))
        if from_datetime(moment.replace(fold=1)) > from_datetime(moment) and ":" in text:
            raise InputError(f"{name} {text} came twice in {timezone}: add its offset, as in {moment.isoformat()}")
    return from_datetime(moment)


def duration(text: str) -> int:
    """Read a span such as `30s`, `10m`, `6h`, `180d`, `2w` or `1y`.

    >>> duration("1.5h") == 90 * MINUTE
    True
    """
    match = re.fullmatch(r"\s*(\d{1,6}(?:\.\d+)?)\s*([a-z]+)\s*", text)
    if not match or match[2] not in _UNITS:
        raise InputError(f"{text!r} is not a duration; write a number and a unit, as in 30s, 10m, 6h, 180d or 1y")
    return min(round(float(match[1]) * _UNITS[match[2]]), FOREVER)
