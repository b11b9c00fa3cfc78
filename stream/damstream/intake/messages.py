"""Messages to readings. Everything that a worker takes in passes through `Decoder.decode`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import nan
from typing import NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from damstream.clock import NEVER
from damstream.intake.channel_map import ChannelMap, Mapped, RawReadings
from damstream.intake.collector import RejectionCollector
from damstream.intake.message_rows import MessageRows, RowBuilder
from damstream.intake.native import LARGEST_MESSAGE, MOST_READINGS, FaultyMessage, Message, PlainMessage
from damstream.intake.rejections import LONGEST_QUOTE, Reason, RejectedReading, RejectedRows, as_json, explain, reject
from damstream.intake.translator import FrameCount, Refusal, Translator
from damstream.types.listing import listing
from damstream.types.readings import Readings
from damstream.types.records import Rejection
from damstream.types.site import Site

MOST_FAULTS = 100_000  # malformed messages and readings in one request or chunk of a file
_SURELY_SMALL = MOST_READINGS  # bytes, within which no limit can be passed

_Parsed = Message | list[Message]
_PLAIN = PlainMessage | list[PlainMessage]
_FAULTS = Refusal, FaultyMessage
_NO_MESSAGES: list[Message] = []

# Not strict, so that numbers may be in quotes.
_decode_native = cast(Callable[[bytes], _Parsed], msgspec.json.Decoder(_PLAIN, strict=False).decode)


class SiteBatch(NamedTuple):
    site: str
    history: bool
    readings: Readings
    message: NDArray[np.intp]  # the index of the payload that each reading came in


class Decoded(NamedTuple):
    batches: list[SiteBatch]  # each site's in order of arrival
    rejected: list[Rejection]
    rejected_in: Sequence[int] = ()  # the index of the payload that each came in
    unlisted: int = 0  # how many more were rejected than `rejected` has records
    frames: Sequence[FrameCount] = ()  # of the LoRaWAN devices that the sites name
    outcomes: Mapping[str, int] = {}  # what became of the readings, once a host has stored them; see `Receipt`


Source = Callable[[int], str]  # names a payload, given its index
Received = Callable[[int], int | None]  # when a payload first arrived, if that is known


class Decoder:
    """Reads messages of every form for a set of sites.

    A service's decoder is `limited`: it bounds the work and the records that bad input can cause. One that is not gives
    a record for every rejection, as a person who checks a file wants. For `forwarding`, see `ChannelMap`.
    """

    def __init__(self, sites: Mapping[str, Site], *, limited: bool = True, forwarding: bool = False) -> None:
        self._sites, self._limited = list(sites.values()), limited
        self._ids = [site.id for site in self._sites]
        self._channel_map = ChannelMap(self._sites, forwarding=forwarding)
        self._translator = Translator(self._sites, self._channel_map)
        self._rows = RowBuilder(self._channel_map)

    def recall(self, latest: Mapping[str, NDArray[np.int64]]) -> None:
        """Take the time of each stored channel's latest reading, by site, as that of an earlier message."""
        self._channel_map.recall([latest.get(site.id, np.full(len(site.channels), NEVER)) for site in self._sites])

    def decode(
        self,
        payloads: Sequence[bytes | None],
        now: int,
        source: Source,
        site: str | None = None,
        *,
        received: Received | None = None,
        together: bool = False,
        live_only: bool = False,
    ) -> Decoded:
        """Never raises on bad input. `site` is for messages that name none.

        SenML's relative times count from `received`, or else from `now`. Earlier messages tell a repeated uplink and
        a reset clock. Payloads that came `together`, as one request or file, share the limits on bad input.
        `live_only` rejects history, for a sender who may not load any.
        """
        rejections, frames = RejectionCollector(source, together, self._limited), list[FrameCount]()
        faults, skipped = 0, list[int]()

        def translate(index: int) -> list[Message]:
            nonlocal faults
            if faults > MOST_FAULTS and together and self._limited:
                skipped.append(index)
                return _NO_MESSAGES
            items = self._translator.translate(payloads[index], received(index) if received else now, site)
            faults += sum(isinstance(item, _FAULTS) for item in items)
            for item in items:
                if isinstance(item, Refusal):
                    rejections.add_refusal(index, item)
                elif isinstance(item, Rejection):
                    rejections.add(index, item)
                elif isinstance(item, FrameCount):
                    frames.append(item)
            return [item for item in items if isinstance(item, Message)]

        rows = self._rows.of(*_flatten(_parse(payloads, translate)))
        if skipped:
            why = (
                f"after {MOST_FAULTS:,} faults, {len(skipped):,} messages that are not in the native form were not read"
            )
            rejections.add(skipped[0], reject(None, Reason.TOO_LARGE, source(skipped[0]), "", why))
        mapped = self._channel_map.read(rows.raw, now, history=rows.history, clock_set=rows.clock_set)
        if mapped.rejected.row.size:
            rejected = rejections.to_list(mapped.rejected, rows.raw.group[mapped.rejected.row], self._sites)
            for index, rejection in self._records(rows, rejected, payloads, source):
                rejections.add(index, rejection)
        if rows.noted:
            mapped = mapped._replace(readings=mapped.readings._replace(note=rows.notes()[mapped.row]))
        batches = self._batches(mapped, rows.raw, rows.history)
        if live_only:
            batches = _without_history(batches, payloads, rejections)
        return Decoded(batches, *rejections.result(), frames)

    def _records(
        self, rows: MessageRows, rejected: RejectedRows, payloads: Sequence[bytes | None], source: Source
    ) -> Iterator[tuple[int, Rejection]]:
        written = rows.as_written(rejected.row.tolist())
        for (row, reason, site, channel, time, value), given in zip(rejected.each(), written, strict=True):
            index = int(rows.raw.group[row])
            reading = RejectedReading()
            if given[0].site in self._channel_map.tags:  # a value of the past must raise no alarm now
                reading = RejectedReading.of(self._sites[site], channel, time, nan if given[0].history else value)
            yield index, self._reject(Reason(reason), *given, payloads[index] or b"", source(index), reading)

    def _reject(
        self,
        reason: Reason,
        each: Message,
        name: str,
        value: object,
        payload: bytes,
        source: str,
        reading: RejectedReading,
    ) -> Rejection:
        why = None
        if isinstance(each, FaultyMessage):
            value = each.written
            if each.why:
                reason, why = each.reason, each.why
        if len(payload) > LONGEST_QUOTE and reason != Reason.NO_CODEC:  # its start would not show the reading at fault
            payload = as_json(each.site, name, each.time, value).encode()
        if each.site not in self._channel_map.tags:
            why = f"there is no site {each.site[:100]!r}; the sites are {listing(self._ids)}"
            return reject(None, Reason.UNKNOWN_SITE, source, payload, why)
        if not name and not each.values:
            return reject(each.site, Reason.BAD_MESSAGE, source, payload, "give `point` and `value`, or `values`")
        if reason == Reason.NOT_MEASURED and value is nan:  # the very default of `Message`, not a NaN that was sent
            reason = Reason.NO_VALUE
        return reject(each.site, reason, source, payload, why or explain(reason, name, each.time, value), reading)

    def _batches(self, mapped: Mapped, raw: RawReadings, history: NDArray[np.bool_]) -> list[SiteBatch]:
        readings, row = mapped.readings, mapped.row
        if not readings.size:
            return []
        site = self._channel_map.site.take(raw.tag.take(row))
        if np.count_nonzero(site[1:] < site[:-1]):
            order = np.argsort(site.astype(np.min_scalar_type(len(self._ids))), kind="stable")  # narrow keys sort fast
            readings, row, site = readings.take(order), row[order], site[order]
        history = history.take(row)
        cuts = ((site[1:] != site[:-1]) | (history[1:] != history[:-1])).nonzero()[0] + 1
        payload = raw.group.take(row)
        return [
            SiteBatch(
                self._ids[site[start]], bool(history[start]), readings.take(slice(start, end)), payload[start:end]
            )
            for start, end in pairwise([0, *cuts.tolist(), len(row)])
        ]


