"""The alarms that `notify` makes itself, with no engine: a failing route, an outage, and the test alarm."""

import uuid
from typing import Literal

from msgspec.structs import replace

from damstream import clock
from damstream.types.records import AlarmChange, Level


def failure(site: str, message: str) -> AlarmChange:
    advice = "Until it is mended, watch the site's page. Then check every route with `damstream alarms test`."
    return _raised(site, "delivery", "critical", message, advice)


def outage(site: str, why: str) -> AlarmChange:
    message = f"damstream is not working, so new alarms may be missed: {why}."
    return _raised(site, "outage", "critical", message, "See its log, and watch the dam by other means meanwhile.")


def test(site: str, level: Level) -> AlarmChange:
    return _raised(site, "test", level, "This is a test of damstream's alarms. Nothing is wrong.", "Do nothing.")


def following(alarm: AlarmChange, state: Literal["changed", "cleared"], message: str) -> AlarmChange:
    return replace(alarm, seq=alarm.seq + 1, time=clock.rfc3339(clock.wall()), state=state, message=message)


def _raised(site: str, kind: str, level: Level, message: str, advice: str) -> AlarmChange:
    now = clock.rfc3339(clock.wall())
    return AlarmChange(
        site=site,
        id=f"{kind}-{uuid.uuid4().hex[:10]}",
        seq=1,
        time=now,
        point=None,
        region=None,
        kind=kind,
        level=level,
        state="raised",
        value=None,
        expected=None,
        model=None,
        message=message,
        since=now,
        advice=advice,
    )
