"""Translating to the native form: loosely written messages, SenML, LoRaWAN uplinks, Telegraf and ThingsBoard."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from math import isnan, nan
from typing import Any, NamedTuple

import msgspec
import numpy as np

from damstream import clock
from damstream.calibration.feed_rules import OVERFLOW
from damstream.calibration.units import SAME, is_unit, stated_conversion
from damstream.intake import third_party
from damstream.intake.channel_map import ChannelMap
from damstream.intake.native import (
    DEEPEST_NESTING,
    LARGEST_MESSAGE,
    STATUS_NAMES,
    FaultyMessage,
    GatewayRejections,
    Message,
)
from damstream.intake.rejections import Reason, RejectedReading, reject
from damstream.intake.spelling import fold
from damstream.intake.tags import UNKNOWN, on_device
from damstream.intake.third_party import FLAG_KEYS, DeviceReport, JsonObject, Refused, at_most
from damstream.intake.timestamps import Written
from damstream.intake.values import ABOUT_VALUES, Value, is_flagged, read_value, status_words
from damstream.types.listing import listing
from damstream.types.readings import Status
from damstream.types.records import Rejection
from damstream.types.site import FileSettings, Site

_FLAGS = ("history", "calibrated", "clock_set")
_FAULTY: dict[str, Any] = {"note": "rejected"}  # a note keeps a message off the fast path of `RowBuilder`
_REASONS = {reason.name.lower(): reason for reason in Reason}
_LONGEST_UNIT = 40
_ESCAPE = re.compile(rb"\\.", re.S)


class Refusal(NamedTuple):
    """A payload, or a part of one, in which no reading can be made out."""

    site: str | None
    reason: Reason
    part: object  # the payload's bytes, or the part's JSON value
    message: str

    def rejection(self, source: str) -> Rejection:
        given = self.part if isinstance(self.part, bytes) else json.dumps(self.part)
        return reject(self.site, self.reason, source, given, self.message)


class FrameCount(NamedTuple):
    """A LoRaWAN device numbers its uplinks, so a jump shows that some were lost."""

    site: str
    device: str
    counter: int


Translated = Message | Refusal | FrameCount | Rejection  # the last from a gateway


class Translator:
    """Reads the payloads that are not exactly in the native form. It is much slower than msgspec."""

    def __init__(self, sites: Sequence[Site], channel_map: ChannelMap) -> None:
        self._channel_map, self._tags = channel_map, channel_map.tags
        self._sites, self._uplinks = {site.id: site for site in sites}, third_party.Uplinks()
        self._words = {site.id: status_words(site.files) for site in sites}
        # For each device and site, the tags of the device's fields.
        self._devices: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
        for site in sites:
            for channel in site.channels:
                for feed in channel.feeds:
                    if feed.device:
                        tags = self._devices[fold(feed.device)][site.id]
                        if feed.channel != "":
                            tags[on_device(feed.device, feed.channel or channel.id)] = None

    def translate(self, payload: bytes | None, received: int | None, site: str | None) -> list[Translated]:
        site = site or (next(iter(self._tags)) if len(self._tags) == 1 else None)
        try:
            parts = third_party.split(_parse(payload))
            return at_most(item for part in parts for item in self._read(part, received, site))
        except Refused as refused:
            return [Refusal(None, refused.reason, payload or b"", str(refused))]

    def _read(self, part: object, received: int | None, site: str | None) -> Iterator[Translated]:
        try:
            if not isinstance(part, dict):
                raise Refused(Reason.BAD_MESSAGE, "a message is a JSON object, or an array of them")
            if "gateway_rejections" in part:
                yield from self._from_gateway(part)
                return
            report = third_party.report(part, received)
            yield from self._from_device(report, site) if report else self._native(part, site)
        except Refused as refused:
            yield Refusal(refused.site, refused.reason, part, str(refused))

    def _from_gateway(self, part: JsonObject) -> list[Rejection]:
        """The records are checked like any other input, since their fields become metric labels and reach alarms."""
        try:
            message = msgspec.convert(part, GatewayRejections)
            site = self._sites.get(message.site)
            return [
                reject(message.site, _REASONS[each.reason], each.source, each.input, each.message, _of(each, site))
                for each in message.gateway_rejections
            ]
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise Refused(Reason.BAD_MESSAGE, f"these are not a gateway's rejections: {error}") from None

    def _site(self, name: object) -> str:
        if name is None or str(name) not in self._tags:
            what = "the message names no `site`" if name is None else f"there is no site {str(name)[:100]!r}"
            raise Refused(Reason.UNKNOWN_SITE, f"{what}; the sites are {listing(self._tags)}")
        return str(name)

    def _native(self, part: JsonObject, default: str | None) -> Iterator[Translated]:
        site = self._site(default if part.get("site") is None else part["site"])
        words, point, values = self._words[site], part.get("point"), part.get("values") or {}
        if not isinstance(values, dict) or not (values or type(point) in (str, int)):
            raise Refused(
                Reason.BAD_MESSAGE, "give `point` and `value`, or `values` with a number for each point", site
            )
        marks = [str(part[key]) for key in FLAG_KEYS if key in part]
        flagged = Reason.FLAGGED * any(is_flagged(mark, self._sites[site].files) for mark in marks)
        status = Status.MEASURED if flagged or part.get("status") is None else words.get(fold(str(part["status"])))
        why = "`status` is dry, not_read, above or below, or is left out" if status is None else None
        for flag in _FLAGS:
            why = why if part.get(flag) in (True, False, None) else f"`{flag}` is true or false"
        time, flags = _time(part.get("time")), {flag: bool(part.get(flag)) for flag in _FLAGS}
        for name, written in chain([] if point is None else [(str(point), part.get("value"))], at_most(values.items())):
            if why:
                # An unknown status, such as "alarm", may be a flag on a breach.
                number = read_value(written, words).number if status is None else nan
                value = Value(number, reason=Reason.BAD_MESSAGE if isnan(number) else Reason.FLAGGED)
                yield _reading(site, time, name, written, value, why)
            else:
                value = read_value(written, words)
                value = Value(value.number, status) if status else value._replace(reason=value.reason or flagged)
                unit = None if values or flags["calibrated"] else part.get("unit")
                value, wrong = self._in_own_unit(self._tags[site][name], value, unit) if unit else (value, None)
                yield _reading(site, time, name, written, value, wrong, note=_text(part.get("note")), **flags)

    def _in_own_unit(self, tag: int, value: Value, stated: object) -> tuple[Value, str | None]:
        """Also why it cannot be converted. A `unit` that is not known as one may be a logger's name, and is ignored."""
        wanted = self._channel_map.unit(tag)
        if not isinstance(stated, str) or len(stated) > _LONGEST_UNIT or value.reason not in (0, Reason.FLAGGED):
            return value, None
        how = stated_conversion(stated, wanted)
        if how is None and is_unit(stated) and is_unit(wanted) and not isnan(value.number):
            return Value(reason=Reason.WRONG_UNIT), f"its unit {stated!r} cannot be converted to {wanted!r}"
        if how is None or how == SAME:
            return value, None
        number = float(how.apply(np.array(value.number)))
        return value if self._channel_map.is_code(tag, value.number, number) else value._replace(number=number), None

    def _from_device(self, report: DeviceReport, default: str | None) -> Iterator[Translated]:
        devices = [device for device in report.devices if fold(device) in self._devices]
        owners = {owner for device in devices for owner in self._devices[fold(device)]}
        named = report.site or next((each for each in report.devices if each in self._tags), None)
        if named is None and len(owners) == 1:
            (default,) = owners
        if named is None and default is None:
            if report.no_codec:
                raise Refused(Reason.NO_CODEC, report.no_codec)
            how = "belongs to several sites" if owners else "feeds no point"
            raise Refused(
                Reason.UNKNOWN_DEVICE, f"{report.label} {how}; name it as a point's `device` in one site file"
            )
        site = self._site(named or default)
        if report.counter is not None and devices:
            yield FrameCount(site, devices[0], report.counter)
            if not report.no_codec:
                report = self._uplinks.checked(report._replace(devices=devices), site)
        tags, time, found = self._tags[site], _time(report.time), False
        if report.no_codec:
            lost = [tag for device in devices for tag in self._devices[fold(device)].get(site, ())]
            if not (lost and report.has_data):
                raise Refused(Reason.NO_CODEC, report.no_codec, site if devices else None)
            yield from (_reading(site, time, tag, None, Value(reason=Reason.NO_CODEC), report.no_codec) for tag in lost)
            return
        bad = _flagged_fields(report.fields, self._sites[site].files)
        for field, written in report.fields.items():
            names = [on_device(device, field) for device in devices] + [*report.names]
            # Anyone's device may have a field `temperature`, so a bare name counts only if it was chosen for us.
            if named or report.named_by_user:
                names += [field, *report.devices] if field == "value" else [field]
            # A device also reports its battery and the like: only a message with nothing for us is an error.
            if name := next((name for name in names if tags[name] != UNKNOWN), None):
                found, value = True, read_value(written, self._words[site])
                if bad and not (value.reason or value.status) and _is_among(field, bad):
                    value = value._replace(reason=Reason.FLAGGED)
                unit = report.unit or report.fields.get(f"{field}.unit")
                yield _reading(site, time, name, written, *self._in_own_unit(tags[name], value, unit))
        if not found:
            why = f"no point has {report.label} as `device` and one of these as `channel`: {listing(report.fields)}"
            raise Refused(Reason.UNKNOWN_POINT if devices or report.named_by_user else Reason.UNKNOWN_DEVICE, why, site)


