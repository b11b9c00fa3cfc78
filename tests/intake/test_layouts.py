"""What a table states is honoured, or the reader stops and names the key that settles it."""

import io
from datetime import datetime

import pytest
import xlsxwriter

from damstream.errors import InputError
from damstream.gateway.file_process import Addition
from damstream.gateway.increment import IncrementReader
from damstream.intake.encoding import encode
from damstream.intake.files import read_contents
from damstream.intake.messages import Decoder
from damstream.site.file import parse_site
from damstream.types.readings import Readings
from tests.gateway.harmful import repacked
from tests.intake.dam import NOW, T, listed
from tests.intake.test_files import workbook
from tests.pages import blocks
from tests.terminal import refused, run

U = "2024-05-14T06:00:00Z"
ONE = [("PZ1", T, 204.1)]
TWO = [("PZ1", T, 204.1), ("PZ2", T, 190.5)]


def site(more="", timezone="UTC"):
    return parse_site(f"""
        site = {{ id = "dam", structure = "embankment", timezone = "{timezone}" }}
        loads.reservoir_level = {{ channel = "Level", unit = "m" }}
        loads.air_temperature = {{ channel = "Air", unit = "°C" }}
        points = [
            {{ id = "PZ1", quantity = "piezometric_level", unit = "m" }},
            {{ id = "PZ2", quantity = "piezometric_level", unit = "m" }},
            {{ id = "Weir", quantity = "flow", unit = "L/min" }},
            {{ id = "Toe", quantity = "piezometric_level", unit = "m", device = "AAA", channel = "Head" }},
        ]
        {more}
    """)


def table(files, more="", timezone="UTC"):
    files = files if isinstance(files, dict) else {"in.csv": files}
    data = [(name, each if isinstance(each, bytes) else each.encode()) for name, each in files.items()]
    return read_contents(site(more, timezone), data, now=NOW)


def readings(files, more="", timezone="UTC"):
    found = table(files, more, timezone)
    assert found.rejected == []
    return listed(site(), found.readings)


def toa5(name, unit, *rows, station="Left", process="Avg"):
    head = f'"TOA5","{station}","CR6","1","os","a.cr6","1","{name}"\nTIMESTAMP,RECORD,PZ1\nTS,RN,{unit}\n,,{process}\n'
    return head + "".join(f"{time},{number},{value}\n" for number, (time, value) in enumerate(rows))


def logger(serial, *rows, unit="m"):
    head = f"Serial_number:\n{serial}\nLEVEL\nUNIT: {unit}\nTEMPERATURE\nUNIT: °C\nDate,Time,ms,LEVEL,TEMPERATURE\n"
    return head + "".join(f"2024/05/13,{time},0,{value},11.5\n" for time, value in rows)


def book(rows, formats, **options):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, options) as made:
        sheet = made.add_worksheet()
        for number, row in enumerate(rows):
            for column, cell in enumerate(row):
                if str(cell).startswith("#"):
                    sheet.write_formula(number, column, "=1/0", None, "#REF!")
                else:
                    sheet.write(number, column, cell, made.add_format({"num_format": formats[column]}))
    return data.getvalue()


