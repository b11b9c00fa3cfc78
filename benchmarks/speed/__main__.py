"""Run the benchmarks, keep their figures in build/bench.json, and print them as tables."""

import json
import logging
import os
import platform
import tempfile
import time
from importlib import import_module
from pathlib import Path

import click
import psutil

from benchmarks.speed.tables import fill_in, tables

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "build" / "bench.json"
PAGES = ROOT / "README.md", ROOT / "docs" / "performance.md"
# Each section and its module. Latency comes first: later, fsync would queue behind gigabytes of forecasts.
SECTIONS = {
    "latency": "latency",
    "idle": "latency",
    "race": "throughput",
    "keys": "throughput",
    "scale": "throughput",
    "storm": "storm",
    "derived": "derived",
    "memory": "footprint",
    "refresh": "refreshing",
    "commands": "commands",
    "backtests": "backtests",
    "cold_start": "backtests",
    "soak": "footprint",
}


def _machine():
    info = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    name = next((line.split(":")[1].strip() for line in info if line.startswith("model name")), platform.machine())
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores ({name}), {memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}"


def _stored():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def _store(found):
    """The file is read afresh, as another section may have been run meanwhile. Backtests are kept case by case."""
    results = _stored()
    if "backtests" in found:
        found["backtests"] = results.get("backtests", {}) | found["backtests"]
    RESULTS.write_text(json.dumps(results | found | {"machine": _machine()}, indent=2) + "\n")


def _measure(sections, options):
    """Returns what the sections found to be wrong."""
    # One thread, as in the worker's own refresh. It must be said before numpy is imported.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    from benchmarks.speed.rig import Rig

    logging.getLogger("aiokafka").setLevel(logging.ERROR)  # it warns of each new topic whose leader is not yet chosen
    RESULTS.parent.mkdir(exist_ok=True)
    failed = []
    # Beside the checkout, since the system's temporary folder may be in memory, where fsync is free.
    with tempfile.TemporaryDirectory(dir=RESULTS.parent) as folder, Rig(Path(folder), **options) as rig:
        for section in sections:
            start = time.perf_counter()
            found = getattr(import_module(f"benchmarks.speed.{SECTIONS[section]}"), section)(rig)
            failed += found.pop("failed", [])
            _store(found)
            print(f"{section}: done in {time.perf_counter() - start:.0f} s", flush=True)
    return failed


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--publish", is_flag=True, help="Measure nothing; write the figures that there are into the docs.")
@click.option("--faust-runs", type=click.IntRange(0, 3), default=3, help="race: each takes Faust three minutes.")
@click.option("--only", multiple=True, metavar="PATTERN", help="backtests: the cases to run, as in 'replay *'.")
@click.option("--reuse-release", is_flag=True, help="backtests: take 0.1.0's times from an earlier run.")
def main(sections, publish, **options):
    """Run these sections, or all but the soak. The figures of the others are kept."""
    failed = [] if publish else _measure(sections or [section for section in SECTIONS if section != "soak"], options)
    for page in PAGES if publish else ():
        page.write_text(fill_in(page.read_text(encoding="utf-8"), _stored()), encoding="utf-8")
    print("\n\n".join(tables(_stored()).values()))
    if failed:
        raise click.ClickException("; ".join(failed))


main()
