"""A channel's readings keep being rejected, so whatever they would have shown is not being seen."""

from collections.abc import Sequence

from msgspec import Struct

from dammodels.compiled import compiled
from damstream.alarms.breach import beyond, bounds_of, level_of
from damstream.alarms.fields import Fields, Int8, Time, UInt8
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import Profile
from damstream.alarms.rule import ArrivalRule, Context, Sentence
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, when
from damstream.clock import DAY, FOREVER, from_rfc3339
from damstream.types.records import Rejection

IN_A_ROW = 3  # a logger's single fault code is no news
# An instrument that is read monthly must not take three months to be heard of. Two days is past a daily reading.
WAIT = 2 * DAY
# A source may flag a value just because it is high. One past a limit is told at once, and stands for long enough to be
# seen, so that a gauge that drops out again and again raises one alarm.
HOLD = DAY
_TIME_AT_FAULT = ("future", "unset_clock")


class RejectedState(Fields):
    level: Int8
    count: UInt8  # since the latest reading that was taken, up to `IN_A_ROW`
    since: Time  # when the first of them came, by the engine's clock, as is
    taken_at: Time  # when that reading came
    held_until: Time


class _Cause(Struct):
    reason: str
    message: str


@compiled()
def step(state: RejectedState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    if reading.late:
        return False
    if reading.now < state.held_until:
        state.count, state.taken_at = 0, reading.now
        return False
    had_rejections = state.count > 0 or state.level != 0
    state.level, state.count, state.taken_at = 0, 0, reading.now
    return had_rejections


class Rejected(ArrivalRule):
    name = kind = "rejected"
    advice = "Mend the cause, then send the rejected readings again. Read the instrument by hand meanwhile."
    concerns = "instrument"
    State, step = RejectedState, staticmethod(step)
    timed = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._waiting = {  # the channels with rejections and no alarm yet
            channel: self.rows["since"].item(channel) + WAIT
            for channel in ((self.rows["count"] > 0) & (self.levels == 0)).nonzero()[0].tolist()
            if channel < len(self.site.channels)
        }

    def reject(self, rejections: Sequence[Rejection], now: int) -> None:
        latest: dict[int, Rejection] = {}
        for channel, rejection in self.in_service(rejections):
            if rejection.reason == "flagged" and self._tell_breach(channel, rejection, now):
                continue
            if not self._follows_latest(channel, rejection, now):
                continue
            row = self.rows[channel]
            row["since"] = row["since"] if row["count"] or row["level"] else now
            row["count"], latest[channel] = min(row["count"] + 1, IN_A_ROW), rejection
        for channel, rejection in latest.items():
            key, cause = self._key(channel), _Cause(rejection.reason, rejection.message)
            known = self.context.state.get(key, _Cause)
            if self.levels[channel] and known and known.reason == cause.reason:
                continue
            self.context.state.put(key, cause)
            self._waiting[channel] = self.rows["since"].item(channel) + WAIT
            if self.levels[channel] or self.rows["count"][channel] == IN_A_ROW:
                self._raise(channel, now)

    def next_tick(self) -> int:
        return min(self._waiting.values(), default=FOREVER)

    def tick(self, now: int) -> None:
        for channel in sorted(channel for channel, due in self._waiting.items() if due <= now):
            self._raise(channel, now)

    def report(self, channel: int, reading: Arrival) -> None:
        self._forget_cause(channel)
        super().report(channel, reading)

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        return Sentence(f"The readings of {self.site.channels[channel].id} are being taken again")

    def reset(self, channel: int) -> None:
        super().reset(channel)
        self._forget_cause(channel)

    def _follows_latest(self, channel: int, rejection: Rejection, now: int) -> bool:
        """Whether no good reading is known to come after it. A file's bad rows may be reported after its good ones."""
        if rejection.time and rejection.reason not in _TIME_AT_FAULT:
            return from_rfc3339(rejection.time) > self.shared["read_at"].item(channel)
        return self.rows["taken_at"].item(channel) != now

    def _tell_breach(self, channel: int, rejection: Rejection, now: int) -> bool:
        """Whether a flagged value is recent and past a limit, in which case the alarm is raised or held."""
        settings, row = self.site.channels[channel], self.rows[channel]
        if rejection.value is None or not rejection.time:
            return False
        level = level_of(self.context.settings[channel]["limit"], rejection.value)
        if not level or from_rfc3339(rejection.time) < self.shared["read_at"][channel] - HOLD:
            return False
        if row["held_until"] <= now:
            where = beyond(settings, bounds_of(self.context.settings[channel]["limit"]), level)
            message = (
                f"{settings.id} read {amount(rejection.value, settings)}, {where}, "
                "in a reading that its source flags as bad. It may be real."
            )
            row["since"] = row["since"] if row["level"] or row["count"] else now
            finding = Finding(now, message, rejection.value, region=self.region(channel))
            self.ledger.report(self, settings.id, 1, int(row["since"]), finding)
            self.context.state.put(self._key(channel), _Cause(rejection.reason, rejection.message))
        row["level"], row["held_until"] = 1, now + HOLD
        return True

    def _raise(self, channel: int, now: int) -> None:
        point, since = self.site.channels[channel].id, self.rows["since"].item(channel)
        cause = self.context.state.get(self._key(channel), _Cause)
        assert cause
        del self._waiting[channel]
        self.levels[channel] = 1
        message = (
            f"Every reading of {point} since {when(since, self.site)} has been rejected, the latest as {cause.reason}: "
            f"{cause.message.rstrip('.')}."
        )
        self.ledger.report(self, point, 1, since, Finding(now, message, region=self.region(channel)))

    def _forget_cause(self, channel: int) -> None:
        self._waiting.pop(channel, None)
        self.context.state.delete(self._key(channel))

    def _key(self, channel: int) -> str:
        return f"rejected/{self.context.state.channels[channel]}"