SAME = {
    "offset in the header": '"Date Time, GMT-04:00",PZ1\n2024-05-13 02:00,204.1\n',
    "UTC in the header": "time (UTC),PZ1\n2024-05-13 06:00,204.1\n",
    "UTC joined to the header": "DateTimeUTC,PZ1\n2024-05-13 06:00,204.1\n",
    "abbreviation in the header": "datetime_pst,PZ1\n2024-05-12 22:00,204.1\n",
    "named zone in the header": "Time [America/Denver],PZ1\n2024-05-13 00:00,204.1\n",
    "bare offset in the header": "Time (+05:30),PZ1\n2024-05-13 11:30,204.1\n",
    "zone over the time of day": "Date,Time (UTC+1),PZ1\n2024-05-13,07:00,204.1\n",
    "zone under the header": "time,PZ1\nUTC+5.5,m\n2024-05-13 11:30,204.1\n",
    "standard time": "Time (LST),PZ1\n2024-05-13 07:00,204.1\n",
    "column of offsets": "time,UTC offset,PZ1\n2024-05-13 01:00,-05:00,204.1\n",
    "column of zones": "time,timezone,PZ1\n2024-05-13 15:00,Asia/Tokyo,204.1\n",
    "zone in a title": "All times are UTC\ntime,PZ1\n2024-05-13 06:00,204.1\n",
    "offset in a title": "Time zone:,UTC-03:00\n\ntime,PZ1\n2024-05-13 03:00,204.1\n",
    "hours in a title": "# UTC offset (h): -3\ntime,PZ1\n2024-05-13 03:00,204.1\n",
    "when it was exported": "Exported 2024-06-01 10:00 UTC\ntime,PZ1\n2024-05-13 08:00,204.1\n",
    "a title that is no zone": "Barrage EST\ntime,PZ1\n2024-05-13 08:00,204.1\n",
    "own offsets": f"Time zone: Eastern\ntime,PZ1\n{T},204.1\n",
    "offset with seconds": "Time Offset = -05:00:00\ntime,PZ1\n2024-05-13 01:00,204.1\n",
    "zone after a time": "From 2024-05-01 10:00, times in UTC\ntime,PZ1\n2024-05-13 06:00,204.1\n",
    "parts with points": "Year,Month,Day,Hour,PZ1\n2024.0,5.0,13.0,8.0,204.1\n",
    "unit in a second row of names": f"time,PZ1\n,Level (cm)\n{T},20410\n",
    "zone in a title's brackets": "Toe well (PST)\ntime,PZ1\n2024-05-12 22:00,204.1\n",
    "month by name": "Year,Month,Day,Hour,PZ1\n2024,May,13,8,204.1\n",
    "time of reading": "Date,Reading time,PZ1\n2024-05-13,0800,204.1\n",
    "time of day with dots": "Date,Time,PZ1\n2024-05-13,08.00.00,204.1\n",
    "a.m.": "Date,Time,PZ1\n2024-05-13,8:00 a.m.,204.1\n",
    "local time and UTC": "Date,Time (local),Time (UTC),PZ1\n2024-05-13,08:00,06:00,204.1\n",
    "times under dates across": "Date,13/05/2024,20/05/2024\nTime,08:00,09:00\nPZ1,204.1,\n",
    "unit in a title's words": f"Water levels in cm\ntime,PZ1\n{T},20410\n",
    "unit of something else": f"Ground level (ft),690\ntime,PZ1\n{T},204.1\n",
    "parts": "Year,Month,Day,Hour,Minute,PZ1\n2024,5,13,8,0,204.1\n",
    "parts in short": "YY,MM,DD,hh,mm,PZ1\n24,05,13,08,00,204.1\n",
    "day of the year": "Year,DOY,HHMM,PZ1\n2024,134,800,204.1\n",
    "parts beside a whole time": "time,year,month,day,hour,PZ1\n2024-05-13 08:00,2024,5,13,8,204.1\n",
    "hhmmss": "Date,Time,PZ1\n20240513,080000,204.1\n",
    "fraction of a day": "Date,Time,PZ1\n45425,0.333333333,204.1\n",
    "time of day by any name": "Dato,Klokkeslett,PZ1\n13.05.2024,8h00,204.1\n",
    "AM apart": "Date,Time,Half,PZ1\n5/13/2024 12:00:00 AM,8:00,AM,204.1\n",
    "single spaces": "time PZ1\n2024-05-13 08:00 204.1\n",
    "aligned with a title": "Mill dam, left bank\n\nDate time         PZ1 (m)\n2024-05-13 08:00  204,1\n",
    "aligned with a blank": "Date        Time   PZ2     PZ1\n2024-05-13  08:00          204.1\n",
    "one date across": "Point,2024-05-13 08:00\nPZ1,204.1\n",
    "dates across under a title": "Rounds,2024\n\nNo,Unit,13/05/2024 08:00,14/05/2024 08:00,Mean\nPZ1,cm,20410,,7\n",
    "a period in a title": "Period,2024-05-01,2024-05-31\ntime,PZ1\n1715580000,204.1\n",
    "unit in brackets": f"time,PZ1 [cm]\n{T},20410\n",
    "the column in the point's unit": f"time,PZ1 (ft),PZ1 (m)\n{T},669.6,204.1\n",
    "row of units": f"time,PZ1\n,(mm)\n{T},204100\n",
    "row of units above": f",mm\ntime,PZ1\n{T},204100\n",
    "unit with a datum": f"time,PZ1\n-,m a.s.l.\n{T},204.1\n",
    "column of units": f"time,point,value,unit\n{T},PZ1,20410,CM\n",
    "unit in a title": f"Units: cm\ntime,PZ1\n{T},20410\n",
    "unit of the values": f"time,point,Value (cm)\n{T},PZ1,20410\n",
    "zones under any name": "time,datum_cd,PZ1\n2024-05-12 23:00,PDT,204.1\n",
    "a long name for zones": "time,Start/TimeZoneCode,PZ1\n2024-05-13 01:00,EST,204.1\n",
    "Z in the header": "Time (Z),PZ1\n2024-05-13 06:00,204.1\n",
    "tz in a title": "tz: America/Denver\ntime,PZ1\n2024-05-13 00:00,204.1\n",
    "the site's zone in a footer": "time,PZ1\n2024-05-13 08:00,204.1\nTime zone: Europe/Paris\n",
    "when it was exported, in a footer": "time,PZ1\n2024-05-13 08:00,204.1\nExported 2024-06-01 10:00 UTC\n",
    "the site's zone as Windows has it": "Zone,(UTC+01:00) Brussels\ntime,PZ1\n2024-05-13 08:00,204.1\n",
    "hour and minute beside a date": "Date,Hr,Min,PZ1\n2024-05-13,8,0,204.1\n",
    "hour ending": "Date,Hour Ending,PZ1\n2024-05-13,8,204.1\n",
    "parts behind a comment sign": "#YY MM DD hh mm PZ1\n2024 05 13 08 00 204.1\n",
    "when it was installed": f"Date installed,Date read,point,value\n2001-01-01,{T},PZ1,204.1\n",
    "units before their values": f"time,Unit of measure,point,value\n{T},cm,PZ1,20410\n",
    "unit in a title's square brackets": f"Piezometer readings [cm]\ntime,PZ1\n{T},20410\n",
    "unit in a German title": f"Einheit: cm\n\ntime,PZ1\n{T},20410\n",
    "no unit": f"time,PZ1,PZ2\n,n/a,m\n{T},204.1,\n",
    "units far above the header": f"Unit,ft,cm\nType,,\ntime,PZ2,PZ1\n{T},,20410\n",
    "a list of instruments beside the readings": workbook(
        Instruments=[["Instrument", "Tip", "Installed"], ["PZ1", 180.5, "2001-01-01"]],
        Data=[["time", "PZ1"], [T, 204.1]],
    ),
    "a comment between rows": f"time,PZ1,note\n{T},204.1,\n,,\n,,logger replaced\n",
    "1904": book(
        [["Date", "Time", "PZ1"], [datetime(2024, 5, 13), 1 / 3, 204.1]], ["d/m/yy", "h:mm", ""], date_1904=True
    ),
    "1904 as numbers": book([["Date", "PZ1"], [43963 + 1 / 3, 204.1]], ["", ""], date_1904=True),
}


