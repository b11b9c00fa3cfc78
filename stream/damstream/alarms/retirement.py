"""A retired channel's alarms end at its date, by the engine's clock, and it raises no more."""

from damstream.alarms.judged_points import JudgedPoints
from damstream.alarms.ledger import Finding
from damstream.alarms.rule import Context
from damstream.alarms.wording import when
from damstream.clock import FOREVER
from damstream.types.commands import TakeOutOfService


class Retirements:
    """The rules go on learning from a retired channel's earlier readings, and the ledger takes no alarm on it."""

    def __init__(self, context: Context, judged: JudgedPoints) -> None:
        self._context, self._judged, site = context, judged, context.site
        stored = (key.removeprefix("retired/") for key in context.state.keys("retired/"))
        self.ids = context.ledger.retired = {id for id in stored if id in site.index}
        self._mark()
        # A replay's clock starts at its first reading, and must not be taken back to an earlier date.
        self.next_tick = self._next_date() if context.on_arrival["shared"]["read_at"].any() else FOREVER

    def follow(self, now: int) -> None:
        """Retire the channels whose date has come, and bring back those whose date has been taken away."""
        context = self._context
        for number, channel in enumerate(context.site.channels):
            if (channel.retired <= now) == (channel.id in self.ids):
                continue
            self.ids.symmetric_difference_update([channel.id])
            context.settings["retired"][number] = retired = channel.id in self.ids
            # Either way the rules start afresh: what they have noted meanwhile was told to nobody.
            self._end_alarms(number, now)
            if retired:
                context.state.put(f"retired/{channel.id}", now)
            else:
                context.state.delete(f"retired/{channel.id}")
                for rule in context.rules.values():
                    rule.change_channel(number, None, now)
            if number < len(context.site.loads):
                self._judged.set_refit_requests(self._judged.refit_requests + 1)
        self._mark()
        self.next_tick = self._next_date()

    def _end_alarms(self, number: int, now: int) -> None:
        site, channel = self._context.site, self._context.site.channels[number]
        message = f"{channel.id} is retired from {when(min(channel.retired, now), site)}."
        action = TakeOutOfService(site=site.id, id="retired", who="the site file", why=message, point=channel.id)
        for rule in self._context.rules.values():
            rule.act(action, number, Finding(now, message), now)
        self._judged.forget(number)

    def _mark(self) -> None:
        numbers = [self._context.site.index[id] for id in self.ids]
        self._context.settings["retired"][numbers] = True
        self._context.neighbours.leave_out(numbers)

    def _next_date(self) -> int:
        return min((each.retired for each in self._context.site.channels if each.id not in self.ids), default=FOREVER)
