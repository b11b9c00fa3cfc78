"""Put a dam, its loads, its noise and its faults together into a record."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dammodels.data import Floats, Indices
from damstream.clock import DAY, SECOND, YEAR, duration
from damstream.errors import InputError
from damstream.simulate import loads
from damstream.simulate.faults import Fault, plant, resolve
from damstream.simulate.geometry import Geometry, draw_geometry
from damstream.simulate.response import behaviour, disturbance, reversible
from damstream.types.readings import Readings
from damstream.types.site import Load, Point, Site

END = 20089 * DAY  # 2025-01-01. Fixed, so that a seed always gives the same record; past, so that none of it is refused
MAX_POINTS = 10_000
MAX_YEARS = 50
MAX_READINGS = 100_000_000  # about 4 GB of memory
_RUN_IN_DAYS = 730  # before the record, for the concrete and the rock to forget how they started
_FLOOD_LEAD = 45 * DAY
_LOADS = (
    Load(id="level", role="reservoir_level"),
    Load(id="air", role="air_temperature"),
    Load(id="rain", role="rainfall"),
)


class Simulation(NamedTuple):
    """A record and the truth behind it. Arrays are in the order of `site.points`."""

    site: Site
    readings: Readings  # in time order
    regions: Indices
    faults: list[Fault]  # one for each point affected
    trend: Floats  # irreversible movement, in the point's unit a year
    spread: Floats  # nominal standard deviation of the point's healthy readings
    noise: Floats  # standard deviation of the part that no load explains
    flood_onset: int | None


def simulate(
    points: int,
    years: float,
    seed: int,
    *,
    every: str = "1d",
    faults: Sequence[Fault | str] = (),
    flood: float | None = None,
    flood_onset: int | None = None,
    gaps: float = 0.04,
    on_point: Callable[[], None] = lambda: None,
) -> Simulation:
    """Simulate an arch dam up to `END`. A seed gives the same dam whatever the sampling, faults and flood.

    `every` is the time between readings; loads are read at least daily. `faults` holds `Fault`s or names of kinds.
    `flood` is how far a flood tops every earlier level, as a share of their range; it starts at `flood_onset`
    (default: 45 days before the end) and peaks 8 to 12 days later. `gaps` is the share of points' readings lost.
    `on_point` is called as each point's values have been worked out.
    """
    step = duration(every)
    _check(points, years, seed, step, flood, gaps)
    dam_rng, weather_rng, noise_rng, gap_rng, fault_rng = np.random.default_rng(seed).spawn(5)
    start = END - max(round(years * YEAR / DAY), 1) * DAY
    times = np.arange(start, END, min(step, DAY))
    read = np.arange(0, len(times), max(step // DAY, 1))  # the rows at which the points are read
    geometry = draw_geometry(points, dam_rng)
    site = _site(geometry)

    climate = loads.climate(start // DAY - _RUN_IN_DAYS, END // DAY, weather_rng)
    if flood is not None:
        flood_onset = max(END - _FLOOD_LEAD, start) if flood_onset is None else flood_onset
        if not start <= flood_onset < END:
            raise InputError("the flood's onset is outside the simulated record")
        climate = climate.flooded(flood_onset // DAY, flood, since=start / DAY)

    table = np.full((len(site.channels), len(times)), np.nan)
    table[: len(_LOADS)] = _read_loads(climate, times / DAY, min(step / DAY, 1), noise_rng.spawn(1)[0])
    values, trend, spread, noise = _read_points(geometry, climate, times[read] / DAY, dam_rng, noise_rng, on_point)

    planted = resolve(faults, [point.id for point in site.points], geometry, spread, times[read], fault_rng)
    for number, point in enumerate(site.points):
        lost = _lost(times[read], gaps, gap_rng)
        for fault in planted:
            if fault.point == point.id and fault.onset is not None:
                plant(fault, times[read], values[number])
                lost &= times[read] < fault.onset  # or the fault could begin unseen
        rounded = values[number].round(geometry.instrument[number].decimals)
        table[len(_LOADS) + number, read] = np.where(lost, np.nan, rounded)

    sent = ~np.isnan(table.T)
    channel = np.broadcast_to(np.arange(len(table), dtype=np.int32), sent.shape)[sent]
    readings = Readings.of(channel, np.repeat(times, sent.sum(axis=1)), table.T[sent])
    return Simulation(site, readings, geometry.region, planted, trend, spread, noise, flood_onset)


def _check(points: int, years: float, seed: int, step: int, flood: float | None, gaps: float) -> None:
    if not 1 <= points <= MAX_POINTS:
        raise InputError(f"the number of points must be from 1 to {MAX_POINTS:,}, not {points}")
    if not 0 < years <= MAX_YEARS:
        raise InputError(f"the number of years must be above 0 and at most {MAX_YEARS}, not {years}")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    if step < SECOND or step % (DAY if step > DAY else SECOND):
        raise InputError("the time between readings must be whole seconds or, above a day, whole days")
    if flood is not None and not 0 <= flood <= 1:
        raise InputError(f"the flood is a share of the level's range, from 0 to 1, not {flood}")
    if not 0 <= gaps <= 0.9:
        raise InputError(f"the gaps are a share of the readings, from 0 to 0.9, not {gaps}")
    size = (points + len(_LOADS)) * max(years * YEAR, DAY) / min(step, DAY)
    if size > MAX_READINGS:
        raise InputError(
            f"that makes {size:,.0f} readings and the limit is {MAX_READINGS:,}; "
            "ask for fewer points or years, or a longer time between readings"
        )


def _site(geometry: Geometry) -> Site:
    points = tuple(
        Point(
            id=f"{instrument.prefix}{number + 1:03d}",
            quantity=instrument.quantity,
            unit=instrument.unit,
            position=tuple(geometry.position[number].tolist()),
            foundation_distance=float(geometry.foundation_distance[number]),
        )
        for number, instrument in enumerate(geometry.instrument)
    )
    return Site(id="simulated", structure="arch", loads=_LOADS, points=points)


def _read_loads(climate: loads.Climate, time: Floats, step: float, rng: np.random.Generator) -> list[Floats]:
    return [
        (climate.level_at(time) + rng.normal(0, 0.005, len(time))).round(2),
        (climate.air_at(time) + rng.normal(0, 0.2, len(time))).round(1),
        climate.rain_at(time, step).round(2),
    ]


def _read_points(
    geometry: Geometry,
    climate: loads.Climate,
    time: Floats,
    dam_rng: np.random.Generator,
    noise_rng: np.random.Generator,
    on_point: Callable[[], None],
) -> tuple[Floats, Floats, Floats, Floats]:
    """Healthy values (points, times), and each point's trend, spread and noise."""
    points = len(geometry.region)
    values, trend = np.empty((points, len(time))), np.empty(points)
    spread = np.array([instrument.spread for instrument in geometry.instrument]) * dam_rng.lognormal(0, 0.35, points)
    offset = np.array([instrument.typical for instrument in geometry.instrument]) + spread * dam_rng.normal(size=points)
    # As shares of the spread: the instrument's scatter, its own slow noise, and what it shares with its region.
    noise = np.array([0.025, 0.025, 0.025]) * dam_rng.lognormal(0, 0.4, (points, 3))
    age = (time - time[0]) / loads.YEAR
    rngs = noise_rng.spawn(points)
    for region, (mechanism, height) in enumerate(zip(geometry.mechanism, geometry.height, strict=True)):
        typical = behaviour(mechanism, height, dam_rng)
        shared = disturbance(climate, time, 8.0, noise_rng)
        for point in np.flatnonzero(geometry.region == region):
            own, rng = typical.varied(dam_rng), rngs[point]
            slow = disturbance(climate, time, rng.uniform(3, 20), rng)
            unexplained = noise[point] @ [rng.normal(size=len(time)), slow, shared]
            movement = reversible(own, climate, time) + own.trend * age + unexplained
            values[point] = offset[point] + spread[point] * movement
            trend[point] = spread[point] * own.trend
            on_point()
    return values, trend, spread, spread * np.linalg.norm(noise, axis=1)


def _lost(times: Indices, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Half of what is lost is single readings, and half is outages of 2 to 30 days."""
    lost = rng.random(len(times)) < share / 2
    outages = rng.poisson(share / 2 * (times[-1] - times[0]) / (16 * DAY))
    for begins, days in zip(rng.choice(times, outages), rng.integers(2, 31, outages), strict=True):
        lost[slice(*np.searchsorted(times, [begins, begins + days * DAY]))] = True
    return lost
