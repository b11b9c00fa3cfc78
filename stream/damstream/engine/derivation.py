"""Making the readings of derived channels from those of their inputs.

Inputs that come in time order give theirs at once, in the same step. Anything else leaves a span of the derived channel
to be worked out again from the archive, a part at a time. What differs then is a late reading, a correction or a void.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from msgspec import Struct

from dammodels.data import Indices, Mask
from damstream.alarms.rules.no_value import NoValue
from damstream.clock import FOREVER, NEVER
from damstream.engine import accounting
from damstream.engine.archived import ALL, count_up_to
from damstream.engine.formula_inputs import ALTERING, FormulaInputs
from damstream.engine.marks import RECALIBRATED, VOIDED
from damstream.engine.output import Output
from damstream.engine.pipeline import Pipeline
from damstream.engine.revising import revise
from damstream.formulas.evaluation import DRY
from damstream.formulas.pairing import APART, BEHIND, NO_READINGS, REACH, Pairs, Tier, note
from damstream.formulas.record import derived_readings
from damstream.state import Records
from damstream.state.fields import opaque
from damstream.types.flags import CORRECTED, HISTORY
from damstream.types.listing import listing
from damstream.types.readings import Readings, Status
from damstream.types.site import Site

Take = Callable[[Readings, Records, int, str, bool, Output], None]  # as `Engine._take_all`

_SOURCE = "formula"
_AT_ONCE = 20_000  # rows of the archive: they hold the next batch up for some tens of milliseconds
_FORMULAS_AT_ONCE = {False: 256, True: 8}  # by `_Span.afresh`, as those spans are long
_MOST_USES = 500_000  # of readings by formulas, in one part of a batch, which bounds its memory


class _Span(Struct, array_like=True):
    """A derived channel's inputs have changed from `start` to `end`."""

    start: int
    end: int
    afresh: bool  # its formula has changed, or an input's calibration: it is rewound as a recalibrated channel is
    count: int = 0  # of the readings changed so far if `afresh`, and the times of the first and the last
    first: int = FOREVER
    last: int = NEVER