@pytest.mark.parametrize("name", SAME)
def test_one_reading_however_it_is_laid_out(name):
    assert readings(SAME[name], timezone="Europe/Paris") == ONE


SIDE_BY_SIDE = {
    "names over one field": f",PZ1,PZ2\nDate,Level,Level\n{T},204.1,190.5\n",
    "merged names with remarks": f"Date,PZ1,,PZ2,\n,Level,Note,Level,Note\n{T},204.1,ok,190.5,\n",
    "blocks under their names": f"PZ1,,,PZ2,\nDate,Value,,Date,Value\n{T},204.1,,{T},190.5\n",
    "dates named after points": f"Date PZ1,PZ1,Date PZ2,PZ2\n{T},204.1,{T},190.5\n",
    "dates after their values": f"PZ1,Date,PZ2,Date.1\n204.1,{T},190.5,{T}\n",
    "a date that is not the reading's": f"Date,PZ1,PZ2,Entered\n{T},204.1,190.5,{U}\n",
    "dates as numbers": "Date,PZ1,Date,PZ2\n45425.25,204.1,,\n,,45425.25,190.5\n",
    "points under any name": f"time,Bore,Value\n{T},PZ1,204.1\n{T},PZ2,190.5\n",
    "stations that are points": f"Station,time,value\nPZ1,{T},204.1\nPZ2,{T},190.5\n",
    "a unit after each": f"time,PZ1,unit,PZ2,unit\n{T},204.1,m,19050,cm\n",
    "headers that join": f"time,PZ1,PZ2\n,m,m\n{T},204.1,\ntime,PZ1,PZ2\n,m,m\n{T},,190.5\n",
}


