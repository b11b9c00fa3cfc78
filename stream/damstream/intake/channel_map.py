"""Which names in the input feed which channels, when, and by what rules.

A *link* joins a tag to a channel for a span of time. One map covers all the sites of a service, so that a batch
of messages is read in one pass however many it touches.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from damstream.calibration.feed_rules import FAILURE_CODES, FeedRule, FeedRules, Mask, overflowed, usable_temperatures
from damstream.calibration.formula import other_side
from damstream.clock import FOREVER, NEVER, YEAR
from damstream.intake.clock_resets import ClockResets
from damstream.intake.instants import to_instants
from damstream.intake.rejections import NO_ROWS, Reason, RejectedRows
from damstream.intake.spelling import fold
from damstream.intake.tags import UNKNOWN, Tags, on_device, thermometer_of
from damstream.intake.values import OVERFLOWING
from damstream.types.readings import Readings, Status
from damstream.types.site import Channel, Feed, Site

_WRONG_CLOCK = [Reason.NO_TIME, Reason.BAD_TIME, Reason.UNSET_CLOCK, Reason.FUTURE]
_BY_SITE_FILE = [Reason.RETIRED, Reason.NOT_MEASURED, Reason.OUT_OF_RANGE]
_WRITABLE = -1900 * YEAR, 8000 * YEAR  # times within the calendar's years 1 to 9999


class RawReadings(NamedTuple):
    """Readings as they were written, one a row."""

    tag: NDArray[np.intp]
    stamp: NDArray[np.int64]  # see `timestamps`
    value: NDArray[np.float64]
    status: NDArray[np.uint8]
    reason: NDArray[np.uint8]  # what was already found wrong with the row
    group: NDArray[np.intp]  # its message, or one number for a whole table


class Mapped(NamedTuple):
    readings: Readings
    row: NDArray[np.intp]  # the raw row of each reading
    rejected: RejectedRows
    guessed: int  # readings in a repeated hour that were put in its first pass


class _TagLink(NamedTuple):
    tag: int
    channel: int = -1
    since: int = NEVER
    until: int = FOREVER
    rule: FeedRule = FeedRule()
    is_raw: bool = False  # the tag is the one that the channel's calibration is for, if it has one
    thermometer: int = UNKNOWN  # the tag of the temperature that its calibration needs
    retired: int = FOREVER
    derived: bool = False


class ChannelMap:
    """`forwarding` is for a sender, whose copy of the site file may be out of date. A raw value that only that copy
    would reject becomes a NOT_READ reading that keeps it, for the service to judge.
    """

    def __init__(self, sites: Sequence[Site], *, forwarding: bool = False) -> None:
        self._forwarding = forwarding
        self.tags: dict[str, Tags] = {}
        self.calibrated: dict[str, Tags] = {}  # by channel id, for values that are final
        self.fed: dict[int, list[tuple[Channel, Feed]]] = {}  # by tag
        self._site_of = [0]
        links = [_TagLink(UNKNOWN)]
        for number, site in enumerate(sites):
            links += self._connect(site, number)
        links.sort(key=lambda link: link.tag)

        self.site = np.array(self._site_of, np.int32)  # of each tag
        self._zones = tuple(sorted({site.timezone for site in sites} | {"UTC"}))
        self._zone = np.array([self._zones.index(site.timezone) for site in sites] or [0])[self.site]
        tag, channel, since, until, rules, is_raw, thermometer, retired, derived = zip(*links, strict=True)
        self._tag, self._count = np.array(tag), np.bincount(tag)
        self._first = np.cumsum(self._count) - self._count
        self._channel = np.array(channel, np.int32)
        self._since, self._until, self._thermometer = np.array(since), np.array(until), np.array(thermometer)
        self._dated = len(links) > len(self.site) or self._since.max() > NEVER or self._until.min() < FOREVER
        self._retired = np.array(retired) if min(retired) < FOREVER else None
        self._derived = np.array(derived) if any(derived) else None
        self._is_calibrated = np.zeros(len(self.site), bool)
        self._is_calibrated[[tag for each in self.calibrated.values() for tag in each.exact.values()]] = True
        self._resets = ClockResets(len(self.site))
        self._rules, self._is_raw = FeedRules(rules), np.array(is_raw)

    def _connect(self, site: Site, number: int) -> list[_TagLink]:
        def new_tag() -> int:
            self._site_of.append(number)
            return len(self._site_of) - 1

        named: dict[str, int] = defaultdict(new_tag)
        links, linked = [], set[str]()

        def connect(index: int, name: str, feed: Feed, until: int, *, is_raw: bool) -> None:
            channel, probe = site.channels[index], thermometer_of(feed)
            linked.add(name := on_device(feed.device, name))
            tag, thermometer = named[name], named[probe] if probe else UNKNOWN
            self.fed.setdefault(tag, []).append((channel, feed))
            rule = FeedRule.of(channel, feed)
            derived = channel.formula is not None
            links.append(_TagLink(tag, index, feed.since, until, rule, is_raw, thermometer, channel.retired, derived))

        feeds = [
            (index, channel, feed, until)
            for index, channel in enumerate(site.channels)
            for feed, until in zip(channel.feeds, [*(each.since for each in channel.feeds[1:]), FOREVER], strict=True)
        ]
        for index, channel, feed, until in feeds:
            if feed.channel != "" and channel.formula is None:
                connect(index, feed.channel or channel.id, feed, until, is_raw=True)
        taken = set(linked)
        for index, channel, feed, until in feeds:
            for name in _earlier_ids(channel) if feed.channel is None and channel.formula is None else ():
                if on_device(feed.device, name) not in taken:
                    connect(index, name, feed, until, is_raw=True)
        taken = set(linked)
        for index, channel, feed, until in feeds:
            # A point that is fed by another name still answers to its ids, in its own units.
            for name in (channel.id, *_earlier_ids(channel)):
                if name not in taken:
                    plain = Feed(since=feed.since, valid=feed.valid, dry_level=feed.dry_level)
                    connect(index, name, plain, until, is_raw=False)
        links += [
            _TagLink(each, rule=FeedRule(FAILURE_CODES)) for each in set(named.values()) - {link.tag for link in links}
        ]
        self.tags[site.id] = Tags(dict(named))
        final = {channel.id: new_tag() for channel in site.channels}
        self.calibrated[site.id] = Tags(final | {old: final[new] for old, new in site.renamed.items()})
        return links + [
            _TagLink(final[each.id], index, retired=each.retired, derived=each.formula is not None)
            for index, each in enumerate(site.channels)
        ]

    def recall(self, latest: Sequence[NDArray[np.int64]]) -> None:
        """Note each site's channels' latest times, so that a clock that was reset while nothing ran is known too."""
        links = np.flatnonzero(self._channel >= 0)
        tag, first = self._tag[links], np.cumsum([0, *map(len, latest)])
        time = np.concatenate([np.empty(0, np.int64), *latest])[first[self.site[tag]] + self._channel[links]]
        self._resets.find(tag[time > NEVER], time[time > NEVER])

    def unit(self, tag: int) -> str:
        """That of the tag's values, if it is known: a calibration does not say what it takes."""
        units = {"" if feed.calibration else channel.unit for channel, feed in self.fed.get(tag, ())}
        return units.pop() if len(units) == 1 else ""

    def is_code(self, tag: int, number: float, converted: float) -> bool:
        """Whether a number stands for a failed measurement. `converted` has it in the tag's unit."""
        return bool(self._rules.failed(self._first[[tag]], np.array([number]), np.array([converted]))[0])

    def read(
        self,
        raw: RawReadings,
        now: int,
        *,
        guess_repeated_hour: bool = False,
        history: Mask | None = None,
        clock_set: Callable[[], Mask] | None = None,
        timezone: str | None = None,
        converted: NDArray[np.float64] | None = None,
    ) -> Mapped:
        """Apply every rule on times and values. A row gives a reading for each channel that its tag then feeds.

        `clock_set` gives the rows whose sender knows that a time that looks like an unset clock's is real.
        `timezone` replaces the site's. `converted` has the values in their channels' units: fault codes are looked for
        before that.
        """
        zones = (timezone,) * len(self._zones) if timezone else self._zones
        time, time_fault = to_instants(raw.stamp, zones, self._zone, raw.tag, raw.group, now)
        guessed = 0
        if (reset := self._resets.find(raw.tag, time)).size:
            time_fault[reset if history is None else reset[~history[reset]]] = Reason.UNSET_CLOCK
        if np.count_nonzero(time_fault):
            if (unset := (time_fault == Reason.UNSET_CLOCK) & (abs(time) < 2**50)).any():
                time_fault[unset & (self._is_calibrated[raw.tag] | (clock_set() if clock_set else False))] = 0
            if guess_repeated_hour:
                guessed = int((time_fault == Reason.AMBIGUOUS_TIME).sum())
                time_fault[time_fault == Reason.AMBIGUOUS_TIME] = 0

        # A value is judged apart from its time, since one with a wrong time must still be checked against limits.
        row, link = np.arange(len(time)), self._first.take(raw.tag)
        value, status, fault = raw.value, raw.status, raw.reason.copy()
        if self._dated:
            row, link, connected = self._links_at(raw.tag, _likely_time(time, time_fault, now))
            time, time_fault, value, status, fault = time[row], time_fault[row], value[row], status[row], fault[row]
            _set_reason(fault, ~connected, Reason.NOT_CONNECTED)
        if np.count_nonzero(raw.tag) < len(raw.tag):
            unknown = (raw.tag[row] == UNKNOWN) & (fault != Reason.UNKNOWN_SITE)
            fault[unknown] = Reason.UNKNOWN_POINT
        measured = status == 0
        rules, given, temperature = self._rules, value, np.full(len(row), nan)
        if np.count_nonzero(failed := rules.failed(link, given, None if converted is None else converted[row])):
            fault[failed & measured & np.isin(fault, (0, Reason.FLAGGED))] = Reason.NOT_MEASURED
        if converted is not None:
            value = given = np.where(fault == Reason.NOT_MEASURED, given, converted[row])
            raw = raw._replace(value=converted)
        if np.count_nonzero(status):
            # Beside "artesian" or "overflow", a number of 0 or less only fills the cell, and so does a code.
            overflowing = status == OVERFLOWING
            value = given = np.where((status >= Status.ABOVE) & (failed | (overflowing & (given <= 0))), nan, given)
            status = np.where(overflowing, np.uint8(Status.ABOVE), status)
            status = other_side(status, overflowing & rules.calibrations.falling(link, given))  # that of the raw number
        if rules.calibrations.any:
            temperature = self._temperatures(raw, row, link, time, fault)
            value = rules.calibrations.apply(link, given, temperature)
            if status.any() and not self._forwarding:
                status = other_side(status, rules.calibrations.falling(link, given))
            _set_reason(fault, measured & overflowed(value), Reason.NOT_MEASURED)
        if rules.any_levels:
            invalid, dry = rules.invalid_and_dry(link, value)
            _set_reason(fault, measured & invalid, Reason.OUT_OF_RANGE)
            status = np.where(measured & dry, np.uint8(Status.DRY), status)
        if self._derived is not None:
            _set_reason(fault, self._derived[link], Reason.DERIVED)
        if self._retired is not None:  # whatever else is wrong with it no longer matters
            retired = _likely_time(time, time_fault, now) >= self._retired[link]
            fault[retired & (fault != Reason.UNKNOWN_SITE)] = Reason.RETIRED
        has_number = measured
        if np.count_nonzero(status):
            bound = (status >= Status.ABOVE) & ~overflowed(value)
            has_number, value = measured | bound, np.where(bound | (status == 0), value, nan)
        given = np.where(has_number & self._is_raw.take(link), given, nan)
        if self._forwarding and fault.any():
            left = (
                np.isin(fault, _BY_SITE_FILE) & (time_fault == 0) & ~overflowed(given) & ~np.isin(given, FAILURE_CODES)
            )
            status, fault[left] = np.where(left, np.uint8(Status.NOT_READ), status), 0
            value = np.where(left, nan, value)

        readings = Readings(self._channel.take(link), time, value, status, given, temperature)
        wrong = (time_fault | fault) != 0
        keep = ~wrong & (readings.channel >= 0)  # a thermometer need not be a point itself
        if np.count_nonzero(keep) == len(keep):
            return Mapped(readings, row, NO_ROWS, guessed)
        rejected = self._rejected(raw, row[wrong], readings.take(wrong), time_fault[wrong], fault[wrong])
        return Mapped(readings.take(keep), row[keep], rejected, guessed)

    def _rejected(
        self, raw: RawReadings, row: NDArray, readings: Readings, time_fault: NDArray, fault: NDArray
    ) -> RejectedRows:
        """A wrong time is named before any other fault, unless the reading is not ours at all."""
        ours = (raw.tag[row] != UNKNOWN) & (fault != Reason.UNKNOWN_SITE)
        time_first = (time_fault != 0) & (raw.tag[row] != UNKNOWN)
        writable = (readings.time > _WRITABLE[0]) & (readings.time < _WRITABLE[1])
        return RejectedRows(
            row,
            np.where(time_first, time_fault, fault),
            self.site[raw.tag[row]],
            np.where(ours, readings.channel, -1),
            np.where(writable, readings.time, NEVER),
            np.where(np.isin(fault, (0, Reason.FLAGGED, Reason.DERIVED)) & (readings.status == 0), readings.value, nan),
        )

    def _links_at(self, tag: NDArray, time: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each row with each of its links in force. A row that has none is kept once, marked as not connected."""
        count = self._count[tag]
        row = np.repeat(np.arange(len(tag)), count)
        nth = np.arange(len(row)) - (np.cumsum(count) - count)[row]
        link = self._first[tag][row] + nth
        connected = (self._since[link] <= time[row]) & (time[row] < self._until[link])
        keep = connected | ((nth == 0) & (np.bincount(row[connected], minlength=len(tag)) == 0)[row])
        return row[keep], link[keep], connected[keep]

    def _temperatures(self, raw: RawReadings, row: NDArray, link: NDArray, time: NDArray, reason: NDArray) -> NDArray:
        """For each row, its thermometer's value at the same time in the same group: NaN if unusable or not needed."""
        temperature = np.full(len(row), nan)
        wanted = self._thermometer[link]
        corrected = np.flatnonzero(wanted)
        if corrected.size:
            tag, group, value = raw.tag[row], raw.group[row], raw.value[row]
            given, rules = np.flatnonzero(np.isin(tag, wanted[corrected]) & (raw.status[row] == 0)), self._rules
            own = rules.calibrations.apply(link[given], value[given], temperature[given])  # where it is a point too
            given = given[(reason[given] == 0) & (self._forwarding | ~rules.invalid_and_dry(link[given], own)[0])]
            found = dict(zip(_keys(given, group, tag, time), value[given].tolist(), strict=True))
            read = np.array([found.get(key, nan) for key in _keys(corrected, group, wanted, time)])
            temperature[corrected] = usable_temperatures(read, rules.calibrations.zero_temperatures(link[corrected]))
        return temperature


def _earlier_ids(channel: Channel) -> list[str]:
    """But for other spellings of its id: `Tags` finds those anyway, and would take a third for ambiguous."""
    return [name for name in channel.was if fold(name) != fold(channel.id)]


def _likely_time(time: NDArray, time_fault: NDArray, now: int) -> NDArray[np.int64]:
    """A reading with a wrong clock was most likely taken just now."""
    return np.where(np.isin(time_fault, _WRONG_CLOCK), now, time) if time_fault.any() else time


def _keys(rows: NDArray, *columns: NDArray) -> Iterator[tuple[int, ...]]:
    return zip(*(column[rows].tolist() for column in columns), strict=True)


def _set_reason(reason: NDArray[np.uint8], wrong: NDArray[np.bool_], why: Reason) -> None:
    """Give a reason to the wrong rows that have none yet."""
    if wrong.any():
        reason[wrong & (reason == 0)] = why
