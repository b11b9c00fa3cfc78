"""Files as instruments and people write them. Each folder of `cases` has a site file, its inputs and the right result.

`expected.csv` lists the measured values that `export` gives. `expected.txt` says what is right in words, and the
function `check_<folder>` below asserts it.
"""

import csv
from pathlib import Path

import pytest

from tests.terminal import refused, run

CASES = Path(__file__).parent / "cases"


class Case:
    def __init__(self, folder, scratch):
        self.folder, self.scratch, self.site = folder, scratch, folder / "site.toml"
        self.inputs = sorted(each for each in folder.iterdir() if each.stem not in ("site", "expected"))

    def export(self):
        run("export", self.site, *self.inputs, "--out", self.scratch / "export.csv")
        return values(self.scratch / "export.csv")

    def check(self):
        return run("check", self.site, *self.inputs)

    def alarms(self):
        run("replay", self.site, *self.inputs, "--out", self.scratch / "replay")
        return rows(self.scratch / "replay/alarms.csv")


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def values(path):
    """Those that are given as measurements, and not flagged as something less."""
    measured = [row for row in rows(path) if row["value"] and row.get("status", "measured") == "measured"]
    return sorted((row["time"], row["point"], round(float(row["value"]), 9)) for row in measured)


@pytest.mark.parametrize("name", sorted(each.name for each in CASES.iterdir()))
def test_case(name, tmp_path):
    case = Case(CASES / name, tmp_path)
    if (case.folder / "expected.csv").exists():
        assert case.export() == values(case.folder / "expected.csv")
    else:
        globals()[f"check_{name.replace('-', '_')}"](case)


def check_init_metadata_table(case):
    draft = run("init", *case.inputs)
    assert ('id = "Head"' in draft, 'id = "Depth"' in draft, "Easting" in draft) == (True, True, False)


def check_init_no_value_option(case):
    assert 'device = "PZ1"\nchannel = "Head"' in run("init", *case.inputs)
    assert 'id = "PZ1"' in run("init", *case.inputs, "--value", "Head")


def check_logger_xml(case):
    assert "is XML or HTML, which is not read; export it as CSV" in refused("check", case.site, *case.inputs)


def check_short_year_first_one_day(case):
    assert "is ambiguous; set date_order" in refused("check", case.site, *case.inputs)


def check_unit_row_differs(case):
    assert case.export() == [("2024-05-13T06:00:00Z", "PZ1", 204.09408)]
    assert "converted from ft: PZ1" in case.check()


def check_xlsx_error_cell(case):
    assert "1 accepted, 0 duplicate, 0 empty, 1 rejected\nRejected as bad_value" in case.check()


def check_init_header_line_break(case):
    assert 'id = "Toe drain"\nquantity = "flow"\nunit = "L/s"' in run("init", *case.inputs)


def test_the_readings_of_a_dead_thermistor_are_exported_as_uncorrected(tmp_path):
    Case(CASES / "thermistor-fault-code", tmp_path).export()
    found = [(float(row["value"]), row["status"]) for row in rows(tmp_path / "export.csv")]
    assert found == [(204, "measured"), (204, "uncorrected"), (204, "uncorrected")]


def changes(case):
    return [(row["time"], row["kind"], row["state"]) for row in case.alarms()]


def check_burst_false_stale(case):
    assert not [change for change in changes(case) if change[0] > "2024-03-01T06:02"]


def check_flagged_bad_flaps(case):
    assert changes(case) == [("2024-03-01T10:00:00Z", "rejected", "raised")]
    assert "Rejected as flagged: 8" in case.check()
    run("report", case.site, *case.inputs, "--out", case.scratch / "report.html")
    assert "that its source flags as bad" in (case.scratch / "report.html").read_text(encoding="utf-8")


def check_limit_stands_after_early_code(case):
    assert changes(case) == []
    assert "Rejected as not_measured: 1" in case.check()


def check_rain_negative(case):
    assert [value for *_, value in case.export()] == [2.5, 0]
    assert "Rejected as not_measured: 1" in case.check()


def check_rain_running_total(case):
    assert "Rain never falls, and looks like a running total: it rises by 15," in case.check()


def check_replay_stale_clear_time(case):
    assert changes(case)[1:] == [("2024-03-03T02:00:00Z", "stale", "cleared")]
