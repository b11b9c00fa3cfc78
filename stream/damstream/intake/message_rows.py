"""A batch of messages as raw columns, with as little Python per reading as can be."""

from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from struct import pack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.intake.channel_map import ChannelMap, RawReadings
from damstream.intake.native import STATUS_NAMES, FaultyMessage, Message
from damstream.intake.tags import UNKNOWN, Tags
from damstream.intake.timestamps import stamps
from damstream.types.readings import LONGEST_NOTE

_STATUS = {name: STATUS_NAMES.index(name) for name in STATUS_NAMES}
_NO_TAGS = Tags({})


class MessageRows(NamedTuple):
    """A row for each message's `point`, then one for each of its `values`. `raw.group` is the payload's index."""

    raw: RawReadings
    history: NDArray[np.bool_]
    message: NDArray[np.intp]  # index into `messages`
    messages: list[Message]
    noted: bool = False

    def notes(self) -> NDArray[np.object_]:
        return np.array([each.note and each.note[:LONGEST_NOTE] for each in self.messages], object)[self.message]

    def clock_set(self) -> NDArray[np.bool_]:
        return np.array([each.clock_set for each in self.messages], bool)[self.message]

    def as_written(self, rows: list[int]) -> Iterator[tuple[Message, str, float]]:
        """The message, name and value of each of these rows, which ascend."""
        first, written = 0, list[tuple[str, float]]()
        for row in rows:
            each = self.messages[self.message[row]]
            if row >= first + len(written):
                first = int(self.message.searchsorted(self.message[row]))
                written = [(each.point, each.value)] * _has_own_row(each) + list((each.values or {}).items())
            yield each, *written[row - first]


class RowBuilder:
    def __init__(self, channel_map: ChannelMap) -> None:
        self._tables = channel_map.tags, channel_map.calibrated
        self._exact = {site: tags.exact for site, tags in channel_map.tags.items()}

    def of(self, messages: list[Message], payload: NDArray[np.intp]) -> MessageRows:
        # Most messages are one plain reading under its exact name, and three comprehensions are all that they cost.
        count, exact, no_tags = len(messages), self._exact, _NO_TAGS.exact
        named = [
            UNKNOWN
            if each.values or each.status or each.history or each.calibrated or each.note
            else exact.get(each.site, no_tags).get(each.point, UNKNOWN)
            for each in messages
        ]
        stamp = stamps([each.time for each in messages])
        value = _array("d", [each.value for each in messages])
        raw = RawReadings(
            _array("n", named).copy(), stamp, value, np.zeros(count, np.uint8), np.zeros(count, np.uint8), payload
        )
        rows = MessageRows(raw, np.zeros(count, bool), np.arange(count), messages)
        unusual = np.flatnonzero(raw.tag == UNKNOWN)
        return self._with_unusual(rows, unusual) if unusual.size else rows

    def _with_unusual(self, rows: MessageRows, unusual: NDArray[np.intp]) -> MessageRows:
        others = [rows.messages[number] for number in unusual.tolist()]
        pairs = [(each, self._tables[each.calibrated].get(each.site, _NO_TAGS)) for each in others]
        rows.raw.tag[unusual] = [tags[each.point] if each.point else UNKNOWN for each, tags in pairs]
        rows.raw.status[unusual] = [_STATUS[each.status] for each in others]
        rows.raw.reason[unusual] = [each.reason if isinstance(each, FaultyMessage) else 0 for each in others]
        rows.history[unusual] = [each.history for each in others]
        if any(map(attrgetter("note"), others)):
            rows = rows._replace(noted=True)
        scans = [(each.values, tags) for each, tags in pairs if each.values]
        if not scans:
            return rows

        own, scanned = np.ones(len(rows.message), bool), np.zeros(len(rows.message), np.intp)
        own[unusual] = list(map(_has_own_row, others))
        scanned[unusual] = [len(each.values or ()) for each in others]
        sizes = own + scanned
        raw = RawReadings._make(column.repeat(sizes) for column in rows.raw)
        in_scan = np.ones(len(raw.tag), bool)
        in_scan[(sizes.cumsum() - sizes)[own]] = False
        raw.tag[in_scan] = np.concatenate([tags.of_scan(values) for values, tags in scans])
        raw.value[in_scan] = _array("d", list(chain.from_iterable([values.values() for values, _ in scans])))
        return MessageRows(raw, rows.history.repeat(sizes), rows.message.repeat(sizes), *rows[3:])


def _has_own_row(message: Message) -> bool:
    """A message with nothing in it gets a row too, to be rejected."""
    return bool(message.point) or not message.values


def _array(code: str, items: list) -> NDArray:
    """A list as an array, packed by its `struct` code. This is twice as fast as numpy's own conversion."""
    return np.frombuffer(pack(f"{len(items)}{code}", *items), np.intp if code == "n" else np.float64)
