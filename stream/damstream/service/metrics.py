"""Prometheus metrics: the service's, which its host reports as it works, and the dams', read at scrape time."""

from collections import Counter as Tally
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from damstream.alarms.rules import kinds
from damstream.clock import NEVER, SECOND
from damstream.engine import Engine
from damstream.intake.rejections import Reason
from damstream.types.records import Level, Rejection
from damstream.types.revisions import BAND

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_SLOW = (1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800)

_FAMILIES = {
    "readings_total": "Readings by outcome. A reading may have several.",
    "waiting_readings": "Readings that wait for their loads.",
    "rewinds_pending": "Channels whose late or changed readings are still to be worked into their windows.",
    "site_set_aside": "1 while the site's stored state cannot be used, and only its limits are checked.",
    "points": "Points in the site file.",
    "fitted_points": "Points that the model in use covers.",
    "model_version": "Number of the model in use; 0 if there is none.",
    "model_timestamp_seconds": "Time of the newest reading that the model in use was fitted on.",
    "refresh_due": "1 while the site wants a new model.",
    "refresh_problem": "1 if the last refresh failed, or its model was refused.",
    "refreshes_total": "Refreshes by outcome.",
    "alarms": "Standing alarms.",
    "alarm_start_timestamp_seconds": "Since when each standing alarm has stood.",
    "region_points": "Points in each region.",
    "load_value": "Latest reading of a load, in its own unit.",
    "load_timestamp_seconds": "Time of a load's latest reading.",
    "point_info": "A point's quantity, unit and region.",
    "point_value": "Latest reading of a point, in its own unit.",
    "point_expected": "What the loads explain of the latest reading.",
    "point_lower": "Lower edge of the latest reading's 95% band.",
    "point_upper": "Upper edge of the latest reading's 95% band.",
    "point_score": "Latest residual, in standard deviations.",
    "point_timestamp_seconds": "Time of a point's latest reading.",
}

_Family = tuple[str, Sequence[str], ArrayLike]  # its name, each series' labels as text, and each series' value


class Metrics:
    """`engines` gives the sites that the host owns at that moment, so a site's series leave with the site."""

    def __init__(self, engines: Callable[[], Iterable[Engine]]) -> None:
        self._engines = engines
        self._outcomes: dict[str, Tally[str]] = {}
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="damstream", registry=self.registry)
        gauge = partial(Gauge, namespace="damstream", registry=self.registry)
        histogram = partial(Histogram, namespace="damstream", registry=self.registry)

        self.messages = counter("messages", "Input messages taken in.")
        self.forwarded = counter("forwarded_messages", "Messages passed on to the worker that owns the site.")
        self.commit_failures = counter("commit_failures", "Commits that failed or were fenced off.")
        self.latency = histogram("latency_seconds", "From a batch's arrival to its commit.", buckets=_QUICK)
        self.refresh_seconds = histogram("refresh_seconds", "Time that a refresh took.", buckets=_SLOW)
        self.rewind_seconds = histogram("rewind_seconds", "Time that a part of a large rewind took.", buckets=_QUICK)
        self.rewind_failures = counter("rewind_failures", "Parts of large rewinds that failed.")
        self.archive_up = gauge("archive_up", "1 while the archive answers.")
        self.lag = gauge("lag_messages", "Input messages not yet committed, on this host's partitions.")
        self.healthy = gauge("healthy", "1 while /healthz passes.")
        self._rejections = counter("rejections", "Rejected input.", ["reason"])
        # Prometheus sees no increase in a series that starts at 1.
        for reason in (*(reason.name.lower() for reason in Reason), "engine_fault", "site_set_aside", "site_retired"):
            self._rejections.labels(reason)

    def count(self, site: str, outcomes: Mapping[str, int]) -> None:
        """Add a committed `Output.counts`."""
        self._outcomes.setdefault(site, Tally()).update(outcomes)

    def reject(self, rejections: Iterable[Rejection]) -> None:
        # No site label: the site that a rejected message names is whatever its sender wrote.
        for reason, number in Tally(rejection.reason for rejection in rejections).items():
            self._rejections.labels(reason).inc(number)

    def render_service(self) -> bytes:
        return generate_latest(self.registry)

    def render_sites(self, set_aside: Container[str] = ()) -> bytes:
        """The series that are read from the engines. Call it on the engine thread."""
        families: dict[str, list[str]] = {name: [] for name in _FAMILIES}
        for engine in self._engines():
            if engine.retired:  # no alarms must not read as all is well
                continue
            outcomes = {"accepted": 0, **self._outcomes.get(engine.site.id, {})}
            of_site = _of_site(engine, outcomes, engine.site.id in set_aside)
            for name, labels, values in (*of_site, *_of_alarms(engine), *_of_channels(engine)):
                families[name].append(_lines(f"damstream_{name}", labels, values))
        return "".join(
            f"# HELP damstream_{name} {_FAMILIES[name]}\n"
            f"# TYPE damstream_{name} {'counter' if name.endswith('_total') else 'gauge'}\n" + "".join(lines)
            for name, lines in families.items()
        ).encode()


