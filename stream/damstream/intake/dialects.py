"""Bringing any message to our own form: ours written loosely, SenML, LoRaWAN uplinks and Telegraf's JSON."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from damstream.intake import foreign
from damstream.intake.foreign import Refused, Report
from damstream.intake.message import DEEPEST_NESTING, LARGEST_MESSAGE, MOST_READINGS, Message
from damstream.intake.rejections import Reason, explain
from damstream.intake.text import fold, some
from damstream.intake.values import Value, read_value, status_words
from damstream.intake.wiring import UNKNOWN, Wiring, on_device
from damstream.readings import Status
from damstream.site import Site

_OWN_KEYS = {"site", "time", "point", "value", "values", "status", "history", "calibrated"}
_STATUS_NAMES: dict[int, Any] = {Status.MEASURED: None, Status.DRY: "dry", Status.NOT_READ: "not_read"}
_ESCAPE = re.compile(rb"\\.", re.S)


class Refusal(NamedTuple):
    site: str | None
    reason: Reason
    input: str | bytes
    message: str


class Translator:
    """The careful way to read a payload, for whatever is not exactly in our own form."""

    def __init__(self, sites: Sequence[Site], wiring: Wiring) -> None:
        self._sources = wiring.sources
        self._words = {site.id: status_words(site.files) for site in sites}
        self._sites_of: dict[str, set[str]] = defaultdict(set)  # by device
        for site in sites:
            for device in {feed.device for channel in site.channels for feed in channel.feeds if feed.device}:
                self._sites_of[fold(device)].add(site.id)

    def translate(self, payload: bytes | None, now: int, site: str | None) -> tuple[list[Message], list[Refusal]]:
        messages: list[Message] = []
        refusals: list[Refusal] = []
        site = site or (next(iter(self._sources)) if len(self._sources) == 1 else None)
        try:
            parts = foreign.split(_parse(payload))
        except Refused as refused:
            return [], [Refusal(None, refused.reason, payload or b"", str(refused))]
        for part in parts:
            try:
                for item in self._read(part, now, site):
                    (messages if isinstance(item, Message) else refusals).append(item)  # type: ignore[arg-type]
            except Refused as refused:
                given = payload if len(parts) == 1 and payload else json.dumps(part)
                refusals.append(Refusal(None, refused.reason, given, str(refused)))
            if len(messages) + len(refusals) > MOST_READINGS:
                why = f"the message has more than {MOST_READINGS:,} readings; send them in several"
                return [], [Refusal(None, Reason.TOO_LARGE, payload or b"", why)]
        return messages, refusals

    def _read(self, part: Any, now: int, site: str | None) -> Iterator[Message | Refusal]:
        if not isinstance(part, dict):
            raise Refused(Reason.BAD_MESSAGE, "a message is a JSON object, or an array of them")
        report = None if part.keys() & {"point", "values"} else foreign.report(part, now)
        return self._from_device(report, site) if report else self._own(part, site)

    def _own(self, part: dict[str, Any], site: str | None) -> Iterator[Message | Refusal]:
        site = site if part.get("site") is None else str(part["site"])
        if site not in self._sources or site is None:
            what = "the message names no `site`" if site is None else f"there is no site {site[:100]!r}"
            raise Refused(Reason.UNKNOWN_SITE, f"{what}; the sites are {some(self._sources)}")
        history, calibrated = (_flag(part, key) for key in ("history", "calibrated"))
        values = part.get("values")
        if values is not None and not isinstance(values, dict):
            raise Refused(Reason.BAD_MESSAGE, "`values` is an object with a number for each point")
        fields = [] if part.get("point") is None else [(str(part["point"]), part.get("value"))]
        fields += (values or {}).items()
        # A row of a wide table, as data-frame libraries write it.
        fields = fields or [(k, v) for k, v in part.items() if k not in _OWN_KEYS and self._sources[site][k] != UNKNOWN]
        if not fields:
            raise Refused(Reason.BAD_MESSAGE, "give `point` and `value`, or `values`")
        status = self._words[site].get(fold(str(part["status"]))) if "status" in part else None
        for name, written in fields:
            value = Value(status=status) if status else read_value(written, self._words[site])
            yield _reading(site, part.get("time"), name, written, value, history, calibrated)

    def _from_device(self, report: Report, site: str | None) -> Iterator[Message | Refusal]:
        named = [each for each in report.devices if each in self._sources]
        owners = {owner for device in report.devices for owner in self._sites_of.get(fold(device), ())}
        if named or (len(owners) == 1 and site is None):
            site = named[0] if named else next(iter(owners))
        if site not in self._sources or site is None or (report.needs_device and site not in owners):
            how = "belongs to several sites" if len(owners) > 1 else "feeds no point"
            raise Refused(
                Reason.UNKNOWN_DEVICE, f"{report.label} {how}; name it as a point's `device` in one site file"
            )
        found = False
        for field, written in report.fields.items():
            names = [on_device(device, field) for device in report.devices]
            names += [] if report.needs_device else [*report.names, field, *(report.devices * (field == "value"))]
            # A device also reports its battery and the like: only a message with nothing for us is an error.
            if name := next((name for name in names if self._sources[site][name] != UNKNOWN), None):
                found = True
                yield _reading(site, report.time, name, written, read_value(written, self._words[site]))
        if not found:
            why = f"no point has {report.label} as `device` and one of these as `channel`: {some(report.fields)}"
            raise Refused(Reason.UNKNOWN_POINT, why)


def _reading(site: str, time: Any, name: str, written: Any, value: Value, *flags: bool) -> Message | Refusal:
    reason = value.reason if time is None or type(time) in (str, int, float) else Reason.BAD_TIME
    if reason:
        given = json.dumps({"site": site, "time": time, "point": name, "value": written})
        return Refusal(site, Reason(reason), given, explain(Reason(reason), name, time, written))
    return Message(site, time, name, value.number, None, _STATUS_NAMES[value.status], *flags)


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
        return json.loads(payload)
    except (ValueError, RecursionError) as error:
        raise Refused(Reason.NOT_JSON, f"the message is not JSON: {error}") from None


def _depth(payload: bytes) -> int:
    text = np.frombuffer(_ESCAPE.sub(b"", payload), np.uint8)
    bracket = text[~np.logical_xor.accumulate(text == ord('"'))] | 0x20  # makes square brackets curly
    return int(np.cumsum((bracket == ord("{")).astype(np.int8) - (bracket == ord("}")), dtype=np.int32).max(initial=0))
