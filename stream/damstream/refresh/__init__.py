"""The periodic refresh: from a site's windows to a new model version. Slow, so live hosts run it in another process."""

from functools import partial

import numpy as np

from dammodels.data import Indices
from dammodels.fit.site import Facts, fit
from damstream.clock import DAY, duration
from damstream.engine import Engine
from damstream.engine.history import History, load_channels
from damstream.engine.progress import is_due
from damstream.engine.version import Origin, Version
from damstream.refresh.allocator import keep_freed_memory
from damstream.refresh.past_departures import past_departures
from damstream.refresh.regroup import carried_over, may_train, regroup
from damstream.refresh.second_process import SecondProcess
from damstream.refresh.sharing import SharedRefresh


def refresh(engine: Engine, second: SecondProcess | None = None) -> bytes:
    """Re-encode and re-partition if that is due, then refit. The engine is only read. A `second` process saves time."""
    return next_version(engine, second).encode()


def next_version(engine: Engine, second: SecondProcess | None = None) -> Version:
    keep_freed_memory()
    site, status, previous, history = engine.site, engine.status, engine.version, engine.history()
    asked = status.site_requests != (previous.origin.site_requests if previous else 0)
    grouped = previous.origin.grouped if previous and not asked else status.watermark
    if is_due(status.first_point, grouped, status.watermark, duration(site.model.regroup_every), growth=1.0):
        grouped = status.watermark
    full = not previous or asked or grouped != previous.origin.grouped
    points, loads = tuple(point.id for point in site.points), load_channels(site, engine.alarms.retired)

    earlier = previous.regions if previous else None
    work = SharedRefresh(second, partial(regroup, site, history, earlier, full=full))
    guess, pipeline = carried_over(earlier, points), site.model.pipeline
    if full or not guess.core.all():
        work.start_regrouping(wait=full and may_train(site, len(history.daily.moments.time)))

    warm = previous if previous and previous.origin.loads == loads and not asked else None
    rows = {point: row for row, point in enumerate(warm.points)} if warm else {}
    forecaster = fit(
        history.loads,
        history.daily,
        history.recent,
        _facts(engine, history, work.regions.label if pipeline == "paper" else guess.label),
        structure=site.structure,
        pipeline=pipeline,
        previous=warm.forecaster if warm else None,
        previous_rows=np.array([rows.get(point, -1) for point in points]) if warm else None,
        scheduler=work.fit_points,
    )
    origin = Origin(
        number=previous.number + 1 if previous else 1,
        time=status.watermark,
        grouped=grouped,
        points=points,
        loads=loads,
        site_requests=status.site_requests,
        alarm_requests=engine.alarms.refit_requests,
        departures=past_departures(site, history, forecaster) if status.history_requests else [],
    )
    return Version(origin, forecaster, work.regions)


def _facts(engine: Engine, history: History, region: Indices) -> Facts:
    points, rules = engine.site.points, engine.alarms.fit_restrictions(engine.status.watermark)
    until = [rules.baseline_until(point.id) for point in points]
    return Facts(
        quantity=[point.quantity for point in points],
        region=region,
        resolution=np.array([point.resolution for point in points], float),
        swing=history.swing,
        drifted=np.array([point.id in rules.drifted for point in points], bool),
        breaks=[np.array(rules.breaks.get(point.id, []), float) / DAY for point in points],
        baseline_until=np.array(until) / DAY,
    )
