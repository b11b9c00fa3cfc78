"""Alarms that come from a channel's own readings: their sentences, and what an operator's action does to them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from damstream.alarms import instruments, limits, screening
from damstream.alarms.ledger import Finding, Ledger
from damstream.alarms.neighbours import Neighbours
from damstream.alarms.silence import Silence
from damstream.alarms.wording import amount, span, when
from damstream.state import State
from damstream.types.readings import Readings
from damstream.types.site import Bounds, Channel, Site

RULES = ("limit", "rate", "wet", "stuck", "suspect")


class Channels:
    def __init__(self, site: Site, state: State, ledger: Ledger, neighbours: Neighbours) -> None:
        self._site, self._ledger, self._neighbours = site, ledger, neighbours
        self._table = state.table("screening", screening.ROW)
        self._rows = self._table.rows
        self._settings = screening.settings_of(site)
        self.silence = Silence(site, self._table, self._settings["cadence"], ledger, neighbours)

    def screen(self, readings: Readings, flags: NDArray[np.uint16], now: int, history: bool) -> None:
        i, size = -1, readings.size
        while (i := screening.screen(self._rows, self._settings, *readings, flags, now, history, i + 1)) < size:
            channel = int(readings.channel[i])
            self.silence.heard(channel, now)
            self._tell(channel, int(readings.time[i]), float(readings.value[i]), history)

    @property
    def first_read(self) -> NDArray[np.int64]:
        return self._rows["first_read"]

    def breaches(self) -> list[str]:
        found = []
        for number, channel in enumerate(self._site.channels):
            row = self._rows[number]
            value = float(row["doubted" if row["suspect"] else "value"])
            if row["count"] and not row["dry_readings"] and (level := self._limit_level(number, value)):
                found.append(
                    f"{channel.id} last read {amount(value, channel)}, on {when(row['read_at'], self._site)}, "
                    f"{_beyond(channel, channel.limit, level)}."
                )
        return found

    def drop_removed_limits(self, now: int) -> None:
        for alarm in self._ledger.standing("limit", "rate"):
            number = self._site.index[alarm.subject]
            bounds = getattr(self._site.channels[number], alarm.rule)
            if all(limits.bound_at(bounds, int(np.sign(alarm.level)) * level) is None for level in (1, 2)):
                self._rows[number][alarm.rule] = 0
                message = f"The site file no longer sets this limit on {alarm.subject}."
                self._ledger.clear(alarm.rule, alarm.subject, Finding(now, message))

    def in_service(self, channel: int) -> bool:
        return not self._rows["out_of_service"][channel]

    def set_in_service(self, channel: int, in_service: bool, now: int) -> None:
        self.forget(channel)
        self._rows["out_of_service"][channel] = not in_service
        if in_service:
            self.silence.expect(channel, now)

    def forget(self, channel: int) -> None:
        for name in (*RULES, "flat_readings", "silence", "due"):
            self._rows[channel][name] = 0

    def accept(self, channel: int) -> None:
        """What the instrument now does, be it wet, flat or far from its past, is its habit."""
        row = self._rows[channel]
        if row["stuck"]:
            instruments.remember_flat(row)
        if row["suspect"]:
            instruments.believe(row, row["read_at"], row["doubted"])
        row["wet"] = row["stuck"] = row["suspect"] = row["dry_readings"] = 0
        row["time"] = row["read_at"]

    def renew(self, channel: int) -> None:
        """A new instrument has new habits, and the step to its zero is no rate."""
        row = self._rows[channel]
        for name, _ in instruments.FIELDS:
            if name not in ("wet", "dry_readings"):
                row[name] = 0
        row["rate"] = 0

    def _limit_level(self, channel: int, value: float) -> int:
        return limits.level_of(self._settings[channel]["limit"], value)

    def _tell(self, channel: int, time: int, value: float, history: bool) -> None:
        row, subject = self._rows[channel], self._site.channels[channel].id
        # A wild value may be the real thing, so it is as urgent as the limit that it breaches.
        suspect = row["suspect"] and max(1, abs(self._limit_level(channel, row["doubted"])))
        words: tuple[tuple[str, int, Callable[[int, int, int, float], tuple[str, float]]], ...] = (
            ("limit", row["limit"]["level"], self._limit),
            ("rate", row["rate"]["level"], self._rate),
            ("wet", row["wet"], self._wet),
            ("stuck", row["stuck"], self._stuck),
            ("suspect", suspect, self._suspect),
        )
        for rule, level, word in words:
            alarm = self._ledger.get(rule, subject)
            if level == (alarm.level if alarm else 0) or (history and level):
                continue
            since = alarm.since if alarm else int(row["flat_since"]) if rule == "stuck" else time
            if np.isnan(value):
                message, expected = f"{subject} is dry", np.nan
            else:
                message, expected = word(channel, int(level), since, value)
            if level and channel >= len(self._site.loads) and rule != "stuck":
                alike = self._rows[rule]["level"] if rule in ("limit", "rate") else self._rows[rule]
                message += self._neighbours.agreement(channel, alike != 0)
            finding = Finding(time, f"{message}.", value, expected, self._neighbours.region(channel))
            if level:
                self._ledger.report(rule, subject, int(level), since, finding)
            else:
                self._ledger.clear(rule, subject, finding)

    def _reads(self, channel: int, value: float) -> str:
        return f"{self._site.channels[channel].id} reads {amount(value, self._site.channels[channel])}"

    def _limit(self, number: int, level: int, since: int, value: float) -> tuple[str, float]:
        channel = self._site.channels[number]
        if not level:
            return f"{self._reads(number, value)}, back within its limits", np.nan
        held = self._limit_level(number, value) != level  # by the deadband
        beyond = f"close to {_bound(channel, channel.limit, level)}" if held else _beyond(channel, channel.limit, level)
        return f"{self._reads(number, value)}, {beyond}, outside its limits since {when(since, self._site)}", np.nan

    def _rate(self, number: int, level: int, since: int, value: float) -> tuple[str, float]:
        channel, per_day = self._site.channels[number], float(self._rows["per_day"][number])
        way = "rising" if per_day >= 0 else "falling"
        moves = f"{self._reads(number, value)} and is {way} {amount(abs(per_day), channel, abs(per_day) / 10)} a day"
        if not level:
            return f"{moves}, back within its rate limits", np.nan
        return f"{moves}, {_beyond(channel, channel.rate, level)} a day, since {when(since, self._site)}", np.nan

    def _wet(self, number: int, level: int, since: int, value: float) -> tuple[str, float]:
        return (
            f"{self._reads(number, value)} but is normally dry: it has held water since {when(since, self._site)}",
            np.nan,
        )

    def _stuck(self, number: int, level: int, since: int, value: float) -> tuple[str, float]:
        if not level:
            return f"{self._reads(number, value)} and is changing again", np.nan
        row, channel = self._rows[number], self._site.channels[number]
        usual = amount(row["usual_change"], channel, row["usual_change"])
        return (
            f"{self._reads(number, value)} and has not changed since {when(since, self._site)} "
            f"({row['flat_readings']} readings in {span(row['time'] - since)}), where it usually changes by {usual} "
            "a reading: check the instrument"
        ), np.nan

    def _suspect(self, number: int, level: int, since: int, value: float) -> tuple[str, float]:
        if not level:
            alarm = self._ledger.get("suspect", self._site.channels[number].id)
            before = alarm.latest.expected if alarm and alarm.latest.expected is not None else value
            real = abs(value - self._rows["doubted"][number]) < abs(value - before)
            verdict = "bears out the jump" if real else "is back to normal after the jump"
            return f"{self._reads(number, value)}, which {verdict} of {when(since, self._site)}", np.nan
        channel, last = self._site.channels[number], float(self._rows["value"][number])
        breach = self._limit_level(number, value)
        return (
            f"{self._reads(number, value)} where about {amount(last, channel)} was expected, a jump on "
            f"{when(since, self._site)} far larger than any before"
            f"{f' and {_beyond(channel, channel.limit, breach)}' if breach else ''}: read it again, as it may be real"
        ), last


def _bound(channel: Channel, bounds: Bounds, level: int) -> str:
    name = "critical" if abs(level) == 2 else "warning"
    return f"its {name} limit of {amount(limits.bound_at(bounds, level) or 0.0, channel)}"


def _beyond(channel: Channel, bounds: Bounds, level: int) -> str:
    return f"{'above' if level > 0 else 'below'} {_bound(channel, bounds, level)}"
