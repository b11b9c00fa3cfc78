"""The product as a new user has it: installed from a wheel, and run away from the checkout."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import polars as pl
import pytest

from damstream.simulate import simulate
from damstream.simulate.files import write_simulation
from tests.pages import ROOT, blocks
from tests.servers.damstream import Service


@pytest.fixture(scope="module")
def installed(pytestconfig):
    """The `damstream` command of a new environment, which borrows only the dependencies from this one."""
    # Compiled loops are cached by their file's path and contents, so in the same folder a later run finds them.
    folder = pytestconfig.cache.mkdir("installed")
    venv.create(folder, clear=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT], check=True)
    subprocess.run([*pip, "--python", folder / "bin/python", "install", "--no-deps", *folder.glob("*.whl")], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = run(folder / "bin/python", "-c", "import damstream, dammodels; print(damstream, dammodels)", cwd=folder)
    assert where.count(str(packages)) == 2
    return folder / "bin/damstream"


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def follow_the_guide(installed, folder):
    """Returns the last command's output and what the service then says of the site."""
    init, check, replay, serve, send = (shlex.split(block)[1:] for block in blocks("your-dam.md", "sh"))
    for command in (init, check, replay):
        run(installed, *command, cwd=folder)
    assert (folder / "results/report.html").stat().st_size > 10_000
    with Service(folder / "log", *serve, program=[installed]) as service:
        said = run(installed, *send[:-1], service.url, cwd=folder)
        assert service.request("/")[0] == 200
        return said, service.records("/sites/my-dam/regions")


def test_the_demo_runs(installed, tmp_path):
    assert re.search(r"http://127\.0\.0\.1:\d+", run(installed, "demo", cwd=tmp_path))
    assert not list(tmp_path.iterdir())


def test_the_guide_on_a_simulated_workbook(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_simulation(simulate(4, 2, 1, every="7d"), Path("dam"))
    pl.read_csv("dam/readings.csv").pivot("point", index="time").write_excel("record.xlsx")
    said, regions = follow_the_guide(installed, tmp_path)
    assert ("in use for 4 of 4 points" in said, len(regions)) == (True, 4)


@pytest.mark.whole_record
def test_the_guide_on_the_icold_workbook(installed, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("record.xlsx").symlink_to(shared / "files/ThemeA_data_fmt03.xlsx")
    said, regions = follow_the_guide(installed, tmp_path)
    assert ("in use for 6 of 6 points" in said, len(regions)) == (True, 6)
    assert "PZCB3 read about" in said  # its leak was repaired in 2008
