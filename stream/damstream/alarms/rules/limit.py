"""A value is outside its fixed limits."""

import math
from collections.abc import Sequence

from dammodels.compiled import compiled
from damstream.alarms.breach import Breach, BreachRule, beyond, bound_at, follow, level_of, name_bound, worsen
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import Profile
from damstream.alarms.rule import Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings, Thresholds, dry_level
from damstream.alarms.wording import amount, when
from damstream.clock import FOREVER, from_rfc3339
from damstream.types.commands import Accept, Action, ReturnToService
from damstream.types.records import Rejection
from damstream.types.site import Channel


@compiled()
def step(state: Breach, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    if reading.dry and not reading.history:
        # It can only make things worse: a gauge that dies reads dry too.
        worse = worsen(state, settings.limit, profile.read_at, _below(settings.limit, reading.dry_level))
        return worse or (state.level > 0 and not (reading.late or reading.was_dry))
    # An absurd value of a load has a `suspect` alarm, which names the limit and takes its level.
    if not reading.measured or reading.history or reading.absurd:
        return False
    if reading.correction:  # the value that it replaces was no noise to guard against
        return follow(state, settings.limit, reading.time, reading.value, 0.0)
    if reading.late:
        return worsen(state, settings.limit, profile.read_at, reading.value)
    return follow(state, settings.limit, reading.time, reading.value, profile.usual_change)


@compiled()
def _below(bounds: Thresholds, dry_level: float) -> float:
    """A value that stands for a dry reading. With no dry level, it is below any limit that could have been read."""
    if math.isnan(dry_level):
        return -math.inf
    return dry_level if level_of(bounds, dry_level) < 0 else math.nan


class Limit(BreachRule):
    name = kind = "limit"
    order = 20
    State, step = Breach, staticmethod(step)

    def is_news(self, channel: int, reading: Arrival) -> bool:
        return reading.dry

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        reads, settings = self.reads(channel, reading), self.site.channels[channel]
        if not level:
            return Sentence(f"{reads}, back within its limits")
        began, past = when(since, self.site), level * (reading.value - (bound_at(settings.limit, level) or 0.0))
        where = beyond(settings, settings.limit, level)
        if reading.dry and level > 0:
            return Sentence(
                f"{reads}, straight after being {where} since {began}. The gauge may have failed, so the alarm "
                "stands until it reads again or a person accepts that it is dry"
            )
        if past <= 0:
            where = f"close to {name_bound(settings, settings.limit, level)}"  # held by the deadband
        return Sentence(f"{reads}, {where}, outside its limits since {began}")

    def reject(self, rejections: Sequence[Rejection], now: int) -> None:
        """A reading that was rejected for its time, or for a fault of ours, may still be a breach."""
        for channel, rejection in self.in_service(rejections):
            conflict_at = from_rfc3339(rejection.time) if rejection.reason == "conflict" and rejection.time else FOREVER
            if conflict_at < self.shared["read_at"][channel]:
                continue  # an old one comes again each time that its workbook is saved
            settings, value = self.site.channels[channel], math.nan if rejection.value is None else rejection.value
            if self.worsen_to(channel, self._dry_value(channel, now) if rejection.dry else value):
                read = "was dry" if rejection.dry else f"read {amount(value, settings)}"
                where = beyond(settings, settings.limit, self.levels.item(channel))
                message = f"{settings.id} {read}, {where}, in a reading that was rejected as {rejection.reason}."
                self.tell(channel, message, value, now)

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        accepted = isinstance(action, Accept) and self.accepts(channel)
        super().act(action, channel, finding, watermark)
        if accepted or isinstance(action, ReturnToService):
            self._check_latest(channel, finding.time)

    def change_channel(self, channel: int, before: Channel | None, now: int) -> None:
        after = self.site.channels[channel]
        if not before or (before.limit, before.feeds) != (after.limit, after.feeds):
            self._check_latest(channel, now)

    def breach(self, channel: int) -> str | None:
        settings, profile = self.site.channels[channel], self.shared[channel]
        if not (level := level_of(self.context.settings[channel]["limit"], self._latest(channel))):
            return None
        value, day = profile["latest"], when(profile["latest_at"], self.site)
        read = "was dry when last read" if math.isnan(value) else f"last read {amount(value, settings)}"
        return f"{settings.id} {read}, on {day}, {beyond(settings, settings.limit, level)}."

    def _check_latest(self, channel: int, now: int) -> None:
        """Check the latest reading against the limits now, since the next reading may be a month away."""
        if self.worsen_to(channel, self._latest(channel)) and (message := self.breach(channel)):
            self.tell(channel, message, self.shared["latest"].item(channel), now)

    def _latest(self, channel: int) -> float:
        """The value to hold against the limits; NaN if there is none."""
        profile = self.shared[channel]
        if not profile["latest_at"] or profile["out_of_service"]:
            return math.nan
        latest = float(profile["latest"])
        return self._dry_value(channel, profile["latest_at"]) if math.isnan(latest) else latest

    def _dry_value(self, channel: int, time: int) -> float:
        return _below(self.context.settings[channel]["limit"], dry_level(self.site.channels[channel], time))
