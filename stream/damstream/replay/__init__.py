"""Run a record through the engine as if live, by the readings' own time. Refreshes and rewinds run inline."""

import logging
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import polars as pl

from damstream.alarms.scan import PAUSE
from damstream.clock import DAY, FOREVER, from_rfc3339, to_datetime
from damstream.engine import Engine, Output
from damstream.refresh import refresh
from damstream.refresh.regroup import may_train
from damstream.refresh.second_process import SecondProcess
from damstream.refresh.sharing import prepare
from damstream.types.commands import Accept, Command
from damstream.types.readings import Readings
from damstream.types.records import AlarmChange, AuditEntry, Rejection
from damstream.types.results import RESULTS
from damstream.types.site import Site

log = logging.getLogger(__name__)

_RETRY = 7 * DAY  # after a failed refresh
# With fewer points, or fewer points times days, a second process costs about as much time as it saves.
_FEWEST_POINTS, _FEWEST_POINT_DAYS = 4, 10_000
_AS_RECORDS = [name for name in RESULTS if name not in ("forecasts", "outlook")]


def records_of(output: Output) -> Iterator[tuple[str, Sequence[msgspec.Struct]]]:
    """An output's records under each name in `RESULTS` that has any, but for those that `frames.Gathered` takes."""
    for name in _AS_RECORDS:
        if records := getattr(output, name):
            yield name, records


class Replay:
    """Iterating gives the engine's outputs in order. `readings` must be in time order; `events` are (time, command).

    `accept_after` stands in for the operator who accepts a departure once its alarm has stood that long.
    """

    def __init__(
        self,
        site: Site,
        readings: Readings,
        *,
        events: Sequence[tuple[int, Command]] = (),
        rejected: Sequence[Rejection] = (),
        accept_after: int | None = None,
    ) -> None:
        # In time order each load precedes the readings that it explains, so none is worth waiting for.
        model = msgspec.structs.replace(site.model, load_wait="0s")
        self.engine = Engine.create(msgspec.structs.replace(site, model=model))
        self.done = 0  # readings
        # So far, for the report and for the user: alarm changes, actions carried out, and why others were refused.
        self.alarms: list[AlarmChange] = []
        self.audit: list[AuditEntry] = []
        self.refusals: list[str] = []
        self._readings, self._accept_after, self._retry_at = readings, accept_after, -FOREVER
        # Those that their source flags as bad are heard of as they would be live, since they may be a breach.
        flagged = [(from_rfc3339(each.time), each) for each in rejected if each.reason == "flagged" and each.time]
        self._events: list[tuple[int, Command | Rejection]] = sorted([*events, *flagged], key=lambda event: event[0])
        self._second = SecondProcess()

    @contextmanager
    def on_two_cores(self) -> Iterator[None]:
        """Meanwhile, share the refreshes with a second process if that saves time. The results are the same."""
        site, times = self.engine.site, self._readings.time
        days = int(times[-1] - times[0]) // DAY if len(times) else 0
        cores = pl.thread_pool_size()  # unlike `os.cpu_count`, it heeds affinity and a container's quota
        is_small = len(site.points) < _FEWEST_POINTS or len(site.points) * days < _FEWEST_POINT_DAYS
        if cores < 2 or is_small or sys.platform == "win32":  # where a child's output cannot be polled
            yield
            return
        with self._second.running():
            prepare(self._second, trains=may_train(site, days))
            yield

    def __iter__(self) -> Iterator[Output]:
        for output in self._outputs():
            self.alarms += output.alarms
            self.audit += output.audit
            self.refusals += [f"{each.id} was refused: {each.message}" for each in output.answers if not each.ok]
            yield output

    def _outputs(self) -> Iterator[Output]:
        engine, times = self.engine, self._readings.time
        while self.done < len(times):
            start = times.item(self.done)
            tick = yield from self._before(start)
            stop = int(times.searchsorted(min((start // DAY + 1) * DAY, tick + 1, self._next_event())))
            now = times.item(stop - 1)
            yield engine.step(self._readings.take(slice(self.done, stop)), now)
            self.done = stop
            if stop == len(times) or times.item(stop) // DAY > now // DAY:
                yield from self._end_of_day(now)
        if len(times):  # the last scan ends only after a pause
            yield from self._before(int(times[-1]) + PAUSE + 1)
        while self._events:
            yield from self._carry_out(*self._events.pop(0))

    def _next_event(self) -> int:
        return self._events[0][0] if self._events else FOREVER

    def _before(self, time: int) -> Generator[Output, None, int]:
        """The ticks and events that come before a reading at `time`. Returns when the next tick is due."""
        while (tick := self.engine.next_tick()) < time or self._next_event() <= time:
            if tick < self._next_event():
                yield self.engine.tick(tick)
            else:
                yield from self._carry_out(*self._events.pop(0))
        return tick

    def _carry_out(self, now: int, event: Command | Rejection) -> Iterator[Output]:
        yield self.engine.reject([event], now) if isinstance(event, Rejection) else self.engine.command(event, now)
        yield from self._rewinds(now)

    def _rewinds(self, now: int) -> Iterator[Output]:
        """Those that a live host would run beside its scoring."""
        if self.engine.rewinds_pending:
            yield self.engine.settle(now)

    def _end_of_day(self, now: int) -> Iterator[Output]:
        engine = self.engine
        if self._accept_after is not None:
            why = f"the alarm had stood for {self._accept_after / DAY:g} days"
            for point in engine.alarms.overdue(now, self._accept_after):
                id = f"accept/{point}/{to_datetime(now):%Y-%m-%d}"
                yield from self._carry_out(now, Accept(site=engine.site.id, id=id, who="replay", why=why, point=point))
        yield from self._rewinds(now)
        if now >= self._retry_at and engine.refresh_due():
            try:
                version = refresh(engine, self._second)
            except Exception as error:  # as in the live service, the version in use carries on
                log.exception("The refresh on %s failed", f"{to_datetime(now):%Y-%m-%d}")
                self._retry_at = now + _RETRY
                yield engine.refresh_failed(str(error), now)
            else:
                yield engine.take_up(version, now)
