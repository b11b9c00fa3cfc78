"""Where other systems' messages keep their device, time and values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from damstream.clock import SECOND
from damstream.intake.message import MOST_READINGS
from damstream.intake.rejections import Reason

_SENML_KEYS = {"n", "bn", "bt", "v", "vs", "vb", "vd"}
_SENML_RELATIVE = 2**28  # RFC 8428 §4.5.3: smaller times count from now
_SENML_VERSION = 10


class Refused(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Report(NamedTuple):
    """What one device said at one time."""

    devices: list[str]  # every name that it goes by
    time: Any
    fields: dict[str, Any]
    names: tuple[str, ...] = ()  # other names of its one field
    needs_device: bool = False  # fields are named by a vendor's codec, so `temperature` alone could be anyone's

    @property
    def label(self) -> str:
        return f"the device {self.devices[0][:100]!r}" if self.devices else "an unnamed device"


def split(document: Any) -> list[Any]:
    """A payload's parts, each of which can be read alone."""
    if isinstance(document, dict) and isinstance(document.get("metrics"), list):  # Telegraf's batch format
        document = document["metrics"]
    parts = document if isinstance(document, list) else [document]
    if len(parts) > MOST_READINGS:
        raise Refused(Reason.TOO_LARGE, f"the message has more than {MOST_READINGS:,} readings; send them in several")
    return list(_with_senml_bases(parts))


def report(part: dict[str, Any], now: int) -> Report | None:
    """None if the part is in no form known here."""
    if "deviceInfo" in part:
        return _chirpstack(part)
    if "end_device_ids" in part:
        return _things_stack(part)
    if "fields" in part:
        return _telegraf(part)
    return _senml(part, now) if _is_senml(part) else None


def _chirpstack(event: dict[str, Any]) -> Report:
    devices = _texts(event["deviceInfo"], "devEui", "deviceName")
    if not event.keys() & {"object", "data", "fPort"}:
        raise Refused(Reason.BAD_MESSAGE, "this ChirpStack event is not an uplink; send only the `up` events")
    return _uplink(devices, event.get("time"), event.get("object"), "the codec of its device profile in ChirpStack")


def _things_stack(event: dict[str, Any]) -> Report:
    devices = _texts(event["end_device_ids"], "dev_eui", "device_id")
    uplink = event.get("uplink_message")
    if not isinstance(uplink, dict):
        raise Refused(Reason.BAD_MESSAGE, "this event of The Things Stack is not an uplink; send only uplink messages")
    time = uplink.get("received_at") or event.get("received_at")
    return _uplink(devices, time, uplink.get("decoded_payload"), "its codec (payload formatter) in The Things Stack")


def _uplink(devices: list[str], time: Any, decoded: Any, codec: str) -> Report:
    found = Report(devices, time, dict(_leaves(decoded)) if isinstance(decoded, dict) else {}, needs_device=True)
    if not found.fields:
        raise Refused(Reason.NO_CODEC, f"the uplink of {found.label} has no decoded payload; set {codec}")
    return found


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Nested fields under dotted names. Many codecs write a field as {"value": 1.2, "unit": "bar"}."""
    if not isinstance(node, dict | list):
        yield path, node
    elif path and isinstance(node, dict) and "value" in node:
        yield from _leaves(node["value"], path)
    else:
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, f"{path[:200]}.{key}" if path else str(key))


def _telegraf(metric: dict[str, Any]) -> Report:
    tags = metric.get("tags") or {}
    if not isinstance(metric["fields"], dict) or not isinstance(tags, dict):
        raise Refused(Reason.BAD_MESSAGE, "a Telegraf metric's `fields` and `tags` are objects")
    return Report(_texts(tags, *list(tags)[:32]) + _texts(metric, "name"), metric.get("timestamp"), metric["fields"])


def _is_senml(part: Any) -> bool:
    return isinstance(part, dict) and not _SENML_KEYS.isdisjoint(part) and "time" not in part


def _with_senml_bases(parts: list[Any]) -> Iterator[Any]:
    """A SenML base field holds for its record and the later ones, until another replaces it."""
    bases: dict[str, Any] = {}
    for part in parts:
        if _is_senml(part):
            bases |= {key: part[key] for key in ("bn", "bt", "bv", "bver") if key in part}
            if not any(key[:1] != "b" for key in part):
                continue
            part = bases | part
        yield part


def _senml(record: dict[str, Any], now: int) -> Report:
    base, name = record.get("bn", ""), record.get("n", "")
    numbers = [record.get(key, 0) for key in ("bt", "t", "bv", "bver")]
    if not (isinstance(base, str) and isinstance(name, str) and all(map(_is_number, numbers))):
        raise Refused(Reason.BAD_MESSAGE, "in SenML, `bn` and `n` are text, and `bt`, `t` and `bv` are numbers")
    base_time, offset, base_value, version = numbers
    if version > _SENML_VERSION or any(key.endswith("_") for key in record):
        raise Refused(Reason.BAD_MESSAGE, "the SenML record needs a version or an extension beyond RFC 8428")
    time = base_time + offset
    value = record.get("v", record.get("vs", record.get("s")))
    if base_value and _is_number(record.get("v")):
        value += base_value
    base, name = base[:300], name[:300]
    device = base.rstrip(":/._-")
    if not (device and name):  # the whole name is in one of the two: its last part is the field
        device, _, name = (device or name).replace(":", "/").rpartition("/")
        device = (base or record.get("n", ""))[: len(device)]
    whole = base + record.get("n", "")[:300]
    return Report([device] * bool(device), time + now / SECOND * (time < _SENML_RELATIVE), {name: value}, (whole,))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _texts(holder: Any, *keys: str) -> list[str]:
    return [holder[key][:300] for key in keys if isinstance(holder, dict) and isinstance(holder.get(key), str)]
