"""Where other systems' messages keep their device, time and values."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeGuard, TypeVar

from damstream.clock import SECOND
from damstream.intake.native import MOST_READINGS
from damstream.intake.rejections import Reason

_SENML_KEYS = {"n", "bn", "bt", "v", "vs", "vb", "vd", "s"}
_SENML_RELATIVE = 2**28  # RFC 8428 §4.5.3: smaller times count from the time of receipt
_SENML_VERSION = 10
_LONGEST_NAME = 300  # a name is repeated for each reading, so a long one would multiply the work

JsonObject = dict[str, Any]  # as it came: each value is checked where it is used
_Item = TypeVar("_Item")


class Refused(Exception):
    def __init__(self, reason: Reason, message: str, site: str | None = None) -> None:
        super().__init__(message)
        self.reason, self.site = reason, site


class DeviceReport(NamedTuple):
    """The fields that one device sent at one time."""

    devices: list[str]  # all its names, such as its EUI and its label
    time: object
    fields: JsonObject
    names: tuple[str, ...] = ()  # other names of its one field
    named_by_user: bool = False  # the user named the fields, not a vendor
    site: str | None = None
    counter: int | None = None  # a LoRaWAN uplink's frame counter
    no_codec: str | None = None  # why a LoRaWAN uplink has no fields
    has_data: bool = True  # false for an uplink that only serves the network, on port 0

    @property
    def label(self) -> str:
        return f"the device {self.devices[0]!r}" if self.devices else "an unnamed device"


def at_most(items: Iterable[_Item]) -> list[_Item]:
    """The items of one message, which is refused as soon as it has too many."""
    taken = list(islice(items, MOST_READINGS + 1))
    if len(taken) > MOST_READINGS:
        raise Refused(Reason.TOO_LARGE, f"the message has more than {MOST_READINGS:,} readings; send them in several")
    return taken


def split(document: object) -> list[object]:
    """A payload's parts, each of which can be read alone."""
    if isinstance(document, dict):
        # Telegraf wraps a batch, and the storage integration of The Things Stack each uplink.
        document = document.get("metrics", document.get("result", document))
    return list(_with_senml_bases(at_most(document))) if isinstance(document, list) else [document]


def is_from_forwarder(payload: bytes) -> bool:
    """Whether a payload looks like Telegraf's or a LoRaWAN network server's."""
    return any(key in payload for key in (b'"fields"', b'"deviceInfo"', b'"end_device_ids"'))


def report(part: JsonObject, received: int | None) -> DeviceReport | None:
    """None if the part is in no form known here. `received` is when it first arrived, if that is known."""
    if "deviceInfo" in part:
        return _chirpstack(part)
    if "end_device_ids" in part:
        return _things_stack(part)
    if "fields" in part:
        return _telegraf(part)
    return _senml(part, received) if is_senml(part) else None


def _chirpstack(event: JsonObject) -> DeviceReport:
    devices = _texts(event["deviceInfo"], "devEui", "deviceName")
    if not event.keys() & {"object", "data", "fPort"}:
        raise Refused(Reason.BAD_MESSAGE, "this ChirpStack event is not an uplink; send only the `up` events")
    found = _uplink(devices, event.get("time"), event.get("object"), "the codec of its device profile in ChirpStack")
    return found._replace(counter=_counter(event.get("fCnt")), has_data=bool(event.get("fPort")))


def _things_stack(event: JsonObject) -> DeviceReport:
    devices = _texts(event["end_device_ids"], "dev_eui", "device_id")
    uplink = event.get("uplink_message")
    if not isinstance(uplink, dict):
        raise Refused(Reason.BAD_MESSAGE, "this event of The Things Stack is not an uplink; send only uplink messages")
    time = uplink.get("received_at") or event.get("received_at")
    found = _uplink(devices, time, uplink.get("decoded_payload"), "its codec (payload formatter) in The Things Stack")
    return found._replace(counter=_counter(uplink.get("f_cnt")), has_data=bool(uplink.get("f_port")))


