"""`damstream report`: its sources, its periods and its refusals."""

import csv

import numpy as np
import pytest
from click.testing import CliRunner

from damstream.cli import main
from damstream.clock import DAY, rfc3339
from tests.pages import commands
from tests.terminal import run
from tests.views.dams import FORMULA, NAMES, SITE, STEP, document


@pytest.fixture(autouse=True)
def reader(monkeypatch):
    monkeypatch.setenv("DAMSTREAM_TOKEN", "guest")


def test_the_store_and_the_running_service_give_the_same_bytes(yearly, dam, tmp_path):
    run("report", dam / "site.toml", "--data", dam / "data", "--year", 2024, "--out", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_bytes() == yearly.read_bytes()


def test_a_period_holds_nothing_that_came_after_it(service, yearly, tmp_path):
    last = rfc3339(STEP - 2 * DAY)[:10]
    run("report", SITE, "--url", service.url, "--from", "2024-12-01", "--to", last, "--out", tmp_path / "early.html")
    early = document(tmp_path / "early.html")
    assert FORMULA in {alarm["point"] for alarm in document(yearly)["overview"]["alarms"]}
    assert FORMULA not in {alarm["point"] for alarm in early["overview"]["alarms"] + early["history"]["episodes"]}
    assert {row["time"] for row in early["overview"]["channels"]} == {(STEP - 2 * DAY) // 10**6}
    assert {len(trace["time"]) for trace in early["traces"]} == {int(last[-2:])}


def test_the_documented_commands_run(service, dam, tmp_path, monkeypatch):
    lines = commands("page.md", {"http://127.0.0.1:8080": service.url})
    for name, target in {"site.toml": "site.toml", "readings.csv": "live.csv", "damstream-data": "data"}.items():
        (tmp_path / name).symlink_to(dam / target)
    monkeypatch.chdir(tmp_path)
    assert [CliRunner().invoke(main, command).exit_code for command in lines] == [0, 0, 0]
    with (dam / "live.csv").open(encoding="utf-8") as file:
        values = [float(row["value"]) for row in csv.DictReader(file) if row["point"] == NAMES[-1]]
    assert document(tmp_path / "2024.html")["traces"][-1]["value"] == pytest.approx(values, abs=np.ptp(values) / 200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{site}", "say what to report on"),
        ("{site} {dam}/live.csv --url {url}", "say what to report on"),
        ("{site} --url {url} --year 1999", "its record runs from 2022"),
        ("{site} {dam}/live.csv --year 2023", "its record runs from 2024-11-02 to 2024-12-31"),
        ("{site} --url {url} --year 2024 --to 2024-05-01", "not both"),
        ("{site} --url {url} --from 2024-06-01 --to 2024-05-01", "is after"),
        ("{site} --url {url} --accept-after 180d", "goes with files"),
        ("{site} --url {url} --out {dam}/none/report.html", "there is no folder"),
        ("{site} --data {dam}/none", "does not exist"),
        ("elsewhere --url {url}", "there is no site 'elsewhere'"),
    ],
)
def test_a_wrong_command_gets_a_message(service, dam, arguments, message):
    words = [word.format(site=dam / "site.toml", dam=dam, url=service.url) for word in arguments.split()]
    done = CliRunner().invoke(main, ["report", *words])
    assert done.exit_code == 2 and message in done.output
