"""Where other systems' messages keep their device, time and values."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeGuard, TypeVar

from damstream.clock import DAY, MINUTE, SECOND
from damstream.intake.native import MOST_READINGS
from damstream.intake.rejections import Reason
from damstream.intake.timestamps import stamp

_SENML_KEYS = {"n", "bn", "bt", "v", "vs", "vb", "vd", "s"}
_SENML_RELATIVE = 2**28  # RFC 8428 §4.5.3: smaller times count from the time of receipt
_SENML_VERSION = 10
_LONGEST_NAME = 300  # a name is repeated for each reading, so a long one would multiply the work
_REMEMBERED = 8  # uplinks a device
# A gateway that was offline passes a frame on hours late. But a low counter may be that of a device that has restarted,
# so it is a repeat only as soon as the duty cycle allows one.
_REPEATED_WITHIN, _LOW_COUNTER_WITHIN = DAY, 15 * MINUTE
FLAG_KEYS = "status", "quality", "flag", "qc"  # beside a `value`
_DEVICE = "deviceName"
_TIME_NAME = re.compile(r"(?<!up)(time|date)|stamp|_at$", re.I)
_NOT_BARE = re.compile(rf"{_TIME_NAME.pattern}|^(t|site|value)$", re.I)
_LIKE_A_TIME = re.compile(r"\d{4}[-/]\d\d?[-/]\d|\d\d?[-./]\w{1,3}[-./]\d{4}|1[5-9]\d{8}(\d{3})*(\.\d+)?$")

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
    payload: object = None  # an uplink's bytes, in Base64; None if they were left out
    unit: object = None  # of its one field

    @property
    def label(self) -> str:
        return f"the device {self.devices[0]!r}" if self.devices else "an unnamed device"


class Uplinks:
    """The latest uplinks of the sites' own devices, by which an empty one and a repeated one are known."""

    def __init__(self) -> None:
        self._latest: dict[str, deque[DeviceReport]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))
        self._of_no_bytes: dict[str, JsonObject] = {}  # what each device's codec has made of an empty uplink

    def checked(self, uplink: DeviceReport, site: str) -> DeviceReport:
        """A repeat gets the time of the first, which makes its readings duplicates."""
        device = uplink.devices[0].lower()
        latest, is_empty = self._latest[device], uplink.payload == ""
        # A server leaves empty bytes out, but so does a filter, from the day it is set. Only then do the fields vary.
        if uplink.payload is None and latest and latest[-1].payload:
            is_empty = self._of_no_bytes.setdefault(device, uplink.fields) == uplink.fields
        else:
            self._of_no_bytes.pop(device, None)
        if is_empty:
            raise Refused(Reason.NO_VALUE, f"the uplink of {uplink.label} has no bytes, so it has no readings", site)
        for first in latest:
            if _repeats(uplink, first):
                return uplink._replace(time=first.time)
        latest.append(uplink)
        return uplink


def _repeats(uplink: DeviceReport, first: DeviceReport) -> bool:
    if not uplink.counter or uplink.counter != first.counter:
        return False
    differing = [name for name, value in uplink.fields.items() if value != first.fields.get(name)]
    # A codec may add the time of its run to the fields.
    same = not differing or bool(
        uplink.payload and uplink.payload == first.payload and all(map(_TIME_NAME.search, differing))
    )
    within = _REPEATED_WITHIN if uplink.counter > _REMEMBERED else _LOW_COUNTER_WITHIN
    return same and abs(stamp(str(first.time)) - stamp(str(uplink.time))) >> 1 < within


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
    if is_thingsboard_gateway(document):
        return at_most({**each, _DEVICE: device} for device, reports in document.items() for each in reports)
    return list(_with_senml_bases(at_most(document))) if isinstance(document, list) else [document]


def is_thingsboard_gateway(document: object) -> TypeGuard[dict[str, list[JsonObject]]]:
    """Whether it has a list of telemetry under each device's name."""
    lists = document.values() if isinstance(document, dict) else ()
    return bool(lists) and all(
        isinstance(each, list) and all(isinstance(item, dict) and "values" in item for item in each) for each in lists
    )