@pytest.mark.parametrize("name", SIDE_BY_SIDE)
def test_each_value_goes_to_its_own_instrument(name):
    assert readings(SIDE_BY_SIDE[name]) == TWO


LAYOUT = '[[layouts]]\nfile = "*.csv"\n'
STOPS = {
    "shared abbreviation": ("Time (CST),PZ1\n2024-05-13 00:00,204.1\n", 'timezone = "Etc/GMT+6"', ONE),
    "unknown abbreviation": ("Time (ICT),PZ1\n2024-05-13 13:00,204.1\n", 'timezone = "Asia/Bangkok"', ONE),
    "zone in words": ("Time zone: Eastern\ntime,PZ1\n2024-05-13 02:00,204.1\n", 'timezone = "US/Eastern"', ONE),
    "Windows' zone": ("Zone,(UTC-05:00) Eastern\ntime,PZ1\n2024-05-13 02:00,204.1\n", 'timezone = "US/Eastern"', ONE),
    "hours or minutes": ("Date,Time,PZ1\n2024-05-13,6,204.1\n", 'clock = "hours"', ONE),
    "decimal hours": (
        "Date,Hour,PZ1\n2024-05-13,6.30,204.1\n",
        'clock = "hh.mm"',
        [("PZ1", "2024-05-13T06:30:00Z", 204.1)],
    ),
    "two times of day": ("Date,In,Out,PZ1\n2024-05-13,06:00,06:10,204.1\n", 'time = ["Date", "In"]', ONE),
    "unknown hour": (
        "Date,Tid,PZ1\n2024-05-13,600,204.1\n2024-05-13,700,204.2\n",
        'time = ["Date", "Tid"]',
        [*ONE, ("PZ1", "2024-05-13T07:00:00Z", 204.2)],
    ),
    "unknown hour, once a day": ("Date,Tid,PZ1\n2024-05-13,0600,204.1\n", 'time = ["Date", "Tid"]', ONE),
    "zone in a footer": ("time,PZ1\n2024-05-13 01:00,204.1\n\nAll times are UTC-5\n", 'timezone = "Etc/GMT+5"', ONE),
    "zone on a cover": (
        workbook(Info=[["Time zone", "EST"]], Data=[["time", "PZ1"], ["2024-05-13 01:00", 204.1]]),
        'timezone = "Etc/GMT+5"',
        ONE,
    ),
    "a region's time": ("In Eastern Time\ntime,PZ1\n2024-05-13 02:00,204.1\n", 'timezone = "US/Eastern"', ONE),
    "EST under any name": ("time,cd,PZ1\n2024-05-13 01:00,EST,204.1\n", 'zone = "cd"', ONE),
    "unit in a footer": (f"time,PZ1\n{T},20410\nAll values in cm\n", 'units = { PZ1 = "cm" }', ONE),
    "units under any name": (f"time,point,value,dim\n{T},PZ1,20410,cm\n", 'unit = "dim"', ONE),
    "stations that take turns": (
        "time,Ort,Level\n" + "".join(f"2024-05-13 0{n}:00,{'AB'[n % 2]},{n % 2 * 50 + n / 9}\n" for n in range(6)),
        None,
        'device = "Ort"',
    ),
    "stations at one level": (
        "time,Ort,Level\n" + "".join(f"2024-05-13 0{n}:00,B{n % 2},{n}\n" for n in range(6)),
        None,
        'device = "Ort"',
    ),
    "stations one after another": (f"time,SiteCode,Level\n{T},A,1\n{U},B,2\n", None, "comes from 'A' and 'B'"),
    "one instrument's column spelled as the load": (
        f"Serial number: 101\ntime,Level\n{T},204.1\n",
        'name = "PZ1"\nvalue = "Level"',
        ONE,
    ),
    "unknown hour, further on": ("Date,PZ1,Kl\n2024-05-13,204.1,0600\n", 'time = ["Date", "Kl"]', ONE),
    "zone in the file's name": ({"a_UTC-5.csv": "time,PZ1\n2024-05-13 01:00,204.1\n"}, 'timezone = "Etc/GMT+5"', ONE),
    "named after a borehole": ({"BH7.csv": f"time,LEVEL\n{T},204.1\n"}, 'name = "PZ1"\nvalue = "Level"', ONE),
    "named after a point and a month": ({"PZ1-may.csv": f"time,Level\n{T},1\n"}, None, "readings of 'PZ1'"),
    "year first": ("time,PZ1\n24/05/13 06:00,204.1\n", 'date_order = "year-first"', ONE),
    "second date": (
        f"Date,PZ1,Read on,PZ2\n{T},204.1,{U},190.5\n",
        'time = ["Date", "Read on"]',
        [*ONE, ("PZ2", U, 190.5)],
    ),
    "second date of no use": (f"Date,PZ1,Checked,PZ2\n{T},204.1,{U},190.5\n", 'ignore = "Checked"', TWO),
    "two fields each": (f",PZ1,,PZ2,\nDate,Depth,Level,Depth,Level\n{T},9,204.1,8,190.5\n", 'value = "Level"', TWO),
    "a row for each instrument": (f"Sensor,time,Level,Air\nPZ1,{T},204.1,9\nPZ2,{T},190.5,8\n", 'value = "Level"', TWO),
    "two stations": (f"station,time,PZ1\nA,{T},204.1\nB,{U},7\n", 'ignore = "station"', [*ONE, ("PZ1", U, 7)]),
    "unknown column of stations": (
        f"Ort,time,Head,Level\nAAA,{T},1,\nBBB,{T},,2\nCCC,{T},,3\nAAA,{U},4,\nBBB,{U},,5\nCCC,{U},,6\n",
        None,
        'device = "Ort"',
    ),
    "named after a point": ({"PZ1.csv": f"time,Level,Temp\n{T},204.1,9\n"}, 'value = "Level"', ONE),
    "one instrument's file": (
        logger(101, ("06:00", 669.6), unit="ft"),
        'name = "PZ1"\nvalue = "LEVEL"',
        [("PZ1", T, 204.09408)],
    ),
    "a time of day for each": ("Date,Time,PZ1,Time,PZ2\n2024-05-13,06:00,1,07:00,2\n", None, "a column of dates"),
    "points beside a level": (f"time,Bore,Level\n{T},PZ1,204.1\n{U},PZ1,7\n", 'value = "Level"', [*ONE, ("PZ1", U, 7)]),
    "no month": (
        "Year,Maand,Day,PZ1\n2024,5,13,1\n",
        'time = ["Year", "Maand", "Day"]',
        [("PZ1", "2024-05-13T00:00:00Z", 1)],
    ),
    "one name twice": (f"time,PZ1,pz1\n{T},1,2\n", None, "feed the same point"),
    "stacked instruments": (
        f"PZ1\ntime,Level\n{T},1\nPZ2\ntime,Level\n{T},2\n",
        None,
        "second header|readings of 'PZ1'",
    ),
    "joined in another unit": (f"time,PZ1\n,m\n{T},1\ntime,PZ1\n,ft\n{U},2\n", None, "second header"),
    "joined loggers": (toa5("A", "m", (T, 1)) + toa5("A", "m", (U, 2), station="Right"), None, "second header"),
}


