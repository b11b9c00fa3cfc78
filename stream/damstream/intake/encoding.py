"""Readings to messages, for `send` and the gateway. Raw values are passed on, so that only the service calibrates."""

from collections.abc import Iterator
from itertools import pairwise
from math import isnan
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from damstream.calibration.formula import feed_numbers
from damstream.intake.clock_resets import LAST_RESET
from damstream.intake.native import STATUS_NAMES, GatewayRejections, Message
from damstream.intake.tags import on_device, thermometer_of
from damstream.types.readings import Readings, Status
from damstream.types.records import Rejection
from damstream.types.site import Site

_ENCODED_BYTES = 250_000  # a quarter of what a Kafka broker takes by default
_BESIDES_NAMES = 170  # bytes: the keys, time and numbers of a reading that shares none


class _Names(NamedTuple):
    """What each reading is sent under."""

    name: NDArray[np.object_]
    thermometer: NDArray[np.object_]  # None or empty if it has none
    is_raw: NDArray[np.bool_]


def encode(site: Site, readings: Readings, *, history: bool = False) -> Iterator[bytes]:
    """Native messages with these readings, in this order.

    A raw value goes under the name that feeds its channel at its time, with its temperature. A reading that has none
    goes under the channel's id, marked as `calibrated`.
    """
    if not readings.size:
        return
    names, widest = _names(site, readings)
    if readings.note is not None:
        widest += max(map(len, map(msgspec.json.encode, set(readings.note))))
    for rows in parts_of(readings, max(1, _ENCODED_BYTES // (widest + _BESIDES_NAMES))):
        part = _Names._make(column[rows] for column in names)
        yield msgspec.json.encode(list(_messages(site.id, readings.take(rows), part, history)))


def parts_of(readings: Readings, most: int) -> Iterator[slice]:
    """Cut between times where that can be done: a calibration finds its temperature only in its own message."""
    cuts, start = np.append(np.flatnonzero(np.diff(readings.time)) + 1, readings.size), 0
    while start < readings.size:
        last = int(np.searchsorted(cuts, start + most, "right")) - 1
        end = int(cuts[last]) if last >= 0 and cuts[last] > start else start + most
        yield slice(start, end)
        start = end


def encode_rejections(site: str, rejected: list[Rejection]) -> Iterator[bytes]:
    """Messages that decode to exactly these rejections, which are all of one site."""
    widest = max((len(msgspec.json.encode(each)) for each in rejected), default=1)
    step = max(1, _ENCODED_BYTES // widest)
    for start in range(0, len(rejected), step):
        yield msgspec.json.encode(GatewayRejections(site, rejected[start : start + step]))


def _names(site: Site, readings: Readings) -> tuple[_Names, int]:
    """Also the most bytes that one reading's names can take."""
    numbers, which = np.unique(readings.channel, return_inverse=True)
    channels = [site.channels[number] for number in numbers.tolist()]
    table = [
        (
            channel.id,
            "" if feed.channel == "" else on_device(feed.device, feed.channel or channel.id),
            thermometer_of(feed),
        )
        for channel in channels
        for feed in channel.feeds
    ]
    entry = np.cumsum([0, *(len(channel.feeds) for channel in channels)])[which]
    for number, channel in enumerate(channels):
        if len(channel.feeds) > 1:
            entry[which == number] += feed_numbers(channel, readings.time[which == number])
    names = np.array(table, object)
    is_raw = names[:, 1].astype(bool)[entry] & ~np.isnan(readings.raw)
    corrected = np.flatnonzero(is_raw & ~np.isnan(readings.temperature))
    thermometer = np.empty(readings.size, object)
    thermometer[corrected] = names[entry[corrected], 2]
    widest = max(map(len, map(msgspec.json.encode, table))) + len(msgspec.json.encode(site.id))
    return _Names(names.ravel().take(3 * entry + is_raw), thermometer, is_raw), widest


def _messages(site: str, readings: Readings, sent_as: _Names, history: bool) -> Iterator[Message]:
    """One message for each run of raw or of final values at one time, and one for each other reading."""
    is_raw = sent_as.is_raw
    by_status = (~is_raw & (readings.status != Status.MEASURED)) | (readings.status >= Status.ABOVE)
    differs = (np.diff(readings.time) != 0) | (is_raw[1:] != is_raw[:-1]) | by_status[1:] | by_status[:-1]
    notes = readings.notes()
    starts = np.flatnonzero(np.append(True, differs if readings.note is None else differs | (notes[1:] != notes[:-1])))
    times = np.datetime_as_string(readings.time[starts].astype("M8[us]"), timezone="UTC").tolist()
    judged = (readings.time[starts] < LAST_RESET).tolist()  # the sender has found these times real
    names, values = sent_as.name.tolist(), np.where(is_raw, readings.raw, readings.value).tolist()
    corrected = not np.isnan(readings.temperature).all()

    def with_temperatures(scan: dict[str, float], start: int, end: int) -> dict[str, float]:
        if corrected:
            pairs = zip(sent_as.thermometer[start:end].tolist(), readings.temperature[start:end].tolist(), strict=True)
            scan |= {name: temperature for name, temperature in pairs if name}
        return scan

    for (start, end), time, clock_set in zip(pairwise([*starts.tolist(), readings.size]), times, judged, strict=True):
        time = time.replace(".000000", "")
        message = Message(
            site, time, history=history, calibrated=not is_raw[start], clock_set=clock_set, note=notes[start]
        )
        if by_status[start]:
            message.point, message.status = names[start], STATUS_NAMES[readings.status[start]]
            if not isnan(values[start]):  # a bound
                message.value = values[start]
            yield message
            continue
        scan = dict(zip(names[start:end], values[start:end], strict=True))
        if len(scan) == end - start or _only_shared(
            scan, names[start:end], values[start:end], readings.channel[start:end]
        ):
            message.values = with_temperatures(scan, start, end)
            yield message
        else:
            for row in range(start, end):
                yield msgspec.structs.replace(
                    message, values=with_temperatures({names[row]: values[row]}, row, row + 1)
                )


def _only_shared(scan: dict[str, float], names: list[str], values: list[float], channel: NDArray[np.int32]) -> bool:
    """Whether a name comes twice only because it feeds two points, and not as a correction or a repeat."""
    return len(set(channel.tolist())) == len(names) and [scan[name] for name in names] == values
