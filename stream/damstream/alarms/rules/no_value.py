"""A formula has no value, so that a breach could go unseen."""

from damstream.alarms.of_formulas import FormulaRule
from damstream.types.site import Channel


class NoValue(FormulaRule):
    name, kind = "no_value", "formula"
    advice = "Look at its inputs, and work it out by hand meanwhile. If this is normal, let the formula allow for it."
    concerns, ended = "instrument", "is given by its formula again"

    def applies_to(self, channel: Channel) -> bool:
        return channel.formula is not None


class NoLimit(FormulaRule):
    name, kind = "no_limit", "formula"
    advice = "Send the readings that the limit needs, and check the point by hand meanwhile."
    concerns, ended = "instrument", "is checked against all of its limits again"
    CAUSE = "is not checked against a limit, as its formula lacks the value of an input or divides by zero"
