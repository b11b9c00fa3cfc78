"""What happens to a site while its stored state cannot be used.

The damaged state is left as it is. A stand-in takes the site's place: a new engine with no past and no model, stored
under another name. It raises a critical alarm, and applies the rules that need no model, such as the limits. What it
takes in is not kept, so each reading is also rejected, to be sent again once the site is back.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version

import msgspec
import numpy as np

from damstream.clock import NEVER, rfc3339
from damstream.engine import Engine, Output
from damstream.service.fault_isolation import rejections
from damstream.state import FORMAT
from damstream.types.commands import Acknowledge, Configure, Shelve
from damstream.types.readings import Readings, Status
from damstream.types.records import AlarmChange, Rejection
from damstream.types.site import Site

REASON = "site_set_aside"  # of the rejections, and the kind of the warning
COMMANDS = (Acknowledge, Shelve, Configure)  # any other would be forgotten with the stand-in


class Damage(msgspec.Struct):
    """Stored with the stand-in. While the fingerprint is the same, loading the site would only fail again."""

    reason: str
    fix: str
    fingerprint: str


def fingerprint(entries: Iterable[tuple[str, bytes]]) -> str:
    """Changes when the site is restored, or damstream is upgraded."""
    digests = {key: hashlib.sha256(data).digest() for key, data in entries}
    return hashlib.sha256(repr((version("damstream"), FORMAT, sorted(digests.items()))).encode()).hexdigest()


def rejected_readings(site: Site, readings: Readings) -> list[Rejection]:
    message = (
        f"{site.id} is set aside, as its stored state cannot be used. This reading was checked against its limits, but "
        "not kept: send it again once the site is back. Workers do that by themselves."
    )
    return rejections(site, readings, REASON, message)


def without_results(output: Output) -> Output:
    """A stand-in has no forecasts to give, and its readings do not count as accepted."""
    return Output(alarms=output.alarms, audit=output.audit, answers=output.answers)


def breaching_readings(stand_in: Engine, site: Site) -> Readings:
    """The latest reading behind each of a stand-in's limit alarms, with its channel's number in `site`."""
    points = [alarm.point for alarm in _limit_alarms(stand_in) if alarm.point in site.index]
    latest = stand_in.latest()[[stand_in.site.index[point] for point in points]]
    status = np.where(np.isnan(latest["value"]), Status.DRY, Status.MEASURED)
    readings = Readings.of([site.index[point] for point in points], latest["time"], latest["value"], status)
    return readings.take(readings.time > NEVER).in_time_order()  # a rejected reading raises an alarm, but is not kept


def other_breaches(stand_in: Engine, engine: Engine) -> list[Rejection]:
    """The values behind a stand-in's limit alarms that `engine` still lacks: those of late or rejected readings."""
    known = {alarm.point for alarm in _limit_alarms(engine)}
    message = "It came while the site was set aside: send it again."
    return [
        Rejection(engine.site.id, REASON, "engine", "", message, alarm.point, alarm.time, alarm.value)
        for alarm in _limit_alarms(stand_in)
        if alarm.point not in known and alarm.value is not None
    ]


def _limit_alarms(engine: Engine) -> list[AlarmChange]:
    return [alarm for alarm in engine.alarms.standing() if alarm.kind == "limit"]


def closing_records(standing: Sequence[AlarmChange], logged: bytes, now: int) -> list[AlarmChange]:
    """The records that clear a stand-in's alarms. `logged` is the text of the site's alarm log.

    A restore replaces the log and the sinks' cursors. An alarm that they no longer know is repeated before it is
    cleared, or it would go on firing in Alertmanager.
    """
    known = set(re.findall(rb'"id":"([^"]+)"', logged))
    records = [alarm for alarm in standing if alarm.id.encode() not in known]
    for alarm in standing:
        message = f"{alarm.site} is back in service with its own state. Send the readings that it missed again."
        if alarm.point:
            message = f"{alarm.site} is back in service. A breach at {alarm.point} that goes on has a new alarm."
        records.append(
            msgspec.structs.replace(alarm, seq=alarm.seq + 1, time=rfc3339(now), state="cleared", message=message)
        )
    return records
