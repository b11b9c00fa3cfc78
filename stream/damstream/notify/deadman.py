"""The alert that tells people when the service has died.

It is always firing, under a short silence that a healthy service keeps renewing. When renewals stop, the silence runs
out and Alertmanager notifies. So it needs no Prometheus, and nothing in Alertmanager's configuration.
"""

from typing import NamedTuple

from damstream import clock
from damstream.notify.alerts import Labels, PostableAlert, level_labels, postable
from damstream.notify.silences import StoredSilence, WantedSilence

NAME = "DamstreamSilent"
_COMMENT = "Renewed while damstream is watching this site. If it runs out, people are told."


class DeadMan(NamedTuple):
    silences: list[WantedSilence]
    alerts: list[PostableAlert]


def dead_man(
    site: str, silences: list[StoredSilence], present: list[Labels], *, healthy: bool, now: int, until: int
) -> DeadMan:
    """What should be in Alertmanager, given the site's silences there and the labels of its dead-man alerts."""
    armed = [
        WantedSilence(silence.labels, until if healthy else silence.until, _COMMENT)
        for silence in silences
        # One that 0.1.0 armed has no `service`, and is replaced.
        if silence.labels.get("alertname") == NAME and ("service" in silence.labels or not healthy)
    ]
    if not armed and (healthy or not present):
        # A label of its own, so that the new silence does not hide the resolution of the alert that went off.
        labels = {"alertname": NAME, "armed": clock.rfc3339(now)} | level_labels(site, "critical")
        armed = [WantedSilence(labels, until, _COMMENT)]
    covered = [silence.labels for silence in armed]
    notes = {"summary": f"damstream has stopped watching {site}. No new alarm will be raised until it is back."}
    alerts = [postable(labels, notes, now, now, firing=True) for labels in covered]
    alerts += [postable(labels, notes, now, now, firing=not healthy) for labels in present if labels not in covered]
    return DeadMan(armed, alerts)
