"""What an alarm rule is. To add one, put a module with a subclass of one of these in `damstream.alarms.rules`."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from damstream.alarms.fields import Fields, Rows
from damstream.alarms.fit_restrictions import FitRestrictions, PastDepartures
from damstream.alarms.judged_points import ModelChange
from damstream.alarms.judging import ScoredReading
from damstream.alarms.ledger import Finding, Ledger
from damstream.alarms.neighbours import Channels, Neighbours
from damstream.alarms.scan import Scan
from damstream.alarms.screening import Arrival
from damstream.alarms.wording import amount
from damstream.clock import FOREVER
from damstream.state import State
from damstream.types.commands import Accept, Action, TakeOutOfService
from damstream.types.records import Rejection
from damstream.types.site import Channel, Site

Reading = TypeVar("Reading", Arrival, ScoredReading)


class Context(NamedTuple):
    """What the rules of one site share."""

    site: Site
    state: State
    ledger: Ledger
    neighbours: Neighbours
    past: PastDepartures
    settings: Rows  # a `ChannelSettings` for each channel
    on_arrival: Rows  # a row for each channel: `shared` is its `Profile`, and each `ArrivalRule` has a field
    on_scoring: Rows  # the same, with `Judged` and each `ModelRule`
    rules: dict[str, "Rule"]


class Sentence(Struct, gc=False):
    text: str  # without its full stop
    expected: float = math.nan


class Onset(NamedTuple):
    """When a change began that an operator may accept as normal."""

    since: int
    step: int | None  # when the point's offset changed, unless it crept
    judged: bool  # the model has judged readings since


class Rule:
    """One reason for an alarm. Every method may be left as it is here.

    A level is 1 for a warning and 2 for critical, negative on the low side, and 0 for no alarm.
    """

    name: ClassVar[str]  # stored, and part of each alarm's id
    kind: ClassVar[str]  # as consumers know it; rules may share one
    advice: ClassVar[str]  # what to do, where the site file says nothing
    concerns: ClassVar[Literal["structure", "instrument", "service"]] = "structure"
    order: ClassVar[int] = 100  # of the records that one reading gives
    of_channel: ClassVar[bool] = True  # or else of many, or of the site

    def __init__(self, context: Context) -> None:
        self.context, self.site, self.ledger = context, context.site, context.ledger
        self.region = context.neighbours.region

    def next_tick(self) -> int:
        """When `tick` is next due, by the engine's clock."""
        return FOREVER

    def tick(self, now: int) -> None:
        pass

    def resume(self, now: int) -> None:
        """A host has taken the site over, after a pause of any length."""

    def follow_site(self, now: int) -> None:
        """The site file may have changed."""

    def change_channel(self, channel: int, before: Channel | None, now: int) -> None:
        """A new site file has changed a channel's settings, or added the channel."""

    def reject(self, rejections: Sequence[Rejection], now: int) -> None:
        """Some of the site's input was turned away."""

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        """An operator has acted on a channel. `finding` says so, for an alarm that this ends."""

    def onset(self, channel: int) -> Onset | None:
        """The lasting change in the channel's readings that this rule has an alarm for, if any."""
        return None

    def end_scan(self, scan: Scan) -> bool:
        """Weigh the points together, after a scan in which a `ModelRule` reported. Return True to see the next too."""
        return False

    def adopt(self, change: ModelChange) -> None:
        """A new model version is in use."""

    def rewound(self, channels: Channels, relieved: set[str], start: int, finding: Finding) -> None:
        """These channels' readings from `start` have changed, and those `relieved` have lost an alarm by that."""

    def recalibrated(self, channel: int, now: int) -> None:
        """In place of `change_channel`, once a channel whose values the site file has changed has been rewound."""

    def restrict(self, fit: FitRestrictions) -> None:
        """Keep the next refit from learning as normal what this rule is alarmed at."""

    def breach(self, channel: int) -> str | None:
        """A sentence, if the channel ended a history load in a state that a person should know of."""
        return None


