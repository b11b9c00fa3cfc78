"""`replay` and `report` as a user runs them, start-up included, beside release 0.1.0 on the same files."""

import io
import json
import os
import resource
import subprocess
import sys
import tarfile
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.speed.rig import ROOT, timed
from damstream.simulate import simulate
from damstream.simulate.files import write_simulation

RELEASE = "02f9856"
COMMANDS = "replay", "report"
POINTS, YEARS = 300, 5
_UNUSUAL = "_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"  # in the environment
RELEASE_TREE = ROOT / "build" / f"release-{RELEASE}"
_RELEASE_TIMES = RELEASE_TREE / "times.json"


def unpack_release():
    if not RELEASE_TREE.exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(RELEASE_TREE, filter="data")


def _seconds(tree, command, dam, out, **variables):
    """Run the command of the source in `tree`, with the threads and the cached bytecode that a user would have."""
    environment = {name: text for name, text in os.environ.items() if not name.endswith(_UNUSUAL)}
    environment |= {"PYTHONPATH": f"{tree / 'models'}:{tree / 'stream'}"} | variables
    arguments = [sys.executable, "-m", "damstream", command, dam / "site.toml", dam / "readings.csv", "--out"]

    def run():
        done = subprocess.run([*arguments, out / command], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return {"wall": timed(run), "cpu": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before}


def _dam(folder, points, years):
    write_simulation(simulate(points, years, seed=14), folder)
    return folder


def _real_dams():
    if not os.environ.get("REAL_DAMS"):
        print("  No real dam is measured: set REAL_DAMS to a folder with NAME/site.toml and NAME/readings.csv.")
        return {}
    return {file.parent.name: file.parent for file in sorted(Path(os.environ["REAL_DAMS"]).glob("*/site.toml"))}


def backtests(rig):
    unpack_release()
    dams = {"simulated": _dam(rig.folder / "simulated", POINTS, YEARS)} | _real_dams()
    cases = {f"{command} {name}": (command, dam) for command in COMMANDS for name, dam in dams.items()}
    stored = json.loads(_RELEASE_TIMES.read_text()) if _RELEASE_TIMES.exists() else {}
    small, results = _dam(rig.folder / "small", 30, 0.6), {}
    for tree in (RELEASE_TREE, ROOT):  # so that both have compiled their loops
        _seconds(tree, "replay", small, rig.folder)
    for case in (case for case in cases if any(fnmatch(case, pattern) for pattern in rig.only or ["*"])):
        if not (reused := rig.reuse_release and case in stored):
            stored[case] = _seconds(RELEASE_TREE, *cases[case], rig.folder)
            _RELEASE_TIMES.write_text(json.dumps(stored))
        results[case] = {"release": stored[case], "reused": reused, "now": _seconds(ROOT, *cases[case], rig.folder)}
        print(f"  {case}: {stored[case]['wall']:.1f} s then, {results[case]['now']['wall']:.1f} s now", flush=True)
    return {"backtests": results}


def cold_start(rig):
    """A short replay with nothing compiled, as after an install, and the same again."""
    small, cache = _dam(rig.folder / "small", 30, 0.6), str(rig.folder / "compiled")
    first, again = (_seconds(ROOT, "replay", small, rig.folder, NUMBA_CACHE_DIR=cache)["wall"] for _ in range(2))
    return {"cold_start": {"first": first, "again": again}}
