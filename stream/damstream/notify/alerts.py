"""What one Alertmanager should have firing for one site. No I/O: the time is an argument."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from damstream import clock
from damstream.types.records import AlarmChange

# Alertmanager resolves an alert at its `endsAt`. Prometheus sends a few minutes, so its alerts resolve when it dies.
# A dam's alarm must outlast an outage of the service.
LIFETIME = 30 * clock.DAY


class Alert(Struct):
    """One alarm at one level. The level is a label, so to Alertmanager a new level is another alert."""

    change: AlarmChange
    started: int  # by Alertmanager's clock: a reading's time may be years back, or ahead of it
    over: bool = False
    accepted: int | None = None  # when Alertmanager first took it

    @property
    def labels(self) -> dict[str, str]:
        change = self.change
        labels = {"alertname": "DamAlarm", "site": change.site, "kind": change.kind, "severity": change.level}
        return labels | {"alarm": change.id} | ({"point": change.point} if change.point else {})

    @property
    def annotations(self) -> dict[str, str]:
        change = self.change
        notes = {
            "summary": f"{change.message} (This has since ended or changed level.)" if self.over else change.message,
            "response": change.response,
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


class AlertSet(Struct):
    alerts: dict[str, Alert] = field(default_factory=dict)

    def enter(self, changes: Iterable[AlarmChange], now: int) -> None:
        for change in changes:
            for level in ("warning", "critical"):
                key = f"{level}/{change.id}"
                alert = self.alerts.get(key)
                if change.state != "cleared" and level == change.level:
                    self.alerts[key] = replace(alert, change=change, over=False) if alert else Alert(change, now)
                elif alert:
                    alert.over = True  # its message stays: people need to read what was wrong

    def resolvable(self, told_before: int) -> set[str]:
        """The alerts that are over, and that Alertmanager has had time to pass on.

        It says nothing of an alert that resolves before its group's next notification.
        """
        return {
            key for key, alert in self.alerts.items() if alert.over and (alert.accepted or clock.FOREVER) <= told_before
        }

    def postable(self, resolved: set[str], now: int) -> list[dict[str, Any]]:
        return [
            postable(alert.labels, alert.annotations, alert.started, now, firing=key not in resolved)
            for key, alert in self.alerts.items()
        ]

    def settle(self, resolved: set[str], now: int) -> None:
        """Record that Alertmanager took what `postable` gave."""
        self.alerts = {key: alert for key, alert in self.alerts.items() if key not in resolved}
        for alert in self.alerts.values():
            alert.accepted = alert.accepted or now


def postable(labels: dict[str, str], notes: dict[str, str], started: int, now: int, *, firing: bool) -> dict[str, Any]:
    return {
        "labels": labels,
        "annotations": notes,
        "startsAt": clock.rfc3339(min(started, now)),
        "endsAt": clock.rfc3339(now + LIFETIME if firing else now),
    }
