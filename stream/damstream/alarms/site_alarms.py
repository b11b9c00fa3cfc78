"""A site's alarms, as the engine sees them. It runs every rule."""

from collections.abc import Collection, Sequence
from typing import TypeVar, cast

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from damstream.alarms.action_log import ActionLog
from damstream.alarms.actions import Actions
from damstream.alarms.decommissioning import Decommissioning
from damstream.alarms.departure import departures
from damstream.alarms.fields import Fields, Rows, Slot, dtype_of
from damstream.alarms.fit_restrictions import FitRestrictions, PastDepartures
from damstream.alarms.judged_points import JudgedPoints
from damstream.alarms.judging import Judged, Scored, ScoredReading, judge
from damstream.alarms.ledger import Alarm, Finding, Ledger
from damstream.alarms.neighbours import Channels, Neighbours
from damstream.alarms.profile import Profile
from damstream.alarms.rejudging import Rejudging
from damstream.alarms.retirement import Retirements
from damstream.alarms.rule import ArrivalRule, ChannelRule, Context, ModelRule, Reading, Rule
from damstream.alarms.rules import all_rules
from damstream.alarms.rules.service import Service
from damstream.alarms.scan import Scan
from damstream.alarms.screening import Arrival, screen
from damstream.alarms.settings import dry_levels, settings_of
from damstream.alarms.steps import with_steps
from damstream.clock import FOREVER, NEVER
from damstream.state import State
from damstream.types import commands
from damstream.types.readings import Readings
from damstream.types.records import AlarmChange, Rejection
from damstream.types.site import Site

_LIMITS = ["limit", "basis"]
_Rule = TypeVar("_Rule", bound=Rule)