def _of_site(engine: Engine, outcomes: Mapping[str, int], set_aside: bool) -> Iterator[_Family]:
    site, version, status = _labels(site=engine.site.id), engine.version, engine.status
    yield "readings_total", [f"{site},{_labels(outcome=name)}" for name in outcomes], list(outcomes.values())
    yield "waiting_readings", [site], [engine.waiting]
    yield "rewinds_pending", [site], [engine.rewinds_pending]
    yield "site_set_aside", [site], [set_aside]
    yield "points", [site], [len(engine.site.points)]
    yield "fitted_points", [site], [version.forecaster.fitted.sum() if version else 0]
    yield "model_version", [site], [version.number if version else 0]
    yield "model_timestamp_seconds", [site], [version.time / SECOND if version else np.nan]
    yield "refresh_due", [site], [engine.refresh_due() and not set_aside]
    yield "refresh_problem", [site], [status.last_problem is not None]
    refreshes = {"taken_up": status.refreshes, "failed": status.failures, "refused": status.refusals}
    yield "refreshes_total", [f"{site},{_labels(outcome=name)}" for name in refreshes], list(refreshes.values())
    regions, sizes = np.unique(engine.regions[engine.regions >= 0], return_counts=True)
    yield "region_points", [f"{site},{_labels(region=region)}" for region in regions], sizes


def _of_alarms(engine: Engine) -> Iterator[_Family]:
    site = engine.site.id
    counts = {_labels(site=site, kind=kind, level=level): 0 for kind in kinds() for level in get_args(Level)}
    starts: dict[str, float] = {}
    for alarm in engine.alarms.standing():
        counts[_labels(site=site, kind=alarm.kind, level=alarm.level)] += 1
        labels = _labels(site=site, point=alarm.point, region=alarm.region, kind=alarm.kind, level=alarm.level)
        # Two alarms may share their labels, and a repeated series would spoil the scrape.
        starts[labels] = min(datetime.fromisoformat(alarm.since).timestamp(), starts.get(labels, np.inf))
    yield "alarms", list(counts), list(counts.values())
    yield "alarm_start_timestamp_seconds", list(starts), list(starts.values())


def _of_channels(engine: Engine) -> Iterator[_Family]:
    site, latest = engine.site, engine.latest()
    seconds = np.where(latest["time"] == NEVER, np.nan, latest["time"] / SECOND)
    first = len(site.loads)
    loads = [_labels(site=site.id, load=load.id, role=load.role, unit=load.unit) for load in site.loads]
    yield "load_value", loads, latest["value"][:first]
    yield "load_timestamp_seconds", loads, seconds[:first]

    prefix = _labels(site=site.id)
    points = [f'{prefix},point="{_escape(point.id)}"' for point in site.points]
    facts = [
        f'{labels},quantity="{_escape(point.quantity)}",unit="{_escape(point.unit)}",'
        f'region="{region if region >= 0 else ""}"'
        for labels, point, region in zip(points, site.points, engine.regions[first:].tolist(), strict=True)
    ]
    latest = latest[first:]
    yield "point_info", facts, np.ones(len(points))
    yield "point_value", points, latest["value"]
    yield "point_expected", points, latest["expected"]
    yield "point_lower", points, latest["expected"] - BAND * latest["sd"]
    yield "point_upper", points, latest["expected"] + BAND * latest["sd"]
    yield "point_score", points, latest["score"]
    yield "point_timestamp_seconds", points, seconds[first:]


def _lines(name: str, labels: Sequence[str], values: ArrayLike) -> str:
    """One line a series; a value that is not known has none.

    The client library's writer would hold up scoring for a second on a dam of 10,000 points.
    """
    if not labels:
        return ""
    numbers = msgspec.json.encode(np.asarray(values, float).tolist()).decode()[1:-1].split(",")
    pairs = zip(labels, numbers, strict=True)
    return "".join([f"{name}{{{series}}} {number}\n" for series, number in pairs if number != "null"])


def _labels(**labels: object) -> str:
    return ",".join(f'{name}="{_escape(str(value))}"' for name, value in labels.items() if value is not None)


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
