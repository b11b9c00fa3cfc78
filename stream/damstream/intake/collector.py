"""Collects the rejections of a batch of messages, within the limit on how many are listed."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from damstream.intake.rejections import MOST_LISTED, Reason, RejectedRows, reject_unlisted
from damstream.intake.translator import Refusal
from damstream.types.records import Rejection
from damstream.types.site import Site


class RejectionCollector:
    """The limit holds for each *origin*: a payload, or all the payloads if they came `together`."""

    def __init__(self, source: Callable[[int], str], together: bool, limited: bool) -> None:
        self._source, self._together, self._limited = source, together, limited
        self._listed: list[tuple[int, Rejection]] = []
        self._refusals = Counter[int]()  # by origin
        self._unlisted = Counter[tuple[int, str | None, int]]()  # by origin, site and reason

    def add(self, index: int, rejection: Rejection) -> None:
        self._listed.append((index, rejection))

    def add_refusal(self, index: int, refusal: Refusal) -> None:
        origin = 0 if self._together else index
        self._refusals[origin] += 1
        if self._limited and self._refusals[origin] > MOST_LISTED:
            self._unlisted[origin, refusal.site, refusal.reason] += 1
        else:
            self.add(index, refusal.rejection(self._source(index)))

    def to_list(self, rejected: RejectedRows, payload: NDArray[np.intp], sites: Sequence[Site]) -> RejectedRows:
        """The rows that get a record each. The others are counted."""
        if not self._limited or len(payload) <= MOST_LISTED:
            return rejected
        origin = payload * (not self._together)
        listed = rejected.worth_listing(origin)
        site = np.where(rejected.channel >= 0, rejected.site, -1)
        others = Counter(zip(*(column[~listed].tolist() for column in (origin, site, rejected.reason)), strict=True))
        for (index, number, reason), count in others.items():
            self._unlisted[index, sites[number].id if number >= 0 else None, reason] += count
        return rejected.take(listed)

    def result(self) -> tuple[list[Rejection], list[int], int]:
        """The fields `rejected`, `rejected_in` and `unlisted` of `Decoded`."""
        for (index, site, reason), count in self._unlisted.items():
            self.add(index, reject_unlisted(site, Reason(reason), self._source(index), count))
        self._listed.sort(key=lambda pair: pair[0])
        unlisted = self._unlisted.total() - len(self._unlisted)
        return [rejection for _, rejection in self._listed], [index for index, _ in self._listed], unlisted