class Derivation:
    def __init__(self, pipeline: Pipeline, inputs: FormulaInputs, take: Take) -> None:
        self._pipeline, self._inputs, self._take, site = pipeline, inputs, take, pipeline.site
        self.derived, self._recent, self._no_value = inputs.derived, inputs.recent, pipeline.alarms.rule(NoValue)
        self._tiers = [Tier(site, formulas) for formulas in inputs.formulas.tiers]
        self._uses: Indices = sum(
            (np.diff(tier.first_reader) for tier in self._tiers),
            pipeline.limits.uses if pipeline.limits else np.ones(len(site.channels), np.int64),
        )
        self.pending = pipeline.state.get("derivation", dict[int, list[_Span]]) or {}  # by channel, oldest first

    @property
    def afresh(self) -> list[int]:
        """The channels that are not to be rewound yet, as half of a new record would look like a step."""
        return [channel for channel, spans in self.pending.items() if any(span.afresh for span in spans)]

    # Readings as they arrive

    def take_in(self, entries: Records, now: int, source: str, history: bool, out: Output) -> None:
        """Take in entries that have been numbered, with the readings that they complete."""
        uses, cuts = self._uses[entries["channel"]].cumsum(), [0, len(entries)]
        if uses[-1] > _MOST_USES:
            changes = np.flatnonzero(np.diff(entries["time"])) + 1
            cuts[1:1] = changes[np.diff(uses[changes] // _MOST_USES, prepend=0) > 0].tolist()
        out_of_service = self._pipeline.alarms.on_arrival["shared"]["out_of_service"]
        for start, end in pairwise(cuts):
            merged, place = entries[start:end], np.arange(end - start)
            self._inputs.flag(merged, out_of_service)
            for tier in self._tiers:
                merged, moved_to = self._with_derived(tier, merged, now, history)
                self._inputs.flag(merged, out_of_service)
                place = moved_to[place]
            if self._pipeline.limits:
                self._pipeline.limits.follow(merged, now, history)
            note(self._recent, *self._inputs.columns(merged)[1])
            self._take(Readings.of(*(merged[name] for name in Readings._fields[:4])), merged, now, source, history, out)
            entries["flags"][start:end] = merged["flags"][place]
        self._save()

    def _with_derived(self, tier: Tier, entries: Records, now: int, history: bool) -> tuple[Records, Indices]:
        """The entries with a tier's derived readings among them, and where each of the entries now is."""
        recent = opaque(self._recent).copy().view(self._recent.dtype)
        counted, columns = self._inputs.columns(entries)
        pairs = tier.pair(recent, *columns)
        self._recent["dated"], self._recent["paired"] = recent["dated"], recent["paired"]
        kept = self._set_aside(tier, pairs, now)
        self._report(tier, pairs, kept, history)
        if not np.count_nonzero(kept):
            return entries, np.arange(len(entries))
        made, new = self._entries(tier, pairs, kept, HISTORY if history else 0, now)
        # A load goes before the readings of its time, which it may explain, and a point after them.
        before, after = (counted[pairs.made[end][kept][new]] for end in ("first", "last"))
        keys = np.where(made["channel"] < self._pipeline.loads, 3 * before, 3 * after + 2)
        order = np.argsort(np.append(3 * np.arange(len(entries)) + 1, keys), kind="stable")
        merged = np.concatenate([opaque(entries), opaque(made)]).take(order).view(entries.dtype)
        return merged, np.flatnonzero(order < len(entries))

    def _set_aside(self, tier: Tier, pairs: Pairs, now: int) -> Mask:
        """Leave to `advance` what is not in time order, and what follows it closely. Returns which are left to make."""
        formula, time = pairs.made["formula"], pairs.made["time"]
        if not len(pairs.others) or not len(behind := pairs.others[pairs.others["kind"] == BEHIND]):
            return np.ones(len(time), bool)
        start, end = np.full(len(tier.channel), FOREVER), np.full(len(tier.channel), NEVER)
        np.minimum.at(start, behind["formula"], behind["time"])
        np.maximum.at(end, behind["formula"], behind["time"])
        kept = (
            (time < start[formula])
            | (time > (end + REACH * tier.within)[formula])
            | (not self._pipeline.archived.whole)
        )
        for each in np.flatnonzero(start <= end).tolist():
            self._mark(tier, each, _Span(int(start[each]), int(end[each]), False), now)
        return kept

    def _entries(self, tier: Tier, pairs: Pairs, kept: Mask, flags: int, now: int) -> tuple[Records, Mask]:
        """Those of the readings `kept` that the archive lacks, numbered; and which of them they are."""
        pipeline, channel = self._pipeline, tier.channel[pairs.made["formula"][kept]]
        readings = derived_readings(channel, pairs.made["time"][kept], pairs.value[kept])
        entries, known, repeats = pipeline.windows.entries(readings, flags)
        if not repeats:
            return entries, np.ones(len(entries), bool)
        new, replaced = revise(entries, known, pipeline.archived, derived=True)
        if len(lost := entries[new & ~np.isnan(replaced) & np.isnan(entries["value"])]) and pipeline.archived.whole:
            pipeline.marks.add(lost["channel"], lost["time"], lost["time"], VOIDED, now)
        return entries[new], new

    def _report(self, tier: Tier, pairs: Pairs, kept: Mask, history: bool | Mask) -> None:
        """Bring the alarms on formulas that have no value into line with each channel's latest readings."""
        faulty = (np.isnan(pairs.value) | pairs.outside) & np.logical_not(history)
        apart = pairs.others[pairs.others["kind"] == APART] if history is False else pairs.others[:0]
        alarmed = self._no_value.channels
        if not (alarmed or len(apart) or np.count_nonzero(faulty)):
            return
        formula, time, channels = pairs.made["formula"], pairs.made["time"], self._pipeline.site.channels
        concerned = np.isin(tier.channel, alarmed)
        concerned[formula[faulty]] = concerned[apart["formula"]] = True
        told = kept & concerned[formula] & (time >= self._recent["time"][tier.channel[formula]])
        told &= faulty | ~(np.isnan(pairs.value) | pairs.outside)
        ends, found = tier.sizes[formula].cumsum(), []
        for row in np.flatnonzero(told).tolist():
            inputs = tier.inputs[tier.start[formula[row]] : tier.start[formula[row] + 1]]
            given = dict(zip((channels[c].id for c in inputs), pairs.given[ends[row] - len(inputs) :], strict=False))
            cause = _cause(given, bool(pairs.outside[row])) if faulty[row] else None
            found.append((pairs.made["last"][row], formula[row], time[row], cause))
        for _, each, when, _, last in apart.tolist():
            within = channels[tier.channel[each]].within
            found.append((last, each, when, f"has no value, as its inputs are not all read within {within}"))
        for _, each, when, cause in sorted(found, key=lambda told: told[:2]):
            self._no_value.follow(int(tier.channel[each]), cause, int(when))

    # Changes of the record

    def begin(self, before: Site, now: int) -> None:
        """The site file was `before` until now. A channel whose formula has changed is held until it is rewound."""
        pipeline, earlier = self._pipeline, {channel.id: channel for channel in before.channels}
        self._inputs.reload(np.arange(len(pipeline.site.channels)))
        for tier in self._tiers:
            for formula, number in enumerate(tier.channel.tolist()):
                new, old = pipeline.site.channels[number], earlier.get(pipeline.site.channels[number].id)
                changed = not old or (old.formula, old.within) != (new.formula, new.within)
                if changed or (old and old.retired != new.retired):
                    start = NEVER if changed or not old else min(old.retired, new.retired)
                    pipeline.windows.heads["held"][number] |= pipeline.archived.whole
                    self._mark(tier, formula, _Span(start, FOREVER, True), now)
        self._save()
        if pipeline.limits:
            pipeline.limits.begin(now)

    def rewound(self, channels: Indices, marks: Records, now: int) -> None:
        """Follow the voids, reinstatements and recalibrations of these channels, which come as no readings."""
        altered = marks["why"] & ALTERING != 0
        latest = self._recent["time"][channels[altered]]
        self._inputs.reload(channels[altered])
        for channel, mark, was in zip(channels[altered].tolist(), marks[altered], latest.tolist(), strict=True):
            start, end, time = int(mark["start"]), int(mark["end"]), int(self._recent["time"][channel])
            for tier in self._tiers:
                readers = tier.readers[tier.first_reader[channel] : tier.first_reader[channel + 1]]
                for formula in readers.tolist() if start <= min(end, FOREVER - 1) else ():
                    self._mark(tier, formula, _Span(start, end, bool(mark["why"] & RECALIBRATED)), now)
                if tier.number[channel] >= 0 and time < was:  # whether it has a value now goes by an earlier reading
                    self._no_value.follow(channel, None, now)
                    self._mark(tier, int(tier.number[channel]), _Span(time, time, False), now)
        self._save()
        if self._pipeline.limits:
            self._pipeline.limits.rewound(channels, marks, now)

    def _mark(self, tier: Tier, formula: int, span: _Span, now: int) -> None:
        if not self._pipeline.archived.whole:
            return
        reach, others = REACH * int(tier.within[formula]), []
        for each in self.pending.get(channel := int(tier.channel[formula]), ()):
            if each.afresh == span.afresh and each.start - reach <= span.end and span.start - reach <= each.end:
                each.start, each.end = min(each.start, span.start), max(each.end, span.end)
                span = each
            else:
                others.append(each)
        self.pending[channel] = sorted([*others, span], key=lambda each: (not each.afresh, each.start))
        self._pipeline.status.rewind_at = now

    def advance(self, now: int, out: Output, most: int = _AT_ONCE, *, afresh: bool = True) -> None:
        """Work on the pending spans until about `most` rows have been read. The latest go first: they may be news."""
        while most > 0 and (chosen := self._next_spans(afresh)):
            most -= self._work_out(*chosen, min(most, 10 * _AT_ONCE), now, out)
        self._save()

    def _next_spans(self, with_afresh: bool) -> tuple[Tier, list[_Span]] | None:
        for afresh in (False, True)[: 1 + with_afresh] if self.pending else ():
            due = [channel for channel, spans in self.pending.items() if spans[-1].afresh == afresh]
            for tier, formulas in zip(self._tiers, self._inputs.formulas.tiers, strict=True):
                if chosen := [formulas[n] for n in tier.number[due].tolist() if n >= 0][: _FORMULAS_AT_ONCE[afresh]]:
                    return Tier(self._pipeline.site, chosen), [self.pending[each.channel][-1] for each in chosen]
        return None

    def _work_out(self, tier: Tier, spans: list[_Span], most: int, now: int, out: Output) -> int:
        """Work out the first part of a span of each of these formulas. Returns how many rows that has read."""
        changed, end = np.array([(span.start, span.end) for span in spans]).T
        # A load's reading may complete a derived one that is dated by the points' readings before it.
        earlier = self._inputs.time_before(tier.inputs, changed[tier.owner], 1)
        start = np.maximum(changed - tier.within, np.minimum.reduceat(earlier, tier.start[:-1]))
        rows, known_until = self._read(tier, start, changed, most)
        end = end + REACH * tier.within
        until = end if known_until == FOREVER else np.minimum(end, known_until - tier.within)

        is_own = tier.number[rows["channel"]] >= 0
        given = rows[~is_own & (rows["time"] <= known_until)]
        given = given[np.argsort(given["time"], kind="stable")]
        recent, (counted, columns) = np.full(len(self._recent), NO_READINGS), self._inputs.columns(given)
        pairs = tier.pair(recent, *columns)
        formula, time = pairs.made["formula"], pairs.made["time"]
        kept = (time >= start[formula]) & (time <= until[formula])
        if known_until == FOREVER:
            current = tier.channel[recent["dated"][tier.channel] >= np.maximum(start, NEVER + 1)]
            for name in ("dated", "paired"):
                self._recent[name][current] = recent[name][current]

        own = rows[is_own & (rows["status"] != Status.VOID)]
        own = own[own["time"] <= until[tier.number[own["channel"]]]]
        voids = _without(own, tier.channel[formula[kept]], time[kept])
        voids["revision"], voids["status"] = voids["revision"] + 1, Status.VOID
        self._pipeline.archived.add(voids, now, _SOURCE, "Its inputs no longer give a reading at this time.")
        if spans[0].afresh:
            self._report(
                tier, pairs, kept & (time == self._recent["dated"][tier.channel[formula]]), np.zeros_like(kept)
            )
            self._replace(tier, spans, self._entries(tier, pairs, kept, HISTORY, now)[0], voids, now)
        else:
            live = np.append(0, np.cumsum(given["flags"][counted] & HISTORY == 0))
            self._send(tier, pairs, kept, live[pairs.made["last"] + 1] == live[pairs.made["first"]], voids, now, out)
        for channel, span, reached, wanted in zip(tier.channel.tolist(), spans, until.tolist(), end, strict=True):
            span.start = max(span.start, reached + 1)
            if reached == wanted:
                self._finish(channel, span, now, out)
        return len(rows) + len(spans)

    def _read(self, tier: Tier, start: Indices, changed: Indices, most: int) -> tuple[Records, int]:
        """The formulas' own rows from `start`, and their inputs' from before it; and how far they are whole."""
        earlier = self._inputs.time_before(tier.inputs, start[tier.owner], 2)
        since = np.full(len(self._recent), FOREVER + 1)
        np.minimum.at(since, tier.inputs, np.maximum(earlier, (start - (REACH - 1) * tier.within)[tier.owner]))
        since[tier.channel] = start
        channels = np.flatnonzero(since <= FOREVER).astype(np.int32)
        each = max(most // len(channels), 16)
        while True:
            rows = self._pipeline.archived.after(channels, np.maximum(since[channels] - 1, NEVER), each)
            first, end = np.searchsorted(rows["channel"], [channels, channels + 1])
            known_until = int(rows["time"][first[end - first >= each] + each - 1].min(initial=FOREVER))
            if known_until == FOREVER or (known_until - tier.within >= changed).any():
                return rows, known_until
            each = min(4 * each, ALL)

    def _send(self, tier: Tier, pairs: Pairs, kept: Mask, history: Mask, voids: Records, now: int, out: Output) -> None:
        """Take in what has changed as if it had been sent. A reading is history if those that completed it are."""
        pipeline = self._pipeline
        if len(voids):
            heads = pipeline.windows.heads
            heads["held"][voids["channel"][voids["time"] >= heads["time"][voids["channel"]]]] = True
            pipeline.marks.add(voids["channel"], voids["time"], voids["time"], VOIDED, now)
        self._report(tier, pairs, kept, history)
        for flags, rows in ((HISTORY, kept & history), (0, kept & ~history)):
            if len(entries := self._entries(tier, pairs, rows, flags, now)[0]):
                self.take_in(entries, now, _SOURCE, bool(flags), out)

    def _replace(self, tier: Tier, spans: list[_Span], entries: Records, voids: Records, now: int) -> None:
        """Give the archive a new record, which the windows and the alarms see once it is whole."""
        self._pipeline.archived.add(entries, now, _SOURCE)
        changed = np.concatenate([entries, voids])
        for channel, span in zip(tier.channel.tolist(), spans, strict=True):
            if len(times := changed["time"][changed["channel"] == channel]):
                span.first, span.last = min(span.first, int(times.min())), max(span.last, int(times.max()))
                span.count, self._pipeline.windows.heads["held"][channel] = span.count + len(times), True
        if len(voids) or (entries["flags"] & CORRECTED).any():
            self._pipeline.marks.model_in_doubt = True

    def _finish(self, channel: int, span: _Span, now: int, out: Output) -> None:
        pipeline = self._pipeline
        self.pending[channel].remove(span)
        if not self.pending[channel]:
            del self.pending[channel]
        if span.afresh and pipeline.windows.heads["held"][channel]:
            pipeline.marks.add(channel, span.first, span.last, RECALIBRATED, now)
        if span.count:
            changed, id = (span.count, span.first, span.last), pipeline.site.channels[channel].id
            out.audit.append(accounting.recalibration_entry(pipeline.site, id, _SOURCE, *changed, now))

    def _save(self) -> None:
        if self.pending:
            self._pipeline.state.put("derivation", self.pending)
        else:
            self._pipeline.state.delete("derivation")


def _cause(given: dict[str, float], outside: bool) -> str:
    if outside:
        return "is past the end of its formula's table, which is continued in a straight line"
    for state, ids in (
        ("without a value", [id for id, value in given.items() if np.isnan(value)]),
        ("dry", [id for id, value in given.items() if value == DRY]),
    ):
        if ids:
            return f"has no value, as {listing(ids)} {'is' if len(ids) == 1 else 'are'} {state}"
    return "has no value, as its formula divides by zero or takes a root, power or logarithm that does not exist"


def _without(rows: Records, channel: np.ndarray, time: Indices) -> Records:
    """Those of `rows`, which are by channel and time, that are at none of these places."""
    channel, left = channel.astype(np.int64), np.ones(len(rows), bool)
    before = count_up_to(rows, channel, time - 1)
    left[before[count_up_to(rows, channel, time) > before]] = False
    return rows[left]
