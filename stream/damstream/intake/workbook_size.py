"""Refusing an xlsx workbook that would take too much memory, before it is parsed.

The parser makes room for every cell from A1 to the last one used, and ends the process if it cannot.
"""

import io
import re
import zipfile
import zlib

from damstream.errors import InputError

MOST_CELLS = 20_000_000  # about 2 GB once parsed
_MOST_UNPACKED = 1 << 30  # bytes
_BLOCK = 1 << 20
_LONGEST_TAG = 1000
# The start of a cell that has contents. One that is only formatted closes itself.
_CELL = re.compile(rb"""[<:]c\s[^<>]{0,200}?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]{0,200}(?<!/)>""")


def check_workbook_size(data: bytes, name: str) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED:
                raise InputError(f"{name} unpacks to over {_MOST_UNPACKED >> 30} GB; save it in parts, or as CSV")
            cells = 0
            for member in archive.infolist():
                column, row = _extent(archive, member)
                if (cells := cells + _column_number(column) * row) > MOST_CELLS:
                    raise InputError(
                        f"{name} spans over {MOST_CELLS:,} cells: {member.filename} reaches column {column} and row "
                        f"{row}; delete any stray cell out there, or save it as CSV"
                    )
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} is damaged or cannot be read: {error}") from None


def _extent(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[str, int]:
    """The last column and the last row that have a cell. Reading to the end also proves the size that is declared."""
    columns, row, block = {b""}, 0, b""
    with archive.open(member) as file:
        while more := file.read(_BLOCK):
            block = block[-_LONGEST_TAG:] + more
            if found := _CELL.findall(block):
                letters, numbers = zip(*found, strict=True)
                columns = {max(columns.union(letters), key=lambda each: (len(each), each.upper()))}
                row = max(row, *map(int, set(numbers)))
    return columns.pop().decode().upper(), row


def _column_number(letters: str) -> int:
    """
    >>> _column_number("A"), _column_number("XFD")
    (1, 16384)
    """
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))
