"""What every command that reads or writes files has in common."""

from pathlib import Path

import pytest

from damstream.cli.terminal import list_rejections
from damstream.types.records import Rejection
from tests.service.dams import site_file
from tests.terminal import refused

READINGS = "time,P1\n2023-11-15,50\n2023-11-16,51\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site_file(tmp_path).rename("site.toml")


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("data.csv", "check site.toml data.csv --rejected data.csv"),
        ("data.csv", "check site.toml data.csv --rejected site.toml"),
        ("data.csv", "report site.toml data.csv --out data.csv"),
        ("data.csv", "report site.toml data.csv --out site.toml"),
        ("rejected.csv", "replay site.toml rejected.csv --out ."),
        ("methods.csv", "regions site.toml methods.csv --out ."),
    ],
)
def test_no_result_is_written_over_an_input(name, command):
    Path(name).write_text(READINGS)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would be overwritten" in refused(*command.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["init", "check site.toml", "replay site.toml"])
def test_a_place_that_cannot_be_written_to_gets_a_message(command):
    Path("data.csv").write_text(READINGS)
    option = "--rejected" if command.startswith("check") else "--out"
    assert "cannot write to data.csv/results" in refused(*command.split(), "data.csv", option, "data.csv/results")


def test_rejected_text_cannot_steer_the_terminal(capsys):
    list_rejections("Rejected", [Rejection("weir", "bad_value", "a.csv:2", "", "P1\x1b[2J\nis odd")] * 12, 12)
    assert capsys.readouterr().err.splitlines() == ["Rejected: 12", *["  a.csv:2: P1 [2J is odd"] * 10, "  and 2 more"]
