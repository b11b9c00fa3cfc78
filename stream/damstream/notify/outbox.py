"""A site's alarm log, read as the outbox of its sinks. Calls block."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from damstream.engine import Engine
from damstream.state import DamagedState
from damstream.store import Store, Write
from damstream.types.records import AlarmChange

log = logging.getLogger(__name__)

PAGE = 50_000  # records in memory at once: five storms of the largest size that is tested
_DECODER = msgspec.json.Decoder(AlarmChange)

Numbered = tuple[int, AlarmChange]


class Outbox(NamedTuple):
    store: Store
    site: str

    def end(self) -> int:
        return self.store.log_end(self.site, "alarms")

    def start(self) -> int:
        """The number of the first record. It is 1, unless the log was cut by 0.1.0, which kept 100,000."""
        return next((number for number, _ in self.store.read_log(self.site, "alarms", 0, 1)), 1)

    def read(self, after: int, limit: int = PAGE) -> tuple[list[Numbered], int]:
        """The records that follow number `after`, and the number of the last one read."""
        lines, records = self.store.read_log(self.site, "alarms", after, limit), []
        for number, line in lines:
            try:
                records.append((number, _DECODER.decode(line)))
            except ValueError as error:
                log.critical(
                    "Record %d in the alarm log of %s is damaged, and is not sent: %s", number, self.site, error
                )
        return records, lines[-1][0] if lines else after

    def scan(self, after: int, end: int) -> Iterator[Numbered]:
        while after < end:
            records, last = self.read(after, min(PAGE, end - after))
            yield from records
            after = last if last > after else end

    def standing(self) -> list[int]:
        """The number of the latest record of each alarm that has not cleared."""
        latest: dict[str, int] = {}
        for number, change in self.scan(0, self.end()):
            if change.state == "cleared":
                latest.pop(change.id, None)
            else:
                latest[change.id] = number
        return list(latest.values())

    def standing_before_start(self) -> list[AlarmChange]:
        """The standing alarms of which the log has no record left."""
        with suppress(DamagedState):  # the host raises an alarm for that
            if entries := self.store.snapshot(self.site, ()):
                logged = {change.id for _, change in self.scan(0, self.end())}
                return [alarm for alarm in Engine.restore(entries.items()).alarms.standing() if alarm.id not in logged]
        return []

    def append(self, changes: Sequence[AlarmChange]) -> None:
        """For alarms on the delivery itself. They are no part of the engine's state, and so need no claim."""
        self.store.commit([], {self.site: Write(append={"alarms": [msgspec.json.encode(each) for each in changes]})})
