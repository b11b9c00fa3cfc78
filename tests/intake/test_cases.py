"""Files as instruments and people write them. Each folder of `cases` has a site file, its inputs and the right result.

`expected.csv` lists the values that `export` gives. `expected.txt` says what is right in words, and the function
`check_<folder>` below asserts it.
"""

import csv
from pathlib import Path

import pytest

from tests.terminal import run

CASES = Path(__file__).parent / "cases"
PASSING = [
    "init-header-line-break",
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


def check_init_header_line_break(case):
    assert 'id = "Toe drain"\nquantity = "flow"\nunit = "L/s"' in run("init", *case.inputs)
