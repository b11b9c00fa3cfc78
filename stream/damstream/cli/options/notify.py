"""The options that say where alarms are sent."""

from typing import TYPE_CHECKING

from damstream.cli.options import group, option

if TYPE_CHECKING:
    from damstream.notify.destinations import Destinations


def _destinations(
    notify: tuple[str, ...],
    alertmanager: tuple[str, ...],
    webhook: tuple[str, ...],
    heartbeat: str | None,
    silent_after: str,
) -> "Destinations":
    from damstream.notify.destinations import Destinations

    return Destinations.parse(alertmanager, webhook, heartbeat, silent_after, notify)


notify_options = group(
    "destinations",
    _destinations,
    option(
        "--notify",
        metavar="[level=critical,][site=ID,]URL",
        multiple=True,
        help="Tell people by e-mail, SMS or chat, at an Apprise URL. May be repeated.",
    ),
    option("--alertmanager", metavar="URL", multiple=True, help="Send alarms here. Repeat it for each instance."),
    option("--webhook", metavar="URL", multiple=True, help="Post alarm changes here. May be repeated."),
    option("--heartbeat", metavar="URL", help="Call this regularly while healthy."),
    option("--silent-after", metavar="SPAN", default="5m", help="When Alertmanager is to report the service dead."),
)
