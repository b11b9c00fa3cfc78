"""The alerts that one Alertmanager should have for one site. No I/O: the time is an argument."""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Raw, Struct

from damstream import clock
from damstream.types.records import AlarmChange

NAME = "DamAlarm"
# Alertmanager resolves an alert at its `endsAt`. Prometheus sends a few minutes, so its alerts resolve when it dies.
# A dam's alarm must outlast an outage of the service.
LIFETIME = 30 * clock.DAY

Labels = dict[str, str]


class PostableAlert(Struct, rename="camel"):
    labels: Labels
    annotations: dict[str, str]
    starts_at: str
    ends_at: str


def postable(labels: Labels, notes: dict[str, str], started: int, now: int, *, firing: bool) -> PostableAlert:
    return PostableAlert(labels, notes, clock.rfc3339(min(started, now)), clock.rfc3339(now + LIFETIME * firing))


def level_labels(site: str, level: str) -> Labels:
    """The labels that give an alert's site and level.

    The usual inhibition rules mute a warning that has the `instance`, or the `service`, of a critical alert.

    With the level in both, none has. They say no more than that, because Debian's configuration groups by `service`,
    and each group is a message. Alertmanager sorts a message's alerts by `instance`, which puts the critical first.
    """
    return {"site": site, "severity": level, "instance": f"{level}/{site}", "service": f"damstream-{level}"}


def relabelled(labels: Labels, now: int) -> PostableAlert:
    """Resolves an alert of 0.1.0, which had no `instance` or `service`."""
    summary = "damstream was upgraded. If this alarm still stands, it goes on as a new alert with more labels."
    return postable(labels, {"summary": summary}, now, now, firing=False)


class Alert(Struct):
    """One alarm at one level. The level is a label, so to Alertmanager a new level is another alert."""

    change: AlarmChange
    started: int  # by Alertmanager's clock: a reading's time may be years back, or ahead of it
    over: bool = False
    accepted: int | None = None  # when Alertmanager first took it
    old_labels: bool = True  # as 0.1.0 stored it: it may still be firing without `instance` and `service`

    @property
    def labels(self) -> Labels:
        change = self.change
        labels = {"alertname": NAME, "kind": change.kind, "alarm": change.id} | level_labels(change.site, change.level)
        return labels | ({"point": change.point} if change.point else {})

    @property
    def annotations(self) -> dict[str, str]:
        change = self.change
        notes = {
            "summary": f"{change.message} (This has since ended or changed level.)" if self.over else change.message,
            "response": change.response or change.advice,
            "since": change.since,
            "region": change.region,
            "acknowledged_by": change.acknowledged_by,
            "shelved_until": change.shelved_until,
        }
        return {name: str(note) for name, note in notes.items() if note is not None}

    @property
    def shelved_until(self) -> int:
        until = self.change.shelved_until
        return clock.from_rfc3339(until) if until else clock.NEVER


class AlertSet:
    def __init__(self, memory: Mapping[str, Raw]) -> None:
        self.alerts = {key: msgspec.json.decode(value, type=Alert) for key, value in memory.items()}
        for alert in self.alerts.values():
            if alert.old_labels:
                alert.accepted = None

    def enter(self, changes: Iterable[AlarmChange], now: int) -> list[str]:
        """Apply alarm changes to the alerts, and return the keys of the alerts that changed."""
        changed = {}
        for change in changes:
            for level in ("warning", "critical"):
                key = f"{level}/{change.id}"
                alert = self.alerts.get(key)
                if change.state != "cleared" and level == change.level:
                    alert = changed[key] = self.alerts[key] = alert or Alert(change, now, old_labels=False)
                    # A renamed point keeps its label: with another, the first alert would never be resolved.
                    alert.change, alert.over = msgspec.structs.replace(change, point=alert.change.point), False
                elif alert:
                    alert.over, changed[key] = True, alert  # its message stays: people need to read what was wrong
        return list(changed)

    def shelved(self) -> dict[str, str]:
        return {key: until for key, alert in self.alerts.items() if (until := alert.change.shelved_until)}

    def resolvable(self, told_before: int) -> set[str]:
        """The alerts that are over, and that Alertmanager has had time to pass on.

        It says nothing of an alert that resolves before its group's next notification.
        """
        return {
            key for key, alert in self.alerts.items() if alert.over and (alert.accepted or clock.FOREVER) <= told_before
        }

    def postable(self, key: str, now: int, *, firing: bool) -> list[PostableAlert]:
        alert = self.alerts[key]
        labels = alert.labels
        alerts = [postable(labels, alert.annotations, alert.started, now, firing=firing)]
        if alert.old_labels:
            alerts.append(relabelled({name: labels[name] for name in labels.keys() - {"instance", "service"}}, now))
        return alerts

    def taken(self, key: str, now: int, *, firing: bool) -> None:
        """Record that Alertmanager took what `postable` gave."""
        if firing:
            alert = self.alerts[key]
            alert.accepted, alert.old_labels = alert.accepted or now, False
        else:
            del self.alerts[key]
