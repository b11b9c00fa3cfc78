"""Telling a file's format by its contents, whatever it is called."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

from damstream.intake.header import Recognise
from damstream.intake.sheets import Sheet, as_text, binary_sheets, is_text, json_sheet, text_sheet
from damstream.intake.third_party import is_senml, is_thingsboard_gateway
from damstream.types.site import Layout

_JSON = re.compile(r"\s*(\{|\[\s*[{\]])")
_MESSAGE_KEYS = {"point", "values", "deviceInfo", "end_device_ids", "result", "fields", "metrics", "n", "bn"}


class Payloads(NamedTuple):
    """A file of messages."""

    payloads: list[bytes]
    lines: list[int]
    by_line: bool = True  # false for one JSON document, whose `lines` number its messages


def open_file(data: bytes, name: str, layout: Callable[[str], Layout], recognise: Recognise) -> list[Sheet] | Payloads:
    """`layout` gives that of a sheet of this file, by the sheet's name."""
    title = PurePath(name).stem
    if not is_text(data):
        return binary_sheets(data, name, title, recognise, lambda tab: layout(tab).header_line)
    text = as_text(data, name, layout("").encoding)
    if not text or text.isspace():
        return []
    if _JSON.match(text):
        return _json(text, name, title)
    return [text_sheet(text, name, title, recognise, layout("").header_line)]


def _json(text: str, name: str, title: str) -> list[Sheet] | Payloads:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):  # then it is a message a line, and each bad line is rejected alone
        lines = text.encode().split(b"\n")
        numbers = [number for number, line in enumerate(lines, 1) if line and not line.isspace()]
        found = Payloads([lines[number - 1] for number in numbers], numbers)
    else:
        # An array is taken apart, so that the limits on one message do not apply to it. SenML records need each other.
        apart = isinstance(document, list) and not any(map(is_senml, document))
        parts = document if apart else [document]
        found = Payloads([json.dumps(each).encode() for each in parts], list(range(1, len(parts) + 1)), False)
    records: list[Any] = []
    with suppress(ValueError, RecursionError):
        records = list(takewhile(_is_row, map(json.loads, found.payloads)))
    return [json_sheet(records, name, title)] if records and len(records) == len(found.payloads) else found


def _is_row(record: object) -> bool:
    return isinstance(record, dict) and _MESSAGE_KEYS.isdisjoint(record) and not is_thingsboard_gateway(record)
