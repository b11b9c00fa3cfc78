"""What a refit must leave out or allow for, so that it never learns damage as normal."""

from typing import NamedTuple

from msgspec import Struct

from damstream.clock import FOREVER, NEVER, YEAR
from damstream.state import State

BASELINE_LAG = YEAR
_KEPT = 11 * YEAR  # longer than any window that a fit reads


class FitRules(NamedTuple):
    """By point id, with times in microseconds."""

    excluded: dict[str, list[tuple[int, int]]]
    breaks: dict[str, list[int]]  # the point has a new offset from each
    baseline_until: dict[str, int]
    default_baseline_until: int


class _Past(Struct, omit_defaults=True):
    excluded: list[tuple[int, int]] = []
    breaks: list[int] = []
    accepted: int = NEVER  # the baseline may learn everything up to here


class Spans:
    """Each point's past departures and accepted changes."""

    def __init__(self, state: State) -> None:
        self._state = state

    def exclude(self, point: str, start: int, end: int) -> None:
        past = self._past(point)
        past.excluded = [span for span in past.excluded if span[1] > end - _KEPT] + [(start, end)]
        self._state.put(f"spans/{point}", past)

    def accept(self, point: str, since: int, watermark: int, step: int | None) -> None:
        """All from `since` is normal. `step` is when the offset changed, unless it crept."""
        past = self._past(point)
        past.excluded = [(start, min(end, since - 1)) for start, end in past.excluded if start < since]
        past.breaks = past.breaks if step is None else sorted({step, *past.breaks})
        past.accepted = max(since, watermark)
        self._state.put(f"spans/{point}", past)

    def rules(self, standing: dict[str, int], drifts: dict[str, int], watermark: int) -> FitRules:
        """`standing` gives the start of each point's departure, and `drifts` when each drift alarm was raised."""
        rules = FitRules({}, {}, {}, watermark - BASELINE_LAG)
        for point in sorted({*standing, *(key.removeprefix("spans/") for key in self._state.keys("spans/"))}):
            past = self._past(point)
            if excluded := past.excluded + ([(standing[point], FOREVER)] if point in standing else []):
                rules.excluded[point] = excluded
            if past.breaks:
                rules.breaks[point] = past.breaks
            # The baseline that raised an alarm stays until the alarm ends.
            until = max(drifts.get(point, watermark) - BASELINE_LAG, past.accepted)
            if until != rules.default_baseline_until:
                rules.baseline_until[point] = until
        return rules

    def _past(self, point: str) -> _Past:
        return self._state.get(f"spans/{point}", _Past) or _Past()
