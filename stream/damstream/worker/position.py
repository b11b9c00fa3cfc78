"""How far a partition's input has been taken in. It is stored with the state, in the same commit."""

from typing import NamedTuple

import msgspec

from damstream.kafka.batches import Headers
from damstream.types.commands import EndHistory

HEADER = "damstream-origin"


class Origin(NamedTuple):
    """Where a forwarded message was first read, and where it was sent."""

    partition: int
    era: int
    offset: int
    home: int

    def header(self) -> tuple[str, bytes]:
        return HEADER, b"%d %d %d %d" % self

    @classmethod
    def of(cls, headers: Headers) -> "Origin | None":
        try:
            return cls(*map(int, dict(headers)[HEADER].split()))
        except (KeyError, ValueError, TypeError, AttributeError):
            return None


class Position(msgspec.Struct):
    offsets: dict[str, int] = {}  # the next to read of `readings` and of `commands`
    era: int = 0  # goes up when the offsets start again, as in a topic that was made anew
    marks: dict[int, tuple[int, int]] = {}  # by partition of origin: the era and offset last forwarded from it
    waiting: list[EndHistory] = []  # for the readings that were sent before them

    @classmethod
    def decode(cls, stored: bytes) -> "Position":
        return msgspec.json.decode(stored, type=cls) if stored else cls()

    def is_new(self, origin: Origin) -> bool:
        """Note a forwarded message, and say whether it is seen for the first time."""
        era, offset = self.marks.get(origin.partition, (origin.era, -1))
        if era == origin.era and origin.offset <= offset:
            return False
        self.marks[origin.partition] = origin.era, origin.offset
        return True
