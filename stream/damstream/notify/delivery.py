"""Carries one site's alarm changes from the outbox to one sink, at least once and in order."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from prometheus_client import Counter, Gauge

from damstream import clock
from damstream.backoff import Backoff
from damstream.notify.alerts import AlertSet
from damstream.notify.endpoint import Undelivered
from damstream.notify.sink import Delivered, Sink
from damstream.store import Store, StoreError
from damstream.types.records import AlarmChange

log = logging.getLogger(__name__)

FORMAT = 1
_FIRST_RETRY, _LAST_RETRY = 0.5, 15.0  # seconds
_GATHER = 0.1  # seconds between rounds, so that a burst of alarms is not one round each
_MOST_CHANGES = 5000  # in a round


class Cursor(msgspec.Struct):
    position: int  # in the site's alarm log
    standing: list[AlarmChange]  # from before the sink was first configured, and still to be sent
    ledger: AlertSet
    format: int = FORMAT


@dataclass
class Delivery:
    store: Store
    site: str
    name: str
    sink: Sink
    first_position: int  # for a sink that has no cursor yet
    backlog: Gauge
    failures: Counter
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    _trouble: str | None = None

    async def run(self) -> None:
        backoff = Backoff(_FIRST_RETRY, _LAST_RETRY)
        while True:
            self.woken.clear()
            try:
                delivery = await self._round()
            except Exception as error:  # whatever a sink answers, it must not stop the scoring
                if not backoff.delay and not isinstance(error, Undelivered | StoreError):
                    log.exception("Alarms of %s to %s: an unforeseen failure", self.site, self.name)
                self._report(f"{error}; they are kept and will be sent again")
                await asyncio.sleep(backoff.failed())
                continue
            self._report(delivery.trouble)
            backoff.succeeded()
            await asyncio.sleep(_GATHER)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(delivery.again_in, clock.HOUR) / clock.SECOND):
                    await self.woken.wait()

    async def _round(self) -> Delivered:
        # Read afresh each time: the site may have been restored, or another worker may have had it meanwhile.
        cursor, changes, end = await asyncio.to_thread(self._load)
        while True:
            self.backlog.set(len(cursor.standing) + end - cursor.position)
            before = msgspec.json.encode(cursor)
            if cursor.standing:
                batch, cursor.standing = cursor.standing[: self.sink.batch], cursor.standing[self.sink.batch :]
            else:
                numbered, changes = changes[: self.sink.batch], changes[self.sink.batch :]
                batch = [change for _, change in numbered]
                cursor.position = numbered[-1][0] if numbered else cursor.position
            delivery = await self.sink.deliver(self.site, batch, cursor.ledger)
            if (after := msgspec.json.encode(cursor)) != before:
                await asyncio.to_thread(self.store.set_cursor, self.site, self.name, after)
            if not (cursor.standing or changes):
                self.backlog.set(end - cursor.position)
                return delivery._replace(again_in=0) if cursor.position < end else delivery

    def _load(self) -> tuple[Cursor, list[tuple[int, AlarmChange]], int]:
        stored = self.store.cursors(self.site).get(self.name)
        if stored and stored.isdigit():  # the topic's cursor in 0.1.0
            stored = msgspec.json.encode(Cursor(int(stored), [], AlertSet()))
        cursor = msgspec.json.decode(stored, type=Cursor) if stored else self._enrol()
        if cursor.format > FORMAT:
            raise Undelivered(f"the cursor has format {cursor.format}, newer than this damstream's {FORMAT}")
        changes = self._changes(cursor.position, _MOST_CHANGES)
        end = self.store.log_end(self.site, "alarms")
        if cursor.position > end:  # the log was replaced by an older one
            self.first_position = end
            return self._enrol(), [], end
        return cursor, changes, end

    def _enrol(self) -> Cursor:
        """A new sink gets the alarms that stand and all that follows, not years of history."""
        latest = {change.id: change for number, change in self._changes(0, None) if number <= self.first_position}
        cursor = Cursor(
            self.first_position, [change for change in latest.values() if change.state != "cleared"], AlertSet()
        )
        self.store.set_cursor(self.site, self.name, msgspec.json.encode(cursor))
        return cursor

    def _changes(self, after: int, limit: int | None) -> list[tuple[int, AlarmChange]]:
        records = self.store.read_log(self.site, "alarms", after, limit)
        return [(number, msgspec.json.decode(record, type=AlarmChange)) for number, record in records]

    def _report(self, trouble: str | None) -> None:
        if trouble:
            self.failures.inc()
        if trouble and trouble != self._trouble:
            log.warning("Alarms of %s to %s: %s", self.site, self.name, trouble)
        elif self._trouble and not trouble:
            log.info("Alarms of %s reach %s again", self.site, self.name)
        self._trouble = trouble
