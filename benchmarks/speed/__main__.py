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

RESULTS = Path(__file__).parents[2] / "build" / "bench.json"
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
# Each section and its module. Latency comes first: later, fsync would queue behind gigabytes of forecasts.
SECTIONS = {
    "latency": "latency",
    "idle": "latency",
    "race": "throughput",
    "keys": "throughput",
    "scale": "throughput",
    "storm": "storm",
    "memory": "footprint",
    "refresh": "refreshing",
    "commands": "commands",
    "soak": "footprint",
}


def _machine():
    info = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    name = next((line.split(":")[1].strip() for line in info if line.startswith("model name")), platform.machine())
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores ({name}), {memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}"


def _measure(sections, results):
    # One thread, as in the worker's own refresh. It must be said before numpy is imported.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    from benchmarks.speed.rig import Rig

    logging.getLogger("aiokafka").setLevel(logging.ERROR)  # it warns of each new topic whose leader is not yet chosen
    RESULTS.parent.mkdir(exist_ok=True)
    # Beside the checkout, since the system's temporary folder may be in memory, where fsync is free.
    with tempfile.TemporaryDirectory(dir=RESULTS.parent) as folder, Rig.started(Path(folder)) as rig:
        for section in sections:
            start = time.perf_counter()
            results |= getattr(import_module(f"benchmarks.speed.{SECTIONS[section]}"), section)(rig)
            results["machine"] = _machine()
            RESULTS.write_text(json.dumps(results, indent=2) + "\n")
            print(f"{section}: done in {time.perf_counter() - start:.0f} s", flush=True)


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--publish", is_flag=True, help="Measure nothing; write the figures into docs/performance.md.")
def main(sections, publish):
    """Run these sections, or all but the soak. The figures of the others are kept."""
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if publish:
        PAGE.write_text(fill_in(PAGE.read_text(encoding="utf-8"), results), encoding="utf-8")
    else:
        _measure(sections or [section for section in SECTIONS if section != "soak"], results)
    print("\n\n".join(tables(results).values()))


main()
