"""The engine: the order in which a site's parts see readings, clock ticks, commands and model versions."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from dammodels.data import Indices, Loads
from damstream.alarms import SiteAlarms
from damstream.alarms.action_log import ChannelAction
from damstream.calibration.formula import uncorrected
from damstream.clock import DAY, FOREVER, NEVER
from damstream.engine import accounting, amending, review, seeding
from damstream.engine.adoption import Adoption
from damstream.engine.answers import Answers
from damstream.engine.archived import ALL, Archived
from damstream.engine.derivation import Derivation
from damstream.engine.history import History, gather
from damstream.engine.marks import REBUILT
from damstream.engine.outlook import Outlooks
from damstream.engine.output import OutlookColumns, Output
from damstream.engine.pipeline import Pipeline
from damstream.engine.progress import Progress
from damstream.engine.revising import revise
from damstream.engine.rewind_queue import RewindJob, RewindQueue
from damstream.engine.scorer import warm_up_entries
from damstream.engine.site_change import SiteChange, review_site
from damstream.engine.version import Version
from damstream.engine.windows import LoadColumns
from damstream.errors import InputError
from damstream.state import Changes, DamagedState, Recall, Records, State, decoding, renaming
from damstream.types.commands import (
    Action,
    Answer,
    Command,
    Configure,
    EndHistory,
    Note,
    Plan,
    Recommission,
    Reinstate,
    Void,
)
from damstream.types.flags import HISTORY, UNCORRECTED
from damstream.types.readings import Readings
from damstream.types.records import Outlook, Rejection
from damstream.types.revisions import REVISION, ArchiveReader, Revisions, Rows
from damstream.types.site import Site

# These change with nearly every reading, and a rewind makes them again.
_WORKED_OUT = ("doc/status", "doc/join", "doc/alarms/scan", "doc/rewrites", "blob/waiting/")


def outlives_the_store(key: str) -> bool:
    """Whether an entry of the state is to be copied to the archive, for `Engine.rebuild`."""
    return key.startswith(("layout", "doc/", "blob/")) and not key.startswith(_WORKED_OUT)


class Engine:
    """One site. Given the same versions, ticks and order of readings, how they are cut into batches changes nothing."""

    daily_outlooks = True  # nothing depends on them, so a host that would drop them can turn them off

    def __init__(self, site: Site, state: State, archived: Archived) -> None:
        self._state, self._answers, self._archived = state, Answers(state), archived
        self.status: Progress = state.get("status", Progress) or Progress()
        stored = state.get_blob("version")
        self._assemble(site, Version.decode(stored) if stored else None)

    @classmethod
    def create(
        cls, site: Site, recall: Recall | None = None, name: str = "", *, archive: ArchiveReader | None = None
    ) -> "Engine":
        """A new engine with an empty state.

        With `recall`, the points' old days are left to the store: commit `changes` before any further call. With no
        `archive`, the engine keeps its revisions until `take_revisions`, and after that can rewind nothing.

        `name` is the one that the state is stored under, if not the site's id.
        """
        state = State(list(site.index), recall, name or site.id)
        state.put("site", site)
        return cls(site, state, Archived(state.channels, archive, new=True))

    @classmethod
    def restore(
        cls,
        entries: Iterable[tuple[str, bytes]],
        recall: Recall | None = None,
        name: str = "",
        *,
        archive: ArchiveReader | None = None,
        whole: bool = True,
    ) -> "Engine":
        """Raises `DamagedState`, with the site's `name`, for entries that cannot be used."""
        with decoding(name, "an entry"):
            state = State.restore(entries, recall, name, whole=whole)
            if not (site := state.get("site", Site)):
                raise DamagedState(name, "it has no site file")
            return cls(site, state, Archived(state.channels, archive, new=False))

    @classmethod
    def rebuild(
        cls,
        entries: Iterable[tuple[str, bytes]],
        archive: ArchiveReader,
        now: int,
        recall: Recall | None = None,
        name: str = "",
    ) -> "Engine":
        """From the entries that outlive the store. Every channel is then to be rewound, and the model fitted afresh."""
        engine = cls.restore(entries, recall, name, archive=archive, whole=False)
        if engine.version:
            engine.status.site_requests = engine.version.origin.site_requests + 1
            engine._adoption.follow_version()
            if engine._pipeline.marks.model_in_doubt:
                engine._rewinds.outdate_all()
        engine.rewind_all(now, since=FOREVER)
        return engine

    def _assemble(self, site: Site, version: Version | None) -> None:
        self.site = site
        self._pipeline = pipeline = Pipeline(site, self._state, self.status, self._archived, version)
        self._derivation = Derivation(pipeline, pipeline.inputs, self._take_all) if pipeline.inputs else None
        self._windows, self._join = pipeline.windows, pipeline.join
        self._rewinds = RewindQueue(pipeline, self._derivation)
        self.alarms: SiteAlarms = pipeline.alarms
        self._outlooks = Outlooks(site, self._state)
        self._adoption = Adoption(pipeline, self._rewinds)

    def changes(self) -> Changes:
        """What a host must store before it lets this engine's alarms and answers out."""
        self._state.put("status", self.status)
        return self._state.changes()

    def take_revisions(self) -> list[Revisions]:
        """What must be in the archive by the time that `changes` are stored."""
        return self._archived.take()

    def take_renames(self) -> dict[str, str]:
        """New ids by old ones, for the archive to take before those revisions."""
        return self._archived.take_renames()

    @property
    def unarchived(self) -> bool:
        return self.status.unarchived

    def seed_archive(self, now: int) -> None:
        """Hand the windows of a site from release 0.1.0 to its archive, as revisions."""
        if self.status.unarchived:
            seeding.seed(self._pipeline, now)
            self._state.rewrite_documents()

    def resume(self, now: int) -> None:
        """To be called when a host takes the site over: the pause was not the instruments' doing."""
        self._join.postpone(now)
        if not self.retired:
            self.alarms.resume(now)

    def warm_up(self) -> None:
        """Work out the lags and load the model's compiled loops, which the first reading would otherwise wait for."""
        if self._outlook_columns():
            entries = warm_up_entries(self._windows, np.array([len(self.site.loads)]))
            self._pipeline.scorer.score(entries, self._pipeline.filters.copy())

    # Readings and time

    def step(self, readings: Readings, now: int, *, history: bool = False, source: str = "") -> Output:
        """Take readings in. `history` gives no forecasts and raises no alarms. `source` is for the archive."""
        self.seed_archive(now)
        out, rewinds = Output(), self._rewinds
        self.status.loading, derivation = history, self._derivation
        if derivation and np.count_nonzero(refused := derivation.derived[readings.channel]):
            out = self.step(readings.take(~refused), now, history=history, source=source)
            return accounting.refuse_derived(self.site, readings, refused, source, out)
        entries, known, repeats = self._windows.entries(readings, HISTORY if history else 0)
        if 1 in self.site.thermometers:
            entries["flags"][uncorrected(self.site, readings)] |= UNCORRECTED
        if repeats:
            rewinds.recalibration.finish_before(entries, now, out)
            new, replaced = revise(entries, known, self._archived)
            out.counts["duplicate"] += readings.size - int(np.count_nonzero(new))
            readings, entries = readings.take(new), entries[new]
            out.audit += accounting.correction_entries(self.site, entries, replaced[new], source, now)
        done, may_rewind = 0, not history and self._archived.whole and (repeats or rewinds.pending)
        while done < len(entries):
            end = done + rewinds.until_needed(entries[done:], now, out) if may_rewind else len(entries)
            if derivation:
                derivation.take_in(entries[done:end], now, source, history, out)
            else:
                part = readings if end - done == readings.size else readings.take(slice(done, end))
                self._take_all(part, entries[done:end], now, source, history, out)
            done = end
        if readings.note is not None:
            self._archived.add_notes(entries, readings.note, now, source)
        if derivation and derivation.pending:
            derivation.advance(now, out, afresh=False)
        out.outcomes = accounting.outcomes(entries["flags"], new if repeats else None, history)
        return self._finish(out)

    def _take_all(
        self, readings: Readings, entries: Records, now: int, source: str, history: bool, out: Output
    ) -> None:
        while (done := self._take_in(readings, entries, now, source, history, out)) < len(entries):
            readings, entries = readings.take(slice(done, None)), entries[done:]

    def _take_in(self, readings: Readings, entries: Records, now: int, source: str, history: bool, out: Output) -> int:
        """Take in as many readings as can go together, and say how many that is."""
        day = None
        if not history and readings.time.item(0) // DAY > self.status.watermark // DAY:
            self._pipeline.checkpoint(if_due=True)
            if self.version:
                self.status.watermark = int(readings.time[0]) // DAY * DAY
                out.outlooks += self._outlook_columns() if self.daily_outlooks else []
        if self.version and not history:
            day = self.status.watermark // DAY
        ready = self._join.advance(readings, day=day, cut=not history)
        if len(ready) < len(entries):
            readings, entries = readings.take(slice(len(ready))), entries[: len(ready)]
        self._pipeline.take_in(readings, entries, ready, now, source, history, out)
        return len(ready)

    def reject(self, rejections: Sequence[Rejection], now: int) -> Output:
        """Hear of the site's input that was turned away, after the readings that came with it."""
        if not self.retired:
            self.alarms.reject(rejections, now)
        return self._finish(Output())

    def service_alarm(self, subject: str, level: int, message: str, now: int) -> Output:
        """Raise, change or (at level 0) clear an alarm on the service itself. There is one for each `subject`."""
        self.alarms.service_alarm(subject, level, message, now)
        return self._finish(Output())

    def tick(self, now: int) -> Output:
        self.seed_archive(now)
        out = Output()
        self._rewinds.run_small(now, out)
        if self._join.next_deadline() <= now:
            self._pipeline.score(self._join.expire(now), now, out)
        self.alarms.tick(now)
        return self._finish(out)

    def next_tick(self) -> int:
        return min(self._rewinds.next_tick(), self._join.next_deadline(), self.alarms.next_tick())

    def _finish(self, out: Output) -> Output:
        out.alarms += self.alarms.drain()
        return out

    # Rewinds

    @property
    def rewinds_pending(self) -> int:
        """How many channels are still to be rewound."""
        return self._rewinds.pending

    def rewind(self, now: int) -> Output:
        """Do the rewinds that are small, as `tick` does."""
        out = Output()
        self._rewinds.run_small(now, out)
        return self._finish(out)

    def rewind_due(self, now: int) -> bool:
        """Whether to `plan_rewind`. While a file is still arriving, a rewind may be pending but not due."""
        return self._rewinds.is_due(now)

    def plan_rewind(self, now: int) -> RewindJob:
        """The next part of the large rewinds. It changes nothing: `run` the job, and give it to `finish_rewind`."""
        return self._rewinds.plan(now)

    def finish_rewind(self, job: RewindJob, now: int) -> Output:
        out = Output()
        self._rewinds.finish(job, now, out)
        return self._finish(out)

    def settle(self, now: int) -> Output:
        """Do every rewind, however large."""
        out = Output()
        self._rewinds.settle(now, out)
        return self._finish(out)

    def rewind_all(self, now: int, since: int = NEVER) -> None:
        """For a state that is older than its archive, in which readings from `since` may have changed."""
        self.seed_archive(now)
        heads = self._windows.heads[: len(self.site.channels)]
        heads["held"], heads["archived_at"] = True, FOREVER
        self._pipeline.marks.add(np.arange(len(heads)), since, FOREVER, REBUILT, now)
        self.alarms.follow_ledger()

    # Commands

    def command(self, command: Command, now: int) -> Output:
        """Carry a command out once, however often it comes. The answer to `EndHistory` waits for a model."""
        self.seed_archive(now)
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
        self._rewinds.run_small(now, out)
        return self._finish(out)

    def _carry_out(self, command: Command, now: int, out: Output) -> str | None:
        status = self.status
        if self.retired and not isinstance(command, Recommission):
            raise InputError(f"{self.retired}; to watch it again, run `damstream retire --undo`")
        match command:
            case Action():
                message = self._act(command, now)
                out.audit.append(accounting.audit_entry(command, message, now))
                return message
            case Plan():
                return self._outlooks.plan(command)
            case Configure():
                return self._configure(command, now, out)
            case EndHistory():
                status.loading = False
                if status.first_point == FOREVER:
                    raise InputError("the history has no reading of any point, so there is nothing to fit")
                if command.id not in dict(status.history_requests):
                    status.site_requests += 1
                    status.history_requests.append((command.id, status.site_requests))
                return None

    def _act(self, action: Action, now: int) -> str:
        if isinstance(action, Void | Reinstate | Note):
            return amending.amend(self._pipeline, action, now)
        message = self.alarms.act(action, now, self.status.watermark)
        if isinstance(action, ChannelAction):
            amending.log_action(self._pipeline, action, now)
        return message

    def review_site(self, site: Site) -> SiteChange:
        """What this site file would change. Raises InputError if it is to be refused. It needs no pages."""
        heads = self._windows.heads
        read = (heads["count"] > 0) | (heads["archived_at"] > NEVER)
        in_use = {*compress(self._state.channels, read), *(alarm.point for alarm in self.alarms.standing())}
        return review_site(self.site, site, in_use.__contains__)

    def _configure(self, command: Configure, now: int, out: Output) -> str:
        if (site := command.config) == self.site:
            return "The site file is already in force."
        change = self.review_site(site)
        # Those being recalibrated or derived, and those waiting, know their channels by the old order.
        self._rewinds.rework(now, out, ALL)
        self._pipeline.score(self._join.expire(FOREVER), now, out)
        self._finish(out)
        before, version = change.before, self.version
        if change.renames:
            renaming.rename(self._state, change.renames)
            self._archived.rename(change.renames)
            if version:
                version = version.renamed(renaming.swaps(change.renames))
                self._state.set_blob("version", version.encode())
        if review.changes_the_model(before, site):
            self.status.site_requests += 1
        self._state.put("site", site)
        self._state.arrange(list(site.index))
        self._assemble(site, version)
        self._adoption.follow_version()
        self._rewinds.recalibration.begin(before, now)
        if self._derivation:
            self._derivation.begin(before, now)
        self.alarms.change_site(before, now, np.flatnonzero(self._windows.heads["held"]).tolist())
        self.alarms.tick(now)
        self._pipeline.checkpoints.clear()  # their alarms went by the old limits
        self._pipeline.checkpoint()
        out.audit += change.audit_entries(command, now)
        return change.answer()

    # Model versions

    def refresh_due(self) -> bool:
        return not self.retired and self._adoption.is_due()

    def history(self) -> History:
        """The windows, less what the alarm rules keep out of fits."""
        status = self.status
        excluded = self.alarms.fit_restrictions(status.watermark).excluded
        return gather(self.site, self._windows, status.first, status.watermark, excluded, self.alarms.retired)

    def take_up(self, data: bytes, now: int) -> Output:
        """Use a refresh's result from now on, unless it predicts worse than the version in use."""
        out = Output()
        if answers := self._adoption.take_up(data, now, out):
            out.answers += map(self._answers.keep, answers)
            out.outlooks = self._outlook_columns()
        return self._finish(out)

    def refresh_failed(self, why: str, now: int) -> Output:
        """The version in use stays, and the refresh stays due: when to try again is up to the host."""
        return Output(answers=[self._answers.keep(answer) for answer in self._adoption.failed(why, now)])

    # Reading

    @property
    def version(self) -> Version | None:
        return self._pipeline.scorer.version

    @property
    def retired(self) -> str | None:
        """If the site is retired, a sentence that says by whom, when and why. Give it no readings then."""
        return self.alarms.decommissioning.sentence

    @property
    def regions(self) -> Indices:
        """Each channel's region, or -1."""
        return self._pipeline.scorer.regions[: len(self.site.channels)]

    @property
    def waiting(self) -> int:
        return self._join.waiting

    def latest(self) -> Records:
        return self._windows.latest()[: len(self.site.channels)]

    def archived(self, ids: Sequence[str]) -> Rows:
        """These channels' revisions in force, by channel and time. In them, `channel` indexes `ids`."""
        channels = np.array([self._state.channels.index(id) for id in ids], np.int32)
        if self.status.unarchived:
            held = [seeding.rows_held(self._pipeline, channel) for channel in channels.tolist()]
            rows = np.concatenate([np.empty(0, REVISION), *held])
        else:
            rows = self._archived.after(channels, np.full(len(ids), NEVER))
        place = np.zeros(len(self._state.channels), np.int32)
        place[channels] = np.arange(len(ids))
        rows["channel"] = place[rows["channel"]]
        return rows.take(np.argsort(rows["channel"], kind="stable"))

    @property
    def stored_channels(self) -> Sequence[str]:
        """The site's channels, and after them those that have left its file but have windows."""
        return self._state.channels

    def daily_loads(self, version: Version) -> Loads:
        """What the windows hold of the loads that a version was fitted on."""
        columns = LoadColumns.of(version.origin.loads, self._state.channels)
        return self._windows.loads(columns, self.status.first, self.status.watermark)

    def outlook(self) -> list[Outlook]:
        """The outlook from the start of the latest day. It needs the loads' pages."""
        return Output(outlooks=self._outlook_columns()).outlook

    def _outlook_columns(self) -> list[OutlookColumns]:
        if self.status.watermark == NEVER:
            return []
        return self._outlooks.issue(self._pipeline.scorer, self.status.watermark // DAY * DAY, self._pipeline.filters)

    def pages(self, channels: list[int]) -> list[str]:
        """The keys that hold these channels' windows and the loads'. Some may not exist."""
        return self._state.window_keys(sorted({*range(len(self.site.loads)), *channels}))