def _parse(payloads: Sequence[bytes | None], translate: Callable[[int], list[Message]]) -> list[_Parsed]:
    """Each payload as a message or a list of them. Each is parsed alone, so none can disturb another."""
    bodies = cast(Sequence[bytes], payloads)
    try:
        small = max(map(len, bodies), default=0) <= _SURELY_SMALL
    except TypeError:  # a tombstone
        small = False
    remaining = iter(bodies if small else [each if _within_limits(each) else b"" for each in bodies])
    parsed: list[_Parsed] = []
    while len(parsed) < len(payloads):
        try:
            parsed.extend(map(_decode_native, remaining))  # keeps what came before a failure
        except (ValueError, RecursionError):
            parsed.append(translate(len(parsed)))
    return parsed


def _within_limits(payload: bytes | None) -> bool:
    """Whether counting commas shows that it has few enough readings. If not, the translator counts them exactly."""
    return payload is not None and len(payload) <= LARGEST_MESSAGE and payload.count(b",") < MOST_READINGS


def _flatten(parsed: list[_Parsed]) -> tuple[list[Message], NDArray[np.intp]]:
    """All the messages, and the index of each one's payload."""
    if list not in set(map(type, parsed)):
        return cast(list[Message], parsed), np.arange(len(parsed))
    lists = [each if isinstance(each, list) else [each] for each in parsed]
    return [each for inner in lists for each in inner], np.repeat(np.arange(len(lists)), list(map(len, lists)))


def _without_history(
    batches: list[SiteBatch], payloads: Sequence[bytes | None], rejections: RejectionCollector
) -> list[SiteBatch]:
    why = "`history` raises no alarms and changes the model, so it needs the role `operate`"
    past = {(index, batch.site) for batch in batches if batch.history for index in batch.message.tolist()}
    for index, site in sorted(past):
        rejections.add_refusal(index, Refusal(site, Reason.NOT_ALLOWED, payloads[index], why))
    return [batch for batch in batches if not batch.history]
