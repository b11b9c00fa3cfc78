"""The report: a site's views over a period, in one HTML file. The same input gives the same bytes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace

from damstream.clock import FOREVER, NEVER, SECOND, to_datetime
from damstream.engine import Engine
from damstream.errors import InputError, writing_to
from damstream.types import flags
from damstream.types.records import AlarmChange, AuditEntry
from damstream.views import html_file
from damstream.views.alarm_history import AlarmHistory, history_of, standing_at
from damstream.views.overview import ChannelSummary, Overview, overview_of
from damstream.views.traces import ALWAYS, Period, Trace, reader_of, traces_of

Traces = Callable[[Sequence[str], Period, int], Iterable[Trace]]

# Rows of traces in the file, for the loads and the points that had an alarm, and again for all the other points.
# They keep the report of a thousand points small enough to send by mail.
_ROWS = 80_000
_FEWEST_ROWS, _MOST_ROWS = 24, 2000  # in one trace


def write_report(
    path: Path, engine: Engine, alarms: Sequence[AlarmChange], audit: Sequence[AuditEntry], period: Period | None = None
) -> None:
    """For an engine that has no archive. `alarms` and `audit` are all that it has put out.

    With no `period`, the report is of the whole record.
    """
    write(path, overview_of(engine), partial(traces_of, engine, reader_of(engine)), alarms, audit, period)


def write(
    path: Path,
    overview: Overview,
    read_traces: Traces,
    alarms: Sequence[AlarmChange],
    audit: Sequence[AuditEntry],
    period: Period | None,
) -> None:
    held = overview.held and (overview.held[0] * SECOND, (overview.held[1] + 1) * SECOND - 1)
    if period:
        check_period(overview.site, held, period)
        overview.alarms = standing_at(alarms, period[1])
    asked, (first, last) = period or ALWAYS, held or (0, 0)
    start, end = first if asked[0] == NEVER else asked[0], last if asked[1] == FOREVER else asked[1]
    history = history_of(alarms, audit, asked)
    _follow_renames(overview, history)

    alarmed = {episode.point for episode in history.episodes}
    notable = [row.id for row in overview.channels if row.role or row.id in alarmed]
    others = [row.id for row in overview.channels if not (row.role or row.id in alarmed)]
    traces: dict[str, Trace] = {}
    for ids in filter(None, (notable, others)):
        rows = min(_MOST_ROWS, max(_FEWEST_ROWS, _ROWS // len(ids)))
        traces.update(zip(ids, read_traces(ids, (start, end), rows), strict=True))
    channels = [  # all but those retired before the period
        row for row in overview.channels if traces[row.id].time or row.retired is None or row.retired * SECOND > start
    ]
    for row in channels:
        _end_with(row, traces[row.id])

    # An end that was asked for stands even if the readings stop short of it: that they do is a finding.
    read = [time for trace in traces.values() for time in trace.time[:1] + trace.time[-1:]] or [first // SECOND]
    since = min(read) if asked[0] == NEVER else start // SECOND
    until = max(read) if asked[1] == FOREVER else end // SECOND
    overview.channels, overview.period = channels, (min(since, until), max(since, until)) if held else None
    document = {
        "version": version("damstream"),
        "overview": overview,
        "history": history,
        "traces": [traces[row.id] for row in channels],
    }
    with writing_to(path):
        path.write_bytes(html_file.html("report", f"Monitoring report: {overview.site}", msgspec.json.encode(document)))


def check_period(site: str, held: Period | None, period: Period) -> None:
    if not held:
        raise InputError(f"{site} has no readings")
    if period[0] > held[1] or period[1] < held[0]:
        first, last = (f"{to_datetime(time):%Y-%m-%d}" for time in held)
        raise InputError(f"{site} has no readings in that period; its record runs from {first} to {last}")


def _follow_renames(overview: Overview, history: AlarmHistory) -> None:
    """The logs name a point as it was called at the time."""
    present = {earlier: row.id for row in overview.channels for earlier in row.was}
    overview.alarms = [
        replace(alarm, point=present[alarm.point]) if alarm.point in present else alarm for alarm in overview.alarms
    ]
    for episode in history.episodes:
        episode.point = present.get(episode.point or "", episode.point)


def _end_with(row: ChannelSummary, trace: Trace) -> None:
    """Make a channel's latest reading the last one in the period."""
    if not trace.time:
        row.time, row.value, row.expected, row.sd, row.flags = None, None, None, None, ()
    elif trace.time[-1] != row.time:
        row.time, row.value, row.expected, row.sd = trace.time[-1], trace.value[-1], trace.expected[-1], trace.sd[-1]
        row.flags, row.out_of_service = flags.names(trace.flags[-1]), bool(trace.flags[-1] & flags.OUT_OF_SERVICE)
