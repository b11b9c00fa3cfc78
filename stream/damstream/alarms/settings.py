"""What the site file says of each channel, in the form that compiled steps read."""

import math

import numpy as np
from numpy.typing import NDArray

from damstream import clock
from damstream.alarms.fields import Fields, Rows, Time, dtype_of
from damstream.types.site import Bounds, Channel, Load, Point, Site


class Thresholds(Fields):
    """`Bounds`, with NaN for one that is not set: no comparison can breach that."""

    warning_low: float
    warning_high: float
    critical_low: float
    critical_high: float


class LimitBasis(Fields):
    """What the bounds that formulas give rest on."""

    unknown: bool  # one of them has no value
    old: bool  # an input was not read in the same scan
    input: int  # the channel that was read longest ago, and when
    read_at: Time


class LimitInForce(Fields):
    time: Time
    limit: Thresholds
    basis: LimitBasis


class ChannelSettings(Fields):
    limit: Thresholds  # with formulas, as at the reading at hand or else the latest
    basis: LimitBasis
    rate: Thresholds
    rate_window: Time  # 0 without a rate limit
    cadence: float  # 0 if not set, as is the resolution
    resolution: float
    is_load: bool
    is_rain: bool
    retired: bool  # see `damstream.alarms.retirement`


def settings_of(site: Site) -> Rows:
    return np.array([_settings(channel) for channel in site.channels], dtype_of(ChannelSettings))


def _settings(channel: Channel) -> tuple[object, ...]:
    is_load = isinstance(channel, Load)
    # A flood must show within the hour, whereas a point's daily cycle must not count as a rate.
    window = max(clock.duration(channel.rate_window or ("1h" if is_load else "1d")), 1)
    return (
        _thresholds(channel.limit),
        (False, False, 0, 0),
        _thresholds(channel.rate),
        window if channel.rate != Bounds() else 0,
        clock.duration(channel.cadence) if channel.cadence else 0,
        channel.resolution or 0,
        is_load,
        isinstance(channel, Load) and channel.role == "rainfall",
        False,
    )


def _thresholds(bounds: Bounds) -> tuple[float, ...]:
    given = (getattr(bounds, name) for name in Thresholds.__struct_fields__)
    return tuple(np.nan if bound is None or isinstance(bound, str) else bound for bound in given)


def dry_levels(
    site: Site, channel: NDArray[np.int32], time: NDArray[np.int64], value: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each reading with no value: what a dry one lies below, or NaN if the site file does not say."""
    levels = value.copy()
    for row in np.isnan(value).nonzero()[0].tolist():
        levels[row] = dry_level(site.channels[channel[row]], time[row])
    return levels


def dry_level(channel: Channel, time: int) -> float:
    level = channel.feed_at(time).dry_level
    if level is not None:
        return math.nextafter(level, -math.inf)  # so that a limit at the dry level itself is breached
    return 0.0 if isinstance(channel, Point) and channel.quantity in ("flow", "pressure") else math.nan