class SiteAlarms:
    """All that it remembers is in `state`, so a new one on the same state carries on exactly."""

    def __init__(self, site: Site, state: State) -> None:
        classes = all_rules()
        on_arrival = tuple(rule for rule in classes if issubclass(rule, ArrivalRule))
        on_scoring = tuple(rule for rule in classes if issubclass(rule, ModelRule))
        self._site, self._ledger = site, Ledger(site, state, classes)
        self._context = context = Context(
            site,
            state,
            self._ledger,
            Neighbours(site, state),
            PastDepartures(state),
            settings_of(site),
            _table(state, "arrival_rules", Profile, on_arrival),
            _table(state, "model_rules", Judged, on_scoring),
            {},
        )
        self._rules = [rule(context) for rule in classes]
        context.rules.update({rule.name: rule for rule in self._rules})
        self._arrival_rules = [rule for rule in self._rules if isinstance(rule, ArrivalRule)]
        self._model_rules = [rule for rule in self._rules if isinstance(rule, ModelRule)]
        self._ticking = [rule for rule in self._rules if type(rule).next_tick is not Rule.next_tick]
        self._untimed = sum(1 << bit for bit, rule in enumerate(self._arrival_rules) if not rule.timed)
        self._screen, self._judge = with_steps(screen, on_arrival), with_steps(judge, on_scoring)
        self._arrival, self._scored = Slot(Arrival), Slot(ScoredReading)
        self._profiles = context.on_arrival["shared"]
        self._judged = JudgedPoints(context.on_scoring["shared"], state)
        self._actions = Actions(context, self._judged)
        self._retirements = Retirements(context, self._judged)
        self._scan = state.get("alarms/scan", Scan) or Scan()
        self._follows_site = False
        self.decommissioning = Decommissioning(context)
        # For checkpoints and rewinds.
        self.on_arrival, self.on_scoring, self.past = context.on_arrival, context.on_scoring, context.past
        self.action_log = ActionLog(state)

    def resume(self, now: int) -> None:
        """A host has taken the site over, after a pause of any length."""
        self._follow_site(now)
        for rule in self._rules:
            rule.resume(now)

    def change_site(self, before: Site, now: int, rewound: Collection[int] = ()) -> None:
        """The site file was `before` until now. The channels to be `rewound` have their old values until then."""
        self._follow_site(now)
        earlier = {channel.id: channel for channel in before.channels}
        for number, channel in enumerate(self._site.channels):
            if channel != earlier.get(channel.id) and number not in rewound:
                for rule in self._rules:
                    rule.change_channel(number, earlier.get(channel.id), now)

    def screen(
        self, readings: Readings, flags: NDArray[np.uint16], now: int, moving: tuple[Channels, Rows] | None = None
    ) -> None:
        """Apply the rules that never wait, and add WILD and OUT_OF_SERVICE to `flags`. HISTORY raises nothing.

        `moving` has the rows of the readings whose limits formulas give, and a `LimitInForce` for each.
        """
        self._follow_site(now)
        dry = dry_levels(self._site, readings.channel, readings.time, readings.value)
        usual = settings = self._context.settings
        place = readings.channel
        if moving:
            settings, place = usual.take(place), np.arange(readings.size, dtype=np.int32)
            settings[_LIMITS][moving[0]] = moving[1][_LIMITS]
        given = self._context.on_arrival, settings, place, self._arrival.rows, *readings[:4], dry, flags, now
        heard = self._untimed if self._ledger.rejudging else -1
        i, reports = self._screen(*given, 0)
        while i < readings.size:
            channel = readings.channel.item(i)
            if moving:  # for the wording
                latest, usual[channel] = usual[channel].copy(), settings[i]
            _report(self._arrival_rules, reports & heard, channel, self._arrival.read())
            if moving:
                usual[channel] = latest
            i, reports = self._screen(*given, i + 1)

    @property
    def limits(self) -> Rows:
        """Each channel's `Thresholds`, as at its latest reading."""
        return self._context.settings["limit"]

    def set_limits(self, channels: Channels, limits: Rows) -> None:
        """Each is a `LimitInForce`."""
        self._context.settings[_LIMITS][channels] = limits[_LIMITS]

    def rule(self, kind: type[_Rule]) -> _Rule:
        return cast(_Rule, self._context.rules[kind.name])

    def judge(self, scored: Scored, now: int) -> None:
        """Apply the rules that need a model, and add IN_ALARM to `scored.flags`. A dry reading's value is NaN."""
        self._follow_site(now)
        dry = dry_levels(self._site, scored.channel, scored.time, scored.value)
        given = self._context.on_scoring, self._context.settings, self._scored.rows, *scored, dry
        if self._ledger.rejudging:  # the points are weighed together once it is over
            i, reports = self._judge(*given, FOREVER, 0)
            while i < len(scored.time):
                channel, reading = scored.channel.item(i), self._scored.read()
                self._take_judgement(reports, channel, reading)
                i, reports = self._judge(*given, FOREVER, i + 1)
            return
        i, reports = self._judge(*given, self._scan.since, 0)
        if i == len(scored.time):
            return
        while i < len(scored.time):
            channel, reading = scored.channel.item(i), self._scored.read()
            wanted = reading.usable and reading.previous >= self._scan.since and self._end_scan()
            self._take_judgement(reports, channel, reading)
            if reports or wanted:
                self._scan.extend(reading.time, reading.previous, now)
            i, reports = self._judge(*given, self._scan.since, i + 1)
        self._context.state.put("alarms/scan", self._scan)

    def _take_judgement(self, reports: int, channel: int, reading: ScoredReading) -> None:
        if reading.settled:
            self._judged.request_refit(channel)
        _report(self._model_rules, reports, channel, reading)

    def begin_rewind(self, channels: Channels, now: int) -> Rejudging:
        self._follow_site(now)
        return Rejudging(self._context, self._judged, channels)

    def end_rewind(
        self, channels: Channels, relieved: set[str], start: int, cause: str, watermark: int, now: int
    ) -> None:
        """Let the rules that weigh many points see what a rewind of some has left."""
        finding = Finding(now, f"This alarm no longer holds, now that {cause}.")
        for rule in self._rules:
            rule.rewound(channels, relieved, start, finding)
        self._scan.since = min(self._scan.since, start)
        self._scan.until, self._scan.previous = watermark, FOREVER
        if self._end_scan():
            self._scan = Scan(watermark, watermark)
        self._context.state.put("alarms/scan", self._scan)

    def recalibrated(self, channel: int, now: int) -> None:
        for rule in self._rules:
            rule.recalibrated(channel, now)

    def channel_of(self, point: str) -> int:
        """Raises InputError for an id that the site does not have."""
        return self._actions.channel_of(point)

    def follow_ledger(self) -> None:
        """After the state has been put together from the archive: the timed rules take over their standing alarms."""
        for rule in self._arrival_rules:
            if rule.timed:
                rule.follow_ledger()

    def request_refit(self) -> None:
        self._judged.set_refit_requests(self.refit_requests + 1)

    def reject(self, rejections: Sequence[Rejection], now: int) -> None:
        self._follow_site(now)
        for rule in self._rules:
            rule.reject(rejections, now)

    def service_alarm(self, subject: str, level: int, message: str, now: int) -> None:
        """Set an alarm of the kind `service`. No other rule is run, as one of them may be what failed."""
        Service(self._context).set(subject, level, message, now)

    def adopt(
        self,
        number: int,
        regions: NDArray[np.int64],
        spread: NDArray[np.float64],
        before: Scored,
        after: Scored,
        *,
        answers: int,
    ) -> None:
        """Change to a new model version, given the latest readings as the old and the new version score them.

        `regions` and `spread` are by channel. `answers` is what `refit_requests` was when the fit began.
        """
        self._ledger.use_model(number)
        self._context.neighbours.set_regions(regions)
        self.follow_model(spread, before, after, answers)

    def follow_model(
        self, spread: NDArray[np.float64], before: Scored, after: Scored, answers: int, fitted: int = NEVER
    ) -> None:
        """The part of `adopt` that concerns the points of `after`. A rewind gives the time of the model's fit."""
        if len(after.time):
            change = self._judged.adopt(before, after, spread, self._profiles["first_read"], answers, fitted)
            for rule in self._rules:
                rule.adopt(change)

    def tick(self, now: int) -> None:
        if self.decommissioning.sentence:
            return
        self._follow_site(now)
        if now >= self._retirements.next_tick:
            self._retirements.follow(now)
        for rule in self._rules:
            if now >= rule.next_tick():
                rule.tick(now)
        if now >= self._scan.due:
            paused = structs.replace(self._scan, due=FOREVER, latest_due=FOREVER)
            if self._end_scan():  # so it stays open, until a reading shows that the next has begun
                self._scan = paused
            self._context.state.put("alarms/scan", self._scan)
        if now >= self._ledger.next_unshelving:
            self._ledger.unshelve_due(now)

    def next_tick(self) -> int:
        if self.decommissioning.sentence:
            return FOREVER
        own = self._ledger.next_unshelving, self._scan.due, self._retirements.next_tick
        return min(*own, *[rule.next_tick() for rule in self._ticking])

    def act(self, action: commands.Action, now: int, watermark: int) -> str:
        """Carry out an action and say what was done, or raise InputError. `watermark` is the latest event time."""
        self._follow_site(now)
        if isinstance(action, commands.Retire):
            return self.decommissioning.retire(action, now)
        if isinstance(action, commands.Recommission):
            return self.decommissioning.recommission(action, now)
        return self._actions.take(action, now, watermark)

    @property
    def refit_requests(self) -> int:
        """Goes up when a refit is wanted soon."""
        return self._judged.refit_requests

    def fit_restrictions(self, watermark: int) -> FitRestrictions:
        restrictions = self._context.past.restrictions(watermark)
        for rule in self._rules:
            rule.restrict(restrictions)
        return restrictions

    def overdue(self, now: int, age: int) -> list[str]:
        """The points whose departure from their model has had an alarm for `age`."""
        return list(dict.fromkeys(alarm.subject for alarm in departures(self._context) if now - alarm.raised >= age))

    def breaches(self) -> list[str]:
        """A sentence for each channel whose latest reading is outside its limits."""
        channels = [number for id, number in self._site.index.items() if id not in self.retired]
        found = (rule.breach(channel) for channel in channels for rule in self._rules)
        return [sentence for sentence in found if sentence]

    @property
    def retired(self) -> Collection[str]:
        """The ids of the channels whose date of retirement has come."""
        return self._retirements.ids

    def out_of_service(self) -> list[str]:
        return [id for id, out in zip(self._site.index, self._profiles["out_of_service"], strict=False) if out]

    def drain(self) -> list[AlarmChange]:
        """The changes since the last call."""
        return self.decommissioning.drain()

    def standing(self) -> list[AlarmChange]:
        """Each standing alarm's latest change, oldest alarm first."""
        return [alarm.latest for alarm in self._ledger.standing()]

    def acceptable(self) -> list[str]:
        """The ids of the standing alarms that `accept` would end."""
        index, rules = self._site.index, [rule for rule in self._rules if isinstance(rule, ChannelRule)]
        standing = ((rule, alarm) for rule in rules for alarm in self._ledger.standing(rule) if alarm.subject in index)
        return [alarm.latest.id for rule, alarm in standing if rule.accepts(index[alarm.subject])]

    def model_alarms(self) -> list[Alarm]:
        return self._ledger.standing(*(rule for rule in self._model_rules if rule.of_channel))

    def channel_alarms(self) -> list[Alarm]:
        """Copies of the standing alarms that a rewind works out again."""
        rules = [rule for rule in self._rules if isinstance(rule, ChannelRule) and rule.of_channel and not rule.timed]
        return [structs.replace(alarm) for alarm in self._ledger.standing(*rules)]

    def _end_scan(self) -> bool:
        """Returns whether any rule wants to see the next one too."""
        scan, self._scan = self._scan, Scan()
        return any([rule.end_scan(scan) for rule in self._rules])  # noqa: C419

    def _follow_site(self, now: int) -> None:
        """Act on what the site file has changed, at the first call only.

        The constructor cannot do this: it has no clock, and is also used by those who only read the state.
        """
        if self._follows_site:
            return
        self._follows_site = True
        self._retirements.follow(now)
        for rule in self._rules:
            rule.follow_site(now)


def _table(state: State, name: str, shared: type[Fields], rules: Sequence[type[ChannelRule]]) -> Rows:
    """A row for each channel, with a field for each rule. A new rule's field is added to stored rows as zeros."""
    fields = [("shared", dtype_of(shared)), *((rule.name, dtype_of(rule.State)) for rule in rules)]
    return state.table(name, np.dtype(fields)).rows


def _report(rules: Sequence[ChannelRule[Reading]], reports: int, channel: int, reading: Reading) -> None:
    for rule in rules:
        if reports & 1:
            rule.report(channel, reading)
        if not (reports := reports >> 1):
            break
