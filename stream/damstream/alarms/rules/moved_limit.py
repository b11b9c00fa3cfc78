"""A limit has moved past a point's latest reading. The point may have moved with it, so this is only a warning."""

import numpy as np
from msgspec import Struct

from damstream.alarms.breach import beyond, bounds_of
from damstream.alarms.ledger import Finding
from damstream.alarms.of_formulas import FormulaRule
from damstream.alarms.rule import Context
from damstream.alarms.wording import amount, when
from damstream.clock import DAY, FOREVER, HOUR, duration

_SOON = 6 * HOUR  # nobody would read a point by hand before a reading that is due this soon


class _Waiting(Struct):
    point: str
    due: int  # by the engine's clock
    since: int
    finding: Finding


class MovedLimit(FormulaRule):
    """It waits before it is raised, as the point's own reading may be in the next message, or be due soon."""

    name, kind = "moved_limit", "limit"
    advice = "Read it now, as its last reading may be out of date."
    ended = "has been read again, or its limit has moved back"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._waiting = {each.point: each for each in context.state.get("moved_limits", list[_Waiting]) or []}
        self._due = min((each.due for each in self._waiting.values()), default=FOREVER)  # none is due earlier

    @property
    def channels(self) -> list[int]:
        return super().channels + [self.site.index[point] for point in self._waiting]

    def suspect(self, channel: int, level: int, limits: np.void, read_at: int, value: float, now: int) -> None:
        """The reading `value` is beyond these limits, which are a `LimitInForce`."""
        settings = self.site.channels[channel]
        if settings.id in self._waiting or self.ledger.get(self, settings.id):
            return
        message = (
            f"{settings.id} last read {amount(value, settings)}, on {when(read_at, self.site)}, which is now "
            f"{beyond(settings, bounds_of(limits['limit']), level)}: the limit has moved."
        )
        finding = Finding(int(limits["time"]), message, value, 0.0, self.region(channel))
        cadence = self.context.settings["cadence"][channel] or self.context.on_arrival["shared"]["cadence"][channel]
        until_overdue = read_at + int(1.25 * cadence) - finding.time
        due = now + max(duration(self.site.model.load_wait), until_overdue if until_overdue <= _SOON else 0)
        self._waiting[settings.id], self._due = _Waiting(settings.id, due, read_at, finding), min(self._due, due)
        self._save()
        self.tick(now)

    def relieve(self, channel: int, read_at: int, time: int) -> None:
        """The limits of `time` allow the latest reading. A warning lasts a day, or waves would make it flap."""
        alarm = self.ledger.get(self, self.site.channels[channel].id)
        if not (alarm and alarm.since == read_at and alarm.reported < time < alarm.reported + DAY):
            self.follow(channel, None, time)

    def follow(self, channel: int, cause: str | None, time: int) -> None:
        if self._waiting.pop(self.site.channels[channel].id, None):
            self._save()
        super().follow(channel, cause, time)

    def follow_site(self, now: int) -> None:
        for point in [
            point for point in self._waiting if not self.applies_to(self.site.channels[self.site.index[point]])
        ]:
            self.follow(self.site.index[point], None, now)
        super().follow_site(now)

    def next_tick(self) -> int:
        return self._due

    def tick(self, now: int) -> None:
        if now < self._due:
            return
        for each in [each for each in self._waiting.values() if each.due <= now]:
            del self._waiting[each.point]
            each.finding.expected = np.nan  # which JSON could not have kept
            if self.watches(self.site.index[each.point]):
                self.ledger.report(self, each.point, 1, each.since, each.finding)
        self._due = min((each.due for each in self._waiting.values()), default=FOREVER)
        self._save()

    def _save(self) -> None:
        if self._waiting:
            self.context.state.put("moved_limits", list(self._waiting.values()))
        else:
            self.context.state.delete("moved_limits")
