"""The periodic refresh: from a site's windows to a new model version. Slow, so live hosts run it in another process."""

import numpy as np

from dammodels.fit.site import Facts, fit
from damstream.clock import DAY, duration
from damstream.engine import Engine
from damstream.engine.history import History, load_channels
from damstream.engine.progress import is_due
from damstream.engine.version import Origin, Regions, Version
from damstream.refresh.past_departures import past_departures
from damstream.refresh.regroup import regroup


def refresh(engine: Engine) -> bytes:
    """Re-encode and re-partition if that is due, then refit. The engine is only read."""
    return next_version(engine).encode()


def next_version(engine: Engine) -> Version:
    site, status, previous, history = engine.site, engine.status, engine.version, engine.history()
    asked = status.site_requests != (previous.origin.site_requests if previous else 0)
    grouped = previous.origin.grouped if previous and not asked else status.watermark
    if is_due(status.first_point, grouped, status.watermark, duration(site.model.regroup_every), growth=1.0):
        grouped = status.watermark
    full = not previous or asked or grouped != previous.origin.grouped
    regions = regroup(site, history, previous.regions if previous else None, full=full)

    points, loads = tuple(point.id for point in site.points), load_channels(site, engine.alarms.retired)
    warm = previous if previous and previous.origin.loads == loads and not asked else None
    rows = {point: row for row, point in enumerate(warm.points)} if warm else {}
    forecaster = fit(
        history.loads,
        history.daily,
        history.recent,
        _facts(engine, history, regions),
        structure=site.structure,
        pipeline=site.model.pipeline,
        previous=warm.forecaster if warm else None,
        previous_rows=np.array([rows.get(point, -1) for point in points]) if warm else None,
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
    return Version(origin, forecaster, regions)


def _facts(engine: Engine, history: History, regions: Regions) -> Facts:
    points, rules = engine.site.points, engine.alarms.fit_restrictions(engine.status.watermark)
    until = [rules.baseline_until(point.id) for point in points]
    return Facts(
        quantity=[point.quantity for point in points],
        region=regions.label,
        resolution=np.array([point.resolution for point in points], float),
        swing=history.swing,
        breaks=[np.array(rules.breaks.get(point.id, []), float) / DAY for point in points],
        baseline_until=np.array(until) / DAY,
    )
