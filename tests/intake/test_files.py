import io
import json
from datetime import UTC, date, datetime, time
from itertools import permutations

import polars as pl
import pytest
import xlsxwriter

from damstream.errors import InputError
from damstream.intake.files import read_files
from tests.intake.dam import NOW, T, dam, listed

U = "2024-05-14T06:00:00Z"
CLEAN = [("H", T, 1880.5), ("P1", T, -1.25), ("H", U, 1881.0), ("P1", U, 204.1)]
WIDE = f"time,H,P1\n{T},1880.5,-1.25\n{U},1881,204.1\n"
LONG = "time,point,value\n" + "".join(f"{when},{name},{value}\n" for name, when, value in CLEAN)
TOA5 = """"TOA5","Crest","CR1000X","1","Std.03","CPU:dam.CR1X","2","Hourly"
"TIMESTAMP","RECORD","H","P1"
"TS","RN","m","mm"
"","","Smp","Avg"
"2024-05-13 06:00:00",0,1880.5,-1.25
"2024-05-14 06:00:00",1,1881,204.1
"""
DAYS = [datetime(2024, 5, 13, 6), datetime(2024, 5, 14, 6)]


def workbook(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return data.getvalue()


def parquet(frame):
    data = io.BytesIO()
    frame.write_parquet(data)
    return data.getvalue()


FRAME = pl.DataFrame({"time": DAYS, "H": [1880.5, 1881], "P1": pl.Series([-1.25, 204.1], dtype=pl.Float32)})
MESSAGES = [{"site": "dam", "time": when, "point": name, "value": value} for name, when, value in CLEAN]
SAME = {
    "long": LONG,
    "wide": WIDE,
    "tabs and CRLF": WIDE.replace(",", "\t").replace("\n", "\r\n"),
    "CR": LONG.replace("\n", "\r"),
    "decimal commas": LONG.replace(",", ";").replace(".", ","),
    "BOM": WIDE.encode("utf-8-sig"),
    "UTF-16": WIDE.encode("utf-16"),
    "Latin-1 title": ("Relatório de inspeção\nDate,13/05/2024\n\n" + WIDE).encode("latin-1"),
    "Excel's hint": "sep=;\n" + WIDE.replace(",", ";"),
    "case and spaces": LONG.upper().replace(",", " , ").replace("P1", "p1"),
    "empty rows": WIDE.replace("\n", "\n\n,,\n"),
    "trailing separator": WIDE.replace("\n", ",\n"),
    "units": WIDE.replace("H,P1\n", "H [m],P1 (mm)\nUTC,m,mm\n"),
    "joined files": WIDE.replace(U, "time,H,P1\n" + U),
    "date and hour apart": "Date,Time,H,P1\n13/05/2024,06:00,1880.5,-1.25\n14/05/2024,6:00,1881,204.1\n",
    "unnamed index": WIDE.removeprefix("time"),
    "serial days": "date,H,P1\n45425.25,1880.5,-1.25\n45426.25,1881,204.1\n",
    "TOA5": TOA5,
    "TOA5 after a power cut": TOA5 + "\0" * 50,
    "Parquet": parquet(FRAME),
    "Parquet with a zone": parquet(FRAME.with_columns(time=pl.Series([each.replace(tzinfo=UTC) for each in DAYS]))),
    "JSON Lines": "\n".join(map(json.dumps, MESSAGES)),
    "JSON array": json.dumps(MESSAGES, indent=2),
    "JSON rows": pl.read_csv(WIDE.encode()).write_ndjson(),
    "workbook": workbook(
        Cover=[["Annual report"]],
        Data=[[], ["Dam"], ["Date", "H", "P1"], [DAYS[0], 1880.5, -1.25], [DAYS[1], 1881, "204,1"]],
    ),
    "a sheet for each instrument": workbook(
        H=[["date", "value"], [DAYS[0], 1880.5], [DAYS[1], 1881]],
        P1=[["date", "hour", "value"], [date(2024, 5, 13), time(6), -1.25], [date(2024, 5, 14), time(6), 204.1]],
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_a_table_gives_the_same_readings(read, name):
    table = read(SAME[name])
    assert (table.readings, table.rejected) == (CLEAN, [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["Déb", "µ°³", "PZ–1", "Ø", "ÀÉÎÕÜ", "Não"])
def test_names_with_accents_survive_in_a_short_file(read, name, encoding):
    table = read(f"time,{name}\n{T},1\n".encode(encoding), site=dam(f'channel = "{name}"'))
    assert table.readings == [("P2", T, 1)]


def test_another_code_page_is_named_in_the_site_file(read):
    site = dam('channel = "库水位"\n[files]\nencoding = "gbk"')
    assert read(f"time,库水位\n{T},1\n".encode("gbk"), site=site).readings == [("P2", T, 1)]


def test_a_decimal_comma_set_for_some_files_does_not_spoil_the_others(read):
    site = dam('[files]\ndecimal = ","')
    book = workbook(A=[["time", "P1", "H"], [DAYS[0], 937.946, "12,5"]])
    for content in (f"time,P1,H\n{T},937.946,12.500\n", book):
        assert read(content, site=site).readings == [("H", T, 12.5), ("P1", T, 937.946)]


def test_a_workbook_keeps_every_digit(read):
    assert read(workbook(A=[["time", "P1"], [DAYS[0], 1.23456789e-8]])).readings == [("P1", T, 1.23456789e-8)]


@pytest.mark.parametrize("name", ["001", "NA", "=1+1", "<script>", "value", "tag", "site", "a,b", "nan"])
def test_any_text_can_name_a_point(read, name):
    site = dam(f'channel = "{name}"')
    for text in (f'time,"{name}"\n{T},2\n', f'time,point,value\n{T},"{name}",2\n'):
        assert read(text, site=site).readings == [("P2", T, 2)]


def test_a_column_in_another_unit_is_not_taken_for_the_point(read):
    table = read(f"time,H,P1 (Hz),battery\n{T},1,2000,12.5\n{U},1,2000,12.5\n")
    assert {name for name, *_ in table.readings} == {"H"}
    assert len(table.notes) == 1
    assert table.notes[0].endswith("columns that feed no point: P1 (Hz) and battery")


def test_a_toa5_station_is_a_device(read):
    site = dam('device = "Toe"\nchannel = "P1"')
    assert {name for name, *_ in read(TOA5.replace("Crest", "Toe"), site=site).readings} == {"H", "P2"}
    assert {name for name, *_ in read(TOA5, site=site).readings} == {"H", "P1"}


def test_every_row_is_accounted_for(read):
    rows = [
        f"{T},P1,1",
        f"{T},P1,1.0",
        "",
        f"{U},P1,",
        f"{U},P9,1",
        f"{U},P2,1,5",
        f"{U},H,-9999",
        "Total,H,3",
        f"{T},P2,7",
        f"{T},P2,8",
    ]
    table = read("Title\ntime,point,value\n" + "\n".join(rows))
    assert table.counts == {"accepted": 2, "duplicate": 1, "empty": 2, "rejected": 5}
    assert {each.source.rpartition(":")[2]: each.reason for each in table.rejected} == {
        "7": "unknown_point",
        "8": "bad_row",
        "9": "not_measured",
        "10": "bad_time",
        "11": "conflict",
    }
    assert table.readings == [("P1", T, 1), ("P2", T, 8)]


def test_a_line_cut_inside_its_quotes_costs_no_other_line(read):
    table = read(TOA5.replace('"2024-05-14', '"2024-05-1\n"2024-05-14'))
    assert table.readings == CLEAN


def test_status_columns_say_why_there_is_no_value(read):
    site = dam('[files]\nstatus = ["done", "state"]\ndry = "SECO"\nnot_read = "Não"\nmeasured = "Sim"')
    table = read(f"time,point,value,done,state\n{T},H,5,sim,odd\n{T},P1,0,Sim,seco\n{T},P2,,NAO,\n", site=site)
    assert table.readings == [("H", T, 5), ("P1", T, "dry"), ("P2", T, "not_read")]
    assert "taken as measured: odd;" in table.notes[0]


def test_not_read_never_displaces_a_reading(read):
    assert read(f"time,P1\n{T},4\n{T},not read\n").readings == [("P1", T, 4)]


def test_rows_of_another_site_are_not_ours(read):
    table = read(f"site,time,point,value\ndam,{T},P1,1\nweir,{T},P1,2\n")
    assert (table.readings, [each.reason for each in table.rejected]) == ([("P1", T, 1)], ["unknown_site"])


def test_the_order_of_files_does_not_matter_and_a_later_file_corrects_an_earlier(tmp_path):
    texts = {"z.csv": LONG, "a.csv": f"time,P1\n{U},9\n", "m.csv": f"time,H\n{T},1880.5\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    site = dam()
    tables = [read_files(site, [tmp_path / name for name in names], now=NOW) for names in permutations(texts)]
    for table in tables:
        assert listed(site, table.readings) == [*CLEAN[:3], ("P1", U, 9)]
        assert table[1:] == tables[0][1:]
    assert [each.reason for each in tables[0].rejected] == ["conflict"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (f"time,A,B\n{T},1,2\n", "columns that feed no point: A and B"),
        (f"{T},P1,1\n", "there is no header"),
        ("when,P1\nnoon,1\n", "no column of times"),
        (f"time,point,level\n{T},P1,1\n", 'value = "..." under'),
        (WIDE + "time,P1,H\n" + f"{T},1,2\n", "line 4: a second header"),
        (f"time,P1,x\n{T},1,\ntime,P1,H\n{U},1,2\n", "second header"),
        ("# readings\n" + SAME["JSON rows"], "other text before its JSON"),
        (TOA5[:40], "there is no header"),
        (SAME["workbook"][:300], "damaged"),
        (SAME["Parquet"][:100], "damaged"),
        (b"\x1f\x8b\x08\0", "uncompressed"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.csv: No such file"):
        read_files(dam(), [tmp_path / "nowhere.csv"])
