"""How far each file of a watched folder has been taken in."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from damstream.errors import InputError
from damstream.gateway.tail import Bookmark
from damstream.writers.atomic import write_whole

FORMAT = 1
_MOST_FORMER = 1000


class Bookmarks(msgspec.Struct):
    files: dict[str, Bookmark] = {}
    former: list[tuple[str, Bookmark]] = []  # of files that are gone or rewritten, and may turn up under another name
    format: int = FORMAT

    @classmethod
    def load(cls, path: Path) -> "Bookmarks":
        try:
            bookmarks = msgspec.json.decode(path.read_bytes(), type=cls) if path.exists() else cls()
        except msgspec.DecodeError as error:
            raise InputError(f"{path} is damaged ({error}); delete it to read the folder from the start") from error
        if bookmarks.format > FORMAT:
            raise InputError(f"{path} has format {bookmarks.format}, newer than this damstream's {FORMAT}; upgrade it")
        return bookmarks

    def save(self, path: Path) -> None:
        write_whole(path, msgspec.json.encode(self))

    def candidates(self, name: str, changed: Collection[str]) -> list[Bookmark]:
        """The marks that a file may start with: its own, and those of any file that may have been renamed to it."""
        # Leave out what this file held before an edit, so that undoing the edit is read as a change too.
        former = [mark for was, mark in self.former if was != name or name not in self.files]
        return former + [self.files[other] for other in changed if other in self.files]

    def retire(self, name: str) -> None:
        if name in self.files:
            self.former = [*self.former[1 - _MOST_FORMER :], (name, self.files.pop(name))]
