"""Base of the rules on formulas. The engine works the formulas out, and tells these rules what it finds."""

from damstream.alarms.ledger import Finding
from damstream.alarms.rule import Rule
from damstream.types.commands import Action, TakeOutOfService
from damstream.types.site import Channel


class FormulaRule(Rule):
    """Its alarm is a warning, and goes by a channel's latest reading alone. So a rewind needs nothing of it."""

    ended: str  # what is said of the channel when the alarm clears

    def applies_to(self, channel: Channel) -> bool:
        return bool(channel.limit.formulas)

    @property
    def channels(self) -> list[int]:
        """Those that have its alarm."""
        return [self.site.index[alarm.subject] for alarm in self.ledger.standing(self)]

    def follow(self, channel: int, cause: str | None, time: int) -> None:
        """`cause` is what is wrong at `time`, as it is said of the channel; None if nothing is."""
        id = self.site.channels[channel].id
        alarm, finding = self.ledger.get(self, id), Finding(time, f"{id} {cause or self.ended}.")
        finding.region = self.region(channel)
        if not cause:
            self.ledger.clear(self, id, finding)
        elif self.watches(channel) and not (alarm and alarm.latest.message.endswith(f"{cause}.")):
            self.ledger.report(self, id, 1, alarm.since if alarm else time, finding)

    def watches(self, channel: int) -> bool:
        return not self.context.on_arrival["shared"]["out_of_service"][channel]

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        if isinstance(action, TakeOutOfService):
            self.ledger.clear(self, self.context.state.channels[channel], finding)

    def follow_site(self, now: int) -> None:
        for channel in self.channels:
            if not self.applies_to(settings := self.site.channels[channel]):
                message = f"The site file no longer gives {settings.id} this formula."
                self.ledger.clear(self, settings.id, Finding(now, message))
