"""The dam's shape, its regions, and where its instruments are."""

from typing import NamedTuple

import numpy as np

from dammodels.data import Floats, Indices

BASE = 1000.0  # elevation of the deepest foundation, m
HEIGHT = 120.0
HALF_SPAN = 180.0  # at the crest
RADIUS = 260.0  # of the arch in plan


class Instrument(NamedTuple):
    quantity: str
    prefix: str
    unit: str
    typical: float  # a usual reading
    spread: float  # a usual standard deviation over a year
    decimals: int


STRUCTURAL, SEEPAGE, THERMAL = range(3)
# A region is a part of the dam that one mechanism drives, and holds the instruments that can see that mechanism.
INSTRUMENTS = {
    STRUCTURAL: (
        Instrument("displacement", "PL", "mm", 20.0, 6.0, 2),
        Instrument("opening", "JM", "mm", 3.0, 0.4, 3),
        Instrument("stress", "SG", "MPa", 4.0, 0.6, 3),
    ),
    SEEPAGE: (
        Instrument("piezometric_level", "PZ", "m", BASE + 45.0, 3.0, 2),
        Instrument("pressure", "UP", "kPa", 350.0, 30.0, 1),
        Instrument("flow", "WE", "L/min", 60.0, 5.0, 2),
    ),
    THERMAL: (Instrument("temperature", "TH", "degC", 11.0, 3.0, 2),),
}
# In this order, so that a dam of two or three regions already has different kinds.
_MECHANISMS = (STRUCTURAL, SEEPAGE, STRUCTURAL, THERMAL, STRUCTURAL, SEEPAGE)


class Geometry(NamedTuple):
    mechanism: Indices  # per region
    height: Floats  # per region: of its centre, 0 at the base and 1 at the crest
    region: Indices  # per point
    instrument: list[Instrument]  # per point
    position: Floats  # (points, 3)
    foundation_distance: Floats


def draw_geometry(points: int, rng: np.random.Generator) -> Geometry:
    """Regions of unequal size, as patches of the face that overlap one another."""
    regions = max(1, round(0.51 * points ** (2 / 3)))  # 2 for 6 points, 5 for 30, 50 for 964
    mechanism = np.resize(_MECHANISMS, regions)
    least = min(4, points // regions)
    sizes = least + rng.multinomial(points - least * regions, rng.dirichlet(np.full(regions, 4.0)))
    region = np.repeat(np.arange(regions), sizes)

    height = rng.uniform(0.05, np.where(mechanism == SEEPAGE, 0.6, 0.95))
    centre = np.column_stack([rng.uniform(-0.9, 0.9, regions), height])
    # Patches shrink as they multiply, and each reaches well into its neighbours.
    patch = np.array([0.9, 0.45]) / np.sqrt(regions + 3)
    across, up = (centre[region] + rng.normal(size=(points, 2)) * patch).T
    across, up = np.clip(across, -1, 1), np.clip(up, 0, 1)

    half_width = HALF_SPAN * (0.25 + 0.75 * up**0.7)
    x = across * half_width
    thickness = 30 - 22 * up
    y = RADIUS - np.sqrt(RADIUS**2 - x**2) + rng.uniform(0, thickness)
    position = np.column_stack([x, y, BASE + HEIGHT * up]).round(1)
    distance = np.minimum(HEIGHT * up, half_width - np.abs(x)).round(1)
    return Geometry(mechanism, height, region, _instruments(mechanism, sizes, rng), position, distance)


def _instruments(mechanism: Indices, sizes: Indices, rng: np.random.Generator) -> list[Instrument]:
    chosen = []
    for kind, size in zip(mechanism, sizes, strict=True):
        choices = INSTRUMENTS[kind]
        shares = rng.dirichlet([2.0, 0.7, 0.7][: len(choices)])
        chosen += [choices[i] for i in np.sort(rng.choice(len(choices), size, p=shares))]
    return chosen
