"""damstream itself cannot do all of its job for the site. The host says so, and people hear of it as of any alarm."""

from damstream.alarms.ledger import Finding
from damstream.alarms.rule import Rule


class Service(Rule):
    name = kind = "service"
    advice = "Tell whoever runs damstream, and watch the instruments by hand until it is mended."
    concerns, of_channel = "service", False

    def set(self, subject: str, level: int, message: str, now: int) -> None:
        """There is one alarm for each `subject`. Level 0 ends it."""
        alarm = self.ledger.get(self, subject)
        if not level:
            self.ledger.clear(self, subject, Finding(now, message))
        elif not alarm or (alarm.level, alarm.latest.message) != (level, message):
            self.ledger.report(self, subject, level, alarm.since if alarm else now, Finding(now, message))
