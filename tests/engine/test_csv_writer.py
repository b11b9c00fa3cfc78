import csv
import math

from damstream.types.records import Membership
from damstream.writers.csv import write_csv


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", ["=name", "value"], [("=1+1", -2.5), ("@a,\nb", math.nan), ("<script>", None)])
    assert rows(tmp_path / "t.csv") == [["'=name", "value"], ["'=1+1", "-2.5"], ["'@a,\nb", ""], ["<script>", ""]]


def test_a_file_with_no_records_has_its_header(tmp_path):
    write_csv(tmp_path / "t.csv", Membership, [])
    assert rows(tmp_path / "t.csv") == [["site", "time", "point", "region", "probability", "model", "moved_from"]]
