"""The rules that need no model, applied to each reading as it arrives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream import clock
from damstream.alarms import cadence, instruments, limits
from damstream.types.flags import LATE, OUT_OF_SERVICE, WILD
from damstream.types.readings import Status
from damstream.types.site import Bounds, Channel, Load, Site

ROW = np.dtype(
    [
        *limits.FIELDS,
        *instruments.FIELDS,
        *cadence.FIELDS,
        ("first_read", "i8"),
        ("in_history", "?"),
        ("out_of_service", "?"),
    ]
)
SETTING = np.dtype(
    [
        ("limit", limits.BOUNDS),
        ("rate", limits.BOUNDS),
        ("rate_window", "i8"),  # 0 without a rate limit
        ("cadence", "f8"),
        ("resolution", "f8"),
        ("is_load", "?"),
        ("is_rain", "?"),
    ]
)
_MEASURED, _DRY = int(Status.MEASURED), int(Status.DRY)


def settings_of(site: Site) -> NDArray[np.void]:
    return np.array([_setting(channel) for channel in site.channels], SETTING)


def _setting(channel: Channel) -> tuple[Any, ...]:
    is_load = isinstance(channel, Load)
    # A flood must show within the hour, whereas a point's daily cycle must not count as a rate.
    window = max(clock.duration(channel.rate_window or ("1h" if is_load else "1d")), 1)
    return (
        limits.bounds_row(channel.limit),
        limits.bounds_row(channel.rate),
        window if channel.rate != Bounds() else 0,
        clock.duration(channel.cadence) if channel.cadence else 0,
        channel.resolution or 0,
        is_load,
        isinstance(channel, Load) and channel.role == "rainfall",
    )


@compiled()
def screen(
    rows: Any,
    settings: Any,
    channel: Any,
    time: Any,
    value: Any,
    status: Any,
    flags: Any,
    now: int,
    history: bool,
    start: int,
) -> int:
    """Take in readings from `start`, and stop after the first that changes an alarm. Return its index, or the length.

    The caller words the alarm from the rows just as that reading left them, wherever the batch was cut.
    """
    for i in range(start, len(time)):
        row, setting = rows[channel[i]], settings[channel[i]]
        if row.out_of_service:
            flags[i] |= OUT_OF_SERVICE
            continue
        changed, row.first_read = False, min(row.first_read or time[i], time[i])
        if flags[i] & LATE:
            if status[i] == _MEASURED:
                flags[i] |= WILD * _is_jump(row, setting, time[i], value[i])
                changed = not history and _take_late(row, setting, time[i], value[i])
        else:
            changed = row.silence != cadence.HEARD
            cadence.hear(row, setting.cadence, time[i], now)
            if status[i] == _MEASURED:
                changed |= _take_measured(row, setting, time[i], value[i], history)
                flags[i] |= WILD * (row.suspect or row.stuck)
            elif status[i] == _DRY:
                changed |= _take_dry(row)
        if changed:
            return i
    return len(time)


@compiled()
def _is_jump(row: Any, setting: Any, time: int, value: float) -> bool:
    return not setting.is_rain and instruments.is_jump(row, setting.is_load, time, value)  # rain comes in bursts


@compiled()
def _take_late(row: Any, setting: Any, time: int, value: float) -> bool:
    if time != row.read_at:
        return limits.follow_late(row.limit, setting.limit, row.read_at, value)
    # The latest reading was corrected, so the value that it replaces was no noise to guard against.
    changed = limits.follow(row.limit, setting.limit, time, value, 0.0)
    if row.suspect and not _is_jump(row, setting, time, value):
        row.suspect, changed = False, True
    return changed


@compiled()
def _take_measured(row: Any, setting: Any, time: int, value: float, history: bool) -> bool:
    wild = _is_jump(row, setting, time, value) and not instruments.is_borne_out(row, setting.is_load, value)
    # Only a load's first absurd reading is spared its limits; its `suspect` alarm names the limit and takes its level.
    spared = wild and setting.is_load and not row.suspect and instruments.is_incredible(row, value, 0.5)
    # An instrument that ended the history wild or stuck has had no alarm yet.
    changed = wild != row.suspect or (row.in_history and not history and (wild or row.stuck))
    row.suspect, row.in_history = wild, history
    if not history:
        if not spared:
            changed |= limits.follow(row.limit, setting.limit, time, value, row.usual_change)
        if not row.wet and instruments.is_normally_dry(row, time):
            row.wet = changed = True
    row.dry_readings = 0
    if wild:
        row.doubted = value
        return changed
    if setting.rate_window:
        days = limits.take_rate(row, setting.rate_window, time, value)
        if not history:
            changed |= limits.follow(row.rate, setting.rate, time, row.per_day, row.usual_change / days)
    if not row.wet:  # water that nobody has accepted must not become the instrument's habit
        stuck = not setting.is_rain and instruments.is_stuck(row, setting.resolution, time, value)
        changed |= stuck != row.stuck
        row.stuck = stuck
        instruments.believe(row, time, value)
    return changed


@compiled()
def _take_dry(row: Any) -> bool:
    """A dry instrument is below any high limit, and its readings are no longer flat or wild."""
    row.dry_readings = min(row.dry_readings + 1, instruments.DRY_READINGS)
    dried = row.wet and row.dry_readings == instruments.DRY_READINGS
    changed = dried or row.limit.level > 0 or row.rate.level > 0 or row.stuck or row.suspect
    row.limit.level, row.rate.level = min(row.limit.level, 0), min(row.rate.level, 0)
    row.wet, row.stuck, row.suspect, row.flat_readings = row.wet and not dried, False, False, 0
    return bool(changed)