@pytest.mark.parametrize("name", STOPS)
def test_what_is_ambiguous_stops_the_reader_until_the_key_that_it_names_is_set(name):
    files, keys, expected = STOPS[name]
    with pytest.raises(InputError, match=f"{keys.split()[0]} = " if keys else expected):
        table(files)
    if keys:
        assert readings(files, LAYOUT + keys) == expected


def test_of_a_points_columns_the_one_in_its_unit_is_taken():
    assert readings(f"time,Air,PZ1,,PZ2,\n,°C,Hz,m,Temp (°C),Level (cm)\n{T},9,2900,204.1,8,19050\n")[1:] == TWO


def test_a_temperature_under_a_points_name_is_not_its_level():
    assert readings(f",PZ1,,PZ2,\nDate,Temp,Level,Temp,Level\n{T},9,204.1,8,190.5\n") == TWO


def test_a_regions_name_is_clear_at_a_site_in_that_region():
    assert readings("Time zone: Eastern\ntime,PZ1\n2024-05-13 02:00,204.1\n", timezone="America/New_York") == ONE


@pytest.mark.parametrize(
    ("name", "cells"),
    [("By", "AB CD"), ("Pump", "on off"), ("PZ9", "12.30 12.35"), ("Battery", "12 13"), ("Tail", "12.31 12.47")],
)
def test_an_ordinary_column_that_is_not_used_stops_nothing(name, cells):
    step = 50 * (name == "Pump")
    rows = "".join(f"2024-05-1{n},{cells.split()[n % 2]},{n % 2 * step + n / 9}\n" for n in range(8))
    assert len(readings(f"Date,{name},Weir\n{rows}")) == 8


