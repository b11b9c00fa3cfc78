"""How far a partition's input has been taken in. It is stored with the state, in the same commit."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec

from damstream.types.commands import EndHistory

HEADER = "damstream-origin"


class ForwardHeader(NamedTuple):
    """The header of a forwarded message: where it was first read, and the partition that it was sent to."""

    partition: int
    offset_resets: int  # of that partition; see `Position`
    offset: int
    home: int

    def header(self) -> tuple[str, bytes]:
        return HEADER, b"%d %d %d %d" % self

    @classmethod
    def of(cls, headers: Iterable[tuple[str, bytes]]) -> Self | None:
        try:
            return cls(*map(int, dict(headers)[HEADER].split()))
        except (KeyError, ValueError, TypeError, AttributeError):
            return None


class Position(msgspec.Struct, rename={"offset_resets": "era", "last_forwarded": "marks"}):  # the stored names
    offsets: dict[str, int] = {}  # the next to read of `readings` and of `commands`
    offset_resets: int = 0  # how often the offsets have started again, as in a topic that was made anew
    # For each partition that has forwarded to this one: its `offset_resets` and offset at the last such message.
    last_forwarded: dict[int, tuple[int, int]] = {}
    waiting: list[EndHistory] = []  # commands that wait for the readings that were sent before them

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        return msgspec.json.decode(stored, type=cls) if stored else cls()

    def is_new(self, origin: ForwardHeader) -> bool:
        """Note a forwarded message, and say whether it is seen for the first time."""
        resets, offset = self.last_forwarded.get(origin.partition, (origin.offset_resets, -1))
        if resets == origin.offset_resets and origin.offset <= offset:
            return False
        self.last_forwarded[origin.partition] = origin.offset_resets, origin.offset
        return True
