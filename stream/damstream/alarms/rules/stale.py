"""Channels that have stopped reporting: one alarm each, or one for the site when many stop together."""

import numpy as np
from numpy.typing import NDArray

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields, Float32, Int8, Rows, Time
from damstream.alarms.ledger import Finding
from damstream.alarms.neighbours import Channels
from damstream.alarms.profile import Profile
from damstream.alarms.rule import ArrivalRule, Context, Rule
from damstream.alarms.screening import Arrival
from damstream.alarms.settings import ChannelSettings
from damstream.alarms.wording import span, when
from damstream.clock import DAY, FOREVER, HOUR, MINUTE, from_rfc3339
from damstream.types.commands import Action, ReturnToService
from damstream.types.listing import listing
from damstream.types.site import Channel

PATIENCE = 3.0  # cadences: one or two missed readings are ordinary
SHORTEST_WAIT = 10 * MINUTE  # unless a cadence is set: a link that hiccups is no fault of the instrument
GRACE = DAY  # after a restart, for the senders to catch up; no longer than the wait itself
# A burst is a run of readings that lasts an hour at most, and a tenth of the pause after it, which is under two days.
LONGEST_BURST, PAUSE_RATIO, LONGEST_PAUSE = HOUR, 10, 2 * DAY
CROWD = 5  # channels that fall silent together share a cause, such as a logger or a gateway
_FEW_LEFT = f"Fewer than {CROWD} channels in service are still silent. Any that stays so gets an alarm of its own."


class StaleState(Fields):
    level: Int8
    in_outage: bool  # silent, under the site's alarm
    heard: Time  # when its latest reading came, by the engine's clock; 0 if that is not known
    arrived: Time  # when the wait began: the same, unless it has been given longer
    due: Time  # when it ends; 0 if never
    lengthened: bool  # by a restart
    backlog_gap: Float32  # the latest wait that ended in a backlog of readings
    upload_gap: Float32  # the time between the uploads of a logger that sends in batches
    run_start: Time  # of the latest run of readings, by their own time
    burst_gap: Float32  # the pause before that run, while it may be a burst after a burst


@compiled()
def step(state: StaleState, settings: ChannelSettings, profile: Profile, reading: Arrival) -> bool:
    # A reading that is dated before one from the future shows that a clock has been put right.
    if reading.late and reading.time <= profile.read_at <= reading.now:
        return False
    was_silent, waited = state.level != 0 or state.in_outage, reading.now - state.arrived
    if waited > MINUTE and not reading.first:
        # A backlog after a long wait, twice running, is a logger that uploads in batches.
        backlog = waited if waited > PATIENCE * max(profile.cadence, reading.gap) else 0
        state.upload_gap, state.backlog_gap = min(backlog, state.backlog_gap), backlog
    if not reading.late:
        _learn_bursts(state, profile, reading)
    _wait_from(state, settings, profile, reading.now)
    state.heard, state.lengthened = reading.now, False
    return was_silent


@compiled()
def _learn_bursts(state: StaleState, profile: Profile, reading: Arrival) -> None:
    """The cadence of a logger that reads in bursts is that within a burst, and takes weeks to grow to its pauses."""
    run = reading.time - reading.gap - state.run_start
    if reading.first or reading.gap > PATIENCE * profile.cadence or reading.gap > PAUSE_RATIO * run > 0:
        is_pause = 0 < run <= LONGEST_BURST and PAUSE_RATIO * run < reading.gap < LONGEST_PAUSE
        state.run_start, state.burst_gap = reading.time, reading.gap if is_pause else 0
    elif reading.time - state.run_start > min(LONGEST_BURST, state.burst_gap / PAUSE_RATIO):
        state.burst_gap = 0


@compiled()
def _wait_from(state: StaleState, settings: ChannelSettings, profile: Profile, now: int) -> None:
    wait = PATIENCE * settings.cadence
    if not wait and profile.cadence:
        wait = max(PATIENCE * max(profile.cadence, state.burst_gap), 1.5 * state.upload_gap, SHORTEST_WAIT)
    state.arrived, state.level, state.in_outage = now, 0, False
    state.due = now + int(min(wait, FOREVER)) if wait and not settings.retired else 0


@compiled()
def _first_due(due: NDArray[np.int64]) -> int:
    first = FOREVER
    for time in due:
        if time:
            first = min(first, time)
    return first


class Outage(Rule):
    """Raised and cleared by `Stale`."""

    name, kind = "outage", "stale"
    advice = "Check the logger, the gateway and the link that these channels share."
    concerns, of_channel = "instrument", False


