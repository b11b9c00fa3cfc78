"""Each command as a user runs it, start-up included, on a usual dam and on one ten times its size."""

import time

from benchmarks.speed.rig import timed
from damstream.clock import DAY, rfc3339
from damstream.simulate import END, simulate
from damstream.simulate.files import write_simulation
from tests.servers.damstream import Service, damstream, eventually

SIZES = {"usual": 30, "tenfold": 300}  # points, read daily for
YEARS = 2  # of which the last is sent live
_LOADS = ("level", "air", "rain")


def _files(points, folder):
    """The site file, and the whole record, its history, its last year and that year's loads."""
    write_simulation(simulate(points, YEARS, seed=5), folder)
    header, *lines = (folder / "readings.csv").read_text().splitlines(keepends=True)
    cut = rfc3339(END - 365 * DAY)
    live = [line for line in lines if line >= cut]
    parts = {"history": lines[: -len(live)], "live": live, "loads": [x for x in live if x.split(",")[1] in _LOADS]}
    for name, part in parts.items():
        (folder / f"{name}.csv").write_text(header + "".join(part))
    return folder / "site.toml", *(folder / f"{name}.csv" for name in ("readings", *parts))


def _run(*arguments):
    def run():
        done = damstream(*arguments)
        assert done.returncode == 0, done.stderr

    return timed(run)


def _restart(service):
    """From SIGTERM until it is ready again."""
    return timed(service.stop) + timed(service.start)


def _until(check):
    start = time.perf_counter()
    eventually(check)
    return time.perf_counter() - start


def _times(run, points):
    site, record, history, live, loads = _files(points, run.folder)
    seconds = {
        "--help": _run("--help"),
        "replay": _run("replay", site, record, "--out", run.folder / "replay"),
        "predict": _run("predict", site, history, "--loads", loads, "--out", run.folder / "predicted.csv"),
    }
    with Service(run.folder / "serve", "serve", site, "--data", run.folder / "data") as serve:
        seconds["send --history, to serve"] = _run("send", site, history, "--url", serve.url, "--history")
        seconds["restart of serve"] = _restart(serve)
        seconds["send, to serve"] = _run("send", site, live, "--url", serve.url)
    with run.worker(site) as worker:
        seconds["send --history, to Kafka"] = _run("send", site, history, *run.options, "--history")
        seconds["restart of worker"] = _restart(worker)
    seconds["send, to Kafka"] = _run("send", site, live, *run.options)
    with Service(run.folder / "gateway", "gateway", site, "--data", run.folder / "spool", *run.options) as gateway:
        sending = _run("send", site, live, "--url", gateway.url)
        seconds["send, through gateway"] = sending + _until(
            lambda: not gateway.metric("damstream_gateway_spool_messages")
        )
    return seconds


def commands(rig):
    with rig.run() as run:  # numba compiles on the first run after an install, and never again
        site, record, *_ = _files(6, run.folder)
        _run("replay", site, record, "--out", run.folder / "replay")
    results = {}
    for size, points in SIZES.items():
        with rig.run() as run:
            results[size] = _times(run, points)
    return {"commands": results}
