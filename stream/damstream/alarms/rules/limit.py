"""A value is outside its fixed limits."""

from collections.abc import Sequence

from dammodels.compiled import compiled
from damstream.alarms.arrival import Arrival
from damstream.alarms.breach import Breach, BreachRule, beyond, follow, level_of, name_bound, worsen
from damstream.alarms.ledger import Finding
from damstream.alarms.profile import Profile
from damstream.alarms.rule import Sentence
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, when
from damstream.types.records import Rejection


@compiled()
def step(state: Breach, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    if reading.dry and not reading.late and state.level > 0:
        state.level = 0
        return True
    # An absurd value of a load has a `suspect` alarm, which names the limit and takes its level.
    if not reading.measured or reading.history or reading.absurd:
        return False
    if reading.correction:  # the value that it replaces was no noise to guard against
        return follow(state, settings.limit, reading.time, reading.value, 0.0)
    if reading.late:
        return worsen(state, settings.limit, profile.read_at, reading.value)
    return follow(state, settings.limit, reading.time, reading.value, profile.usual_change)


class Limit(BreachRule):
    name = kind = "limit"
    order = 20
    State, step = Breach, staticmethod(step)

    def describe(self, channel: int, level: int, since: int, reading: Arrival) -> Sentence:
        reads, settings = self.reads(channel, reading), self.site.channels[channel]
        if not level:
            return Sentence(reads if reading.dry else f"{reads}, back within its limits")
        if self._level_at(channel, reading.value) == level:
            where = beyond(settings, settings.limit, level)
        else:  # held by the deadband
            where = f"close to {name_bound(settings, settings.limit, level)}"
        return Sentence(f"{reads}, {where}, outside its limits since {when(since, self.site)}")

    def reject(self, rejections: Sequence[Rejection], now: int) -> None:
        """A reading that was rejected for its time, or for a fault of ours, may still be a breach."""
        for channel, rejection in self.in_service(rejections):
            if rejection.value is not None:
                self.recheck(channel, rejection.value, now, f"in a reading that was rejected as {rejection.reason}")

    def recheck(self, channel: int, value: float, now: int, circumstances: str) -> None:
        """Raise or worsen the alarm for a value that did not come the usual way."""
        if worsen(self.rows[channel], self.context.settings[channel]["limit"], self.shared["read_at"][channel], value):
            settings, level = self.site.channels[channel], self.levels.item(channel)
            alarm, where = self.ledger.get(self, settings.id), beyond(settings, settings.limit, level)
            message = f"{settings.id} read {amount(value, settings)}, {where}, {circumstances}."
            finding = Finding(now, message, value, region=self.context.neighbours.region(channel))
            self.ledger.report(self, settings.id, level, alarm.since if alarm else now, finding)

    def breach(self, channel: int) -> str | None:
        row, settings = self.context.on_arrival[channel], self.site.channels[channel]
        value = float(row["suspect"]["doubted"] if row["suspect"]["level"] else row["shared"]["value"])
        if not row["shared"]["count"] or row["wet"]["dry_readings"] or not (level := self._level_at(channel, value)):
            return None
        return (
            f"{settings.id} last read {amount(value, settings)}, on {when(row['shared']['read_at'], self.site)}, "
            f"{beyond(settings, settings.limit, level)}."
        )

    def _level_at(self, channel: int, value: float) -> int:
        return level_of(self.context.settings[channel]["limit"], value)