def _flagged_fields(fields: JsonObject, settings: FileSettings) -> set[str]:
    """The folded names of the fields, or of their parents, that another field flags as bad. "" stands for all."""
    subjects = ((_flag_subject(name[:300]), flag) for name, flag in fields.items())
    return {subject for subject, flag in subjects if subject is not None and is_flagged(str(flag), settings)}


@lru_cache(4096)
def _flag_subject(name: str) -> str | None:
    match = ABOUT_VALUES.fullmatch(fold(name))
    return match["of"] or "" if match and match["flag"] else None


def _is_among(field: str, subjects: set[str]) -> bool:
    return not subjects.isdisjoint(("", fold(field), fold(field.rpartition(".")[0])))


def _reading(
    site: str, time: Written, name: str, written: object, value: Value, why: str | None = None, **more: Any
) -> Message:
    """`more` are further fields of `Message`."""
    if not value.reason:
        return Message(site, time, name, value.number, None, STATUS_NAMES[value.status], **more)
    return FaultyMessage(
        site, time, name, value.number, reason=Reason(value.reason), written=written, why=why, **more | _FAULTY
    )


def _text(written: object) -> str | None:
    """JSON can spell half a surrogate pair, which could not be written out again."""
    return written.encode(errors="replace").decode() if isinstance(written, str) else None