def test_a_rate_that_is_not_known_is_not_taken_for_the_points_own():
    assert [each.reason for each in table(f"time,Weir\n,Eimer/min\n{T},1\n").rejected] == ["wrong_unit"]


@pytest.mark.parametrize(
    ("name", "columns"), [("reservoir.csv", ["Level"]), ("weather.csv", ["Air"]), ("left.csv", ["Level", "PZ1"])]
)
def test_a_serial_number_does_not_stop_a_file_that_says_whose_its_columns_are(name, columns):
    text = f"Serial number: 101\ntime,{','.join(columns)}\n{T}{',9' * len(columns)}\n"
    assert readings({name: text}) == [(each, T, 9) for each in columns]


def test_a_total_under_times_in_parts_is_no_reading():
    assert [each.value for each in table("Year,Month,Day,PZ1\n2024,5,13,1\nTotal,5,13,9\n").rejected] == [None]


def test_a_time_of_day_that_cannot_be_read_is_not_taken_for_midnight():
    assert [each.reason for each in table("Date,Time,PZ1\n2024-05-13,noon,1\n").rejected] == ["bad_time"]


@pytest.mark.parametrize("unit", ["l/s", "L/S", "l/sec", "lps", "litres per second", "L s-1", "dm³/s"])
def test_a_unit_however_it_is_spelled(unit):
    assert readings(f"time,Weir\n,{unit}\n{T},0.9\n") == [("Weir", T, 54)]


def test_a_layout_covers_only_its_own_files():
    text = "time,{}\n2024-05-13 {}:00,{}\n".format
    files = {"left/a.csv": text("PZ1", "08", 20410), "right/a.csv": text("PZ2", "06", 190.5)}
    assert readings(files, '[[layouts]]\nfile = "LEFT/*"\ntimezone = "Etc/GMT-2"\nunits = { PZ1 = "cm" }') == TWO


def test_zones_may_differ_from_row_to_row():
    text = "time,tz_cd,PZ1\n2024-11-03 01:30,CDT,1\n2024-11-03 01:30,CST,2\n"
    assert [time[11:16] for _, time, _ in readings(text, timezone="America/Chicago")] == ["06:30", "07:30"]


def test_another_stations_rows_do_not_feed_ours():
    assert readings(f"station,time,Head,Toe\nAAA,{T},1,\nBBB,{T},2,\n") == [("Toe", T, 1)]


def test_values_are_converted_but_failure_codes_are_not():
    found = table(f"time,Weir,Air,PZ1\n,L/s,Deg F,feet\n{T},0.9,50,-9999\n")
    assert listed(site(), found.readings) == [("Air", T, 10), ("Weir", T, 54)]
    assert [each.reason for each in found.rejected] == ["not_measured"]


def test_a_sender_passes_on_the_converted_value():
    sent = read_contents(site(), [("a.csv", f"time,Weir (L/s)\n{T},0.9\n".encode())], now=NOW, forwarding=True)
    (batch,) = Decoder({"dam": site()}).decode(list(encode(site(), sent.readings)), NOW, str).batches
    assert listed(site(), batch.readings) == [("Weir", T, 54)]


def test_a_unit_that_cannot_be_converted_costs_only_its_own_readings():
    text = f"time,point,value,unit\n{T},PZ1,204.1,m\n{T},PZ2,190.5,m üNull\n"
    found = table(text)
    assert (listed(site(), found.readings), [each.reason for each in found.rejected]) == (ONE, ["wrong_unit"])
    assert "190.5 m üNull cannot be converted" in found.rejected[0].message
    assert readings(text, '[files]\nunits = { "m üNull" = "m" }') == TWO


def test_a_long_tables_values_in_another_kind_of_unit_are_rejected():
    assert [each.reason for each in table(f"time,point,Value (kPa)\n{T},PZ1,80\n").rejected] == ["wrong_unit"]


def test_the_manuals_layouts_work_as_told():
    files = {"toe-well_2024.csv": "Date,Time,LEVEL,TEMPERATURE\n2024-05-13,07:00,100,9\n", "a.dat": DAILY}
    assert readings(files, blocks("files.md", "toml")[1].replace("PZ3", "PZ1")) == [("PZ1", T, 30.48)]


