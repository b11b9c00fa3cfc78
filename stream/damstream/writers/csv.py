"""Result files. Text that a spreadsheet would run as a formula is written with a leading apostrophe."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

import msgspec

_FORMULA = re.compile(r"^ *[-=+@\t\r]")  # the start of a text that a spreadsheet would run

Columns = type[msgspec.Struct] | Sequence[str]
Row = msgspec.Struct | Sequence[object]


class CsvWriter:
    """Writes records of one type, or rows with the named columns. An unknown value is an empty cell."""

    def __init__(self, file: TextIO, columns: Columns) -> None:
        self._writer = csv.writer(file)
        names = columns.__struct_fields__ if isinstance(columns, type) else columns
        # Files need no `schema`: their header says what they hold.
        self._width = len(names) - (isinstance(columns, type) and names[-1] == "schema")
        self._writer.writerow(map(_cell, names[: self._width]))

    def write(self, records: Iterable[Row]) -> None:
        rows = (msgspec.structs.astuple(row) if isinstance(row, msgspec.Struct) else row for row in records)
        self._writer.writerows(map(_cell, row[: self._width]) for row in rows)


def write_csv(path: Path, columns: Columns, records: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        CsvWriter(file, columns).write(records)


def as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _cell(value: object) -> object:
    if isinstance(value, float):
        return value if value == value else None
    if isinstance(value, str):
        return as_text(value)
    return " ".join(value) if isinstance(value, tuple) else value
