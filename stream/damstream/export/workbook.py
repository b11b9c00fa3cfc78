"""An export as an xlsx workbook (ECMA-376, part 1), written from whole columns.

XlsxWriter and openpyxl keep 16 digits of a number, so a reading that was sent back in would count as a correction.
They also take a Python call for each cell.
"""

import re
from collections.abc import Iterable, Iterator
from html import escape
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl

from damstream.clock import DAY
from damstream.writers.frames import with_times_as_text

SHEET_ROWS = 2**20 - 1  # below the header

_AT_ONCE = 10_000  # rows, whose XML is many times their size
_SERIAL_1970 = 25_569  # a spreadsheet counts days from 1900
_DATE_STYLE = 1
_WIDE = {"time", "point", "source", "arrived", "note", "site_time"}
# What XML cannot hold is written as _xHHHH_, and so is the underscore of a text that already looks like that.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _RELATION = f"{_SCHEMAS}/spreadsheetml/2006/main", f"{_SCHEMAS}/officeDocument/2006/relationships"
_STYLES = f"""<styleSheet xmlns="{_MAIN}">
<numFmts count="1"><numFmt numFmtId="164" formatCode="yyyy\\-mm\\-dd\\ hh:mm:ss"/></numFmts>
<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>
<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>
<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>
<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>
<cellXfs count="2"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>
<xf numFmtId="164" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/></cellXfs>
<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>
</styleSheet>"""


def write_workbook(path: Path, frames: Iterable[pl.DataFrame], timezone: str) -> None:
    """Rows that do not fit a sheet go on in the next, under the same header.

    A spreadsheet's dates have no zone, so times are text. A last column, `site_time`, has them as dates in `timezone`.
    """
    site_time = pl.col("time").dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    frames = (with_times_as_text(frame.with_columns(site_time=site_time)) for frame in frames)
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as book:
        for sheet, pieces in groupby(_pieces(frames), itemgetter(0)):
            with book.open(f"xl/worksheets/sheet{sheet}.xml", "w") as file:
                for _, above, frame in pieces:
                    if not above:
                        file.write(_top(frame.columns).encode())
                    file.write(_rows(frame, above + 2).encode())
                file.write(b"</sheetData></worksheet>")
        for name, text in _other_parts(range(1, sheet + 1)).items():
            book.writestr(name, _XML + text)


def _pieces(frames: Iterable[pl.DataFrame]) -> Iterator[tuple[int, int, pl.DataFrame]]:
    """The frames in pieces that each lie on one sheet, with the sheet's number and the rows above them there."""
    done = 0
    for frame in frames:
        rest = frame
        while rest.height:
            sheet, above = divmod(done, SHEET_ROWS)
            size = min(SHEET_ROWS - above, _AT_ONCE)
            piece, rest = rest[:size], rest[size:]
            yield sheet + 1, above, piece
            done += piece.height
    if not done:
        yield 1, 0, frame


def _top(names: list[str]) -> str:
    """A sheet up to the end of its header, which stays in view."""
    pane = '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    widths = "".join(
        f'<col min="{number}" max="{number}" width="{22 if name in _WIDE else 12}" customWidth="1"/>'
        for number, name in enumerate(names, 1)
    )
    return (
        f'{_XML}<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0">{pane}</sheetView></sheetViews>'
        f"<cols>{widths}</cols><sheetData>{_rows(pl.DataFrame({name: [name] for name in names}), 1)}"
    )


def _rows(frame: pl.DataFrame, first: int) -> str:
    """Text goes into inline strings, which no spreadsheet runs as a formula. A cell's place follows from its order."""
    cells = [pl.lit('<row r="'), pl.int_range(first, first + frame.height), pl.lit('">')]
    for column in frame:
        if column.dtype == pl.String:
            space = ' xml:space="preserve"' if column.str.contains(r"^\s|\s$|\n").any() else ""
            cell = pl.format(f'<c t="inlineStr"><is><t{space}>{{}}</t></is></c>', pl.lit(_escaped(column)))
        elif column.dtype == pl.Datetime:
            days = column.dt.epoch("us") / DAY + _SERIAL_1970
            cell = pl.format(f'<c s="{_DATE_STYLE}"><v>{{}}</v></c>', pl.lit(days))
        else:
            cell = pl.format("<c><v>{}</v></c>", pl.lit(column))
        cells.append(cell.fill_null("<c/>"))
    return pl.select(pl.concat_str(*cells, pl.lit("</row>")).str.join()).item() if frame.height else ""


def _escaped(column: pl.Series) -> pl.Series:
    awkward = column.filter(column.str.contains(r"[&<>\x00-\x1f\ufffe\uffff]|_x")).unique().to_list()
    escaped = [escape(_UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)) for text in awkward]
    return column.replace(awkward, escaped) if awkward else column


def _other_parts(sheets: range) -> dict[str, str]:
    def relations(*targets: tuple[str, str]) -> str:
        each = (
            f'<Relationship Id="rId{number}" Type="{_RELATION}/{kind}" Target="{target}"/>'
            for number, (kind, target) in enumerate(targets, 1)
        )
        return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(each)}</Relationships>'

    parts = [*(("worksheet", f"worksheets/sheet{number}.xml") for number in sheets), ("styles", "styles.xml")]
    kinds = "".join(
        f'<Override PartName="/xl/{name}" '
        f'ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.{kind}+xml"/>'
        for kind, name in [("sheet.main", "workbook.xml"), *parts]
    )
    tabs = "".join(f'<sheet name="Readings {number}" sheetId="{number}" r:id="rId{number}"/>' for number in sheets)
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{kinds}</Types>',
        "_rels/.rels": relations(("officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATION}">'
        f"<bookViews><workbookView/></bookViews><sheets>{tabs}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": relations(*parts),
        "xl/styles.xml": _STYLES,
    }
