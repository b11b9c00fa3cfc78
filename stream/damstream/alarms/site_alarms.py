"""A site's alarms, as the engine sees them."""

import numpy as np
from numpy.typing import NDArray

from damstream.alarms.actions import Actions
from damstream.alarms.channels import Channels
from damstream.alarms.departures import Departures
from damstream.alarms.judging import Scored
from damstream.alarms.ledger import Finding, Ledger
from damstream.alarms.neighbours import DEPARTURES, Neighbours
from damstream.alarms.spans import FitRules, Spans
from damstream.state import State
from damstream.types import commands
from damstream.types.readings import Readings
from damstream.types.records import AlarmChange
from damstream.types.site import Site


class SiteAlarms:
    """All that it remembers is in `state`, so a new one on the same state carries on exactly."""

    def __init__(self, site: Site, state: State) -> None:
        self._site, self._state = site, state
        self._ledger, self._spans = Ledger(site, state), Spans(state)
        self._neighbours = Neighbours(site, state, self._ledger)
        self._departures = Departures(site, state, self._ledger, self._neighbours, self._spans)
        self._channels = Channels(site, state, self._ledger, self._neighbours)
        self._silence = self._channels.silence
        self._actions = Actions(site, self._ledger, self._channels, self._departures, self._spans)
        self._follows_site = False

    def resume(self, now: int) -> None:
        """A host has taken the site over, after a pause of any length."""
        self._silence.resume(now)

    def screen(self, readings: Readings, flags: NDArray[np.uint16], now: int, *, history: bool) -> None:
        """Apply the rules that never wait, and add WILD and OUT_OF_SERVICE to `flags`. History raises nothing."""
        self._follow_site(now)
        self._channels.screen(readings, flags, now, history)

    def judge(self, scored: Scored, now: int) -> None:
        """Apply the rules that need a model, and add IN_ALARM to `scored.flags`."""
        self._follow_site(now)
        self._departures.judge(scored)

    def adopt(
        self,
        number: int,
        regions: NDArray[np.int64],
        spread: NDArray[np.float64],
        before: Scored,
        after: Scored,
        *,
        answers: int,
    ) -> None:
        """Change to a new model version, given the latest readings as the old and the new version score them.

        `regions` and `spread` are by channel. `answers` is what `refit_requests` was when the fit began.
        """
        self._ledger.use_model(number)
        self._neighbours.set_regions(regions)
        if len(after.time):
            self._departures.adopt(before, after, spread, self._channels.first_read, answers)

    def tick(self, now: int) -> None:
        self._follow_site(now)
        if now >= self._silence.next_due():
            self._silence.tick(now)
        if now >= self._ledger.next_unshelving:
            self._ledger.unshelve_due(now)

    def next_tick(self) -> int:
        return min(self._silence.next_due(), self._ledger.next_unshelving)

    def act(self, action: commands.Action, now: int, watermark: int) -> str:
        """Carry out an action and say what was done, or raise InputError. `watermark` is the latest event time."""
        self._follow_site(now)
        return self._actions.take(action, now, watermark)

    @property
    def refit_requests(self) -> int:
        """Goes up when a refit is wanted soon."""
        return self._departures.refit_requests

    def fit_rules(self, watermark: int) -> FitRules:
        drifts = {alarm.subject: alarm.raised for alarm in self._ledger.standing("drift")}
        return self._spans.rules(self._departures.unconfirmed() | self._departures.starts(), drifts, watermark)

    def overdue(self, now: int, age: int) -> list[str]:
        """The points whose residual or drift alarm has stood for `age`."""
        old = (alarm.subject for alarm in self._ledger.standing(*DEPARTURES) if now - alarm.raised >= age)
        return list(dict.fromkeys(old))

    def breaches(self) -> list[str]:
        """A sentence for each channel whose latest reading is outside its limits."""
        return self._channels.breaches()

    def out_of_service(self) -> list[str]:
        return [id for id, channel in self._site.index.items() if not self._channels.in_service(channel)]

    def drain(self) -> list[AlarmChange]:
        """The changes since the last call."""
        return self._ledger.drain()

    def standing(self) -> list[AlarmChange]:
        """Each standing alarm's latest change, oldest alarm first."""
        return [alarm.latest for alarm in self._ledger.standing()]

    def _follow_site(self, now: int) -> None:
        """Once, act on whatever the site file has changed: the constructor has no clock, and readers use it too."""
        if self._follows_site:
            return
        self._follows_site = True
        for alarm in self._ledger.standing():
            point = alarm.latest.point
            if point is not None and point not in self._site.index:
                finding = Finding(now, f"{point} is no longer in the site file.")
                self._departures.end(point, finding, now)
                self._ledger.clear(alarm.rule, point, finding)
                # Its rows are kept in case it comes back, and must then raise their alarms afresh.
                self._departures.forget(self._state.channels.index(point))
                self._channels.forget(self._state.channels.index(point))
        self._channels.drop_removed_limits(now)
        self._silence.apply_settings(now)
