"""How far a site has come, and when its model is next due. Times are event times."""

from msgspec import Struct

from damstream.clock import DAY, FOREVER, NEVER


class Progress(Struct):
    first: int = FOREVER  # of any reading
    first_point: int = FOREVER
    watermark: int = NEVER  # the latest reading
    loading: bool = False  # history is coming in, so a fit now would soon be out of date
    refreshed: int = NEVER  # the watermark at the last refresh that came to an end
    unfitted: bool = False  # a point with no model has been read since then
    site_requests: int = 0  # for a refit out of turn
    history_requests: list[tuple[str, int]] = []  # the commands that await a model, each with its request's number
    refreshes: int = 0
    refusals: int = 0
    failures: int = 0
    last_problem: str | None = None
    scored: int = NEVER  # the latest reading that has been scored
    unarchived: bool = False  # the site is from release 0.1.0, and its windows are not yet in the archive
    # By the engine's clock: when small rewinds are next to be tried; and the last time that readings had to wait for
    # one, with how often they did so then.
    rewind_at: int = FOREVER
    interrupted: tuple[int, int] = (NEVER, 0)
    # Corrections ask for a refit no sooner than `next_refit_request`; `refit_wanted` if they are waiting to.
    next_refit_request: int = NEVER
    refit_wanted: bool = False

    def overdue(self, every: int) -> bool:
        """Whether the periodic refit is due. It is at least weekly while a point has no model."""
        every = min(every, 7 * DAY) if self.unfitted else every
        return is_due(self.first_point, max(self.refreshed, self.first_point), self.watermark, every)


def is_due(first: int, last_done: int, watermark: int, every: int, growth: float = 0.25) -> bool:
    """Whether a periodic job is due: after `every`, or sooner if the record has grown by that share and a day."""
    return watermark - last_done >= min(every, max(DAY, int(growth * (last_done - first))))
