"""What happens to loggers' files, and what the watched folder makes of it."""

import asyncio
import io
import os
from contextlib import closing
from datetime import datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream import clock
from damstream.errors import InputError
from damstream.gateway.file_process import FileProcess
from damstream.gateway.folder import Folder
from damstream.intake.files import read_files
from damstream.intake.messages import Decoder
from damstream.site.file import parse_site

SITE = parse_site("""
site = { id = "weir", structure = "gravity", timezone = "Europe/Lisbon" }
loads = { reservoir_level = "level" }
points = [{ id = "P1", quantity = "flow", unit = "l/s" }]
""")
TOA5 = '"TOA5","Weir","CR1000X","1","Std","CPU:a","1","Hourly"\r\n'
TOA5 += '"TIMESTAMP","RECORD","P1"\r\n"TS","RN",""\r\n"","","Smp"\r\n'


def rows(first, last):
    hours = ((datetime(2020, 11, 1) + timedelta(minutes=10 * number), number) for number in range(first, last))
    return "".join(f'"{time}",{number},{number}.25\r\n' for time, number in hours)


def values(first, last):
    return [number + 0.25 for number in range(first, last)]


class Watched:
    """A folder, and a destination that keeps what comes of it."""

    def __init__(self, root, process, grace=60):
        self._process = process
        self.path, self._bookmarks, self._grace = root / "loggers", root / "bookmarks.json", grace
        self.path.mkdir()
        self.readings, self.rejected, self.crashing = [], [], False
        self.restart()

    def restart(self):
        self.folder = Folder(SITE, self.path, self._bookmarks, self, self._grace, self._process)

    def append(self, text, name="hourly.dat"):
        with (self.path / name).open("ab") as file:
            file.write(text if isinstance(text, bytes) else text.encode())

    def poll(self):
        """The values that are new."""
        before = len(self.readings)
        asyncio.run(self.folder.poll())
        return [value for _, _, value in self.readings[before:]]

    async def take_messages(self, payloads, source, origin):
        if self.crashing:
            raise RuntimeError("killed")
        for batch in Decoder({SITE.id: SITE}).decode(payloads, clock.wall(), source).batches:
            self.readings += zip(*(column.tolist() for column in batch.readings[:3]), strict=True)

    async def take_rejections(self, rejected):
        self.rejected += rejected


@pytest.fixture(scope="module")
def process():
    with closing(FileProcess()) as process:
        yield process


@pytest.fixture
def watched(tmp_path, process):
    return Watched(tmp_path, process)


@pytest.fixture
def impatient(tmp_path, process):
    return Watched(tmp_path, process, grace=0)


def test_a_half_written_line_waits_for_its_end(watched):
    watched.append(TOA5 + rows(0, 3)[:-4])
    assert watched.poll() == values(0, 2)
    watched.append("25\r\n")
    assert watched.poll() == values(2, 3)
    assert watched.poll() == watched.rejected == []


def test_a_line_that_is_never_finished_is_reported_once(impatient):
    impatient.append("time,P1\n2020-01-01,1\n2020-01-02,2")
    assert impatient.poll() + impatient.poll() == [1]
    [rejection] = impatient.rejected
    assert rejection.reason == "unfinished_line"
    assert "line 3, '2020-01-02,2'" in rejection.message


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 120), st.sampled_from(["poll", "restart", "rename", "upload"])), max_size=12))
def test_however_a_file_grows_each_reading_comes_once(tmp_path_factory, process, steps):
    watched, left, name = Watched(tmp_path_factory.mktemp("grows"), process), TOA5 + rows(0, 20), "0"
    for size, event in steps:
        watched.append(left[:size], name)
        left, path = left[size:], watched.path / name
        if event == "restart":
            watched.restart()
        elif event == "rename":
            path.rename(watched.path / (name := f"{name}.1"))
        elif event == "upload":
            path.with_name("next.part").write_bytes(path.read_bytes())
            path.with_name("next.part").replace(path)
        watched.poll()
    watched.append(left, name)
    watched.poll()
    assert [value for _, _, value in watched.readings] == values(0, 20)
    assert watched.rejected == []


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize("by_copy", [False, True])
@pytest.mark.parametrize("new_rows", [1, 20])
def test_rotation_loses_and_repeats_nothing(watched, by_copy, restarted, new_rows):
    live, rotated = watched.path / "hourly.dat", watched.path / "hourly.dat.1"
    watched.append(TOA5 + rows(0, 5))
    watched.poll()
    watched.append(rows(5, 8))
    if by_copy:
        rotated.write_bytes(live.read_bytes())
        os.truncate(live, 0)
    else:
        live.rename(rotated)
    watched.append(TOA5 + rows(8, 8 + new_rows))
    if restarted:
        watched.restart()
    assert watched.poll() + watched.poll() == values(5, 8 + new_rows)


def test_a_file_uploaded_again_in_place_gives_only_its_new_rows(watched):
    watched.append(TOA5 + rows(0, 9))
    watched.poll()
    os.truncate(watched.path / "hourly.dat", 0)
    for part in (TOA5 + rows(0, 3), rows(3, 6), rows(6, 11)):
        watched.append(part)
        watched.poll()
    assert [value for _, _, value in watched.readings] == values(0, 11)