def _counter(written: object) -> int:
    """An uplink's frame counter, or 0 if it has none: the LoRaWAN servers leave out a counter of 0."""
    return written if type(written) is int and 0 <= written < 2**32 else 0


def _uplink(devices: list[str], time: object, decoded: object, codec: str) -> DeviceReport:
    found = DeviceReport(devices, time, dict(at_most(_leaves(decoded))) if isinstance(decoded, dict) else {})
    if found.fields:
        return found
    return found._replace(no_codec=f"the uplink of {found.label} has no decoded payload; set {codec}")


def _leaves(node: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Nested fields under dotted names. Many codecs write a field as {"value": 1.2, "unit": "bar"}."""
    if not isinstance(node, dict | list):
        yield path, node
    elif path and isinstance(node, dict) and "value" in node:
        yield from _leaves(node["value"], path)
    else:
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(child, f"{path[:_LONGEST_NAME]}.{key}" if path else str(key))


def _telegraf(metric: JsonObject) -> DeviceReport:
    tags = metric.get("tags") or {}
    if not isinstance(metric["fields"], dict) or not isinstance(tags, dict):
        raise Refused(Reason.BAD_MESSAGE, "a Telegraf metric's `fields` and `tags` are objects")
    devices = _texts(tags, *islice(tags, 32)) + _texts(metric, "name")
    site = next(iter(_texts(tags, "site")), None)
    return DeviceReport(
        devices, metric.get("timestamp"), dict(at_most(metric["fields"].items())), named_by_user=True, site=site
    )


def is_senml(part: object) -> TypeGuard[JsonObject]:
    return isinstance(part, dict) and not _SENML_KEYS.isdisjoint(part) and "time" not in part


def _with_senml_bases(parts: list[object]) -> Iterator[object]:
    """A SenML base field holds for its record and the later ones, until another replaces it."""
    bases: JsonObject = {}
    for part in parts:
        if is_senml(part):
            given: JsonObject = {key: part[key] for key in ("bn", "bt", "bv", "bs", "bver") if key in part}
            if not all(_is_name(value) if key == "bn" else _is_number(value) for key, value in given.items()):
                raise Refused(Reason.BAD_MESSAGE, "in SenML, `bn` is a name, and `bt`, `bv` and `bs` are numbers")
            bases |= given
            if all(key.startswith("b") for key in part):
                continue
            part = bases | part
        yield part


def _senml(record: JsonObject, received: int | None) -> DeviceReport:
    base, name = record.get("bn", ""), record.get("n", "")
    numbers = [record.get(key, 0) for key in ("bt", "t", "bv", "bs", "bver")]
    if not (_is_name(base) and _is_name(name) and all(map(_is_number, numbers))):
        raise Refused(Reason.BAD_MESSAGE, "in SenML, `n` is a name and `t` is a number")
    base_time, offset, base_value, base_sum, version = numbers
    if version > _SENML_VERSION or any(key.endswith("_") for key in record):
        raise Refused(Reason.BAD_MESSAGE, "the SenML record needs a version or an extension beyond RFC 8428")
    time = base_time + offset
    if time < _SENML_RELATIVE:
        time = None if received is None else time + received / SECOND
    key = next((key for key in ("v", "vs", "s") if key in record), "vb")
    value = record.get(key)
    if key != "vs" and _is_number(value):
        value += base_value if key == "v" else base_sum
    whole = base + name
    if not (base and name):  # then the field is what follows the last colon or slash
        cut = whole.replace(":", "/").rfind("/") + 1
        base, name = whole[:cut], whole[cut:]
    device = base.rstrip(":/._-")
    return DeviceReport([device] if device else [], time, {name: value}, (whole,), named_by_user=not device)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_NAME


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _texts(holder: object, *keys: str) -> list[str]:
    return [holder[key] for key in keys if isinstance(holder, dict) and _is_name(holder.get(key))]
