"""Small inputs that cost a careless reader its process, its memory or its time."""

import io
import json
import zipfile

import polars as pl
import xlsxwriter


def workbook(*stray):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["time", "P1"])
        sheet.write_row(1, 0, ["2020-01-01", 1])
        for cell in stray:
            sheet.write(cell, "x")
    return file.getvalue()


def repacked(data, change):
    """The workbook with `change` applied to its sheet's XML. It gives the new XML in parts."""
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as member:
                for part in change(old.read(name)) if name.endswith("sheet1.xml") else [old.read(name)]:
                    member.write(part)
    return file.getvalue()


def stray_cell_without_address():
    """A cell need not say where it is, so only the parser finds this one."""
    row = b'<row r="1048576">' + b"<c/>" * 16_383 + b"<c><v>1</v></c></row></sheetData>"
    return repacked(workbook(), lambda xml: [xml.replace(b"</sheetData>", row)])


def zip_bomb():
    return repacked(workbook(), lambda xml: [xml, *[b" " * 2**20] * 1025])


def parquet_bomb():
    """One long text, stored once, in each of many rows."""
    file = io.BytesIO()
    cell = pl.repeat("x" * 100_000, 100_000, dtype=pl.Categorical)
    pl.select(time=cell, P1=cell).write_parquet(file)
    return file.getvalue()


def wide_and_empty():
    return (
        "time,P1," + ",".join(f"c{number}" for number in range(20_000)) + "\n" + "2020-01-01,1\n" * 100_000
    ).encode()


def a_key_for_each_row():
    return "".join(json.dumps({"time": "2020-01-01", f"c{number}": 1}) + "\n" for number in range(50_000)).encode()


BAD_LINES = b"{x\n" * (4_000_000 // 3)
BAD_CELLS = b"time,P1,level\n" + b"2020-01-01,x,y\n" * 260_000
CONFLICTS = b"time,P1\n" + b"".join(b"2020-01-01,%d\n" % number for number in range(200_000))
