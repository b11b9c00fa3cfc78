"""An operator's actions. Each refuses before it changes anything, goes to every rule, and answers in a sentence."""

from datetime import datetime

from damstream import clock
from damstream.alarms.judged_points import JudgedPoints
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import OF_THE_INSTRUMENT
from damstream.alarms.rule import ChannelRule, Context
from damstream.alarms.wording import when
from damstream.errors import InputError
from damstream.types import commands

LONGEST_SHELVING = clock.YEAR  # an alarm put away for longer is forgotten


class Actions:
    def __init__(self, context: Context, judged: JudgedPoints) -> None:
        self._site, self._ledger, self._past = context.site, context.ledger, context.past
        self._rules, self._profiles, self._judged = context.rules, context.on_arrival["shared"], judged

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
                return self._put_back(action, now, watermark)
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
        channel = self.channel_of(action.point)
        self._tell_rules(action, channel, f"{action.point} was taken out of service by {action.who}.", now, watermark)
        self._profiles["out_of_service"][channel] = True
        self._judged.forget(channel, watermark)
        return f"{action.point} is out of service: its readings are kept and flagged, but raise no alarms."

    def _put_back(self, action: commands.ReturnToService, now: int, watermark: int) -> str:
        channel, message = self.channel_of(action.point), f"{action.point} is back in service."
        if not self._profiles["out_of_service"][channel]:
            raise InputError(f"{action.point} is not out of service")
        self._profiles["out_of_service"][channel] = False
        self._tell_rules(action, channel, message, now, watermark)
        return message

    def _accept(self, action: commands.Accept, now: int, watermark: int) -> str:
        channel, point, rules = self.channel_of(action.point), action.point, self._rules.values()
        onsets = [onset for rule in rules if (onset := rule.onset(channel))]
        since: int | None
        step: int | None
        if action.since:
            since = step = self._past_time(action.since, now)
        elif any(isinstance(rule, ChannelRule) and rule.accepts(channel) for rule in rules):
            since = min((onset.since for onset in onsets), default=None)
            step = next((onset.step for onset in onsets if onset.step is not None), None)
        else:
            raise InputError(
                f"{point} has no departure to accept; for a change that raised no alarm give the time it "
                "began, and for a limit change the site file"
            )
        message = f"{action.who} accepted the readings of {point} as its new normal."
        self._tell_rules(action, channel, message, now, watermark)
        self._profiles["time"][channel] = self._profiles["read_at"][channel]
        if since is None or channel < len(self._site.loads):
            return f"The readings of {point} are accepted as normal."
        self._past.accept(point, since, watermark, step)
        if all(onset.judged for onset in onsets):
            self._judged.accept(channel)
        else:
            self._judged.rezero(channel, watermark)
        return f"The change in {point} since {when(since, self._site)} is its new normal, and will be fitted."

    def _replace(self, action: commands.Replace, now: int, watermark: int) -> str:
        channel, point = self.channel_of(action.point), action.point
        # Without a time, the new zero starts with the next reading, whatever the logger's clock says.
        following = watermark + 1 if watermark > clock.NEVER else now
        since = self._past_time(action.since, now) if action.since else following
        message = f"{action.who} recorded that {point} was replaced or re-zeroed."
        self._tell_rules(action, channel, message, now, watermark)
        self._profiles[OF_THE_INSTRUMENT][channel] = 0
        if channel < len(self._site.loads):
            return f"{point} is a new instrument; as a load, it must keep its datum through its calibration."
        self._past.accept(point, since, watermark, since)
        self._judged.rezero(channel, watermark)
        return f"{point} has a new zero from {when(since, self._site)}, to be fitted on its next readings."

    def _tell_rules(self, action: commands.Action, channel: int, message: str, now: int, watermark: int) -> None:
        for rule in self._rules.values():
            rule.act(action, channel, Finding(now, message), watermark)

    def channel_of(self, point: str) -> int:
        if point in self._site.renamed:
            raise InputError(f"{point!r} has been renamed; use its new id, {self._site.renamed[point]!r}")
        if point not in self._site.index:
            raise InputError(f"{self._site.id} has no point or load {point!r}; use an id from the site file")
        return self._site.index[point]

    def _past_time(self, moment: datetime, now: int) -> int:
        if (time := clock.from_datetime(moment)) > now:
            raise InputError(f"{clock.rfc3339(time)} is in the future; record a change once it has happened")
        return time
