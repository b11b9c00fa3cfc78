"""A file of any tabular format as named columns, without its title rows."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from damstream.errors import InputError
from damstream.intake.charset import decode_text
from damstream.intake.timestamps import is_date
from damstream.intake.workbook_size import MOST_CELLS, check_workbook_size

if TYPE_CHECKING:
    import polars as pl

# Says whether a cell is a name that the header would hold.
Recognise = Callable[[str], bool]

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 100  # how far down a header is looked for
_DATED_TITLES = 8  # after more rows with a date than this, the readings have begun
_NAMES_SEEN = 40  # cells of a row that are enough to tell what it is
_NUMBER = re.compile(r"-?\d+[.,]?\d*")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NOT_TABLES = (b"\x1f\x8b", b"%PDF", b'"TOB')  # gzip, PDF and Campbell's binary files


class Header(NamedTuple):
    names: list[str]
    line: int  # counted from 1
    separator: str


class Sheet(NamedTuple):
    place: str  # the file, and the sheet if it has several
    title: str  # the name of the sheet, or of the file without its suffix
    names: list[str]
    columns: "list[pl.Series]"  # text has one more than `names`: the cells of rows that are too long
    first_line: int
    separator: str = ""
    device: str | None = None


def is_text(data: bytes) -> bool:
    return not data.startswith((*_WORKBOOKS, b"PAR1"))


def as_text(data: bytes, name: str, encoding: str | None) -> str:
    if data.startswith(_NOT_TABLES):
        raise InputError(f"{name} is not a table: save it as CSV, xlsx, Parquet, JSON Lines or TOA5, uncompressed")
    text = decode_text(data, name, encoding).replace("\0", "")  # a logger that loses power leaves these
    return text if "\n" in text else text.replace("\r", "\n")


def find_header(text: str, recognise: Recognise) -> Header:
    lines = text[: 2**22].split("\n", _TITLE_ROWS)[:_TITLE_ROWS]
    ways = (
        Header(split_line(line, separator), number, separator)
        for number, line in enumerate(lines, 1)
        for separator in [each for each in _SEPARATORS if each in line] or ","
    )
    return _likeliest(ways, recognise)


def _likeliest(rows: Iterable[Header], recognise: Recognise) -> Header:
    """The row that has no date and the most names we know, or failing that the most words."""
    best, found, dated = (-1, -1), Header([], 0, ","), 0
    for row in rows:
        cells = [cell for cell in row.names if cell]
        if any(map(is_date, cells[:_NAMES_SEEN])):
            fits = best[0] > 0 and len(row.names) == len(found.names) and any(map(_NUMBER.fullmatch, cells))
            if fits or (dated := dated + 1) > _DATED_TITLES:
                break
            continue
        words = sum(any(map(str.isalpha, cell)) for cell in cells)
        if (score := (sum(map(recognise, cells[:_NAMES_SEEN])) * (len(cells) > 1), words)) > best:
            best, found = score, row
    return found


def split_line(line: str, separator: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([line.strip("\r\n")], delimiter=separator, skipinitialspace=True))
        ]
    except (csv.Error, StopIteration):
        return [line]


def text_sheet(text: str, name: str, title: str, recognise: Recognise) -> Sheet:
    import polars as pl

    device = None
    top = split_line(text[:1000].partition("\n")[0], ",")
    if len(top) > 1 and top[0] == "TOA5":  # the station, then names, units and processing, a line each
        header, device = Header(split_line([*text.split("\n", 2), ""][1], ","), 2, ","), top[1]
    else:
        header = find_header(text, recognise)
    body = "".join(text.split("\n", header.line)[header.line :])
    _check_density(body.count("\n"), len(header.names), len(text), name)
    schema = {str(number): pl.String for number in range(len(header.names) + 1)}
    # A first row of full width, since polars takes the number of columns from it.
    data = (header.separator.join(schema) + "\n" + body).encode()
    try:
        frame = pl.read_csv(data, separator=header.separator, schema=schema, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError:
        # A quote is left open, as when a logger loses power in mid-line: keep the damage to that line.
        rows = [(split_line(line, header.separator) + [""] * len(schema))[: len(schema)] for line in body.split("\n")]
        frame = pl.DataFrame(rows, schema, orient="row")
    return Sheet(name, title, header.names, frame.get_columns(), header.line + 1, header.separator, device)


def _check_density(rows: int, columns: int, written: int, name: str) -> None:
    """Refuse a huge table that is nearly empty.

    Short rows are filled out to the header's width, so a small file can stand for an enormous table.
    """
    if rows * columns > max(MOST_CELLS // 10, 2 * written):
        raise InputError(f"{name} has {columns:,} columns, but its {rows:,} rows leave nearly all of them out")


def binary_sheets(data: bytes, name: str, title: str, recognise: Recognise) -> list[Sheet]:
    import fastexcel
    import polars as pl

    try:
        if data.startswith(_WORKBOOKS):
            return list(_workbook(data, name, title, recognise))
        frame = pl.read_parquet(io.BytesIO(data))
        return [Sheet(name, title, [each.strip() for each in frame.columns], frame.get_columns(), 1)]
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{name} is damaged or cannot be read: {str(error).splitlines()[0]}") from None


def _workbook(data: bytes, name: str, title: str, recognise: Recognise) -> Iterator[Sheet]:
    import fastexcel
    import polars as pl

    if data.startswith(b"PK"):
        check_workbook_size(data, name)
    book = fastexcel.read_excel(data)
    for tab in book.sheet_names:
        cells, numbers = (
            book.load_sheet(tab, header_row=None, skip_rows=0, dtypes=kind).to_polars() for kind in ("string", "float")
        )
        if cells.is_empty():
            continue
        # As text, a number is rounded to nine decimals.
        columns = [
            pl.select(
                pl.when(text.cast(pl.Float64, strict=False) != exact).then(exact.cast(pl.String)).otherwise(text)
            ).to_series()
            for text, exact in zip(cells, numbers, strict=True)
        ]
        top = [[(cell or "").strip() for cell in row] for row in cells.head(_TITLE_ROWS).rows()]
        names, line, _ = _likeliest((Header(row, number, "") for number, row in enumerate(top, 1)), recognise)
        place, label = (f"{name}[{tab}]", tab) if len(book.sheet_names) > 1 else (name, title)
        yield Sheet(place, label, names, [column[line:] for column in columns], line + 1)


def json_sheet(records: list[dict[str, object]], name: str, title: str) -> Sheet:
    """JSON objects that are the rows of a table, as data-frame libraries write them."""
    import polars as pl

    keys = list({key: None for record in records for key in record})
    _check_density(len(records), len(keys), 5 * sum(map(len, records)), name)
    cells = [[None if record.get(key) is None else _whole(str(record[key])) for record in records] for key in keys]
    return Sheet(name, title, list(map(_whole, keys)), [pl.Series(each, dtype=pl.String) for each in cells], 1)


def _whole(text: str) -> str:
    """The text with "?" for each lone surrogate, which JSON can spell and UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()