def test_an_edit_and_its_undoing_both_get_through(watched):
    for value in (1, 2, 1):
        (watched.path / "by hand.csv").write_text(f"time,P1\n2020-01-01,{value}\n")
        os.utime(watched.path / "by hand.csv", (len(watched.readings),) * 2)
        assert watched.poll() == [value]


def test_a_crash_before_the_readings_are_safe_loses_none(watched):
    watched.append(TOA5 + rows(0, 5))
    watched.crashing = True
    with pytest.raises(RuntimeError):
        watched.poll()
    watched.crashing = False
    watched.restart()
    assert watched.poll() == values(0, 5)


def test_in_a_long_file_a_bad_row_is_reported_once_with_its_line(watched):
    watched.append(TOA5 + rows(0, 5000) + '"2020-12-20 00:00:00",1,oops\r\n')
    assert watched.poll() == values(0, 5000)
    watched.append(rows(5000, 5001) + '"2020-12-21 00:00:00",1,-7999\r\n')
    assert watched.poll() == values(5000, 5001)
    assert [(each.reason, each.source.rpartition(":")[2]) for each in watched.rejected] == [
        ("bad_value", "5005"),
        ("not_measured", "5007"),
    ]


def test_a_bad_row_is_reported_although_rows_and_lines_are_numbered_apart(watched):
    watched.append('time,P1,note\n2020-01-01,x,"two\nlines"\n')
    watched.poll()
    watched.append("2020-01-02,y,\n")
    watched.poll()
    assert [each.input for each in watched.rejected] == ["2020-01-01,P1,x", "2020-01-02,P1,y"]


def test_line_by_line_gives_what_the_whole_file_gives(watched):
    """Day first, decimal commas, Latin-1, a title, and the hour that comes twice: none can be read from one line."""
    times = ["25/10/2020 00:30", "25/10/2020 01:00", "25/10/2020 01:30", "25/10/2020 01:00", "25/10/2020 01:30"]
    watched.append("Estação 1\ntime;P1\n".encode("latin-1"))
    for number, time in enumerate([*times, "25/10/2020 02:00", "01/11/2020 00:00"]):
        watched.append(f"{time};{number},5\n")
        assert watched.poll() == [number + 0.5]
    whole = read_files(SITE, watched.path.iterdir()).readings
    assert [time for _, time, _ in watched.readings] == whole.time.tolist()


def test_files_that_come_together_are_merged_by_time_with_loads_first(watched):
    watched.append("time,P1\n2020-01-01,1\n2020-01-02,2\n", "points.csv")
    (watched.path / "station").mkdir()
    watched.append("time,level\n2020-01-01,101\n2020-01-02,102\n", os.fsdecode(b"station/n\xedvel.csv"))
    watched.append("time,P1\n2020-01-03,3\n", ".hidden.csv")
    assert watched.poll() == [101, 1, 102, 2]
    watched.restart()
    assert watched.poll() == []


@pytest.mark.parametrize("form", ["xlsx", "parquet", "utf-16", "json"])
def test_a_file_without_lines_is_read_once_it_is_whole(watched, form):
    frame, file = pl.DataFrame({"time": ["2020-01-01T00:00:00Z"], "point": ["P1"], "value": [204.5]}), io.BytesIO()
    if form == "utf-16":
        file.write(frame.write_csv().encode(form))
    else:
        {"xlsx": frame.write_excel, "parquet": frame.write_parquet, "json": frame.write_json}[form](file)
    watched.append(file.getvalue()[:-8], f"round.{form}")
    assert watched.poll() == []
    watched.append(file.getvalue()[-8:], f"round.{form}")
    assert watched.poll() == [204.5]
    watched.restart()
    assert watched.poll() == []


def test_an_unreadable_file_is_reported_once_and_stops_no_other(impatient):
    impatient.append("time,battery\n2020-01-01,12\n", "status.csv")
    impatient.append(TOA5 + rows(0, 2))
    assert impatient.poll() == values(0, 2)
    impatient.append("2020-01-02,12\n", "status.csv")
    impatient.poll()
    [rejection] = impatient.rejected
    assert (rejection.reason, rejection.source) == ("unreadable_file", str(impatient.path / "status.csv"))
    assert "battery" in rejection.message


def test_a_share_that_goes_away_and_comes_back_repeats_nothing(watched):
    watched.append(TOA5 + rows(0, 2))
    watched.poll()
    away = watched.path.rename(watched.path.with_name("away"))
    assert watched.poll() == [] and "No such file" in watched.folder.problem
    watched.path.mkdir()  # an empty mount point
    watched.poll()
    away.replace(watched.path)
    watched.append(rows(2, 3))
    assert watched.poll() == values(2, 3) and not watched.folder.problem


@pytest.mark.parametrize(("content", "message"), [('{"format": 2}', "upgrade"), ('{"files', "damaged")])
def test_bookmarks_that_cannot_be_trusted_are_refused(watched, tmp_path, content, message):
    (tmp_path / "bookmarks.json").write_text(content)
    with pytest.raises(InputError, match=message):
        watched.restart()
