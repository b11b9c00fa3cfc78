"""The options that `worker` and `serve` have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from damstream import clock
from damstream.cli.options import group, option
from damstream.cli.options.notify import notify_options
from damstream.errors import InputError

if TYPE_CHECKING:
    from damstream.notify.destinations import Destinations
    from damstream.service.host import Settings
    from damstream.site.watched import SiteFile


def read_site_files(paths: Sequence[Path], *, only_copy: bool = False) -> list["SiteFile"]:
    from damstream.site.watched import WatchedFile

    files: dict[str, SiteFile] = {}
    for path in paths:
        file = WatchedFile(path, only_copy=only_copy)
        if files.setdefault(file.site.id, file).site != file.site:
            raise InputError(f"{path} has the id {file.site.id!r}, as another site file has; give each site its own")
    return list(files.values())


def _seconds(flag: str, text: str) -> float:
    if (span := clock.duration(text)) < clock.SECOND:
        raise InputError(f"{flag} is {text}; it must be at least 1s")
    return span / clock.SECOND


def _settings(
    destinations: "Destinations",
    refresh_timeout: str,
    stall_timeout: str,
    log_level: str,
) -> "Settings":
    from damstream.service.host import Settings
    from damstream.service.process import start_log

    start_log(log_level)
    return Settings(
        destinations,
        _seconds("--refresh-timeout", refresh_timeout),
        _seconds("--stall-timeout", stall_timeout),
    )


log_option = option(
    "--log-level", type=click.Choice(["info", "warning", "error"], case_sensitive=False), default="info"
)
host_options = group(
    "settings",
    _settings,
    notify_options,
    option("--refresh-timeout", metavar="SPAN", default="30m", help="Give a model refresh up after this long."),
    option("--stall-timeout", metavar="SPAN", default="60s", help="Fail /healthz after this long without progress."),
    log_option,
)
