"""A value is outside its fixed limits."""

from dammodels.compiled import compiled
from damstream.alarms.arrival import Arrival
from damstream.alarms.breach import Breach, BreachRule, beyond, follow, level_of, name_bound, worsen
from damstream.alarms.profile import Profile
from damstream.alarms.rule import Sentence
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import amount, when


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
