"""Readings per CPU-second: beside the peers, with wrong keys, and as the fleet grows."""

from benchmarks.speed import agreement
from benchmarks.speed.backlog import drain
from benchmarks.speed.fleet import PARTITIONS, fitted_dam
from damstream.clock import rfc3339

SITES, POINTS = 20, 500
FORMS = {"single": 1, "scan": 50}  # readings a message
# Two days at ten minutes: long enough for damstream to rewrite its windows' pages, which a short run would be spared.
SCANS = 288
# The slower peers get the first part of the same readings, which take them ten seconds or more.
PEER_SCANS = {"bytewax": SCANS, "quix": 72, "faust": 6}


def _ours(run, dam, sites, scans, batches):
    run.send(batches)
    return drain(run, run.worker(*run.install(dam, sites)), sites * scans * POINTS)


def race(rig):
    dam, results = fitted_dam(), {}
    for form, per_message in FORMS.items():
        with rig.run() as run:
            costs = {"damstream": _ours(run, dam, SITES, SCANS, dam.messages(SITES, range(SCANS), per_message))}
            ours = agreement.outputs_of(run)
        for peer, scans in PEER_SCANS.items():
            with rig.run() as run:
                run.send(dam.messages(SITES, range(scans), per_message))
                costs[peer] = drain(run, run.peer(peer, dam, per_message), SITES * scans * POINTS, uses_redis=False)
                costs[peer]["agreed"] = agreement.compare(ours, agreement.outputs_of(run), rfc3339(dam.time(scans)))
        results[form] = costs
    ratios = {
        form: min(costs[peer]["cpu"] for peer in PEER_SCANS) / costs["damstream"]["cpu"]
        for form, costs in results.items()
    }
    return {"vs_fastest_peer": ratios, "race": results}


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
    """A million readings or more for each size, so the largest fleet has the fewest scans to spread a commit over."""
    dam, results = fitted_dam(), {}
    for sites, scans in ((2, 1000), (20, 100), (200, 20)):
        with rig.run() as run:
            results[sites * POINTS] = _ours(run, dam, sites, scans, dam.messages(sites, range(scans), 1))
    return {"scale": results}
