"""The alarms' part in a rewind: the rules go through the readings again unheard, and only the outcome is published."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec import structs

from damstream.alarms.action_log import LoggedAction
from damstream.alarms.actions import Actions
from damstream.alarms.fields import Rows
from damstream.alarms.judged_points import JudgedPoints
from damstream.alarms.ledger import Alarm, Ended, Finding
from damstream.alarms.neighbours import Channels
from damstream.alarms.rule import ArrivalRule, ChannelRule, Context, ModelRule
from damstream.clock import DAY, FOREVER, YEAR
from damstream.errors import InputError
from damstream.types.flags import CORRECTED

# How long a reading goes on bearing on the rules: four time constants of the drift's mean.
REACH = 60 * DAY
_MOST_MISSED = 10  # of one rule and channel: a back-fill of years must not bury what stands now


class Revised(NamedTuple):
    """What has changed in one channel's record."""

    start: int
    end: int  # FOREVER if that is its latest reading
    onset: int  # of the departure that the change shows, if that is known; or else `start`
    cause: str  # a clause
    late: Rows  # the revisions from `start` to `end` that came out of order, so that no rule saw them in their place
    judged_from: int  # FOREVER if the rules that need a model are to stay as they are
    exact: bool  # the model that judges it again is the one that judged it at first
    means_until: int  # before this, the archive has daily means where the rules first saw each reading
    limit_moved: bool  # a limit is a formula, whose inputs may have changed from `start` on

    def bears_on(self, alarm: Alarm) -> bool:
        """Whether the change can be why an alarm would not have begun, or would have ended."""
        return self.end == FOREVER or (self.start <= alarm.raised and self.end >= alarm.since - REACH)


