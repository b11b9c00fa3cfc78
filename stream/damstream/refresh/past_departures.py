"""Where a loaded history departs from the model fitted on it, so that old damage is not taken as normal unseen."""

from itertools import groupby

import numpy as np

from dammodels.data import Floats
from dammodels.forecast.forecaster import STATE_WIDTH, Forecaster
from damstream.clock import DAY, rfc3339
from damstream.engine.history import History
from damstream.types.site import Point, Site

_OUTSIDE, _BACK = 4.0, 2.0  # robust standard deviations at which a departure counts, and within which it ends
_LASTING = 3  # days with a reading
_MOST = 100


def past_departures(site: Site, history: History, forecaster: Forecaster) -> list[str]:
    """One sentence for each lasting departure, the largest first."""
    daily = history.daily
    untracked, state = np.zeros(len(daily.value), bool), np.zeros((len(site.points), STATE_WIDTH))
    scores = forecaster.score(
        forecaster.lags(history.loads), daily.moments, daily.moment, daily.point, daily.value, untracked, state
    )
    residual, time, found = daily.value - scores.expected, daily.time, []
    for point, start, end in zip(site.points, daily.start, daily.start[1:], strict=False):
        if end - start >= _LASTING and np.isfinite(residual[start:end]).all():
            found += _departures(point, time[start:end], residual[start:end], scores.sd[start:end].min())
    sentences = [sentence for _, sentence in sorted(found, reverse=True)]
    return sentences[:_MOST] + ([f"And {len(sentences) - _MOST} smaller ones."] if len(sentences) > _MOST else [])


def _departures(point: Point, time: Floats, residual: Floats, narrowest: float) -> list[tuple[float, str]]:
    # Measured from the record's own middle: a model that has followed a recent shift must not hide it.
    residual = residual - np.median(residual)
    sd = max(1.4826 * float(np.median(np.abs(residual))), narrowest / 2)
    side, found = np.sign(residual) * (np.abs(residual) > _BACK * sd), []
    for sign, run in groupby(range(len(side)), side.__getitem__):
        rows = list(run)
        if not sign or np.count_nonzero(np.abs(residual[rows]) > _OUTSIDE * sd) < _LASTING:
            continue
        size = abs(float(np.median(residual[rows])))
        start, end = (rfc3339(int(time[row] * DAY))[:10] for row in (rows[0], rows[-1]))
        until = "to the end of the history" if rows[-1] == len(side) - 1 else f"to {end}"
        amount = f"{size:.3g} {point.unit}".strip()
        sentence = f"{point.id} read about {amount} {'above' if sign > 0 else 'below'} its usual behaviour"
        found.append((size / sd, f"{sentence} from {start} {until}."))
    return found
