"""Seeded readings of small dams, and a record of what is due for them."""

import json
import math
import random
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from damstream.clock import SECOND, rfc3339
from tests.service.dams import START, action

HOUR, DAY = 3600, 86_400
LOAD = "level"
IN_ORDER = ("P1", "P2", "P3")  # each keeps to one partition, so its corrections and alarms can be foretold
SCATTERED = "P4"  # has no key, and so no order
POINTS = (*IN_ORDER, SCATTERED)
# Two more sites, which are read only when a fault calls for it.
LARGE, FRAIL = "large", "frail"  # one has the storms, and the other's state gets damaged
_HISTORY = 60  # days
_BREACH = 120  # the limit is 100, and ordinary values are near 50
_CALM = 20  # scans after a breach, by when its alarm must have ended
_RECOVERY, _STEP = 13, 360  # calm scans, and seconds between them, that are sure to end an alarm


class Message(NamedTuple):
    key: str | None
    payload: bytes
    topic: str = "readings"


@dataclass
class Sent:
    """Readings are known by site, channel and time in seconds."""

    values: dict = field(default_factory=dict)  # each reading's value, and then its corrections
    voided: set = field(default_factory=set)
    to_forecast: set = field(default_factory=set)
    breaches: dict = field(default_factory=dict)  # the readings past their limit, and whether each is a point's last
    set_aside: set = field(default_factory=set)  # the readings sent while their site's state was damaged
    damaged: list = field(default_factory=list)  # a site's name, each time that its state was damaged
    bad: list = field(default_factory=list)  # a word that only that message has


class Traffic:
    def __init__(self, sites, seed, storm_points=1):
        self.sites, self.sent = sites, Sent()
        self.points = dict.fromkeys(sites, POINTS) | {
            LARGE: [f"P{n}" for n in range(storm_points)],
            FRAIL: ["P1", "P2"],
        }
        self._clocks = {LARGE: count(START, _STEP), FRAIL: count(START, _STEP)}
        self._random, self._scans = random.Random(seed), 0
        self._last_breach = {}

    def history(self, site):
        """Enough days to fit a model on."""
        scans = [self._scan(site, time, self._values(time)) for time in range(START - _HISTORY * DAY, START, DAY)]
        return _message(site, [scan | {"history": True} for scan in scans])

    def next_hour(self, *, breaches=0.05, last=False):
        """The next scan of every site, and corrections, late readings and voids to be sent after it."""
        time, chance = START + self._scans * HOUR, self._random.random
        messages, corrections = [], []
        for site in self.sites:
            values = self._values(time)
            for point in IN_ORDER:
                if self._scans - self._last_breach.get((site, point), 0) > _CALM and chance() < breaches:
                    self._last_breach[site, point], values[point] = self._scans, _BREACH
                    self.sent.breaches[site, point, time] = last
            self.sent.to_forecast |= {(site, point, time) for point in POINTS}
            # The level has a logger of its own, so the points often have to wait for it.
            routes = [(site, ["P1", "P2"]), (f"{site}/logger", ["P3"]), (None, [SCATTERED]), (f"{site}/gauge", [LOAD])]
            for key, channels in routes:
                messages.append(_message(key, self._scan(site, time, {each: values[each] for each in channels})))
                if (point := channels[0]) in IN_ORDER and values[point] != _BREACH and chance() < 0.2:
                    # A plain repeat changes nothing, but a value and its correction, taken twice, leave a trace.
                    corrections.append(_message(key, self._scan(site, time, {point: round(values[point] + 0.1, 3)})))
            if self._scans % 20 == 0:  # found in an old field book, for a part of the windows that is seldom used
                long_ago = START - (300 + self._scans // 20) * DAY
                self.sent.to_forecast.add((site, SCATTERED, long_ago))
                messages.append(_message(None, self._scan(site, long_ago, {SCATTERED: values[SCATTERED]})))
            if self._scans % 5 == 0:
                corrections += self._amendments(site)
            if chance() < 0.05:
                messages.append(self._bad_message(site, time))
        self._scans += 1
        return messages, corrections

    def _amendments(self, site):
        """A reading between two past scans, a correction of a past one, and a void of one in the history.

        A change to what a model was fitted on calls for a refit, so only one site at a time has those, and seldom.
        """
        far_back = self._scans % 50 == 0 and site == self.sites[self._scans // 50 % len(self.sites)]
        scan = self._random.randint(0 if far_back else max(self._scans - 10, 0), self._scans)
        point, past, found = self._random.choice(["P1", "P2"]), START + scan * HOUR, []
        if (late := (site, point, past - HOUR // 2)) not in self.sent.values:
            self.sent.to_forecast.add(late)
            found.append(_message(site, self._scan(site, late[2], {point: self._values(late[2])[point]})))
        if (value := self.sent.values[site, point, past][-1]) != _BREACH:
            found.append(_message(site, self._scan(site, past, {point: round(value + 0.1, 3)})))
        void = site, point, START - self._random.randrange(1, _HISTORY) * DAY
        if far_back and void not in self.sent.voided:
            self.sent.voided.add(void)
            command = action("void", site, id=str(void), point=point, time=rfc3339(void[2] * SECOND))
            found.append(Message(site, json.dumps(command).encode(), "commands"))
        return found

    def last_hours(self):
        """Calm until every alarm has ended, and then breaches that are to stand."""
        return [*(self.next_hour(breaches=0) for _ in range(_CALM)), self.next_hour(breaches=0.5, last=True)]

    def scan(self, site, breaching=(), *, set_aside=False):
        """The next scan of the large or the frail site."""
        time = next(self._clocks[site])
        values = {point: _BREACH if point in breaching else 50 + time // _STEP % 3 / 10 for point in self.points[site]}
        readings = {(site, point, time) for point in values}
        self.sent.to_forecast.update(readings)
        self.sent.set_aside.update(readings if set_aside else ())
        self.sent.breaches.update({(site, point, time): False for point in breaching})
        return _message(site, self._scan(site, time, values))

    def recovery(self, site):
        return [self.scan(site) for _ in range(_RECOVERY)]

    def _values(self, time):
        rise = 5 * math.sin(time / (7 * DAY))
        values = {LOAD: 200 + rise} | {point: 50 + rise / 2 + self._random.gauss(0, 0.3) for point in POINTS}
        return {channel: round(value, 3) for channel, value in values.items()}

    def _scan(self, site, time, values):
        for channel, value in values.items():
            self.sent.values.setdefault((site, channel, time), []).append(value)
        return {"site": site, "time": time, "values": values}

    def _bad_message(self, site, time):
        self.sent.bad.append(word := f"bad{len(self.sent.bad):06}")
        reading = {"site": site, "point": "P1", "time": time, "value": 1}
        spoiled = _message(None, reading | {self._random.choice(list(reading)): word})
        return self._random.choice([spoiled, spoiled, Message(None, b"{" + word.encode())])


def _message(key, body):
    return Message(key, json.dumps(body).encode())