class ChannelRule(Rule, Generic[Reading]):
    """A rule that sees every reading of a channel, in a compiled `step`.

    `step(state, settings, shared, reading)` sets `state.level`, and returns whether that may have changed. The alarm
    then follows the level. `state` is the channel's record of the fields `State`. It is stored, and starts at zero.
    """

    State: ClassVar[type[Fields]]
    step: ClassVar[Callable[..., bool]]
    runs_first: ClassVar[bool] = False  # its step marks the reading for the others
    ended_by: ClassVar[tuple[type[Action], ...]] = ()  # besides taking the channel out of service
    asks_neighbours: ClassVar[bool] = True
    timed: ClassVar[bool] = False  # it goes by when readings arrive, so a rewind leaves it as it is

    def __init__(self, context: Context, rows: Rows) -> None:
        super().__init__(context)
        self.rows, self.shared = rows[self.name], rows["shared"]
        self.levels = self.rows["level"]
        self._level_of = self.levels.data  # the same bytes, which Python reads several times as fast as through numpy

    def describe(self, channel: int, level: int, since: int, reading: Reading) -> Sentence:
        """What to tell people when `reading` takes the alarm to `level`, which is 0 when it ends."""
        raise NotImplementedError

    def began(self, channel: int, reading: Reading) -> int:
        """The `since` of an alarm that `reading` raises."""
        return reading.time

    def is_news(self, channel: int, reading: Reading) -> bool:
        """Whether a reading that the step reported is to be told, though the alarm keeps its level."""
        return False

    def agree(self, channels: Channels) -> list[int]:
        """Those of these neighbours that do the same."""
        return [channel for channel in channels.tolist() if self._level_of[channel]]

    def reset(self, channel: int) -> None:
        """Forget why the channel was in alarm."""
        self.rows[channel] = 0

    def accepts(self, channel: int) -> bool:
        """Whether the channel has an alarm that `accept` would end."""
        return Accept in self.ended_by and self.ledger.get(self, self.site.channels[channel].id) is not None

    def act(self, action: Action, channel: int, finding: Finding, watermark: int) -> None:
        if isinstance(action, (TakeOutOfService, *self.ended_by)):
            self.end(channel, finding, watermark)

    def end(self, channel: int, finding: Finding, watermark: int) -> None:
        """End the channel's alarm for another reason than its readings."""
        self.ledger.clear(self, self.context.state.channels[channel], finding)
        self.reset(channel)

    def report(self, channel: int, reading: Reading) -> None:
        """Bring the channel's alarm into line with its level."""
        subject, level = self.site.channels[channel].id, self._level_of[channel]
        alarm = self.ledger.get(self, subject)
        if level == (alarm.level if alarm else 0) and not (alarm and self.is_news(channel, reading)):
            return
        since = alarm.since if alarm else self.began(channel, reading)
        sentence = self.describe(channel, level, since, reading)
        if level and self.asks_neighbours and channel >= len(self.site.loads):
            sentence.text += self.context.neighbours.agreement(channel, self.agree)
        finding = Finding(reading.time, f"{sentence.text}.", reading.value, sentence.expected, self.region(channel))
        if level:
            self.ledger.report(self, subject, level, since, finding)
        else:
            self.ledger.clear(self, subject, finding)


class ArrivalRule(ChannelRule[Arrival]):
    """Needs no model and never waits. Its step gets a point's or a load's `Profile`, and an `Arrival`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context, context.on_arrival)

    def report(self, channel: int, reading: Arrival) -> None:
        if not (reading.history and self.levels[channel]):
            super().report(channel, reading)

    def outlasts(self, channel: int, before: np.void) -> bool:
        """Whether the standing alarm is to stay, whatever a rewind has found. If so, take back the state `before`."""
        return False

    def follow_ledger(self) -> None:
        """For a `timed` rule, whose rows no rewind makes again: take over the alarms that stand."""
        self.levels[:] = 0
        for alarm in self.ledger.standing(self):
            self.levels[self.context.state.channels.index(alarm.subject)] = alarm.level

    def in_service(self, rejections: Sequence[Rejection]) -> Iterator[tuple[int, Rejection]]:
        """Those that are readings of a channel in service, each with that channel."""
        for rejection in rejections:
            channel = self.site.index.get(rejection.point or "")
            if channel is not None and not self.shared["out_of_service"][channel]:
                yield channel, rejection

    def reads(self, channel: int, reading: Arrival) -> str:
        """The start of a sentence."""
        settings = self.site.channels[channel]
        if reading.dry:
            return f"{settings.id} is dry"
        side = ("", "more than ", "less than ")[reading.side] if math.isfinite(reading.value) else ""
        return f"{settings.id} reads {side}{amount(reading.value, settings)}"


class ModelRule(ChannelRule[ScoredReading]):
    """Judges a point's reading against its model. Its step gets the point's `Judged`, and a `ScoredReading`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context, context.on_scoring)
