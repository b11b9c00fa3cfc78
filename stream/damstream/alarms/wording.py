"""Numbers, times and lists as an operator would write them."""

import math
from functools import lru_cache
from zoneinfo import ZoneInfo

from damstream import clock
from damstream.types.site import Channel, Site

_UNITS = ((clock.DAY, "day"), (clock.HOUR, "hour"), (clock.MINUTE, "minute"), (clock.SECOND, "second"))


def amount(value: float, channel: Channel, precision: float = 0.0) -> str:
    """With the channel's unit, and just the digits that show a difference of `precision`.

    >>> amount(204.13572, Channel(id="P1", unit="m"), 0.3)
    '204.14 m'
    """
    if math.isinf(value):  # a bound with no number, such as "artesian"
        return f"{'above' if value > 0 else 'below'} its range"
    if 0 < precision < math.inf:
        value = round(float(value), 1 - math.floor(math.log10(precision)))
    return f"{value + 0.0:.10g} {channel.unit}".rstrip()


def when(time: int, site: Site) -> str:
    """In the site's own time zone. Midnight is how a reading with a date alone is kept, so it is left out."""
    return _local(time, site.timezone)


@lru_cache(1024)
def _local(time: int, zone: str) -> str:
    local = clock.to_datetime(time).astimezone(ZoneInfo(zone))
    return f"{local:%Y-%m-%d %H:%M %Z}" if local.hour or local.minute else f"{local:%Y-%m-%d}"


def span(length: float) -> str:
    """
    >>> span(36 * clock.HOUR), span(clock.DAY)
    ('36 hours', '1 day')
    """
    size, name = next((unit for unit in _UNITS if length >= 2 * unit[0] or 0.98 < length / unit[0] < 1.02), _UNITS[-1])
    count = round(length / size)
    return f"{count} {name}{'' if count == 1 else 's'}"
