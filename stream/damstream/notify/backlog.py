"""The alarm changes that one sink has still to get, in the order to send them."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from damstream.types.records import AlarmChange


class Urgency(NamedTuple):
    """Sorts with the most urgent first."""

    cleared: bool
    answered: bool  # acknowledged or shelved
    warning: bool
    one_point: bool

    @property
    def pressing(self) -> bool:
        """A critical alarm that stands, and that nobody has answered."""
        return not (self.cleared or self.answered or self.warning)


def urgency(change: AlarmChange) -> Urgency:
    answered = bool(change.acknowledged_by or change.shelved_until)
    return Urgency(change.state == "cleared", answered, change.level != "critical", change.point is not None)


@dataclass(slots=True)
class Pending:
    number: int  # in the site's alarm log
    change: AlarmChange
    urgency: Urgency  # its own, or that of a later record which has to follow it
    failures: int = 0

    @property
    def subject(self) -> tuple[str, str]:
        """The kind and point, within which records keep their order.

        The alarm's id would not do: a receiver must not see a point's old alarm clear after its next one is raised.
        """
        return self.change.kind, self.change.point or self.change.id


class Backlog:
    """The most urgent first, while the records of one subject stay in the log's order.

    A record that the sink will not take is set aside, so that the others go on. Adding or removing a record takes
    constant time on average.
    """

    def __init__(self) -> None:
        self._queues: dict[Urgency, OrderedDict[int, Pending]] = defaultdict(OrderedDict)
        self._subjects: dict[tuple[str, str], OrderedDict[int, Pending]] = defaultdict(OrderedDict)
        self._numbers: set[int] = set()
        self.aside: dict[str, list[Pending]] = {}  # by alarm

    def __len__(self) -> int:
        return len(self._numbers)

    def numbers(self) -> list[int]:
        return sorted(self._numbers)

    def add(self, number: int, change: AlarmChange) -> None:
        self._numbers.add(number)
        for record in [*self.aside.pop(change.id, ()), Pending(number, change, urgency(change))]:
            self._enqueue(record)

    def first(self, count: int) -> list[Pending]:
        return list(islice(chain.from_iterable(self._queues[key].values() for key in sorted(self._queues)), count))

    def other_than(self, record: Pending, turn: int) -> Pending | None:
        """The next record of another subject: a different one for each `turn`."""
        others = [records for subject, records in self._subjects.items() if subject != record.subject]
        return next(iter(others[turn % len(others)].values())) if others else None

    def delivered(self, records: Iterable[Pending]) -> list[Pending]:
        """Remove them, and any earlier records of their alarms that were set aside. Gives the latter."""
        overtaken: list[Pending] = []
        for record in records:
            self._dequeue(record)
            self._numbers.remove(record.number)
            overtaken += self.aside.pop(record.change.id, ())
        self._numbers.difference_update(record.number for record in overtaken)
        return overtaken

    def set_aside(self, record: Pending, *, whole_alarm: bool) -> None:
        alarm = record.change.id
        records = self._subjects[record.subject].values() if whole_alarm else [record]
        for each in [each for each in records if each.change.id == alarm]:
            self._dequeue(each)
            self.aside.setdefault(alarm, []).append(each)

    def take_back(self) -> None:
        """Put what was set aside in its place again."""
        records = [*self.first(len(self)), *chain.from_iterable(self.aside.values())]
        for each in (self._queues, self._subjects, self.aside):
            each.clear()
        for record in sorted(records, key=lambda record: record.number):
            self._enqueue(record)

    def _enqueue(self, record: Pending) -> None:
        earlier, moved = self._subjects[record.subject], [record]
        for each in reversed(earlier.values()):
            if each.urgency <= record.urgency:
                break
            del self._queues[each.urgency][each.number]
            each.urgency = record.urgency
            moved.append(each)
        self._queues[record.urgency].update((each.number, each) for each in reversed(moved))
        earlier[record.number] = record

    def _dequeue(self, record: Pending) -> None:
        del self._queues[record.urgency][record.number], self._subjects[record.subject][record.number]
        if not self._subjects[record.subject]:
            del self._subjects[record.subject]
