import csv
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from damstream.cli import main
from damstream.simulate import simulate
from damstream.simulate.files import write_simulation
from tests.pages import blocks, commands


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_simulation(simulate(12, 1, 0), ".")
    return lambda *options: CliRunner().invoke(main, ["regions", "site.toml", "readings.csv", *options])


def test_it_writes_the_partition_the_comparison_and_the_map(run):
    result = run()
    assert result.exit_code == 0, result.output
    found = [(row["point"], row["region"]) for row in rows(Path("regions/partition.csv"))]
    assert found == [(row["point"], row["region"]) for row in rows(Path("truth.csv"))]
    methods = [row["method"] for row in rows(Path("regions/methods.csv"))]
    assert methods == ["npa", "tsda-kmeans", "tsda-gmm", "pca-kmeans", "position", "isodata-gmm"]
    assert all(method in result.output for method in methods)
    assert imread("regions/map.png").std() > 0


def test_odd_names_stay_text_and_positions_are_optional(run):
    name = r"=$\frac[/b]$"
    site = re.sub(r"position = .*\n", "", Path("site.toml").read_text())
    first, second = (row["point"] for row in rows(Path("truth.csv"))[:2])
    Path("site.toml").write_text(site.replace(f'"{first}"', f"'{name}'"))
    Path("readings.csv").write_text(Path("readings.csv").read_text().replace(first, name))
    assert run().exit_code == 0
    assert rows(Path("regions/partition.csv"))[0]["point"] == f"'{name}"
    assert name in run("--similar", second).output


def test_one_point_is_one_region(run):
    write_simulation(simulate(1, 1, 0), ".")
    result = run()
    assert result.exit_code == 0 and "Too few points" in result.output
    assert [row["region"] for row in rows(Path("regions/partition.csv"))] == ["0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--similar", "level"), "has no point 'level'"), (("--out", "site.toml/x"), "cannot write")],
)
def test_wrong_options_get_a_message(run, options, message):
    result = run(*options)
    assert result.exit_code == 2 and message in result.output


def test_a_prior_that_contradicts_the_count_gets_a_message(run):
    Path("site.toml").write_text(Path("site.toml").read_text() + "[model]\nregion_count = 3\nregion_prior = [1, 2]\n")
    result = run()
    assert result.exit_code == 2 and "one share for each" in result.output


def test_a_file_of_loads_alone_gets_a_message(run):
    Path("readings.csv").write_text("time,point,value\n2024-01-01,level,1090\n")
    result = run()
    assert result.exit_code == 2 and "no values of the site's points" in result.output


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines, programs = commands("regions.md"), blocks("regions.md", "python")
    assert lines and programs
    for command in lines:
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    for program in programs:
        exec(program, {})