def test_a_row_of_aligned_text_that_fits_no_columns_is_rejected():
    found = table("Date PZ1 PZ2\n2024-05-13 204.1 190.5\n2024-05-14 190.6\n2024-05-15 204.1 190.5\n")
    assert (found.readings.size, {each.reason for each in found.rejected}) == (4, {"bad_row"})


def test_an_error_that_the_parser_does_not_know_costs_one_cell():
    data = book([["time", "PZ1", "PZ2"], [T, 204.1, "#"]], [""] * 3)
    found = table(repacked(data, lambda xml: [xml.replace(b"#REF!", b"#SPILL!")]))
    assert (listed(site(), found.readings), [each.reason for each in found.rejected]) == (ONE, ["bad_value"])


def test_a_hidden_sheet_is_read_only_if_a_layout_names_it():
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as made:
        for name, row in {"Now": ["PZ1", 204.1], "Old": ["PZ2", 190.5]}.items():
            sheet = made.add_worksheet(name)
            sheet.write_column(0, 0, ["time", T])
            sheet.write_column(0, 1, row)
        sheet.hide()
    assert readings(data.getvalue()) == ONE
    assert "Old]: it is hidden" in table(data.getvalue()).notes[0]
    assert readings(data.getvalue(), '[[layouts]]\nsheet = "old"') == TWO


HOURLY = toa5("Hourly", "m", ("2024-05-12 23:00", 1), ("2024-05-13 00:00", 2), ("2024-05-13 01:00", 3))
DAILY = toa5("Daily", "m", ("2024-05-13 00:00", 9), ("2024-05-14 00:00", 8))


def test_a_loggers_daily_table_does_not_correct_its_hourly_one():
    files = {"Daily.dat": DAILY, "Hourly.dat": HOURLY}
    assert [value for *_, value in readings(files)] == [1, 2, 3, 8]
    assert [value for *_, value in readings(files, '[[layouts]]\nsheet = "Daily"\nignore = "*"')] == [1, 2, 3]
    folder = IncrementReader(site())
    added = [folder.read(Addition("a.dat", b"", text.encode(), 0)).readings for text in (HOURLY, DAILY)]
    assert Readings.join(added).value.tolist() == [1, 2, 3, 8]


def test_a_daily_table_corrects_nothing_after_a_restart(tmp_path):
    for name, text in {"Hourly.dat": HOURLY, "Daily.dat": DAILY}.items():
        (tmp_path / name).write_text(text)
    added = IncrementReader(site()).read(Addition(str(tmp_path / "Daily.dat"), b"", DAILY.encode(), 0))
    assert added.readings.value.tolist() == [8]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Times in UTC-3\ntime,PZ1\n,cm\n2024-05-12 03:00,1\n", "2024-05-13 03:00,20410\n"),
        ("Date,Time,PZ1\n2024-05-13,0,1\n", "2024-05-13,600,204.1\n"),
        ("Date        Time   PZ1\n", "2024-05-13  06:00  204.1\n"),
        ("Point,2024-05-12 06:00,2024-05-13 06:00\nPZ2,1,2\n", "PZ1,,204.1\n"),
        ("Date,PZ2,Date,PZ1\n2024-05-01,1,,\n", f",,{T},204.1\n"),
    ],
)
def test_a_growing_file_gives_what_its_new_lines_add(old, new):
    added = IncrementReader(site()).read(Addition("in.csv", old.encode(), new.encode(), 0))
    assert (listed(site(), added.readings), added.rejected) == (ONE, [])


@pytest.fixture
def drafted(tmp_path):
    """The site that `init` drafts from some files, and what that site then reads in them and in `later` ones."""

    def drafted(files, *options, later=None):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        draft = parse_site(run("init", *(tmp_path / name for name in files), *options))
        data = [(name, (tmp_path / name).read_bytes()) for name in files]
        found = read_contents(draft, data + [(name, text.encode()) for name, text in (later or {}).items()], now=NOW)
        assert found.rejected == []
        return draft, listed(draft, found.readings)

    return drafted


@pytest.mark.parametrize("name", SAME)
def test_init_drafts_a_site_that_reads_the_file(drafted, name):
    _, found = drafted({"in.csv": SAME[name]}, "--timezone", "Europe/Paris")
    assert [(point, time) for point, time, _ in found] == [("PZ1", T)]


