"""Faults of the structure and of its instruments, planted in healthy readings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices
from damstream.clock import DAY, FOREVER
from damstream.errors import InputError
from damstream.simulate.geometry import Geometry

KINDS = ("step", "drift", "spike", "stuck", "silent", "regional")
# In standard deviations of the point's healthy readings, of which its noise is about a twentieth.
_SIZES = {"step": 0.7, "drift": 1.0, "spike": 5.0, "regional": 0.7, "stuck": 0.0, "silent": 0.0}
_DRIFT_DAYS = 90.0
_NEIGHBOURS = 4  # points that a regional fault moves


class Fault(NamedTuple):
    """What is left as None is chosen by the simulator. A `regional` fault steps a point and its nearest neighbours."""

    kind: str
    point: str | None = None
    onset: int | None = None  # see `damstream.clock`
    size: float | None = None  # in the point's unit
    days: float | None = None  # how long a drift takes to reach its size, or any other fault lasts (default: for good)


def resolve(
    wanted: Sequence[Fault | str],
    ids: list[str],
    geometry: Geometry,
    spread: Floats,
    times: Indices,
    rng: np.random.Generator,
) -> list[Fault]:
    """One fault for each point affected, with its onset on a reading's time."""
    faults = [Fault(fault) if isinstance(fault, str) else fault for fault in wanted]
    for fault in faults:
        if fault.kind not in KINDS:
            raise InputError(f"{fault.kind!r} is not a kind of fault; choose from {', '.join(KINDS)}")
        if fault.point is not None and fault.point not in ids:
            raise InputError(f"the simulated dam has no point {fault.point!r}; its first is {ids[0]}")
        if fault.onset is not None and not times[0] <= fault.onset <= times[-1]:
            raise InputError(f"the onset of the {fault.kind} fault is outside the simulated record")

    # Late enough for a model to have been learned, early enough for a drift to show.
    lead = min(150 * DAY, (times[-1] - times[0]) // 4)
    taken = {ids.index(fault.point) for fault in faults if fault.point}
    planted = []
    for fault in sorted(faults, key=lambda fault: fault.kind != "regional"):  # first, while whole regions are free
        free = [point for point in range(len(ids)) if point not in taken] or list(range(len(ids)))
        point = ids.index(fault.point) if fault.point else int(rng.choice(free))
        onset = times[-1] - int(lead * rng.uniform(0.6, 1.0)) if fault.onset is None else fault.onset
        onset = int(times[np.searchsorted(times, onset)])
        size = _SIZES[fault.kind] if fault.size is None else fault.size / spread[point]
        days = _DRIFT_DAYS if fault.kind == "drift" and fault.days is None else fault.days
        for each in _nearest(geometry, point) if fault.kind == "regional" else [point]:
            taken.add(each)
            planted.append(Fault(fault.kind, ids[each], onset, float(size * spread[each]), days))
    return sorted(planted, key=lambda fault: (fault.onset, fault.point))


def plant(fault: Fault, times: Indices, values: Floats) -> None:
    """Change one point's values in place. NaN is a reading that is never sent."""
    assert fault.onset is not None and fault.size is not None
    lasts = FOREVER if fault.days is None else round(fault.days * DAY)
    during = slice(*np.searchsorted(times, [fault.onset, fault.onset + lasts]))
    match fault.kind:
        case "step" | "regional":
            values[during] += fault.size
        case "drift":
            values += fault.size * np.clip((times - fault.onset) / max(lasts, 1), 0, 1)
        case "spike":
            values[during.start] += fault.size
        case "stuck":
            values[during] = values[during.start]
        case "silent":
            values[during] = np.nan


def _nearest(geometry: Geometry, point: int) -> list[int]:
    region = np.flatnonzero(geometry.region == geometry.region[point])
    distance = np.linalg.norm(geometry.position[region] - geometry.position[point], axis=1)
    return region[np.argsort(distance, kind="stable")[:_NEIGHBOURS]].tolist()