class Rejudging:
    """From its making until `finish`, the ledger holds only what these channels' readings raise again."""

    def __init__(self, context: Context, judged: JudgedPoints, channels: Channels) -> None:
        self._context, self._judged, self._channels, self._ledger = context, judged, channels, context.ledger
        self._ids = [context.state.channels[channel] for channel in channels.tolist()]
        rules = [rule for rule in context.rules.values() if isinstance(rule, ChannelRule)]
        self._rules = [rule for rule in rules if not rule.timed]
        self._timed = [rule.name for rule in rules if rule.timed]
        self._actions = Actions(context._replace(rules={rule.name: rule for rule in self._rules}), judged)
        self._on_arrival, self._on_scoring = context.on_arrival[channels], context.on_scoring[channels]
        self._refit_requests = judged.refit_requests
        self._pasts = [context.past.take(id) for id in self._ids]
        self._ledger.begin_rejudging()

    def start_screening(self, rows: Rows, alarms: Iterable[Alarm]) -> None:
        self._context.on_arrival[self._channels] = rows
        self._install(ArrivalRule, alarms)

    def start_judging(self, rows: Rows, alarms: Iterable[Alarm]) -> None:
        self._context.on_scoring[self._channels] = rows
        self._install(ModelRule, alarms)

    def act(self, channel: int, logged: LoggedAction) -> None:
        with suppress(InputError):  # such as accepting a departure that is no longer there
            action = structs.replace(logged.action, point=self._context.state.channels[channel])
            self._actions.take(action, logged.now, logged.watermark)

    def finish(self, revised: list[Revised], now: int) -> tuple[set[str], set[int]]:
        """Publish how the standing alarms differ from those found.

        Returns the channels that have lost one, and those for which the rules that need a model stay as they were.
        """
        standing, ended = self._ledger.end_rejudging()
        self._judged.set_refit_requests(self._refit_requests)
        for name in self._timed:
            self._context.on_arrival[name][self._channels] = self._on_arrival[name]
        self._judged.carry_on(self._channels, self._on_scoring["shared"])
        relieved, unchanged = set(), set()
        for n, (channel, id, change) in enumerate(zip(self._channels.tolist(), self._ids, revised, strict=True)):
            found = {rule: standing.get((rule.name, id)) for rule in self._rules if rule.of_channel}
            if change.judged_from == FOREVER or (not change.exact and self._loses_unrelated(id, found, change)):
                self._context.on_scoring[channel] = self._on_scoring[n]
                unchanged.add(channel)
                self._context.past.put(id, self._pasts[n])
                found = {rule: alarm for rule, alarm in found.items() if isinstance(rule, ArrivalRule)}
            else:
                self._context.past.merge(id, self._pasts[n], max(change.start, change.judged_from), change.end)
            for rule, alarm in found.items():
                before, episodes = self._ledger.get(rule, id), ended.get((rule.name, id), [])
                if before and isinstance(rule, ArrivalRule) and rule.outlasts(channel, self._on_arrival[rule.name][n]):
                    continue
                if not before or not alarm or (alarm.since > before.raised and _may_differ(before, alarm, change)):
                    missed = self._missed(rule, before, episodes, change)
                    goes_on = before and alarm and not episodes and self._goes_on(rule, channel, before, alarm)
                    if before and not goes_on and not self._end(rule, before, episodes, change, now):
                        relieved.add(id)
                    for episode, end in missed:
                        self._ledger.restate(rule, episode, episode.since)
                        self._ledger.clear(rule, id, _told_late(end))
                if alarm and not before and isinstance(rule, ModelRule):
                    self._exclude_unjudged(channel, alarm, change)
                if alarm:
                    self._bring_into_line(rule, alarm, change)
        return relieved, unchanged

    def _goes_on(self, rule: ChannelRule, channel: int, before: Alarm, found: Alarm) -> bool:
        """A level that always comes late moves the start of a formula's breach with each scan. It stays one alarm."""
        settings = self._context.site.channels[channel]
        has_formula = settings.formula is not None or bool(settings.limit.formulas)
        return rule.name == "limit" and has_formula and before.level == found.level

    def _install(self, kind: type[ChannelRule], alarms: Iterable[Alarm]) -> None:
        names, ids = {rule.name for rule in self._rules if isinstance(rule, kind)}, set(self._ids)
        self._ledger.install(names, (alarm for alarm in alarms if alarm.subject in ids))

    def _loses_unrelated(self, id: str, found: dict[ChannelRule, Alarm | None], change: Revised) -> bool:
        """Whether another model fails to find a departure that has nothing to do with the change."""
        for rule, alarm in found.items():
            before = self._ledger.get(rule, id) if isinstance(rule, ModelRule) else None
            if before and not change.bears_on(before) and abs(alarm.level if alarm else 0) < abs(before.level):
                return True
        return False

    def _exclude_unjudged(self, channel: int, alarm: Alarm, change: Revised) -> None:
        """Keep from fits the part of a newly shown departure that lies before the judging, as in a history."""
        first_read = self._context.on_arrival["shared"]["first_read"][channel]
        # A year must be left to fit on.
        if first_read + YEAR <= change.onset < change.judged_from >= alarm.since - REACH and change.end >= alarm.since:
            self._context.past.exclude(alarm.subject, change.onset, alarm.since)

    def _end(self, rule: ChannelRule, alarm: Alarm, episodes: Ended, change: Revised, now: int) -> bool:
        """Clear an alarm that no longer stands. Returns whether it was a true one, which later readings had ended."""
        end = next((end for found, end in episodes if found.since <= alarm.raised < end.time), None)
        message = f"This alarm on {alarm.subject} no longer holds, now that {change.cause}."
        region = -1 if alarm.latest.region is None else alarm.latest.region
        self._ledger.clear(rule, alarm.subject, _told_late(end) if end else Finding(now, message, region=region))
        return end is not None

    def _missed(self, rule: ChannelRule, before: Alarm | None, episodes: Ended, change: Revised) -> Ended:
        """The alarms, since ended, that readings would have raised had they come in order. Nobody has been told."""
        if not episodes or rule.concerns != "structure":
            return []
        times = change.late["time"]
        # Another model finds slight departures of its own anywhere in a record that has been sent again.
        added = times if change.exact or isinstance(rule, ArrivalRule) else times[change.late["flags"] & CORRECTED == 0]
        last = self._ledger.last_cleared(rule, episodes[0][0].subject)
        told = [*([(before.raised, before.raised)] if before else []), *(last.told if last else [])]
        missed = [
            (alarm, end)
            for alarm, end in episodes
            if (
                np.isin([alarm.since, alarm.raised], times if abs(alarm.level) == 2 else added).any()
                or (change.limit_moved and rule.name == "limit" and alarm.since >= change.start)
            )
            and not any(start < end.time and alarm.since <= stop for start, stop in told)
        ]
        worst = sorted(missed, key=lambda episode: (abs(episode[0].level), episode[0].since))[-_MOST_MISSED:]
        return sorted(worst, key=lambda episode: episode[0].since)

    def _bring_into_line(self, rule: ChannelRule, alarm: Alarm, change: Revised) -> None:
        before = self._ledger.get(rule, alarm.subject)
        since = alarm.since if not before or _may_differ(before, alarm, change) else before.since
        if before and (alarm.level, since) == (before.level, before.since):
            quotes_old_value = (
                change.start <= before.reported <= change.end and alarm.latest.value != before.latest.value
            )
            if not quotes_old_value:
                return
        self._ledger.restate(rule, alarm, since)


def _may_differ(before: Alarm, found: Alarm, change: Revised) -> bool:
    """Whether the change accounts for an alarm's having another start."""
    if max(before.since, found.since) < change.means_until:
        return False
    return change.exact or change.bears_on(before) or change.bears_on(found)


def _told_late(end: Finding) -> Finding:
    return structs.replace(end, message=f"{end.message} This is told now as readings came late or were corrected.")
