"""A source says that some of the site's input has gone missing, and cannot say whose."""

from collections.abc import Sequence

from damstream.alarms.ledger import Finding
from damstream.alarms.rule import Context, Rule
from damstream.clock import DAY, FOREVER
from damstream.types.records import Rejection

REASONS = ("input_gap", "unreadable_file")
HOLD = DAY  # no reading can say that a gap is over, so the alarm stands for long enough to be seen


class InputLost(Rule):
    name, kind = "input_lost", "rejected"
    advice = "Fetch the missing readings from the loggers, and send them again."
    concerns, of_channel = "service", False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._ends = context.state.get("alarms/input_lost", dict[str, int]) or {}  # by reason

    def reject(self, rejections: Sequence[Rejection], now: int) -> None:
        for reason, message in {each.reason: each.message for each in rejections if each.reason in REASONS}.items():
            alarm, message = (
                self.ledger.get(self, reason),
                f"Readings may be missing ({reason}): {message.rstrip('.')}.",
            )
            if not alarm or alarm.latest.message != message:
                self.ledger.report(self, reason, 1, alarm.since if alarm else now, Finding(now, message))
            self._ends[reason] = now + HOLD
            self.context.state.put("alarms/input_lost", self._ends)

    def next_tick(self) -> int:
        return min(self._ends.values(), default=FOREVER)

    def tick(self, now: int) -> None:
        for reason in [reason for reason, end in self._ends.items() if end <= now]:
            del self._ends[reason]
            self.ledger.clear(self, reason, Finding(now, f"No more input has gone missing ({reason}) for a day."))
        self.context.state.put("alarms/input_lost", self._ends)
