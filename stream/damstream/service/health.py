"""Whether a host is doing its job."""

import logging
import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Gauge

log = logging.getLogger(__name__)

WARNINGS = (
    "store_unsafe",
    "state_lost",
    "archive_lost",
    "input_lost",
    "output_dropped",
    "engine_fault",
    "topic_compacted",
    "site_set_aside",
    "site_file",
)


class Health:
    """What /healthz reports.

    A trouble, such as a server that does not answer, fails the check once it has lasted `patience` seconds. A warning
    is for what a restart would not mend, such as lost data, and never fails it.
    """

    def __init__(self, patience: float, registry: CollectorRegistry) -> None:
        self.patience = patience
        self.ready = False
        self.warnings: dict[str, str] = {}
        self.more_warnings: list[Callable[[], list[str]]] = []  # of parts that keep their own
        self.first_warnings: dict[tuple[str, str | None], str] = {}  # by kind and site, for the sites' alarms
        self._troubles: dict[str, tuple[float, str]] = {}
        gauge = Gauge("damstream_warning", "1 while a warning stands; see /healthz.", ["kind"], registry=registry)
        for kind in WARNINGS:
            gauge.labels(kind).set_function(lambda kind=kind: kind in self.warnings)  # type: ignore[misc]

    def warn(self, kind: str, message: str, site: str | None = None) -> None:
        """Without a `site`, the warning concerns every site that this process runs."""
        self.first_warnings.setdefault((kind, site), message)
        if self.warnings.get(kind) != message:
            log.critical("%s", message)
        self.warnings[kind] = message

    def trouble(self, name: str, message: str) -> None:
        since, _ = self._troubles.get(name, (time.monotonic(), ""))
        self._troubles[name] = since, message

    def clear(self, name: str) -> None:
        self._troubles.pop(name, None)

    def all_warnings(self) -> list[str]:
        return [*self.warnings.values(), *(text for part in self.more_warnings for text in part())]

    def ok(self) -> bool:
        return not self.problems()

    def problems(self) -> list[str]:
        now = time.monotonic()
        lasting = [(now - since, message) for since, message in self._troubles.values() if now - since > self.patience]
        return [f"for {seconds:.0f} s, {message}" for seconds, message in lasting]
