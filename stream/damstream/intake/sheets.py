"""A file of any tabular format as named columns, without its title rows."""

import io
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from damstream.errors import InputError
from damstream.intake.charset import decode_text
from damstream.intake.header import TITLE_ROWS, Header, Recognise, find_header, likeliest, split_aligned, split_line
from damstream.intake.timestamps import is_date
from damstream.intake.workbook import MOST_CELLS, prepare_workbook

if TYPE_CHECKING:
    import polars as pl

HeaderLine = Callable[[str], int | None]  # for a sheet's name, the line that the site file gives

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SERIAL = re.compile(r"(?:serial[ _]?(?:number|no)?|s/n|location)\W*(\w*\d\w*)", re.I)
_NOT_TABLES = (b"\x1f\x8b", b"%PDF", b'"TOB')  # gzip, PDF and Campbell's binary files


class NoTable(InputError):
    """A sheet has no header, or no times."""


class Sheet(NamedTuple):
    place: str  # the file, and the sheet if it has several
    title: str  # the name of the sheet, or of the file without its suffix
    names: list[str]
    columns: "list[pl.Series]"  # text has one more than `names`: the cells of rows that are too long
    first_line: int
    separator: str = ""
    device: str | None = None  # a TOA5 table's station
    tab: str = ""  # the name of a workbook's sheet, or of a TOA5 table
    hidden: bool = False
    serial_1970: int = 25_569  # 1 January 1970 as a spreadsheet's day
    titles: Sequence[list[str]] = ()  # the rows above the header
    cover: Sequence[str] = ()  # the lines of the workbook's sheets that are not mostly dated rows
    # What `layout.plain_tables` finds:
    over: Sequence[str] = ()  # the row just above the names
    groups: Sequence[str] = ()  # each column's upper name, if the header has two rows of names
    under: Sequence[list[str]] = ()  # rows of units and the like
    rows_a_line: int = 1

    @property
    def serial(self) -> str:
        """The serial number that a title or the header gives, as the file of one instrument does."""
        match = _SERIAL.search(" ".join(cell for row in (*self.titles, self.names) for cell in row))
        return match[1] if match else ""


def is_text(data: bytes) -> bool:
    return not data.startswith((*_WORKBOOKS, b"PAR1"))


def as_text(data: bytes, name: str, encoding: str | None) -> str:
    if data.startswith(_NOT_TABLES):
        raise InputError(f"{name} is not a table: save it as CSV, xlsx, Parquet, JSON Lines or TOA5, uncompressed")
    text = decode_text(data, name, encoding).replace("\0", "")  # a logger that loses power leaves these
    return text if "\n" in text else text.replace("\r", "\n")


def text_sheet(text: str, name: str, title: str, recognise: Recognise, line: int | None) -> Sheet:
    import polars as pl

    if re.match(r"\s*<(\?xml|!doctype|html|table)", text, re.I):
        raise InputError(f"{name} is XML or HTML, which is not read; export it as CSV")
    top = split_line(text[:1000].partition("\n")[0], ",")
    is_toa5 = len(top) > 1 and top[0] == "TOA5"  # the station, then names, units and processing, a line each
    header = (
        Header(split_line([*text.split("\n", 2), ""][1], ","), 2, ",")
        if is_toa5
        else find_header(text, recognise, line)
    )
    if header.names and header.names[0].startswith('{"'):
        raise InputError(f"{name} has other text before its JSON, which starts by line {header.line}; remove that")
    *above, body = (text + "\n" * (text.count("\n", 0, 2**22) < header.line)).split("\n", header.line)
    sheet = Sheet(name, title, header.names, [], header.line + 1, header.separator)
    if is_toa5:
        sheet = sheet._replace(device=top[1], tab=top[-1])
    else:
        sheet = sheet._replace(titles=[split_line(each, header.separator.strip() or "\t") for each in above[:-1]])
    _check_density(body.count("\n"), len(header.names), len(text), name)
    if header.separator == " ":
        names, rows = split_aligned(above[-1], body.removesuffix("\n").split("\n"))
        columns = [pl.Series([cell or None for cell in cells], dtype=pl.String) for cells in zip(*rows, strict=True)]
        return sheet._replace(names=names, columns=columns)
    schema = {str(number): pl.String for number in range(len(header.names) + 1)}
    # A first row of full width, since polars takes the number of columns from it.
    data = (header.separator.join(schema) + "\n" + body).encode()
    try:
        frame = pl.read_csv(data, separator=header.separator, schema=schema, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError:
        # A quote is left open, as when a logger loses power in mid-line: keep the damage to that line.
        rows = [(split_line(line, header.separator) + [""] * len(schema))[: len(schema)] for line in body.split("\n")]
        frame = pl.DataFrame(rows, schema, orient="row")
    return sheet._replace(columns=frame.get_columns())


def _check_density(rows: int, columns: int, written: int, name: str) -> None:
    """Refuse a huge table that is nearly empty.

    Short rows are filled out to the header's width, so a small file can stand for an enormous table.
    """
    if rows * columns > max(MOST_CELLS // 10, 2 * written):
        raise InputError(f"{name} has {columns:,} columns, but its {rows:,} rows leave nearly all of them out")


def binary_sheets(data: bytes, name: str, title: str, recognise: Recognise, line: HeaderLine) -> list[Sheet]:
    import fastexcel
    import polars as pl

    try:
        if data.startswith(_WORKBOOKS):
            return _workbook(data, name, title, recognise, line)
        frame = pl.read_parquet(io.BytesIO(data))
        return [Sheet(name, title, [each.strip() for each in frame.columns], frame.get_columns(), 1)]
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{name} is damaged or cannot be read: {str(error).splitlines()[0]}") from None


def _workbook(data: bytes, name: str, title: str, recognise: Recognise, header_line: HeaderLine) -> list[Sheet]:
    import fastexcel
    import polars as pl

    data, from_1904 = prepare_workbook(data, name) if data.startswith(b"PK") else (data, False)
    book, sheets, cover = fastexcel.read_excel(data), [], list[str]()
    for tab in book.sheet_names:
        as_cells, as_numbers = (
            book.load_sheet(tab, header_row=None, skip_rows=0, dtypes=kind) for kind in ("string", "float")
        )
        cells, numbers = as_cells.to_polars(), as_numbers.to_polars()
        if cells.is_empty():
            continue
        # As text, a number is rounded to nine decimals.
        columns = [
            pl.select(
                pl.when(text.cast(pl.Float64, strict=False) != exact).then(exact.cast(pl.String)).otherwise(text)
            ).to_series()
            for text, exact in zip(cells, numbers, strict=True)
        ]
        top = [[(cell or "").strip() for cell in row] for row in cells.head(TITLE_ROWS).rows()]
        names, line, _ = likeliest(
            (Header(row, number, "") for number, row in enumerate(top, 1)), recognise, header_line(tab)
        )
        place, label = (f"{name}[{tab}]", tab) if len(book.sheet_names) > 1 else (name, title)
        hidden, titles = as_cells.visible != "visible", top[: max(line - 1, 0)]
        if not hidden and 2 * sum(any(map(is_date, row[:5])) for row in top) < len(top):
            cover += [" ".join(filter(None, row[:20])) for row in top]
        sheet = Sheet(place, label, names, [each[line:] for each in columns], line + 1, tab=tab, titles=titles)
        sheets.append(sheet._replace(hidden=hidden, serial_1970=sheet.serial_1970 - 1462 * from_1904))
    return [sheet._replace(cover=cover * (len(sheets) > 1)) for sheet in sheets]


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
