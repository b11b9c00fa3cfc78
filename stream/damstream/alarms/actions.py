"""What each of an operator's actions does. Each refuses before it changes anything, and answers in a sentence."""

from datetime import datetime

from damstream import clock
from damstream.alarms.channels import RULES, Channels
from damstream.alarms.departures import Departures
from damstream.alarms.ledger import Finding, Ledger
from damstream.alarms.spans import Spans
from damstream.alarms.wording import when
from damstream.errors import InputError
from damstream.types import commands
from damstream.types.site import Site

LONGEST_SHELVING = clock.YEAR  # an alarm put away for longer is forgotten


class Actions:
    def __init__(self, site: Site, ledger: Ledger, channels: Channels, departures: Departures, spans: Spans) -> None:
        self._site, self._ledger, self._channels = site, ledger, channels
        self._departures, self._spans = departures, spans

    def take(self, action: commands.Action, now: int, watermark: int) -> str:
        match action:
            case commands.Acknowledge():
                self._ledger.acknowledge(self._ledger.find(action.alarm), action.who, now)
                return f"Alarm {action.alarm} is acknowledged."
            case commands.Shelve():
                return self._shelve(action, now)
            case commands.TakeOutOfService():
                return self._take_out(action, now, watermark)
            case commands.ReturnToService():
                return self._put_back(action, now)
            case commands.Accept():
                return self._accept(action, now, watermark)
            case commands.Replace():
                return self._replace(action, now, watermark)
        raise TypeError(f"{type(action).__name__} is not an operator's action")

    def _shelve(self, action: commands.Shelve, now: int) -> str:
        alarm, until = self._ledger.find(action.alarm), clock.from_datetime(action.until)
        if not now < until <= now + LONGEST_SHELVING:
            raise InputError(
                f"an alarm cannot be shelved until {clock.rfc3339(until)}; give a time in the year after "
                f"{clock.rfc3339(now)}, or take the point out of service"
            )
        self._ledger.shelve(alarm, until, now)
        return f"Alarm {action.alarm} is shelved until {when(until, self._site)}, unless it gets worse."

    def _take_out(self, action: commands.TakeOutOfService, now: int, watermark: int) -> str:
        channel = self._channel(action.point)
        finding = Finding(now, f"{action.point} was taken out of service by {action.who}.")
        self._clear(action.point, (*RULES, "stale"), finding, watermark)
        self._channels.set_in_service(channel, False, now)
        self._channels.silence.heard(channel, now)
        self._departures.forget(channel, watermark)
        return f"{action.point} is out of service: its readings are kept and flagged, but raise no alarms."

    def _put_back(self, action: commands.ReturnToService, now: int) -> str:
        channel = self._channel(action.point)
        if self._channels.in_service(channel):
            raise InputError(f"{action.point} is not out of service")
        self._channels.set_in_service(channel, True, now)
        return f"{action.point} is back in service."

    def _accept(self, action: commands.Accept, now: int, watermark: int) -> str:
        channel, habits = self._channel(action.point), ("wet", "stuck", "suspect")
        since = self._past(action.since, now) if action.since else self._departures.starts().get(action.point)
        if since is None and not any(self._ledger.get(rule, action.point) for rule in habits):
            raise InputError(
                f"{action.point} has no departure to accept; for a change that raised no alarm give the time it "
                "began, and for a limit change the site file"
            )
        if doubted := self._ledger.get("suspect", action.point):
            since = doubted.since if since is None else since
        step = since if action.since else doubted.since if doubted else self._departures.step_time(channel)
        finding = Finding(now, f"{action.who} accepted the readings of {action.point} as its new normal.")
        self._clear(action.point, habits, finding, watermark)
        self._channels.accept(channel)
        if since is None or channel < len(self._site.loads):
            return f"The readings of {action.point} are accepted as normal."
        self._spans.accept(action.point, since, watermark, step)
        if doubted:  # the model has judged no reading of the new normal
            self._departures.renew(channel, watermark)
        else:
            self._departures.accept(channel)
        return f"The change in {action.point} since {when(since, self._site)} is its new normal, and will be fitted."

    def _replace(self, action: commands.Replace, now: int, watermark: int) -> str:
        channel = self._channel(action.point)
        # Without a time, the new zero starts with the next reading, whatever the logger's clock says.
        since = self._past(action.since, now) if action.since else watermark + 1 if watermark > clock.NEVER else now
        finding = Finding(now, f"{action.who} recorded that {action.point} was replaced or re-zeroed.")
        self._clear(action.point, ("rate", "stuck", "suspect"), finding, watermark)
        self._channels.renew(channel)
        if channel < len(self._site.loads):
            return f"{action.point} is a new instrument; as a load, it must keep its datum through its calibration."
        self._spans.accept(action.point, since, watermark, since)
        self._departures.renew(channel, watermark)
        return f"{action.point} has a new zero from {when(since, self._site)}, to be fitted on its next readings."

    def _clear(self, point: str, rules: tuple[str, ...], finding: Finding, watermark: int) -> None:
        for rule in rules:
            self._ledger.clear(rule, point, finding)
        self._departures.end(point, finding, watermark)

    def _channel(self, point: str) -> int:
        if point not in self._site.index:
            raise InputError(f"{self._site.id} has no point or load {point!r}; use an id from the site file")
        return self._site.index[point]

    def _past(self, moment: datetime, now: int) -> int:
        if (time := clock.from_datetime(moment)) > now:
            raise InputError(f"{clock.rfc3339(time)} is in the future; record a change once it has happened")
        return time
