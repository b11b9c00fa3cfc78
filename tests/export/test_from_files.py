"""`damstream export SITE FILE...`: the three formats, what is selected, and reading an export back."""

import csv
import json
import os
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from damstream.errors import Unreachable
from damstream.export import output, table, workbook
from damstream.intake.files import read_files
from damstream.site.file import load_site
from tests.terminal import refused, run

FORMATS = ["csv", "xlsx", "parquet"]
NAMES = ["=1+1", "@x", "-3", "007", '<a>&"b", c', "大坝_x0041_"]
VALUES = [0.1 + 0.2, 1.234, -1e-300, 123456789.12345679, 1 / 3, 0.0]
SITE = """[site]
id = "weir"
structure = "gravity"
timezone = "Europe/Paris"
[loads]
reservoir_level = "level"
[[points]]
id = "PZ"
was = ["PZ-old"]
quantity = "piezometric_level"
calibration = { scale = 0.1, offset = 169 }
""" + "".join(f'[[points]]\nid = {json.dumps(name)}\nquantity = "flow"\n' for name in NAMES)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(table, "PAGE_ROWS", 4)
    (tmp_path / "site.toml").write_text(SITE, encoding="utf-8")
    rows = [("2024-07-02 00:30", "PZ", "dry"), ("2024-07-01 23:59:59.000001", "PZ", 331.7)]
    rows += [("2024-06-30 23:00", "PZ", "not read"), ("2024-07-01 00:00", "level", 224.3)]
    rows += [("2024-07-01 12:00", name, value) for name, value in zip(NAMES, VALUES, strict=True)]
    with (tmp_path / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("time", "point", "value"), *rows])


def export(*options, source="in.csv", out="out.csv"):
    run("export", "site.toml", source, "--out", out, *options)
    return out


def rows_of(path):
    return pl.read_csv(path, infer_schema=False).rows()


def test_the_readings_are_in_time_order_calibrated_and_in_utc():
    header, *lines = Path(export()).read_text(encoding="utf-8").splitlines()
    assert header == "time,point,value,status,revision"
    assert lines[:2] == ["2024-06-30T21:00:00Z,PZ,,not_read,0", "2024-06-30T22:00:00Z,level,224.3,measured,0"]
    assert lines[-2:] == [
        f"2024-07-01T21:59:59.000001Z,PZ,{169 + 0.1 * 331.7},measured,0",
        "2024-07-01T22:30:00Z,PZ,,dry,0",
    ]


@pytest.mark.parametrize("options", [(), ("--revisions",)], ids=["plain", "revisions"])
@pytest.mark.parametrize("suffix", FORMATS)
def test_an_export_reads_back_as_the_same_readings(suffix, options, monkeypatch):
    monkeypatch.setattr(workbook, "SHEET_ROWS", 3)
    site = load_site("site.toml")
    given, back = read_files(site, ["in.csv"]), read_files(site, [export(*options, out=f"out.{suffix}")])
    assert (given.readings.size, back.rejected, back.notes) == (10, [], [])
    for name in ("channel", "time", "value", "status"):
        np.testing.assert_array_equal(getattr(back.readings, name), getattr(given.readings, name))
    never_calibrated = given.readings.channel != site.index["PZ"]
    np.testing.assert_array_equal(back.readings.raw, np.where(never_calibrated, given.readings.raw, np.nan))


def test_an_export_with_its_columns_moved_and_in_capitals_is_not_calibrated_again():
    frame = pl.read_csv(export(), infer_schema=False)
    frame.select(frame.columns[::-1]).rename(str.upper).write_csv("edited.csv")
    assert rows_of(export(source="edited.csv", out="again.csv")) == frame.rows()


def test_no_name_is_a_formula_in_csv():
    assert {"'=1+1", "'@x", "'-3", "007"} <= {point for _, point, *_ in rows_of(export())}


def test_a_workbook_has_text_numbers_and_the_sites_dates_on_as_many_sheets_as_needed(monkeypatch):
    monkeypatch.setattr(workbook, "SHEET_ROWS", 5)
    with zipfile.ZipFile(export(out="out.xlsx")) as book:
        tags = {
            each.tag.rpartition("}")[2] for name in book.namelist() for each in ElementTree.XML(book.read(name)).iter()
        }
    assert "is" in tags and "f" not in tags
    sheets = pl.read_excel("out.xlsx", sheet_id=0)
    assert [sheet.height for sheet in sheets.values()] == [5, 5]
    whole = pl.concat(sheets.values())
    assert set(whole["point"]) == {*NAMES, "PZ", "level"}
    assert (whole["value"].dtype, str(whole["site_time"][-1])) == (pl.Float64, "2024-07-02 00:30:00")


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("--from 2024-07-01 --to 2024-07-01", ["06-30T22:00", "07-01T21:59"]),
        ("--from 2024-07-01T00:00Z", ["07-01T21:59", "07-01T22:30"]),
        ("--to 2024-07-01T00:00", ["06-30T21:00", "06-30T22:00"]),
        ("--from 0001-01-01 --to 9999-12-31", ["06-30T21:00", "06-30T22:00", "07-01T21:59", "07-01T22:30"]),
    ],
)
def test_a_period_is_in_the_sites_zone_and_includes_both_ends(options, times):
    rows = rows_of(export("--point", "PZ-old", "--point", "level", *options.split()))
    assert [time[5:16] for time, *_ in rows] == times


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_export_with_no_rows_has_its_header(suffix):
    path = export("--from", "2025-01-01", out=f"out.{suffix}")
    frame = pl.read_excel(path) if suffix == "xlsx" else getattr(pl, f"read_{suffix}")(path)
    assert (frame.height, frame.columns[:5]) == (0, ["time", "point", "value", "status", "revision"])


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_export_that_fails_leaves_the_earlier_file_and_nothing_else(suffix, tmp_path):
    frame, path = pl.read_parquet(export(out="first.parquet")), tmp_path / f"out.{suffix}"
    path.write_text("earlier")
    before = set(tmp_path.iterdir())

    def cut_short():
        yield frame
        raise Unreachable("the service has gone")

    with pytest.raises(Unreachable):
        output.write_export(path, cut_short(), "UTC")
    assert (path.read_text(), set(tmp_path.iterdir())) == ("earlier", before)


def test_a_link_is_written_through_and_a_pipe_is_left_alone(tmp_path):
    (tmp_path / "link.csv").symlink_to("target.csv")
    export(out="link.csv")
    assert len(rows_of("target.csv")) == 10
    os.mkfifo("pipe.csv")
    assert "not an ordinary file" in refused("export", "site.toml", "in.csv", "--out", "pipe.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.csv --out o.csv --point levl", "no point or load named 'levl'; did you mean 'level'?"),
        ("in.csv --out o.txt", "must end in .csv, .xlsx, .parquet"),
        ("in.csv --out in.csv", "is one of the inputs"),
        ("in.csv --out none/o.csv", "there is no folder none"),
        ("in.csv --out o.csv --from 2024-07-02 --to 2024-07-01", "is after"),
        ("in.csv --out o.csv --from 01/07/2024", "write a time such as"),
        ("in.csv --out o.csv --to 2024-10-27T02:30", "came twice in Europe/Paris"),
        ("--out o.csv", "say what to export"),
        ("--out o.csv --data .", "is not a data folder"),
        ("--out o.csv --archive none.sqlite", "there is no archive"),
    ],
)
def test_a_wrong_command_gets_a_message_and_writes_nothing(arguments, message, tmp_path):
    assert message in refused("export", "site.toml", *arguments.split())
    assert {path.name for path in tmp_path.iterdir()} == {"site.toml", "in.csv"}
