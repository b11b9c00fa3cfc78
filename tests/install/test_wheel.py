"""The product as a new user has it: installed from a wheel, and run away from the checkout."""

import os
import re
import shlex
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

import polars as pl
import pytest
from numba.core.caching import UserProvidedCacheLocator

from damstream.simulate import simulate
from damstream.simulate.files import write_simulation
from tests.pages import ROOT, blocks
from tests.servers.damstream import Service
from tests.servers.process import CACHE


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `damstream` command of a new environment, which borrows only the dependencies from this one."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT], check=True)
    subprocess.run([*pip, "--python", folder / "bin/python", "install", "--no-deps", *folder.glob("*.whl")], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        patch.setenv("NUMBA_CACHE_DIR", str(borrow_compiled_loops(packages, folder / "compiled")))
        where = run(folder / "bin/python", "-c", "import damstream, dammodels; print(damstream, dammodels)", cwd=folder)
        assert where.count(str(packages)) == 2
        yield folder / "bin/damstream"


def borrow_compiled_loops(packages, cache):
    """Link a cache to what the checkout has compiled, which Numba files by the path of its source.

    It is used only for sources with the same contents. Compiling them again would be most of these tests' time.
    """
    place = UserProvidedCacheLocator.get_suitable_cache_subpath
    places = {
        place(source): place(packages / source.relative_to(ROOT / top))
        for top in ("models", "stream")
        for source in (ROOT / top).rglob("__init__.py")
    }
    for old, new in places.items():
        for compiled in Path(os.environ.get("NUMBA_CACHE_DIR") or CACHE / "compiled").glob(f"*/{old}"):
            (link := cache / compiled.parent.name / new).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(compiled)
    return cache


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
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


def test_the_demo_shows_its_results_exits_and_leaves_nothing(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with ExitStack() as stack:
        with suppress(OSError):  # already taken, which does as well
            stack.enter_context(socket.create_server(("127.0.0.1", 8080)))
        result = subprocess.run([installed, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"http://127.0.0.1:(\d+)/", result.stdout)[1] != "8080"
    assert re.search(r"Regions: \d+ found.*The 95% band held.*step .* residual", result.stdout, re.DOTALL)
    assert list(tmp_path.iterdir()) == []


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
