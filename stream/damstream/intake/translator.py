"""Translating to the native form: loosely written messages, SenML, LoRaWAN uplinks and Telegraf's JSON."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from damstream.intake import third_party
from damstream.intake.channel_map import ChannelMap
from damstream.intake.native import DEEPEST_NESTING, LARGEST_MESSAGE, Message
from damstream.intake.rejections import Reason, as_json, explain
from damstream.intake.spelling import fold
from damstream.intake.tags import UNKNOWN, on_device
from damstream.intake.third_party import DeviceReport, Refused, at_most
from damstream.intake.values import Value, read_value, status_words
from damstream.types.listing import listing
from damstream.types.readings import Status
from damstream.types.site import Site

_STATUS_NAMES: dict[int, Any] = {Status.MEASURED: None, Status.DRY: "dry", Status.NOT_READ: "not_read"}
_ESCAPE = re.compile(rb"\\.", re.S)


class Refusal(NamedTuple):
    site: str | None
    reason: Reason
    input: str | bytes
    message: str


class Translator:
    """Reads the payloads that are not exactly in the native form. It is much slower than msgspec."""

    def __init__(self, sites: Sequence[Site], channel_map: ChannelMap) -> None:
        self._tags = channel_map.tags
        self._words = {site.id: status_words(site.files) for site in sites}
        self._sites_of: dict[str, set[str]] = defaultdict(set)  # by device
        for site in sites:
            for device in {feed.device for channel in site.channels for feed in channel.feeds if feed.device}:
                self._sites_of[fold(device)].add(site.id)

    def translate(self, payload: bytes | None, now: int, site: str | None) -> tuple[list[Message], list[Refusal]]:
        site = site or (next(iter(self._tags)) if len(self._tags) == 1 else None)
        try:
            parts = third_party.split(_parse(payload))
            items = at_most(item for part in parts for item in self._read(part, now, site))
        except Refused as refused:
            return [], [Refusal(None, refused.reason, payload or b"", str(refused))]
        return [each for each in items if isinstance(each, Message)], [
            each for each in items if isinstance(each, Refusal)
        ]

    def _read(self, part: Any, now: int, site: str | None) -> Iterator[Message | Refusal]:
        try:
            if not isinstance(part, dict):
                raise Refused(Reason.BAD_MESSAGE, "a message is a JSON object, or an array of them")
            report = None if "point" in part or "values" in part else third_party.report(part, now)
            yield from self._from_device(report, site) if report else self._native(part, site)
        except Refused as refused:
            yield Refusal(refused.site, refused.reason, json.dumps(part), str(refused))

    def _site(self, name: Any) -> str:
        if name is None or str(name) not in self._tags:
            what = "the message names no `site`" if name is None else f"there is no site {str(name)[:100]!r}"
            raise Refused(Reason.UNKNOWN_SITE, f"{what}; the sites are {listing(self._tags)}")
        return str(name)

    def _native(self, part: dict[str, Any], default: str | None) -> Iterator[Message | Refusal]:
        site = self._site(default if part.get("site") is None else part["site"])
        words, point, values = self._words[site], part.get("point"), part.get("values") or {}
        if not isinstance(values, dict) or not (values or type(point) in (str, int)):
            raise Refused(
                Reason.BAD_MESSAGE, "give `point` and `value`, or `values` with a number for each point", site
            )
        status = Status.MEASURED if part.get("status") is None else words.get(fold(str(part["status"])))
        if status is None:
            raise Refused(Reason.BAD_MESSAGE, "`status` is dry or not_read, or is left out", site)
        time, flags = _time(part.get("time"), site), (_flag(part, "history"), _flag(part, "calibrated"))
        for name, written in chain([] if point is None else [(str(point), part.get("value"))], at_most(values.items())):
            yield _reading(
                site, time, name, written, Value(status=status) if status else read_value(written, words), flags
            )

    def _from_device(self, report: DeviceReport, default: str | None) -> Iterator[Message | Refusal]:
        devices = [device for device in report.devices if fold(device) in self._sites_of]
        owners = {owner for device in devices for owner in self._sites_of[fold(device)]}
        named = report.site or next((each for each in report.devices if each in self._tags), None)
        if named is None and len(owners) == 1:
            (default,) = owners
        if named is None and default is None:
            how = "belongs to several sites" if owners else "feeds no point"
            raise Refused(
                Reason.UNKNOWN_DEVICE, f"{report.label} {how}; name it as a point's `device` in one site file"
            )
        site = self._site(named or default)
        tags, time, found = self._tags[site], _time(report.time, site), False
        for field, written in report.fields.items():
            names = [on_device(device, field) for device in devices] + [*report.names]
            # Anyone's device may have a field `temperature`, so a bare name counts only if it was chosen for us.
            if named or report.named_by_user:
                names += [field, *report.devices] if field == "value" else [field]
            # A device also reports its battery and the like: only a message with nothing for us is an error.
            if name := next((name for name in names if tags[name] != UNKNOWN), None):
                found = True
                yield _reading(site, time, name, written, read_value(written, self._words[site]), (False, False))
        if not found:
            why = f"no point has {report.label} as `device` and one of these as `channel`: {listing(report.fields)}"
            raise Refused(Reason.UNKNOWN_POINT if devices or report.named_by_user else Reason.UNKNOWN_DEVICE, why, site)


def _reading(
    site: str, time: Any, name: str, written: Any, value: Value, flags: tuple[bool, bool]
) -> Message | Refusal:
    if value.reason:
        reason = Reason(value.reason)
        return Refusal(site, reason, as_json(site, name, time, written), explain(reason, name, time, written))
    return Message(site, time, name, value.number, None, _STATUS_NAMES[value.status], *flags)


def _time(written: Any, site: str) -> Any:
    if written is not None and type(written) not in (str, int, float):
        raise Refused(Reason.BAD_TIME, explain(Reason.BAD_TIME, "time", written, None), site)
    return written


def _flag(part: dict[str, Any], key: str) -> bool:
    if part.get(key) not in (True, False, None):
        raise Refused(Reason.BAD_MESSAGE, f"`{key}` is true or false")
    return bool(part.get(key))


def _parse(payload: bytes | None) -> Any:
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
