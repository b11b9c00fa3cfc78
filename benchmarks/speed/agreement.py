"""Whether the contestants gave the same outputs."""

from collections import defaultdict
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.speed import topics
from damstream.types.records import Forecast

_NUMBERS = "value", "expected", "lower", "upper", "predicted", "residual", "score"
_TOLERANCE = 1e-6  # a day's mean load is summed in another order
_decode = msgspec.json.Decoder(Forecast).decode_lines


class Outputs(NamedTuple):
    labels: dict[str, np.ndarray]  # by site: a hash of each forecast's other fields
    numbers: dict[str, np.ndarray]  # by site: (forecasts, numbers)
    alarms: set[tuple[str, ...]]  # changes of residual alarms: time, site, point, state, level


def outputs_of(run):
    return outputs(*(topics.read(run.kafka.address, run.topic(name)) for name in ("forecasts", "alarms")))


def outputs(forecast_lists, alarm_lists):
    """From lists of encoded records."""
    labels, numbers, alarms = defaultdict(list), defaultdict(list), set()
    for values in filter(None, forecast_lists):
        forecasts = _decode(b"\n".join(values))
        sites = np.array([each.site for each in forecasts])
        hashes = np.array(
            [hash((f.time, f.point, f.region, f.model, f.revision, f.flags, f.schema)) for f in forecasts]
        )
        table = np.array([[getattr(each, name) for each in forecasts] for name in _NUMBERS], float).T
        for site in np.unique(sites):
            labels[site].append(hashes[sites == site])
            numbers[site].append(table[sites == site])
    for values in alarm_lists:
        for alarm in map(msgspec.json.decode, values):
            if alarm["kind"] == "residual":
                alarms.add(tuple(alarm[name] for name in ("time", "site", "point", "state", "level")))
    joined = ({site: np.concatenate(parts) for site, parts in each.items()} for each in (labels, numbers))
    return Outputs(*joined, alarms)


def compare(ours, theirs):
    """Raise unless a peer said of the readings just what we did."""
    assert ours.labels.keys() == theirs.labels.keys(), "the sites differ"
    for site, labels in theirs.labels.items():
        np.testing.assert_array_equal(labels, ours.labels[site], f"{site}: times, points or flags")
        numbers = theirs.numbers[site], ours.numbers[site]
        np.testing.assert_allclose(*numbers, rtol=0, atol=_TOLERANCE, equal_nan=False, err_msg=f"{site}: {_NUMBERS}")
    assert ours.alarms, "the planted steps raised no alarm"
    assert ours.alarms == theirs.alarms, f"the alarms differ: {sorted(ours.alarms ^ theirs.alarms)[:10]}"
    return {"forecasts": sum(map(len, theirs.labels.values())), "alarm_changes": len(ours.alarms)}
