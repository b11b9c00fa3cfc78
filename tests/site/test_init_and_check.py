import csv

import pytest
from click.testing import CliRunner

from damstream.cli import main
from damstream.intake.files import read_files
from damstream.site.file import load_site


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def draft(tmp_path):
    def draft(*files):
        run("init", *files, "--out", tmp_path / "site.toml")
        return load_site(tmp_path / "site.toml")

    return draft


def test_a_draft_knows_loads_quantities_and_units_and_keeps_names_as_text(draft, tmp_path):
    names = 'RECORD;Reservoir (m);Air temp;Rain;PZ1 (m);Drain 2;U3 (kPa);001;=1+1;"a ""b"" \\";Notes'
    (tmp_path / "data.csv").write_text(f"Date;{names}\n13/05/2024;1;210,5;3;0;201,5;1;2;3;4;5;windy\n")
    site = draft(tmp_path / "data.csv")
    assert {load.role: load.id for load in site.loads} == {
        "reservoir_level": "Reservoir",
        "air_temperature": "Air temp",
        "rainfall": "Rain",
    }
    assert [(point.id, point.quantity, point.unit) for point in site.points[:3]] == [
        ("PZ1", "piezometric_level", "m"),
        ("Drain 2", "flow", ""),
        ("U3", "pressure", "kPa"),
    ]
    assert [point.id for point in site.points[3:]] == ["001", "=1+1", 'a "b" \\']
    assert read_files(site, [tmp_path / "data.csv"]).readings.size == 9


def test_many_points_go_into_a_spreadsheet_and_nothing_is_overwritten(draft, tmp_path):
    (tmp_path / "data.csv").write_text("time,point,value\n" + "".join(f"2024-05-13,PZ{n},1\n" for n in range(200)))
    assert len(draft(tmp_path / "data.csv").points) == 200
    assert "[[points]]" not in (tmp_path / "site.toml").read_text()
    assert "exists already" in run("init", tmp_path / "data.csv", "--out", tmp_path / "site.toml", status=2)


def test_an_ambiguous_file_is_drafted_once_an_option_settles_it(tmp_path):
    (tmp_path / "data.csv").write_text("time,PZ1\n01/02/2024,1\n")
    assert "ambiguous" in run("init", tmp_path / "data.csv", status=2)
    assert 'date_order = "day-first"' in run("init", tmp_path / "data.csv", "--date-order", "day-first")


def test_the_icold_workbook_needs_no_editing(shared, draft):
    site = draft(shared / "files/ThemeA_data_fmt03.xlsx")
    assert [load.role for load in site.loads] == ["reservoir_level", "air_temperature", "rainfall"]
    assert {point.id for point in site.points} == {
        each.id for each in load_site(shared / "dams/icold-arch/site.toml").points
    }


def test_unusual_columns_and_statuses_are_found_by_what_they_hold(shared, draft):
    files = [shared / "files/manual-piezometers" / name for name in ("medicoes.csv", "pluviometria.csv")]
    site = draft(*files)
    assert (site.files.dry, site.files.not_read) == (("SECO",), ("Não Realizada",))
    assert {each.reason for each in read_files(site, files).rejected} == {"conflict"}


def test_check_tells_span_cadence_gaps_and_rejects(draft, tmp_path):
    days = [1, 2, 3, 4, 14, 15]
    rows = "".join(f"2024-05-{day:02},{day}\n" for day in days) + "2024-05-16,dry\n2024-05-17,-9999\n"
    (tmp_path / "data.csv").write_text("time,PZ1\n" + rows)
    draft(tmp_path / "data.csv")
    assert "no reservoir_level" in run("check", tmp_path / "site.toml")
    output = run("check", tmp_path / "site.toml", tmp_path / "data.csv", "--rejected", tmp_path / "rejected.csv")
    assert "PZ1 piezometric_level 6 1 0 2024-05-01 2024-05-16 1d 1 10d 1 15" in " ".join(output.split())
    assert "7 accepted, 0 duplicate, 0 empty, 1 rejected" in output
    with (tmp_path / "rejected.csv").open() as file:
        assert [row["reason"] for row in csv.DictReader(file)] == ["not_measured"]
