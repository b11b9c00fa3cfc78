"""Following a quantity against bounds, for the limit and rate rules."""

import math

import numpy as np

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Int8, Time, UInt8
from damstream.alarms.ledger import Finding
from damstream.alarms.rule import ArrivalRule
from damstream.alarms.settings import Thresholds
from damstream.alarms.wording import amount
from damstream.clock import HOUR, MINUTE
from damstream.types.commands import Accept, Action
from damstream.types.site import Bounds, Channel

# A breach is raised at once, and ends in either of two ways, so that noise about the bound cannot make it flap:
DEADBAND = 3.0  # one reading this many ordinary changes inside the bound,
CALM_READINGS = 12  # or this many in a row just inside it (noise alone does so once in 8,000 readings)
CALM_TIME = HOUR  # over at least this long

SAME_SCAN = 5 * MINUTE  # a limit's input that is read this soon after a point counts for that reading


class Breach(Fields):
    level: Int8
    calm: UInt8  # readings in a row that were inside the bound
    outside_at: Time


@compiled()
def level_of(bounds: Thresholds, value: float) -> int:
    if value > bounds.critical_high:
        return 2
    if value < bounds.critical_low:
        return -2
    if value > bounds.warning_high:
        return 1
    if value < bounds.warning_low:
        return -1
    return 0


@compiled(inline="always")  # once for each kind of state, which Numba would otherwise warn of
def follow(breach: Breach, bounds: Thresholds, time: int, value: float, noise: float) -> bool:
    """Take in a value, and say whether the level of the breach changed."""
    old, new = breach.level, level_of(bounds, value)
    if old == 0 and new == 0:
        return False
    if abs(new) < abs(old) and new * old >= 0:
        side = 1 if old > 0 else -1
        breach.calm = min(breach.calm + 1, CALM_READINGS)
        if breach.calm < CALM_READINGS or time - breach.outside_at < CALM_TIME:
            held = side * level_of(bounds, value + side * DEADBAND * noise)
            new = side * max(held, abs(new))
            if abs(new) >= abs(old):
                return False
    breach.level, breach.calm, breach.outside_at = new, 0, time
    return new != old


@compiled()
def worsen(breach: Breach, bounds: Thresholds, latest: int, value: float) -> bool:
    """For a value that can raise a breach or make it worse, but says nothing of whether it has ended."""
    new = level_of(bounds, value)
    if abs(new) <= abs(breach.level):
        return False
    breach.level, breach.calm, breach.outside_at = new, 0, latest
    return True


def bounds_of(thresholds: np.void) -> Bounds:
    """Those in force, as numbers."""
    named = zip(Thresholds.__struct_fields__, thresholds.tolist(), strict=True)
    return Bounds(**{name: bound for name, bound in named if not math.isnan(bound)})


def bound_at(bounds: Bounds, level: int) -> float | str | None:
    if level > 0:
        return bounds.critical_high if level == 2 else bounds.warning_high
    return bounds.critical_low if level == -2 else bounds.warning_low


def name_bound(channel: Channel, bounds: Bounds, level: int) -> str:
    name = "critical" if abs(level) == 2 else "warning"
    if (bound := bound_at(bounds, level)) is None or isinstance(bound, str):  # a formula with no value at hand
        return f"its {name} limit"
    return f"its {name} limit of {amount(bound, channel)}"


def beyond(channel: Channel, bounds: Bounds, level: int) -> str:
    return f"{'above' if level > 0 else 'below'} {name_bound(channel, bounds, level)}"


class BreachRule(ArrivalRule):
    """Base of the limit and rate rules. `name` is the site file's key for the bounds; `State` extends `Breach`."""

    advice = "Follow the surveillance plan."

    def reset(self, channel: int) -> None:
        self.rows[list(Breach.__struct_fields__)][channel] = 0

    def accepts(self, channel: int) -> bool:
        """Whether the channel has gone dry during a high breach.

        A dead gauge reads dry too, so only a person can say that going dry has ended a high breach.
        """
        return self.levels[channel] > 0 and math.isnan(self.shared["latest"][channel])

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        if isinstance(action, Accept) and self.accepts(channel):
            self.end(channel, finding, watermark)
        super().act(action, channel, finding, watermark)

    def worsen_to(self, channel: int, quantity: float) -> bool:
        """Take in a quantity that did not come the usual way, and say whether it raised or worsened the breach."""
        bounds = self.context.settings[channel][self.name]
        return worsen(self.rows[channel], bounds, self.shared["read_at"][channel], quantity)

    def tell(self, channel: int, message: str, value: float, now: int) -> None:
        """Report what `worsen_to` did."""
        point = self.site.channels[channel].id
        alarm, finding = self.ledger.get(self, point), Finding(now, message, value, region=self.region(channel))
        self.ledger.report(self, point, self.levels.item(channel), alarm.since if alarm else now, finding)

    def follow_site(self, now: int) -> None:
        for alarm in self.ledger.standing(self):
            channel, side = self.site.index[alarm.subject], 1 if alarm.level > 0 else -1
            bounds = getattr(self.site.channels[channel], self.name)
            if all(bound_at(bounds, side * level) is None for level in (1, 2)):
                self.end(channel, Finding(now, f"The site file no longer sets this limit on {alarm.subject}."), now)
