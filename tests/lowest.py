"""Run a broad, quick set of tests on the lowest version of each dependency that pyproject.toml allows.

    python -m tests.lowest [PYTEST ARGUMENTS]

The environment is kept in damstream's cache folder. Arguments replace the usual set of tests.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from tests.servers.process import CACHE

ROOT = Path(__file__).resolve().parents[1]
VENV = CACHE / "lowest"
# Together they use every dependency. The records of real dams would add minutes, and no library.
TESTS = [
    "tests/intake",
    "tests/site",
    "tests/archive",
    "tests/calibration",
    "tests/export",
    "tests/gateway",
    "tests/models",
    "tests/engine",
    "tests/regions",
    "tests/notify",
    "tests/upgrade",
    "tests/views/test_report.py",
    "tests/service/test_store.py",
    "tests/service/test_end_to_end.py",
    "--ignore=tests/intake/test_real_files.py",
    # msgspec's versions order the alternatives of a schema differently.
    "--deselect=tests/intake/test_docs.py::test_the_schemas_are_those_of_the_code",
]


def uv(*arguments):
    return subprocess.run([find_uv_bin(), *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def install():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    # The lowest version of one without a bound is its first release, which nobody claims will do.
    bounded = [each for each in dependencies if Requirement(each).specifier]
    uv("venv", "--clear", "--python", sys.executable, VENV)
    uv("pip", "install", "--python", VENV, "--resolution", "lowest-direct", *bounded)
    (pins := VENV / "pins.txt").write_text(uv("pip", "freeze", "--python", VENV))
    uv("pip", "install", "--python", VENV, "--constraint", pins, "--editable", f"{ROOT}[dev]")


if __name__ == "__main__":
    install()
    sys.exit(subprocess.run([VENV / "bin/python", "-m", "pytest", *(sys.argv[1:] or TESTS)], cwd=ROOT).returncode)
