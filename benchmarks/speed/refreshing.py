"""The full refresh of a 964-point dam with two years of daily readings."""

import time

from benchmarks import refit
from damstream import clock
from damstream.clock import DAY
from damstream.engine import Engine
from damstream.refresh import refresh as next_version
from damstream.simulate import END, simulate


def _refreshes(points):
    """Seconds for the first model, for the monthly refit, and for the refresh that also redraws the regions."""
    simulation = simulate(points, 2.5, seed=3)
    engine, readings, seconds, start = Engine.create(simulation.site), simulation.readings, {}, 0
    for name, days_left in (("cold", 182), ("warm_refit", 152), ("warm_regroup", 0)):
        end = readings.time.searchsorted(END - days_left * DAY)
        engine.step(readings.take(slice(start, end)), clock.wall(), history=True)
        wall, cpu, start = time.perf_counter(), time.process_time(), end
        version = next_version(engine)
        seconds[name] = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        engine.take_up(version, clock.wall())
    return seconds


def refresh(rig):
    _refreshes(30)  # imports and compiles
    return {"refresh": _refreshes(964), "refit": refit.measure()}
