"""Delivers one site's outbox to one sink: at least once, and the most urgent alarms first."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
from prometheus_client import Counter

from damstream.backoff import Backoff
from damstream.notify import own_alarms
from damstream.notify.backlog import Backlog, Pending
from damstream.notify.cursors import BEFORE_START, FORMAT, Cursor, starting_again
from damstream.notify.outbox import PAGE, Numbered, Outbox
from damstream.notify.sink import RecordRefused, Route, Undelivered
from damstream.store import StoreError

log = logging.getLogger(__name__)

_FIRST_RETRY = 0.5  # seconds
_TRIES = 3  # of a record, before later ones may pass it
_RETRIES_A_SECOND = 100  # of refused records, on average: a sink may refuse all of a storm
# Bytes a second. A storm makes the cursor large, and storing it after each record would cost the square of the storm.
_CURSOR_RATE = 200_000


class Delivery:
    """Sends one site's outbox down one route, and keeps that route's cursor.

    `patience` is the seconds that the sink may fail before an alarm says so. `wake_all` wakes the site's sinks.
    """

    def __init__(
        self,
        outbox: Outbox,
        route: Route,
        cursor: Cursor,
        failures: Counter,
        patience: float,
        wake_all: Callable[[], None],
    ) -> None:
        self.route = route
        try:
            self.sink = route.open(outbox.site, cursor.memory)
        except ValueError as error:
            cursor = starting_again(outbox.site, route.key, error)
            self.sink = route.open(outbox.site, cursor.memory)
        self._outbox, self._failures, self._patience, self._wake_all = outbox, failures, patience, wake_all
        self._backlog, self._position, self._end = Backlog(), cursor.position, cursor.position
        self._unloaded: list[int] | None = cursor.pending
        self._woken, self._unread = asyncio.Event(), True
        self._news: list[Numbered] = []
        self._stored, self._store_at, self._changed = msgspec.json.encode(cursor), 0.0, False

        self._retry = Backoff(_FIRST_RETRY, self.sink.longest_retry)
        self._retry_refused, self._take_back_at = Backoff(_FIRST_RETRY, self.sink.longest_retry), math.inf
        self._failure: str | None = None
        self._refused: set[int] = set()  # the numbers of records that have failed, and are still to be delivered
        self._lost = 0  # records that are damaged, or that 0.1.0 cut from the log before they were delivered
        self._refusal = ""  # the latest reason

        self.trouble: str | None = None  # for people
        self._trouble_since = math.inf
        self._limitation: str | None = None  # as last logged
        self._alarm, self._alarm_logged = cursor.alarm, False

    @property
    def backlog(self) -> int:
        return len(self._backlog) + max(self._end - self._position, 0)

    @property
    def alarmed(self) -> bool:
        """Whether the sink has been failing for longer than `patience`."""
        return time.monotonic() - self._trouble_since >= self._patience

    def wake(self, news: Sequence[Numbered] = ()) -> None:
        """Say that the outbox has grown. If the `news` is all that it has gained, that need not be read from it."""
        self._news += news
        self._unread |= not news
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            try:
                wait = await self._step()
            except Exception as error:  # whatever a sink does, it must not stop the scoring
                self._note_failure(error)
                await self._record()
                await asyncio.sleep(_FIRST_RETRY)  # new changes cut the rest of the wait short
                wait = self._retry.failed() - _FIRST_RETRY
            wait = min(wait, await self._record())
            if wait <= 0:
                await asyncio.sleep(0)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait == math.inf else wait):
                    await self._woken.wait()

    async def _step(self) -> float:
        """Send one batch if one is due. Gives the seconds until the next step."""
        await self._read()
        if time.monotonic() >= self._take_back_at:
            self._backlog.take_back()
            self._take_back_at = math.inf
        if not (first := self._backlog.first(1)):
            wait = await self._maintain()
            self._note_success()
            return min(wait, self._take_back_at - time.monotonic())
        if (delay := self.sink.delay(first[0].change)) > 0:
            return min(delay, await self._maintain())
        await self._send_or_pass(self._backlog.first(self.sink.batch))
        self._note_success()
        return 0.0

    async def _maintain(self) -> float:
        wait = await self.sink.maintain()
        self._changed |= wait < math.inf  # periodic work may change the sink's memory
        if self.sink.limitation and self.sink.limitation != self._limitation:
            self._failures.inc()
            log.warning("Alarms of %s to %s: %s", self._outbox.site, self.route.name, self.sink.limitation)
        self._limitation = self.sink.limitation
        return wait

    async def _read(self) -> None:
        if self._unloaded is not None:
            for record in await asyncio.to_thread(self._load, self._unloaded):
                self._backlog.add(*record)
            self._unloaded = None
        # Refused records do not count, or enough of them would block the rest.
        full = len(self._backlog) - len(self._refused) >= PAGE
        news, self._news = self._news, []
        for number, change in news:
            if number == self._position + 1 and not full:
                self._backlog.add(number, change)
                self._position = number
            self._unread |= number > self._position
        if not self._unread:
            return
        if full:
            self._end = await asyncio.to_thread(self._outbox.end)
            return
        self._unread = False  # first, as a commit may come during the read
        try:
            records, last = await asyncio.to_thread(self._outbox.read, self._position)
        except Exception:
            self._unread = True
            raise
        for record in records:
            self._backlog.add(*record)
        before = self._position or (records[0][0] - 1 if records else 0)  # a log that 0.1.0 cut starts late
        self._lost += last - before - len(records)
        if last - self._position >= PAGE:
            self.wake()
        self._position = last

    def _load(self, pending: Sequence[int]) -> list[Numbered]:
        outbox, wanted, start = self._outbox, set(pending), self._outbox.start()
        first = min([number for number in pending if number > BEFORE_START], default=self._position + 1)
        records = [record for record in outbox.scan(max(first, start) - 1, self._position) if record[0] in wanted]
        if start > 1 and min([first, *pending]) < start:
            older = outbox.standing_before_start()
            return [*enumerate(older, -len(older)), *records]
        return records

    async def _send_or_pass(self, batch: list[Pending]) -> None:
        """A sink that keeps failing may be down, or may fail on this record alone. Trying another tells which."""
        try:
            await self._send(batch)
        except Undelivered as error:
            if self.sink.batch > 1:
                raise
            record = batch[0]
            self._count_against(record, error)
            if not (record.failures >= _TRIES and (other := self._backlog.other_than(record, record.failures))):
                raise
            await self._send([other])
            self._set_aside(record, whole_alarm=True)

    async def _send(self, batch: list[Pending]) -> None:
        try:
            await self.sink.deliver([record.change for record in batch])
        except RecordRefused as error:
            if len(batch) > 1:
                raise
            self._count_against(batch[0], error)
            self._set_aside(batch[0], whole_alarm=batch[0].failures < _TRIES)
            return
        overtaken = self._backlog.delivered(batch)
        for record in overtaken:
            log.error(
                "%s never took record %d of alarm %s at %s, and now has a later one",
                *(self.route.name, record.change.seq, record.change.id, self._outbox.site),
            )
        self._changed = True
        self._refused.difference_update(record.number for record in [*batch, *overtaken])
        if not self._refused:
            self._retry_refused.succeeded()

    def _count_against(self, record: Pending, error: Undelivered) -> None:
        record.failures += 1
        self._refused.add(record.number)
        self._refusal = str(error)

    def _set_aside(self, record: Pending, *, whole_alarm: bool) -> None:
        self._failures.inc()
        self._backlog.set_aside(record, whole_alarm=whole_alarm)
        if self._take_back_at == math.inf:
            self._take_back_at = time.monotonic() + self._retry_refused.failed()
        self._take_back_at += 1 / _RETRIES_A_SECOND

    def _note_failure(self, error: Exception) -> None:
        foreseen = isinstance(error, Undelivered | StoreError)
        if not foreseen and not self._failure:
            log.exception("Alarms of %s to %s: an unforeseen failure", self._outbox.site, self.route.name)
        self._failures.inc()
        self._failure = str(error) if foreseen else type(error).__name__

    def _note_success(self) -> None:
        self._failure = None
        self._retry.succeeded()

    async def _record(self) -> float:
        """Report the sink's trouble, and store the cursor. Gives the seconds until either is next due."""
        self._update_trouble()
        try:
            return min(await self._update_alarm(), await self._store_cursor())
        except StoreError:  # the host reports that. Until the cursor is stored, a crash only repeats records
            return self.sink.longest_retry

    def _update_trouble(self) -> None:
        if self._failure:
            trouble = f"alarms are not getting through ({self._failure}); they are kept and will be sent again"
        elif self._refused:
            trouble = f"some alarm records are refused ({self._refusal}); the others go on, and these are tried again"
        elif self._lost:
            trouble = f"the alarm log has lost {self._lost:,} undelivered records; see the site's page, then restart"
        else:
            trouble = self.sink.trouble() or ""
        if trouble and trouble != self.trouble:
            log.warning("Alarms of %s to %s: %s", self._outbox.site, self.route.name, trouble)
        elif self.trouble and not trouble:
            log.info("Alarms of %s reach %s again", self._outbox.site, self.route.name)
        self.trouble = trouble or None
        self._trouble_since = min(self._trouble_since, time.monotonic()) if trouble else math.inf

    async def _update_alarm(self) -> float:
        site, name = self._outbox.site, self.route.name
        if self.trouble and not self._alarm_logged:
            if (wait := self._trouble_since + self._patience - time.monotonic()) > 0:
                return wait
            message = f"People may not hear of the alarms of {site} by {name}: {self.trouble}."
            if self._alarm:  # from before a restart, which may have come before it was logged
                self._alarm = own_alarms.following(self._alarm, "changed", message)
            else:
                self._alarm = own_alarms.failure(site, message)
            await self._store_cursor(at_once=True)  # first, or a crash could leave an alarm that nothing clears
            await asyncio.to_thread(self._outbox.append, [self._alarm])
            self._alarm_logged = True
            self._wake_all()
        elif self._alarm and not self.trouble and (self._alarm_logged or not self.backlog):
            cleared = own_alarms.following(self._alarm, "cleared", f"The alarms of {site} reach {name} again.")
            await asyncio.to_thread(self._outbox.append, [cleared])
            self._alarm, self._alarm_logged = None, False
            self._wake_all()
            await self._store_cursor(at_once=True)
        return math.inf

    async def _store_cursor(self, *, at_once: bool = False) -> float:
        if not (self._changed or at_once):
            return math.inf
        if not at_once and (wait := self._store_at - time.monotonic()) > 0:
            return wait
        pending = self._backlog.numbers() if self._unloaded is None else self._unloaded
        memory = {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in self.sink.memory().items()}
        cursor = msgspec.json.encode(Cursor(FORMAT, self._position, pending, memory, self._alarm))
        if cursor != self._stored:
            await asyncio.to_thread(self._outbox.store.set_cursor, self._outbox.site, self.route.key, cursor)
        pause = max(len(cursor) / _CURSOR_RATE, self.sink.cursor_interval)
        self._stored, self._store_at, self._changed = cursor, time.monotonic() + pause, False
        return math.inf
