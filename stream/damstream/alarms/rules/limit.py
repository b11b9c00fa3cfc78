"""A value is outside its limits."""

import math
from collections.abc import Sequence

import numpy as np

from dammodels.compiled import compiled
from damstream.alarms.breach import (
    Breach,
    BreachRule,
    beyond,
    bound_at,
    bounds_of,
    follow,
    level_of,
    name_bound,
    worsen,
)
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import Profile
from damstream.alarms.rule import Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings, Thresholds, dry_level
from damstream.alarms.wording import amount, when
from damstream.clock import from_rfc3339
from damstream.types.commands import Accept, Action, Replace, ReturnToService
from damstream.types.records import Rejection
from damstream.types.site import Bounds, Channel

_RANGE_READINGS = 3  # before a channel's range says anything of where zero lies


class LimitState(Breach):
    zeroed: bool  # since it fell from a high breach to exactly zero
    rejected: bool  # the level is that of a rejected reading, which is not in the archive


@compiled()
def step(state: LimitState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    if reading.dry and not reading.history:
        # It can only make things worse: a gauge that dies reads dry too.
        worse = worsen(state, settings.limit, profile.read_at, _below(settings.limit, reading.dry_level))
        return worse or (state.level > 0 and not (reading.late or reading.was_dry))
    if reading.side and not reading.history:
        return _follow_bound(state, settings, profile, reading)
    # An absurd value of a load has a `suspect` alarm, which names the limit and takes its level.
    if not reading.measured or reading.history or reading.absurd:
        return False
    if reading.late or settings.basis.unknown:
        return worsen(state, settings.limit, profile.read_at, reading.value)
    # With no dry level to catch it, a dead gauge's zero would pass for a recovery.
    was_zeroed, state.rejected = state.zeroed, False
    far_below = profile.count >= _RANGE_READINGS and profile.low > profile.high - profile.low
    state.zeroed = state.level > 0 and reading.value == 0 and not settings.is_rain and (was_zeroed or far_below)
    if state.zeroed:
        return worsen(state, settings.limit, profile.read_at, 0.0) or not was_zeroed
    return follow(state, settings.limit, reading.time, reading.value, profile.usual_change)


@compiled()
def _follow_bound(state: LimitState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    """A reading of "more than 50" breaches a high limit up to 50 and can end a low breach. It says nothing else."""
    value, bounds = reading.value, settings.limit
    if reading.side * level_of(bounds, value) < 0:
        return False
    if reading.side * state.level < 0 and not (reading.late or settings.basis.unknown):
        return follow(state, bounds, reading.time, value, profile.usual_change)
    return worsen(state, bounds, profile.read_at, value)


@compiled()
def _below(bounds: Thresholds, dry_level: float) -> float:
    """A value that stands for a dry reading. With no dry level, it is below any limit that could have been read."""
    if math.isnan(dry_level):
        return -math.inf
    return dry_level if level_of(bounds, dry_level) < 0 else math.nan


class Limit(BreachRule):
    name = kind = "limit"
    order = 20
    State, step = LimitState, staticmethod(step)

    def is_news(self, channel: int, reading: Arrival) -> bool:
        return reading.dry or bool(self.rows["zeroed"][channel])

    def accepts(self, channel: int) -> bool:
        return super().accepts(channel) or (self.levels[channel] > 0 and bool(self.rows["zeroed"][channel]))

    def reset(self, channel: int) -> None:
        self.rows[channel] = 0

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        reads, settings = self.reads(channel, reading), self.site.channels[channel]
        if not level:
            return Sentence(f"{reads}, back within its limits{self._last_known(channel)}")
        bounds = self._bounds(channel)
        began, past = when(since, self.site), level * (reading.value - float(bound_at(bounds, level) or 0.0))
        where = beyond(settings, bounds, level)
        if level > 0 and (reading.dry or (reading.value == 0 and self.rows["zeroed"][channel])):
            state = "it is dry" if reading.dry else "zero is right"
            return Sentence(
                f"{reads}, straight after being {where} since {began}. The gauge may have failed, so the alarm "
                f"stands until it reads again or a person accepts that {state}"
            )
        if past <= 0:
            where = f"close to {name_bound(settings, bounds, level)}"  # held by the deadband
        return Sentence(f"{reads}, {where}, outside its limits since {began}{self._last_known(channel)}")

    def reject(self, rejections: Sequence[Rejection], now: int) -> None:
        """A reading that was rejected for its time, or for a fault of ours, may still be a breach."""
        for channel, rejection in self.in_service(rejections):
            if rejection.reason == "flagged":  # its value is in doubt, so `Rejected` tells of it
                continue
            time = rejection.time if rejection.reason in ("conflict", "derived") else None
            if time and from_rfc3339(time) < self.shared["read_at"][channel]:
                continue  # an old one comes again each time that its workbook is saved
            settings, value = self.site.channels[channel], math.nan if rejection.value is None else rejection.value
            if self.worsen_to(channel, self._dry_value(channel, now) if rejection.dry else value):
                read = "was dry" if rejection.dry else f"read {amount(value, settings)}"
                where = beyond(settings, self._bounds(channel), self.levels.item(channel))
                message = f"{settings.id} {read}, {where}, in a reading that was rejected as {rejection.reason}."
                self.rows["rejected"][channel] = True
                self.tell(channel, message, value, now)

    def outlasts(self, channel: int, before: np.void) -> bool:
        """A breach stands on a rejected reading, or on a latest reading that came as history."""
        latest = level_of(self.context.settings[channel]["limit"], self._latest(channel))
        alarm = self.ledger.get(self, self.site.channels[channel].id)
        if not alarm:
            return False
        rebuilt = not before["level"]  # then only the alarm is left to go by
        rejected = before["rejected"] or (rebuilt and alarm.reported > self.shared["read_at"][channel])
        stays = abs(alarm.level) > abs(self.levels[channel]) and (rejected or latest == alarm.level)
        if stays:
            self.rows[channel], self.levels[channel], self.rows["rejected"][channel] = before, alarm.level, rejected
        return bool(stays)

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        super().act(action, channel, finding, watermark)
        # The first two end a `suspect` alarm, which may have stood in for this one.
        if isinstance(action, Accept | Replace | ReturnToService):
            self._check_latest(channel, finding.time)

    def change_channel(self, channel: int, before: Channel | None, now: int) -> None:
        after = self.site.channels[channel]
        if before and before.limit != after.limit:
            self._ease(channel, now)
        if not before or (before.limit, before.feeds) != (after.limit, after.feeds):
            self._check_latest(channel, now)

    def recalibrated(self, channel: int, now: int) -> None:
        self._check_latest(channel, now)

    def breach(self, channel: int) -> str | None:
        settings, profile = self.site.channels[channel], self.shared[channel]
        if not (level := level_of(self.context.settings[channel]["limit"], self._latest(channel))):
            return None
        value, day = profile["latest"], when(profile["latest_at"], self.site)
        read = "was dry when last read" if math.isnan(value) else f"last read {amount(value, settings)}"
        where = beyond(settings, self._bounds(channel), level)
        return f"{settings.id} {read}, on {day}, {where}{self._last_known(channel)}."

    def _bounds(self, channel: int) -> Bounds:
        given = self.site.channels[channel].limit
        return bounds_of(self.context.settings[channel]["limit"]) if self.site.has_formulas else given

    def _last_known(self, channel: int) -> str:
        """The end of a sentence, if a formula has had to use an input from before the reading's scan."""
        if not self.site.has_formulas or not (basis := self.context.settings[channel]["basis"])["old"]:
            return ""
        input, read = self.site.channels[basis["input"]].id, when(int(basis["read_at"]), self.site)
        return f" (by the last known reading of {input}, from {read})"

    def _ease(self, channel: int, now: int) -> None:
        """End or lower an alarm, as far as new limits allow both the latest reading and the one that it tells of."""
        settings, bounds = self.site.channels[channel], self.context.settings[channel]["limit"]
        alarm = self.ledger.get(self, settings.id)
        if not alarm or self.accepts(channel) or self.context.settings[channel]["basis"]["unknown"]:
            return
        values = self._latest(channel), math.nan if alarm.latest.value is None else alarm.latest.value
        side = 1 if alarm.level > 0 else -1
        level = side * max(0, *(side * level_of(bounds, value) for value in values))
        if not level:
            self.end(channel, Finding(now, f"{settings.id} is within the limits that the site file now sets."), now)
        elif abs(level) < abs(alarm.level):
            self.levels[channel] = level
            where = beyond(settings, self._bounds(channel), level)
            message = f"The site file has new limits, and {settings.id} is {where}."
            self.tell(channel, message, values[1], now)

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
