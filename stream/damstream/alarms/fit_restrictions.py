"""What a refit must leave out or allow for, so that it never learns damage as normal."""

from msgspec import Struct

from damstream.clock import FOREVER, NEVER, YEAR
from damstream.state import State

BASELINE_LAG = YEAR
_KEPT = 11 * YEAR  # longer than any window that a fit reads


class Past(Struct, omit_defaults=True):
    excluded: list[tuple[int, int]] = []
    breaks: list[int] = []
    accepted: int = NEVER  # the baseline may learn everything up to here
    drifted: bool = False  # whether a drift has ever been accepted


class FitRestrictions:
    """The spans that a refit leaves out, and its breaks and baselines. By point id, with times in microseconds."""

    def __init__(self, pasts: dict[str, Past], watermark: int) -> None:
        self.excluded = {point: list(past.excluded) for point, past in pasts.items() if past.excluded}
        self.breaks = {point: past.breaks for point, past in pasts.items() if past.breaks}  # a new offset from each
        self.drifted = {point for point, past in pasts.items() if past.drifted}
        self._pasts, self._watermark = pasts, watermark
        self._baseline_of: dict[str, int] = {}

    def exclude_from(self, point: str, since: int) -> None:
        self.excluded.setdefault(point, []).append((since, FOREVER))

    def keep_baseline(self, point: str, time: int) -> None:
        """Keep the baseline that was in use at this time."""
        self._baseline_of[point] = time

    def baseline_until(self, point: str) -> int:
        """The time of the last reading that the point's baseline may be fitted on."""
        accepted = self._pasts[point].accepted if point in self._pasts else NEVER
        return max(self._baseline_of.get(point, self._watermark) - BASELINE_LAG, accepted)


class PastDepartures:
    """Each point's departures that have ended, and its accepted changes."""

    def __init__(self, state: State) -> None:
        self._state = state

    def exclude(self, point: str, start: int, end: int) -> None:
        past = self.of(point)
        past.excluded = [span for span in past.excluded if span[1] > end - _KEPT] + [(start, end)]
        self.put(point, past)

    def accept(self, point: str, since: int, watermark: int, step: int | None) -> None:
        """Count the point's readings from `since` as normal. `step` is when its offset changed; None for a drift."""
        past = self.of(point)
        past.excluded = [(start, min(end, since - 1)) for start, end in past.excluded if start < since]
        past.breaks = past.breaks if step is None else sorted({step, *past.breaks})
        past.accepted, past.drifted = max(since, watermark), past.drifted or step is None
        self.put(point, past)

    def take(self, point: str) -> Past:
        """Before a rewind, which finds the spans again: all that is known of the point, which is then forgotten."""
        past = self.of(point)
        self._state.delete(f"spans/{point}")
        return past

    def merge(self, point: str, before: Past, start: int, end: int) -> None:
        """After it: the spans found, and those known `before` that did not begin in the stretch that has changed."""
        kept = (span for span in before.excluded if not start <= span[0] <= end)
        self.put(point, Past(sorted({*kept, *self.of(point).excluded}), before.breaks, before.accepted, before.drifted))

    def put(self, point: str, past: Past) -> None:
        if past == Past():
            self._state.delete(f"spans/{point}")
        else:
            self._state.put(f"spans/{point}", past)

    def restrictions(self, watermark: int) -> FitRestrictions:
        points = (key.removeprefix("spans/") for key in self._state.keys("spans/"))
        return FitRestrictions({point: self.of(point) for point in points}, watermark)

    def of(self, point: str) -> Past:
        return self._state.get(f"spans/{point}", Past) or Past()
