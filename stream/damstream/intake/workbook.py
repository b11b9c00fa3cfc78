"""Making an xlsx workbook fit for the parser.

The parser makes room for every cell from A1 to the last one used, and ends the process if it cannot. It also takes a
cell with an error for an empty one, and fails on errors that are newer than itself, such as #SPILL!.
"""

import io
import re
import zipfile
import zlib

from damstream.errors import InputError

MOST_CELLS = 20_000_000  # about 2 GB once parsed
_MOST_UNPACKED = 1 << 30  # bytes
_ERROR_CELL = re.compile(rb"""(<(?:\w+:)?c\s[^<>]{0,200}?\bt=["'])e(?=["'])""")
# The start of a cell that has contents. One that is only formatted closes itself.
_CELL = re.compile(rb"""[<:]c\s[^<>]{0,200}?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]{0,200}(?<!/)>""")


def prepare_workbook(data: bytes, name: str) -> tuple[bytes, bool]:
    """The workbook with its errors as text, and whether it counts days from 1904. One that is too large is refused."""
    prepared, from_1904 = io.BytesIO(), False
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(prepared, "w") as copy:
            if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED:
                raise InputError(f"{name} unpacks to over {_MOST_UNPACKED >> 30} GB; save it in parts, or as CSV")
            cells = 0
            for member in archive.infolist():
                with archive.open(member) as file:
                    text = file.read(member.file_size)
                column, row = _extent(text)
                if (cells := cells + _column_number(column) * row) > MOST_CELLS:
                    raise InputError(
                        f"{name} spans over {MOST_CELLS:,} cells: {member.filename} reaches column {column} and row "
                        f"{row}; delete any stray cell out there, or save it as CSV"
                    )
                copy.writestr(member.filename, _ERROR_CELL.sub(rb"\1str", text) if b">#" in text else text)
                from_1904 |= bool(re.search(rb"date1904=.(1|true)", text[:5000]))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} is damaged or cannot be read: {error}") from None
    return prepared.getvalue(), from_1904


def _extent(text: bytes) -> tuple[str, int]:
    """The last column and the last row that have a cell."""
    columns, row = {b""}, 0
    for cell in _CELL.finditer(text):
        columns.add(cell[1].upper())
        row = max(row, int(cell[2]))
    return max(columns, key=lambda each: (len(each), each)).decode(), row


def _column_number(letters: str) -> int:
    """
    >>> _column_number("A"), _column_number("XFD")
    (1, 16384)
    """
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))
