"""A *tag* is a name that readings arrive under: a column, a field, or a device's field. Each has a number."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from damstream.intake.spelling import fold
from damstream.types.site import Feed

UNKNOWN = 0  # the tag of every name that the site does not have

_SCAN_MEMORY = 200_000  # characters a site; enough for every logger's list of channels, several times over


def on_device(device: str | None, name: str) -> str:
    """The name of a tag that is one device's field."""
    return name if device is None else f"{device}/{name}"


def thermometer_of(feed: Feed) -> str:
    """The name of the tag whose temperature the feed's calibration needs; empty if it needs none."""
    return on_device(feed.device, feed.thermometer) if feed.thermometer else ""


class Tags:
    """A site's tags by name. A name that differs from just one only in case, accents or spacing is found too."""

    def __init__(self, exact: dict[str, int]) -> None:
        self.exact = exact
        self._scans: dict[str, NDArray[np.intp]] = {}
        self._remembered = 0

    def __getitem__(self, name: str) -> int:
        return self.exact.get(name) or self._folded.get(fold(name), UNKNOWN)

    @cached_property
    def _folded(self) -> dict[str, int]:
        folded: dict[str, int] = {}
        for name, tag in self.exact.items():
            folded[fold(name)] = UNKNOWN if fold(name) in folded else tag
        return folded

    def of_scan(self, names: Collection[str]) -> NDArray[np.intp]:
        """The tags of many names. A logger sends the same names every time, so the answer is remembered."""
        key = "\0".join(names)
        found = self._scans.get(key)
        if found is not None and len(found) == len(names):
            return found
        found = np.fromiter([self.exact.get(name) or self[name] for name in names], np.intp, len(names))
        if self._remembered > _SCAN_MEMORY:
            self._scans, self._remembered = {}, 0
        if key.count("\0") == len(names) - 1:  # a name with a NUL in it would make the key ambiguous
            self._scans[key] = found
            self._remembered += len(key) + 100  # what an entry costs however short
        return found