def _time(written: object) -> Written:
    """Anything but text or a number becomes text, which is then rejected as `bad_time`."""
    return written if isinstance(written, Written) and not isinstance(written, bool) else str(written)[:100]


def _of(rejection: Rejection, site: Site | None) -> RejectedReading:
    """What a gateway knew of a reading, if its channel is known here too."""
    time = None if rejection.time is None else clock.rfc3339(clock.from_rfc3339(rejection.time))
    point = site.current_id(rejection.point or "") if site else ""
    if not site or point not in site.index:
        return RejectedReading(time=time)
    trusted = rejection.value is not None and abs(rejection.value) < OVERFLOW
    return RejectedReading(point, time, rejection.value if trusted else None)


def _parse(payload: bytes | None) -> object:
    if payload is None:
        raise Refused(Reason.TOMBSTONE, "the message has no body; readings cannot be deleted, only corrected")
    if len(payload) > LARGEST_MESSAGE:
        raise Refused(Reason.TOO_LARGE, f"the message is over {LARGEST_MESSAGE >> 20} MiB; send it in parts")
    if payload.count(b"[") + payload.count(b"{") > DEEPEST_NESTING and _depth(payload) > DEEPEST_NESTING:
        raise Refused(Reason.TOO_LARGE, f"the message is nested more than {DEEPEST_NESTING} deep")
    try:
        # Unlike msgspec, this parser takes the bare NaN that many programs write, so only that reading is lost.
        return json.loads(payload.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Refused(Reason.NOT_JSON, f"the message is not JSON: {error}") from None


def _depth(payload: bytes) -> int:
    text = np.frombuffer(_ESCAPE.sub(b"", payload), np.uint8)
    bracket = text[~np.logical_xor.accumulate(text == ord('"'))] | 0x20  # makes square brackets curly
    return int(np.cumsum((bracket == ord("{")).astype(np.int8) - (bracket == ord("}")), dtype=np.int32).max(initial=0))
