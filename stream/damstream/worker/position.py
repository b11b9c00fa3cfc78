"""How far a partition's input has been taken in. It is stored with the state, in the same commit."""

from collections.abc import Container, Iterable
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
    # By site: the offset of `readings` from which it has kept nothing, and what `last_forwarded` was there.
    set_aside: dict[str, tuple[int, dict[int, tuple[int, int]]]] = {}
    # That offset, for sites that are back in service. Up to `again_until`, the messages are read again for these alone.
    again: dict[str, int] = {}
    again_until: int = 0

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        return msgspec.json.decode(stored, type=cls) if stored else cls()

    def go_back_for_returned(self, set_aside: Container[str]) -> None:
        """Arrange to read again what was turned away at the sites that are no longer set aside."""
        for site in [site for site in self.set_aside if site not in set_aside]:
            first, last_forwarded = self.set_aside.pop(site)
            self.again[site], self.again_until = first, max(self.again_until, self.offsets["readings"])
            if first < self.offsets["readings"]:
                self.offsets["readings"], self.last_forwarded = first, last_forwarded

    def is_new(self, origin: ForwardHeader) -> bool:
        """Note a forwarded message, and say whether it is seen for the first time."""
        resets, offset = self.last_forwarded.get(origin.partition, (origin.offset_resets, -1))
        if resets == origin.offset_resets and origin.offset <= offset:
            return False
        self.last_forwarded[origin.partition] = origin.offset_resets, origin.offset
        return True
