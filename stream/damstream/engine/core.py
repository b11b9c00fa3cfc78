"""The engine: the order in which a site's parts see readings, clock ticks, commands and model versions."""

from collections.abc import Iterable, Sequence

import numpy as np

from dammodels.data import Floats, Indices
from damstream.alarms import Scored, SiteAlarms
from damstream.clock import DAY, FOREVER, NEVER, duration, rfc3339
from damstream.engine import accounting, review
from damstream.engine.answers import Answers
from damstream.engine.history import History, gather
from damstream.engine.join import Join
from damstream.engine.outlook import Outlooks
from damstream.engine.output import OutlookColumns, Output
from damstream.engine.progress import Progress
from damstream.engine.rings import ENTRY
from damstream.engine.scorer import FILTER, Scorer, warm_up_entries
from damstream.engine.version import Version
from damstream.engine.windows import Windows
from damstream.errors import InputError
from damstream.state import Changes, DamagedState, Recall, Records, State, decoding
from damstream.types.commands import Action, Answer, Command, Configure, EndHistory, Plan
from damstream.types.readings import Readings
from damstream.types.records import Outlook, Rejection
from damstream.types.site import Site


class Engine:
    """One site. Given the same versions, ticks and order of readings, how they are cut into batches changes nothing."""

    def __init__(self, site: Site, state: State) -> None:
        self._state, self._answers = state, Answers(state)
        self.status: Progress = state.get("status", Progress) or Progress()
        stored = state.get_blob("version")
        self._assemble(site, Version.decode(stored) if stored else None)

    @classmethod
    def create(cls, site: Site, recall: Recall | None = None, name: str = "") -> "Engine":
        """A new engine with an empty state.

        With `recall`, the points' old days are left to the store: commit `changes` before any further call.

        `name` is the one that the state is stored under, if not the site's id.
        """
        state = State(list(site.index), recall, name or site.id)
        state.put("site", site)
        return cls(site, state)

    @classmethod
    def restore(cls, entries: Iterable[tuple[str, bytes]], recall: Recall | None = None, name: str = "") -> "Engine":
        """Raises `DamagedState`, with the site's `name`, for entries that cannot be used."""
        with decoding(name, "an entry"):
            state = State.restore(entries, recall, name)
            if not (site := state.get("site", Site)):
                raise DamagedState(name, "it has no site file")
            return cls(site, state)

    def _assemble(self, site: Site, version: Version | None) -> None:
        self.site = site
        self._windows, self._join = Windows(site, self._state), Join(site, self._state)
        self._filters = self._state.table("filters", FILTER)
        self._scorer = self._scorer_of(version)
        self._outlooks = Outlooks(site, self._state)
        self._refit_every = duration(site.model.refit_every)
        self.alarms = SiteAlarms(site, self._state)

    def _scorer_of(self, version: Version | None) -> Scorer:
        return Scorer(self.site, self._state.channels, self._windows, self.status, version)

    def changes(self) -> Changes:
        """What a host must store before it lets this engine's alarms and answers out."""
        self._state.put("status", self.status)
        return self._state.changes()

    def resume(self, now: int) -> None:
        """To be called when a host takes the site over: the pause was not the instruments' doing."""
        self._join.postpone(now)
        self.alarms.resume(now)

    # Readings and time

    def step(self, readings: Readings, now: int, *, history: bool = False) -> Output:
        """Take readings in. `history` only fills the windows: it gives no forecasts and raises no alarms."""
        out = Output()
        self.status.loading = history
        while readings.size:
            day = None
            if self.version and not history:
                self._begin_day(int(readings.time[0]), out)
                day = self.status.watermark // DAY
            marks = self._join.advance(readings, day=day, cut=not history)
            self._take_in(readings.take(slice(len(marks))), marks, now, history, out)
            readings = readings.take(slice(len(marks), None))
        return self._finish(out)

    def reject(self, rejections: Sequence[Rejection], now: int) -> Output:
        """Hear of the site's input that was turned away, after the readings that came with it."""
        self.alarms.reject(rejections, now)
        return self._finish(Output())

    def service_alarm(self, subject: str, level: int, message: str, now: int) -> Output:
        """Raise, change or (at level 0) clear an alarm on the service itself. There is one for each `subject`."""
        self.alarms.service_alarm(subject, level, message, now)
        return self._finish(Output())

    def tick(self, now: int) -> Output:
        out = Output()
        if self._join.next_deadline() <= now:
            self._score(self._join.expire(now), now, out)
        self.alarms.tick(now)
        return self._finish(out)

    def next_tick(self) -> int:
        return min(self._join.next_deadline(), self.alarms.next_tick())

    def _begin_day(self, time: int, out: Output) -> None:
        if time // DAY > self.status.watermark // DAY:
            self.status.watermark = time // DAY * DAY
            out.outlooks += self._outlook_columns()

    def _take_in(self, readings: Readings, marks: Indices, now: int, history: bool, out: Output) -> None:
        status, loads = self.status, len(self.site.loads)
        entries, verdicts = self._windows.admit(readings, now)
        rows = np.flatnonzero(verdicts == 0)
        if len(rows) < readings.size:
            accounting.count_unused(self.site, readings, verdicts, history, out)
            readings, entries = readings.take(rows), entries.take(rows)
        marked = entries["flags"].copy()
        self.alarms.screen(readings, marked, now, history=history)
        entries["flags"] = marked
        accounting.count_taken(readings, marked, history, out)

        stored, is_point = self._windows.stored(readings), readings.channel >= loads
        if stored.any():
            times = readings.time[stored]
            earliest = int(times.min())
            if earliest < status.watermark // DAY * DAY:
                self._scorer.forget_loads()
            status.first, status.watermark = min(status.first, earliest), max(status.watermark, int(times.max()))
            if earliest < status.first_point:
                status.first_point = int(readings.time[stored & is_point].min(initial=status.first_point))
        waits = stored & is_point & (not history)
        if (direct := stored & ~waits).any():
            self._windows.fold(entries.compress(direct))
        self._score(self._join.release(entries.compress(waits), rows[waits], marks, now), now, out)

    def _score(self, entries: Records, now: int, out: Output) -> None:
        if not len(entries):
            return
        scored = self._scorer.score(entries, self._filters.rows)
        self.alarms.judge(scored, now)
        revision = entries["revision"].copy()
        if (dry := np.isnan(scored.value)).any():  # judged, but with no value they have no forecast
            scored.expected[dry], scored.sd[dry], scored.flags[dry] = np.nan, np.nan, entries["flags"][dry]
        entries["flags"] = scored.flags
        self._windows.fold(entries, scored.expected, scored.sd)
        if dry.any():
            scored, revision = Scored._make(column[~dry] for column in scored), revision[~dry]
        if len(revision):
            out.forecasts.add(self._scorer.labels, scored, revision)
            accounting.count_scored(scored.flags, out)
            self.status.unfitted |= out.counts["unfitted"] > 0

    def _finish(self, out: Output) -> Output:
        out.alarms += self.alarms.drain()
        return out

    # Commands

    def command(self, command: Command, now: int) -> Output:
        """Carry a command out once, however often it comes. The answer to `EndHistory` waits for a model."""
        out = Output()
        answer = self._answers.get(command.id)
        if answer is None:
            try:
                message = self._carry_out(command, now, out)
                answer = None if message is None else Answer(command.id, True, message)
            except InputError as error:
                answer = Answer(command.id, False, str(error))
        if answer:
            out.answers.append(self._answers.keep(answer))
        return self._finish(out)

    def _carry_out(self, command: Command, now: int, out: Output) -> str | None:
        status = self.status
        match command:
            case Action():
                message = self.alarms.act(command, now, status.watermark)
                out.audit.append(accounting.audit_entry(command, message, now))
                return message
            case Plan():
                return self._outlooks.plan(command)
            case Configure():
                return self._configure(command.config, now, out)
            case EndHistory():
                status.loading = False
                if status.first_point == FOREVER:
                    raise InputError("the history has no reading of any point, so there is nothing to fit")
                if command.id not in dict(status.history_requests):
                    status.site_requests += 1
                    status.history_requests.append((command.id, status.site_requests))
                return None

    def _configure(self, site: Site, now: int, out: Output) -> str:
        if site.id != self.site.id:
            raise InputError(f"the site file is that of {site.id!r}, not of {self.site.id!r}")
        if site == self.site:
            return "The site file is already in force."
        self._score(self._join.expire(FOREVER), now, out)  # those waiting know their channels by the old order
        self._finish(out)
        if review.changes_the_model(self.site, site):
            self.status.site_requests += 1
        self._state.put("site", site)
        self._state.arrange(list(site.index))
        before = self.site
        self._assemble(site, self.version)
        if self.version:
            nothing = self._scorer.score(np.empty(0, ENTRY), self._filters.rows)
            answers = self.version.origin.alarm_requests
            self.alarms.adopt(self.version.number, self.regions, self._scorer.spread, nothing, nothing, answers=answers)
        self.alarms.change_site(before, now)
        self.alarms.tick(now)
        return "The new site file is in force."

    # Model versions

    def refresh_due(self) -> bool:
        status = self.status
        if status.first_point == FOREVER:
            return False
        return self._asked_for() or (not status.loading and status.overdue(self._refit_every))

    def _asked_for(self) -> bool:
        origin = self.version and self.version.origin
        answered = (origin.site_requests, origin.alarm_requests) if origin else (0, 0)
        return (self.status.site_requests, self.alarms.refit_requests) != answered

    def history(self) -> History:
        """The windows, less what the alarm rules keep out of fits."""
        status = self.status
        excluded = self.alarms.fit_restrictions(status.watermark).excluded
        return gather(self.site, self._windows, status.first, status.watermark, excluded)

    def take_up(self, data: bytes, now: int) -> Output:
        """Use a refresh's result from now on, unless it predicts worse than the version in use."""
        out, status, version = Output(), self.status, Version.decode(data)
        if version.number != (self.version.number if self.version else 0) + 1:
            return out  # another refresh got here first
        scorer, filters = self._scorer_of(version), np.zeros_like(self._filters.rows)
        entries = warm_up_entries(self.site, self._windows)
        before, after = self._scorer.score(entries, filters.copy()), scorer.score(entries, filters)
        status.refreshed, status.unfitted = version.time, False
        status.last_problem = None if self._asked_for() else review.objection(before, after)
        if status.last_problem:
            status.refusals += 1
            return out
        status.refreshes += 1
        out.regions = review.memberships(self.site, self.version, version)
        self._state.set_blob("version", data)
        self._scorer, self._filters.rows[:] = scorer, filters
        self.alarms.adopt(
            version.number, self.regions, scorer.spread, before, after, answers=version.origin.alarm_requests
        )
        if served := self._history_requests(version.origin.site_requests):
            out.answers += [self._answers.keep(review.history_answer(id, version, self.alarms)) for id in served]
            out.outlooks = self._outlook_columns()
        return self._finish(out)

    def refresh_failed(self, why: str, now: int) -> Output:
        """The version in use stays, and the refresh stays due: when to try again is up to the host."""
        self.status.failures += 1
        self.status.last_problem = f"The refresh at {rfc3339(now)} failed: {why}"
        message = f"The history is stored, but no model could be fitted on it: {why}"
        waiting = self._history_requests(self.status.site_requests)
        return Output(answers=[self._answers.keep(Answer(id, False, message)) for id in waiting])

    def _history_requests(self, up_to: int) -> list[str]:
        """Take the commands that a refit for request number `up_to` answers."""
        requests = self.status.history_requests
        self.status.history_requests = [request for request in requests if request[1] > up_to]
        return [id for id, number in requests if number <= up_to]

    # Reading

    @property
    def version(self) -> Version | None:
        return self._scorer.version

    @property
    def regions(self) -> Indices:
        """Each channel's region, or -1."""
        return self._scorer.regions[: len(self.site.channels)]

    @property
    def waiting(self) -> int:
        return self._join.waiting

    def latest(self) -> Records:
        return self._windows.latest()[: len(self.site.channels)]

    def record(self, channel: int) -> Records:
        rain = channel < len(self.site.loads) and self.site.loads[channel].role == "rainfall"
        return self._windows.record(channel, summed=rain)

    def parts(self, channel: int) -> tuple[Indices, dict[str, Floats]]:
        """A point's expected value on each day that it was read, split by cause under the version in use."""
        times = self._windows.days(channel)[1]
        return times, self._scorer.parts(channel, times)

    def outlook(self) -> list[Outlook]:
        """The outlook from the start of the latest day. It needs the loads' pages."""
        return Output(outlooks=self._outlook_columns()).outlook

    def _outlook_columns(self) -> list[OutlookColumns]:
        if self.status.watermark == NEVER:
            return []
        return self._outlooks.issue(self._scorer, self.status.watermark // DAY * DAY, self._filters.rows)

    def pages(self, channels: list[int]) -> list[str]:
        """The keys that hold these channels' windows and the loads'. Some may not exist."""
        return self._state.window_keys(sorted({*range(len(self.site.loads)), *channels}))
