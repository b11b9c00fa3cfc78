"""When a site needs a new model version, and changing over to one."""

import numpy as np

from damstream.alarms import Scored
from damstream.clock import FOREVER, duration, rfc3339
from damstream.engine import review
from damstream.engine.output import Output
from damstream.engine.pipeline import Pipeline
from damstream.engine.rewind_queue import RewindQueue
from damstream.engine.rings import ENTRY
from damstream.engine.scorer import warm_up_entries
from damstream.engine.version import Version
from damstream.types.commands import Answer


class Adoption:
    def __init__(self, pipeline: Pipeline, rewinds: RewindQueue) -> None:
        self._pipeline, self._rewinds, self._status, self._alarms = pipeline, rewinds, pipeline.status, pipeline.alarms
        self._refit_every = duration(pipeline.site.model.refit_every)

    def is_due(self) -> bool:
        status = self._status
        if status.first_point == FOREVER or self._rewinds.pending:
            return False
        return self._asked_for() or (not status.loading and status.overdue(self._refit_every))

    def take_up(self, data: bytes, now: int, out: Output) -> list[Answer]:
        """See `Engine.take_up`. Returns the answers to the history loads that waited for this version."""
        pipeline, status, site = self._pipeline, self._status, self._pipeline.site
        version, in_use = Version.decode(data), pipeline.scorer.version
        if version.number != (in_use.number if in_use else 0) + 1:
            return []  # another refresh got here first
        if not {*version.points, *version.origin.loads.values()} <= site.index.keys():
            return []  # a channel was renamed or removed meanwhile, and the refresh stays due
        scorer, filters = pipeline.scorer_of(version), np.zeros_like(pipeline.filters)
        entries = warm_up_entries(pipeline.windows, np.arange(len(site.loads), len(site.channels)))
        before, after = pipeline.scorer.score(entries, filters.copy()), scorer.score(entries, filters)
        status.refreshed, status.unfitted = version.time, False
        status.last_problem = None if self._asked_for() else review.objection(before, after)
        if status.last_problem:
            status.refusals += 1
            return []
        status.refreshes += 1
        out.regions = review.memberships(site, in_use, version)
        pipeline.state.set_blob("version", data)
        pipeline.scorer, pipeline.filters[:] = scorer, filters
        self._tell_rules(version, before, after)
        self._rewinds.take_up_model(version.origin.site_requests, now)
        pipeline.checkpoint()
        self._rewinds.run_small(now, out)
        served = self._history_requests(version.origin.site_requests)
        return [review.history_answer(id, version, self._alarms) for id in served]

    def failed(self, why: str, now: int) -> list[Answer]:
        """Returns the answers to the history loads that waited for the refresh."""
        self._status.failures += 1
        self._status.last_problem = f"The refresh at {rfc3339(now)} failed: {why}"
        message = f"The history is stored, but no model could be fitted on it: {why}"
        return [Answer(id, False, message) for id in self._history_requests(self._status.site_requests)]

    def follow_version(self) -> None:
        """Tell new alarm rules which version is in use."""
        scorer = self._pipeline.scorer
        if scorer.version:
            nothing = scorer.score(np.empty(0, ENTRY), self._pipeline.filters)
            self._tell_rules(scorer.version, nothing, nothing)

    def _tell_rules(self, version: Version, before: Scored, after: Scored) -> None:
        scorer = self._pipeline.scorer
        regions, answers = scorer.regions[: len(self._pipeline.site.channels)], version.origin.alarm_requests
        self._alarms.adopt(version.number, regions, scorer.spread, before, after, answers=answers)

    def _asked_for(self) -> bool:
        version = self._pipeline.scorer.version
        answered = (version.origin.site_requests, version.origin.alarm_requests) if version else (0, 0)
        return (self._status.site_requests, self._alarms.refit_requests) != answered

    def _history_requests(self, up_to: int) -> list[str]:
        """Take the commands that a refit for request number `up_to` answers."""
        requests = self._status.history_requests
        self._status.history_requests = [request for request in requests if request[1] > up_to]
        return [id for id, number in requests if number <= up_to]