@pytest.mark.parametrize("name", SIDE_BY_SIDE)
def test_init_finds_each_instrument(drafted, name):
    assert [point for point, *_ in drafted({"in.csv": SIDE_BY_SIDE[name]})[1]] == ["PZ1", "PZ2"]


@pytest.mark.parametrize(
    "files",
    [
        {"101_2024-05-13.csv": logger(101, ("06:00", 4.1)), "102_2024-05-13.csv": logger(102, ("06:10", 7.8))},
        {"PZ1.csv": f"time,Head\n{T},4.1\n", "PZ2.csv": f"time,Head\n{U},7.8\n"},
        {"left.csv": f"time,Head\n{T},4.1\n", "right.csv": f"time,Head\n{T},7.8\n"},
        {"PZ1 2024.csv": f"time,value\n{T},4.1\n", "PZ2 2024.csv": f"time,value\n{T},7.8\n"},
        {"a.dat": toa5("Hourly", "m", (T, 4.1)), "b.dat": toa5("Hourly", "m", (U, 7.8), station="Right")},
        {"in.csv": f"station,time,Head\nleft,{T},4.1\nright,{T},7.8\n"},
        {"in.xlsx": workbook(Left=[["time", "Head"], [T, 4.1]], Right=[["time", "Head"], [T, 7.8]])},
    ],
)
def test_init_keeps_different_instruments_apart(drafted, files):
    draft, found = drafted(files)
    assert (len({point for point, _, value in found if value in (4.1, 7.8)}), draft.loads) == (2, ())


def test_init_takes_one_instruments_files_together_and_its_later_ones_too(drafted):
    files = {"PZ1_2024-05.csv": logger(101, ("06:00", 1)), "PZ1_2024-06.csv": logger(101, ("07:00", 2))}
    _, found = drafted(files, later={"PZ1_2024-07.csv": logger(101, ("08:00", 3))})
    assert [value for point, _, value in found if point == "PZ1 LEVEL"] == [1, 2, 3]
    assert len(drafted({"may.csv": f"time,Head\n{T},1\n", "june.csv": f"time,Head\n{U},2\n"})[0].points) == 1


def test_init_finds_the_values_of_each_long_table(drafted):
    files = {"a.csv": f"job,cod,time,valor\n7,PZ1,{T},1.5\n", "b.csv": f"job,cod,time,vlr\n8,PZ2,{T},2.5\n"}
    assert drafted(files)[1] == [("PZ1", T, 1.5), ("PZ2", T, 2.5)]


def test_init_finds_each_sensor_of_each_station(drafted):
    rows = "".join(f"{each},{T},1\n" for each in ("left,head", "left,flow", "right,head"))
    found = drafted({"in.csv": "station,parameter,time,value\n" + rows})[1]
    assert [point for point, *_ in found] == ["left head", "flow", "right head"]


def test_init_writes_down_the_date_order_of_each_source(drafted):
    office, later = {"office_2024.csv": "time,PZ1\n13/05/2024,1\n"}, {"office_2025.csv": "time,PZ1\n01/02/2025,3\n"}
    assert drafted(office, later=later)[1][-1] == ("PZ1", "2025-02-01T00:00:00Z", 3)
    assert drafted(office | {"us.csv": "time,PZ2\n05/13/2024,2\n"}, later=later)[1][-1][1] == "2025-02-01T00:00:00Z"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Time (CST),PZ1\n2024-05-13 00:00,204.1\n", ["--timezone", "Etc/GMT+6"]),
        ("Date,Time,PZ1\n2024-05-13,6,204.1\n", ["--clock", "hours"]),
        ("Date,Kl,PZ1\n2024-05-13,0600,204.1\n", ["--time", "Date", "--time", "Kl"]),
        ("lev_dt,lev_tm,PZ1\n2024-05-13,600,204.1\n", ["--time", "lev_dt", "--time", "lev_tm"]),
        ("A,B,C,D,PZ1\n2024,5,13,0600,204.1\n", [each for name in "ABCD" for each in ("--time", name)]),
        (f"Date built,Easting,Top\n2001-02-13,1500,210\n\nDate read,PZ1\n{T},204.1\n", ["--header-line", "4"]),
    ],
)
def test_init_names_the_option_that_settles_a_file(drafted, tmp_path, text, options):
    assert drafted({"in.csv": text}, *options)[1] == ONE
    assert options[0] in refused("init", tmp_path / "in.csv")
