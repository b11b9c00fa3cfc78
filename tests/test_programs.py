import re
import shutil
import subprocess
import sys

from tests.pages import ROOT
from tests.programs import PACKAGES


def test_make_test_stops_with_one_list_before_it_installs_anything(tmp_path):
    (tmp_path / "tests").mkdir()
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "tests/programs.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    command = [shutil.which("make"), "test", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True)
    assert done.returncode and f"apt-get install {' '.join(PACKAGES)}\n" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_the_list_has_every_program_that_a_test_asks_for():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py"))
    asked = set(re.findall(r'(?<![.\w])program\(\s*"([\w-]+)",', sources))
    assert {"java", "promtool"} <= asked <= set(re.split("[ |]", " ".join(PACKAGES.values())))
