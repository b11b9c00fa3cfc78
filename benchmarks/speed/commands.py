"""Each command as a user runs it, start-up included, and each HTTP route: on a usual dam and one ten times its size."""

import json
import time
import urllib.request
from statistics import median

from benchmarks.speed.rig import timed
from damstream.clock import DAY, HOUR, rfc3339
from damstream.simulate import END, simulate
from damstream.simulate.files import write_simulation
from tests.servers.damstream import Service, damstream, eventually

SIZES = {"usual": 30, "tenfold": 300}  # points, read daily for
YEARS = 2  # of which the last is sent live
_CUT = rfc3339(END - 365 * DAY)
_REWINDING = 'damstream_rewinds_pending{site="simulated"}'
_PATHS = [
    *("/healthz", "/readyz", "/metrics", "/session", "/sites", "/rejected"),
    *(f"/sites/SITE/{name}" for name in ("alarms", "audit", "forecasts", "outlook", "regions", "points", "readings")),
    *("/sites/SITE/readings?point=POINT", "/sites/SITE/readings?limit=100000", "/", "/page/sites"),
    *("/page/overview?site=SITE", "/page/history?site=SITE", "/page/traces?site=SITE&channel=POINT"),
]
_LOADS = ("level", "air", "rain")


class _Files:
    """A dam's site file, and its whole record, its history, its last year and that year's loads."""

    def __init__(self, points, folder):
        write_simulation(simulate(points, YEARS, seed=5), folder)
        self.site, self.record, self.folder = folder / "site.toml", folder / "readings.csv", folder
        header, *lines = self.record.read_text().splitlines(keepends=True)
        live = [line for line in lines if line >= _CUT]

        def written(name, part):
            (folder / name).write_text(header + "".join(part))
            return folder / name

        self.history, self.live = written("history.csv", lines[: -len(live)]), written("live.csv", live)
        self.loads = written("loads.csv", [line for line in live if line.split(",")[1] in _LOADS])
        self.time, self.point, _ = next(x for x in live[len(live) // 2 :] if x.split(",")[1] not in _LOADS).split(",")
        self.scan = {point: float(value) for _, point, value in (line.split(",") for line in lines[-3 * points :])}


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


def _without_a_service(files, points):
    site, record, out = files.site, files.record, files.folder
    return {
        "--help": _run("--help"),
        "simulate": _run("simulate", "--points", points, "--years", YEARS, "--out", out / "simulated"),
        "init": _run("init", record),
        "check": _run("check", site, record),
        "replay": _run("replay", site, record, "--out", out / "replay"),
        "report, of files": _run("report", site, record, "--out", out / "report.html"),
        "predict": _run("predict", site, files.history, "--loads", files.loads, "--out", out / "predicted.csv"),
        "regions": _run("regions", site, record, "--out", out / "regions"),
        "export, of files": _run("export", site, record, "--out", out / "files.csv"),
        "credentials add": _run("credentials", "add", "ann", "--role", "read", "--credentials", out / "people.json"),
    }


def _with_serve(files):
    """Seconds for the commands, and milliseconds for the routes."""
    site, out, data = files.site, files.folder, ("--data", files.folder / "data")
    with Service(out / "serve", "serve", site, *data) as serve:
        url, why = ("--url", serve.url), ("--why", "to be timed")
        seconds = {"send --history, to serve": _run("send", site, files.history, *url, "--history")}
        seconds["send, to serve"] = _run("send", site, files.live, *url)
        seconds["send again, to serve"] = _run("send", site, files.live, *url)
        _settled(serve)
        for kind in ("csv", "parquet", "xlsx"):
            seconds[f"export to {kind}, from serve"] = _run("export", site, *url, "--out", out / f"served.{kind}")
        seconds["report, from serve"] = _run("report", site, *url, "--out", out / "served.html")
        seconds["alarms list"] = _run("alarms", "list", *url)
        seconds["alarms audit"] = _run("alarms", "audit", *url)
        seconds["plan"] = _run("plan", site, "--withdraw", *url)
        routes = _routes(serve, files)
        for name, point in (("point", files.point), ("load", "level")):
            voiding = _run("alarms", "void", site, point, "--time", files.time, *why, *url)
            seconds[f"alarms void of a {name}'s reading, and its rewind"] = voiding + _until_rewound(serve)
        (out / "changed.toml").write_text(site.read_text() + "limit = { critical_high = 1e6 }\n")
        seconds["configure"] = _run("configure", out / "changed.toml", *url)
        _settled(serve)
        seconds["backup"] = _run("backup", site, out / "backup", *data)
        seconds["restart of serve"] = _restart(serve)
        seconds["retire"] = _run("retire", site, *why, *url)
        _run("retire", site, "--undo", *why, *url)
    seconds["rebuild"] = _run("rebuild", site, "--replace", *data)
    seconds["restore"] = _run("restore", out / "backup", "--data", out / "restored")
    return seconds, routes


def _until_rewound(service):
    return _until(lambda: service.metric(_REWINDING) == 0)


def _settled(service):
    eventually(lambda: not (service.metric(_REWINDING) or service.metric('damstream_refresh_due{site="simulated"}')))


def _routes(serve, files):
    """The median of three requests."""
    opener, times = urllib.request.build_opener(urllib.request.ProxyHandler({})), iter(range(1, 100))

    def milliseconds(path, body=lambda: None):
        def ask():
            data = body()
            request = urllib.request.Request(serve.url + path, data, {"Content-Type": "application/json"})
            with opener.open(request, timeout=120) as response:
                response.read()

        return 1000 * median(timed(ask) for _ in range(3))

    def scan():
        time = rfc3339(END + next(times) * HOUR)
        return json.dumps({"site": "simulated", "time": time, "values": files.scan}).encode()

    def note():
        action = {"action": "note", "site": "simulated", "id": f"note {next(times)}", "who": "Ann", "why": "timed"}
        return json.dumps(action | {"point": files.point, "time": files.time}).encode()

    found = {
        f"GET {path}": milliseconds(path.replace("SITE", "simulated").replace("POINT", files.point)) for path in _PATHS
    }
    found["POST /commands, a note"] = milliseconds("/commands", note)
    found["POST /readings, a scan"] = milliseconds("/readings", scan)
    return found


def _with_kafka(run, files):
    site, seconds = files.site, {}
    with run.worker(site) as worker:
        seconds["send --history, to Kafka"] = _run("send", site, files.history, *run.options, "--history")
        seconds["send, to Kafka, until the worker has it"] = _run("send", site, files.live, *run.options)
        _settled(worker)
        seconds["restart of worker"] = _restart(worker)
    with Service(run.folder / "gateway", "gateway", site, "--data", run.folder / "spool", *run.options) as gateway:
        sending = _run("send", site, files.live, "--url", gateway.url)
        seconds["send, through gateway"] = sending + _until(
            lambda: not gateway.metric("damstream_gateway_spool_messages")
        )
    return seconds


def commands(rig):
    small = _Files(6, rig.folder / "small")  # numba compiles on the first run after an install, and never again
    _run("replay", small.site, small.record, "--out", small.folder / "replay")
    results = {"commands": {}, "routes": {}}
    for size, points in SIZES.items():
        with rig.run() as run:
            files = _Files(points, run.folder)
            seconds = _without_a_service(files, points)
            served, results["routes"][size] = _with_serve(files)
            results["commands"][size] = seconds | served | _with_kafka(run, files)
            print(f"  {points} points:", {name: round(each, 1) for name, each in results["commands"][size].items()})
    return results
