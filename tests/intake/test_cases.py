"""Files as instruments and people write them. Each folder of `cases` has a site file, its inputs and the right result.

`expected.csv` lists the values that `export` gives. `expected.txt` says what is right in words, and the function
`check_<folder>` below asserts it.
"""

import csv
from pathlib import Path

import pytest

from tests.terminal import refused, run

CASES = Path(__file__).parent / "cases"
PASSING = [
    "clock-column-other-name",
    "clock-hhmm",
    "date-and-hour-number",
    "date-column-per-point",
    "dates-across",
    "init-header-line-break",
    "init-metadata-table",
    "init-no-value-option",
    "logger-level-as-reservoir",
    "logger-xml",
    "midnight-xlsx-2400",
    "short-year-first-one-day",
    "space-aligned",
    "station-and-sensor-columns",
    "unit-row-differs",
    "xlsx-error-cell",
    "year-month-day",
    "zone-column",
    "zone-in-header",
]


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
    return sorted((row["time"], row["point"], round(float(row["value"]), 9)) for row in rows(path) if row["value"])


@pytest.mark.parametrize("name", PASSING)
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