def is_from_forwarder(payload: bytes) -> bool:
    """Whether a payload looks like Telegraf's or a LoRaWAN network server's."""
    return any(key in payload for key in (b'"fields"', b'"deviceInfo"', b'"end_device_ids"'))


def report(part: JsonObject, received: int | None) -> DeviceReport | None:
    """None if the part is in no form known here. `received` is when it first arrived, if that is known."""
    if "point" in part or "values" in part:
        is_thingsboard = ("ts" in part or _DEVICE in part) and part.keys().isdisjoint(("time", "point"))
        return _thingsboard(part, part.get("values"), received) if is_thingsboard else None
    if "deviceInfo" in part:
        return _chirpstack(part)
    if "end_device_ids" in part:
        return _things_stack(part)
    if "fields" in part:
        return _telegraf(part)
    if is_senml(part):
        return _senml(part, received)
    # ThingsBoard's bare keys and values. One with a time under a name that is not known must not be taken as new.
    has_other_time = any(_LIKE_A_TIME.match(str(value)) for value in part.values()) and "ts" not in part
    is_bare = part and not has_other_time and not any(_NOT_BARE.search(key) for key in part)
    return _thingsboard(part, part, received) if is_bare else None


def _thingsboard(part: JsonObject, values: object, received: int | None) -> DeviceReport:
    if not isinstance(values, dict):
        raise Refused(Reason.BAD_MESSAGE, "in ThingsBoard's telemetry, `values` is an object")
    time, devices = part.get("ts", received and received / SECOND), _texts(part, _DEVICE)
    site = next(iter(_texts(part, "site")), None)
    return DeviceReport(devices, time, dict(at_most(_leaves(values))), named_by_user=not devices, site=site)


def _chirpstack(event: JsonObject) -> DeviceReport:
    devices = _texts(event["deviceInfo"], "devEui", "deviceName")
    if not event.keys() & {"object", "data", "fPort"}:
        raise Refused(Reason.BAD_MESSAGE, "this ChirpStack event is not an uplink; send only the `up` events")
    found = _uplink(devices, event.get("time"), event.get("object"), "the codec of its device profile in ChirpStack")
    port = event.get("fPort", 0 if "deduplicationId" in event and "data" not in event else None)  # else it is filtered
    return _framed(found, event.get("fCnt"), port, event.get("data"))


def _things_stack(event: JsonObject) -> DeviceReport:
    devices = _texts(event["end_device_ids"], "dev_eui", "device_id")
    uplink = event.get("uplink_message")
    if not isinstance(uplink, dict):
        raise Refused(Reason.BAD_MESSAGE, "this event of The Things Stack is not an uplink; send only uplink messages")
    time = uplink.get("received_at") or event.get("received_at")
    found = _uplink(devices, time, uplink.get("decoded_payload"), "its codec (payload formatter) in The Things Stack")
    payload = uplink.get("frm_payload", "" if "session_key_id" in uplink else None)  # only a filter drops that key
    return _framed(found, uplink.get("f_cnt"), uplink.get("f_port"), payload)


def _framed(uplink: DeviceReport, counter: object, port: object, payload: object) -> DeviceReport:
    """The LoRaWAN servers leave out a counter or a port of 0, and port 0 carries no data."""
    counter = counter if type(counter) is int and 0 <= counter < 2**32 else 0
    return uplink._replace(counter=counter, has_data=bool(port) and payload != "", payload="" if port == 0 else payload)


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
        yield from ((f"{path}.{key}", node[key]) for key in (*FLAG_KEYS, "unit") if key in node)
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
            bases |= given | ({"bu": part["bu"]} if "bu" in part else {})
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
    unit = record.get("u", record.get("bu")) if key != "s" else None  # a sum is in that unit times seconds
    return DeviceReport([device] if device else [], time, {name: value}, (whole,), not device, unit=unit)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _LONGEST_NAME


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _texts(holder: object, *keys: str) -> list[str]:
    return [holder[key] for key in keys if isinstance(holder, dict) and _is_name(holder.get(key))]