class Stale(ArrivalRule):
    name = kind = "stale"
    advice = "Check the instrument and its cable, and read it by hand meanwhile."
    concerns, order = "instrument", 10
    State, step = StaleState, staticmethod(step)
    timed = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._present: Rows = self.rows[: len(self.site.channels)]  # the other rows are of removed channels
        self._due = self._present["due"]
        self._in_outage = set(np.flatnonzero(self._present["in_outage"]).tolist())  # to count them at no cost

    def next_tick(self) -> int:
        return _first_due(self._due)

    def resume(self, now: int) -> None:
        """While the service was down it could hear nothing, so a wait that is nearly over is lengthened.

        Only once: a service that restarts often must still notice a silence.
        """
        rows = self._present
        wait = self._due - rows["arrived"]
        due = now + np.minimum(wait, GRACE)
        later = (self._due != 0) & (self._due < due) & ~rows["lengthened"]
        self._due[later], rows["arrived"][later], rows["lengthened"][later] = due[later], (due - wait)[later], True

    def follow_ledger(self) -> None:
        """An outage from release 0.1.0 lists no members, so each channel counts as one until it is heard from."""
        super().follow_ledger()
        if (outage := self.ledger.get(Outage, "")) and not self._in_outage:
            members = (self.site.index[id] for id in outage.members or self.site.index if id in self.site.index)
            self._in_outage = {channel for channel in members if not self.levels[channel]}
            self.rows["in_outage"][list(self._in_outage)], self.rows["due"][list(self._in_outage)] = True, 0

    def follow_site(self, now: int) -> None:
        """A cadence in the site file counts at once, even for a channel that has never reported."""
        rows = self._present
        heard = (rows["level"] == 0) & ~rows["in_outage"] & ~self.shared["out_of_service"][: len(rows)]
        for channel in np.flatnonzero(heard & ((self.context.settings["cadence"] > 0) | (self._due != 0))).tolist():
            self._expect(channel, int(rows["arrived"][channel]) or now)
        self._end_outage(now)

    def change_channel(self, channel: int, before: Channel | None, now: int) -> None:
        if not (before or self.shared["out_of_service"][channel]):  # it may be back, with a cadence that was learned
            self._in_outage.discard(channel)
            self._expect(channel, now)

    def rewound(self, channels: Channels, relieved: set[str], start: int, finding: Finding) -> None:
        """The cadence may be another now."""
        rows = self.rows[channels]
        heard = (rows["level"] == 0) & ~rows["in_outage"] & ~self.shared["out_of_service"][channels]
        for channel, arrived in zip(channels[heard].tolist(), rows["arrived"][heard].tolist(), strict=True):
            self._expect(channel, arrived or finding.time)

    def tick(self, now: int) -> None:
        rows, waiting = self._present, self._due != 0
        due = np.flatnonzero(waiting & (self._due <= now))
        # Channels report at different moments, so most of a dead gateway's are only half way to being stale.
        missing = np.flatnonzero(waiting & (now - rows["arrived"] > (self._due - rows["arrived"]) // 2))
        outage = self.ledger.get(Outage, "")
        if len(missing) >= CROWD:
            together = missing
        else:
            # Those that report less often come due later, but have been silent for as long.
            together = due[rows["arrived"][due] <= outage.since] if outage else due[:0]
        alone = np.setdiff1d(due, together)
        rows["in_outage"][together], rows["level"][alone] = True, 1
        self._due[together] = self._due[alone] = 0
        if len(together):
            self._in_outage.update(together.tolist())
            self._report_outage(now)
        for channel in alone.tolist():
            self._report_stale(channel, now)

    def report(self, channel: int, reading: Arrival) -> None:
        subject, region = self.site.channels[channel].id, self.region(channel)
        alarm = self.ledger.get(self, subject) or self.ledger.get(Outage, "")
        # The silence ends with this reading, unless it is from a backlog. Its batch may go on for hours.
        time = reading.time if alarm and from_rfc3339(alarm.latest.time) < reading.time < reading.now else reading.now
        self.ledger.clear(self, subject, Finding(time, f"{subject} is reporting again.", region=region))
        self._in_outage.discard(channel)
        self._end_outage(time, "The channels that fell silent together are reporting again.")

    def reset(self, channel: int) -> None:
        row = self.rows[channel]
        row["level"] = row["in_outage"] = row["due"] = row["lengthened"] = row["heard"] = 0
        self._in_outage.discard(channel)

    def end(self, channel: int, finding: Finding, watermark: int) -> None:
        super().end(channel, finding, watermark)
        self._end_outage(finding.time)

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        super().act(action, channel, finding, watermark)
        if isinstance(action, ReturnToService):
            self._expect(channel, finding.time)

    def _expect(self, channel: int, since: int) -> None:
        _wait_from(self.rows[channel], self.context.settings[channel], self.shared[channel], since)

    def _end_outage(self, now: int, message: str = _FEW_LEFT) -> None:
        if len(self._in_outage) < CROWD and self.ledger.get(Outage, ""):
            self.ledger.clear(Outage, "", Finding(now, message))
            while self._in_outage:  # the last few are probably on their way; if not, each gets its own alarm
                channel = self._in_outage.pop()
                row = self.rows[channel]
                silent_since = row["arrived"]
                self._expect(channel, now)
                if row["due"] > now + GRACE:  # a monthly instrument must not go three more months unmissed
                    wait = row["due"] - now
                    row["due"] = max(silent_since + wait, now + GRACE)
                    row["arrived"] = row["due"] - wait

    def _report_outage(self, now: int) -> None:
        rows = self._present
        silent, outage = np.flatnonzero(rows["in_outage"]), self.ledger.get(Outage, "")
        names = [self.site.channels[channel].id for channel in silent]
        in_use = len(rows) - len(self.ledger.retired)
        since = outage.since if outage else int(rows["arrived"][silent].max())
        message = (
            f"{len(silent)} of {in_use} channels have sent nothing since {when(since, self.site)} "
            f"({listing(names, 6)}): check their logger, gateway or link."
        )
        level = 2 if 2 * len(silent) > in_use else 1
        self.ledger.report(Outage, "", level, since, Finding(now, message, len(silent)), names)

    def _report_stale(self, channel: int, now: int) -> None:
        profile, subject = self.shared[channel], self.site.channels[channel].id
        last = f"since its reading of {when(profile['read_at'], self.site)}" if profile["read_at"] else "yet"
        usual = span(
            self.context.settings["cadence"][channel] or max(profile["cadence"], self.rows["burst_gap"][channel])
        )
        message = f"{subject} has sent nothing {last}, where a reading was expected within {usual}."
        finding = Finding(now, message, region=self.region(channel))
        since = self.rows["heard"].item(channel) or self.rows["arrived"].item(channel)
        self.ledger.report(self, subject, 1, since, finding)
