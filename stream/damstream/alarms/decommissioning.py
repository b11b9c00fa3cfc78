"""Retiring a whole site, and taking it back into service."""

from msgspec import Struct, structs

from damstream.alarms.ledger import Alarm, Finding
from damstream.alarms.rule import Context
from damstream.alarms.wording import when
from damstream.errors import InputError
from damstream.types.commands import Recommission, Retire
from damstream.types.records import AlarmChange

_KEY = "decommissioned"


class _Retired(Struct):
    sentence: str
    since: int
    alarms: dict[str, Alarm]  # those that would stand, by rule and subject


class Decommissioning:
    """The rules' evidence is left as it is, so that recommissioning the site cannot make a departure normal."""

    def __init__(self, context: Context) -> None:
        self._context, self._ledger = context, context.ledger
        self._retired = context.state.get(_KEY, _Retired)
        self._unpublished: list[AlarmChange] = []  # of the retirement itself

    @property
    def sentence(self) -> str | None:
        """Who retired the site, when and why, without a full stop. None while it is in service."""
        return self._retired.sentence if self._retired else None

    def retire(self, action: Retire, now: int) -> str:
        site = self._context.site
        self._retired = _Retired(f"{site.id} was retired by {action.who} on {when(now, site)} ({action.why})", now, {})
        cleared = self._withhold(self._retired)
        self._unpublished = self._ledger.drain()
        return f"{site.id} is retired: its readings are rejected, and its record stays. Alarms cleared: {cleared}."

    def drain(self) -> list[AlarmChange]:
        """The ledger's changes to publish. What a rewind or a model finds at a retired site waits for its return."""
        changes = self._ledger.drain()
        if self._retired:
            if changes:
                self._withhold(self._retired)
                self._ledger.drain()
            changes, self._unpublished = self._unpublished, []
        return changes

    def _withhold(self, retired: _Retired) -> int:
        """Clear the standing alarms, and say how many they were."""
        standing, message = self._ledger.standing(), f"{retired.sentence}, and is no longer watched."
        for alarm in standing:
            rule = self._context.rules[alarm.rule]
            if rule.concerns != "service":  # the host raises those again if they hold
                retired.alarms[f"{alarm.rule}/{alarm.subject}"] = structs.replace(alarm)
            self._ledger.clear(rule, alarm.subject, Finding(retired.since, message, region=_region(alarm)))
        self._context.state.put(_KEY, retired)
        return len(standing)

    def recommission(self, action: Recommission, now: int) -> str:
        """Each alarm that stood on the dam or an instrument is raised anew, to be ended by readings or a person."""
        if not self._retired:
            raise InputError(f"{action.site} is not retired")
        rules, alarms = self._context.rules, self._retired.alarms.values()
        for alarm in alarms:
            last, message = alarm.latest, f"{alarm.latest.message} This stood when the site was retired."
            value, expected = (float("nan" if each is None else each) for each in (last.value, last.expected))
            finding = Finding(now, message, value, expected, _region(alarm))
            self._ledger.report(rules[alarm.rule], alarm.subject, alarm.level, alarm.since, finding, alarm.members)
        self._retired = None
        self._context.state.delete(_KEY)
        for rule in rules.values():
            rule.resume(now)
        return f"{action.site} is watched again. Alarms raised again: {len(alarms)}."


def _region(alarm: Alarm) -> int:
    return -1 if alarm.latest.region is None else alarm.latest.region
