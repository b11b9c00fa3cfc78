"""Readings per CPU-second: beside the peers, with wrong keys, and as the fleet grows."""

from statistics import median

from benchmarks.speed import agreement
from benchmarks.speed.backlog import drain
from benchmarks.speed.fleet import PARTITIONS, fitted_dam
from benchmarks.speed.peers.reading_log import BATCH_READINGS, ReadingLog

SITES, POINTS = 2, 500
FORMS = {"single": 1, "scan": 50}  # readings a message
# Two days at ten minutes: long enough for damstream to rewrite its windows' pages, which a short run would be spared.
SCANS = 288
RUNS = 3
PEERS, CONTROL = ("bytewax", "quix", "faust"), "aiokafka"


def _ours(run, dam, sites, scans, batches):
    run.send(batches)
    return drain(run, run.worker(*run.install(dam, sites)), sites * scans * POINTS)


def _round(rig, per_message, others):
    """Each engine in turn works through one and the same topic."""
    dam, readings = fitted_dam(), SITES * SCANS * POINTS
    with rig.run() as run:
        costs = {"damstream": _ours(run, dam, SITES, SCANS, dam.messages(SITES, range(SCANS), per_message))}
        ours = agreement.outputs_of(run)
        for name in others:
            program, own = run.peer(name, dam, per_message)
            costs[name] = drain(own, program, readings, uses_redis=False)
            agreement.compare(ours, agreement.outputs_of(own))
            assert ReadingLog(own.folder / "state").count() > readings - BATCH_READINGS, f"{name} stored too few"
    return costs


def _medians(runs):
    return {name: median(run[name] for run in runs) for name in runs[0]} | {"each_cpu": [run["cpu"] for run in runs]}


def race(rig):
    _round(rig, 1, [CONTROL])  # a new broker is slow until Java has compiled it, which would cost whoever came first
    results = {}
    for form, per_message in FORMS.items():
        rounds = [
            _round(rig, per_message, [name for name in (CONTROL, *PEERS) if name != "faust" or number < rig.faust_runs])
            for number in range(RUNS)
        ]
        results[form] = {name: _medians([each[name] for each in rounds if name in each]) for name in rounds[0]}

    def ratios(cost):
        return {
            form: min(costs[peer][cost] for peer in PEERS if peer in costs) / costs["damstream"][cost]
            for form, costs in results.items()
        }

    return {"vs_fastest_peer": ratios("cpu"), "vs_fastest_peer_wall": ratios("wall"), "race": results}


def keys(rig):
    """Every message is on another partition than its site's, and must be forwarded."""
    dam, results = fitted_dam(), {}
    for form, per_message in FORMS.items():
        batches = dam.messages(SITES, range(SCANS), per_message)
        with rig.run() as run:
            astray = (("gateway", (home + 1) % PARTITIONS, messages) for _, home, messages in batches)
            results[form] = _ours(run, dam, SITES, SCANS, astray)
    return {"wrong_keys": results}


def scale(rig):
    """A million readings or more, and enough scans that the archive moves each point's rows together at least once."""
    dam, results = fitted_dam(), {}
    for sites, scans in ((2, 1000), (20, 100), (200, 100)):
        with rig.run() as run:
            results[sites * POINTS] = _ours(run, dam, sites, scans, dam.messages(sites, range(scans), 1))
    return {"scale": results}
